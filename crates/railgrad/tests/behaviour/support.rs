//! What several topics share: seeded cases, and the text and place of a panic.

use railgrad::autograd::grad;
use railgrad::{DType, Tensor};

#[path = "../common/panics.rs"]
mod panics;

pub use panics::panic_of;

/// Seeded choices, which draw on the thread's random numbers.
pub struct Cases(());

impl Cases {
    pub fn new(seed: u64) -> Self {
        railgrad::manual_seed(seed);
        Self(())
    }

    pub fn below(&mut self, end: usize) -> usize {
        Tensor::randint(0, end as i64, []).item::<i64>() as usize
    }

    /// A small `f32` tensor, perhaps 0-d or empty, that may be offset, stepped, permuted and broadcast.
    pub fn tensor(&mut self) -> Tensor {
        let dims: Vec<usize> = (0..self.below(4)).map(|_| 1 + self.below(5)).collect();
        let mut x = Tensor::randn([&dims[..], &[1 + self.below(2)]].concat()).select(-1, -1);
        for (dim, &size) in dims.iter().enumerate() {
            let start = self.below(2).min(size);
            x = x.narrow(dim, start, size - start);
        }
        if self.below(4) == 0 {
            x = x.expand([&[2], x.dims()].concat());
        }
        (0..x.rank()).fold(x, |x, dim| x.transpose(dim, self.below(dim + 1)))
    }
}

/// Checks the values and gradients of `op` against those of `reference`, which gets the inputs in
/// `f64`. Errors are measured against the largest expected element, or 1 if that is more.
#[track_caller]
pub fn assert_matches<const N: usize>(
    inputs: [Tensor; N],
    op: impl Fn(&[Tensor; N]) -> Tensor,
    reference: impl Fn(&[Tensor; N]) -> Tensor,
) {
    let dtype = inputs[0].dtype();
    let tolerance = match dtype {
        DType::F64 => 1e-11,
        DType::F32 => 1e-5,
        _ => 2e-2,
    };
    let wide = inputs.each_ref().map(|x| x.to_dtype(DType::F64).with_requires_grad());
    let inputs = inputs.map(Tensor::with_requires_grad);
    let (got, expected) = (op(&inputs), reference(&wide));
    let seed = got.randn_like();
    let with_grads = |y: Tensor, inputs: &[Tensor; N]| {
        grad(&(&y * &seed), &inputs.each_ref()).into_iter().chain([y])
    };
    let shapes = inputs.each_ref().map(|x| (x.dims(), x.strides()));
    for (i, (got, expected)) in
        with_grads(got, &inputs).zip(with_grads(expected, &wide)).enumerate()
    {
        assert_eq!((got.dtype(), got.dims()), (dtype, expected.dims()));
        let error = ((got - &expected).abs().max() / expected.abs().max().clamp_min(1)).value();
        assert!(error <= tolerance, "result {i} is off by {error} for {dtype} inputs {shapes:?}");
    }
}

/// Checks that two results differ only by the rounding of their dtype.
#[track_caller]
pub fn assert_close(got: &Tensor, expected: &Tensor) {
    assert_eq!((got.dims(), got.dtype()), (expected.dims(), expected.dtype()));
    let tolerance = match got.dtype() {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        _ => 2e-2,
    };
    if got.numel() > 0 {
        let error = ((got - expected).abs().max() / expected.abs().max().clamp_min(1)).value();
        assert!(error <= tolerance, "off by {error} for {} {:?}", got.dtype(), got.dims());
    }
}

/// Values in `f64` that PyTorch can be given too: `sin(0.37 (i + seed)²)`.
pub fn wave(seed: usize, dims: &[usize]) -> Tensor {
    let values = (seed..).map(|i| ((i * i) as f64 * 0.37).sin()).take(dims.iter().product());
    Tensor::from_data(values.collect::<Vec<_>>(), dims).unwrap().to_dtype(DType::F64)
}

/// The `module` in `f64`, with a [`wave`] in each tensor. In the order of their names, the seeds are 1, 11, 21...
pub fn with_waves<M: railgrad::nn::Module>(mut module: M) -> M {
    module.to_dtype(DType::F64);
    let state = module.state_dict().into_iter().enumerate();
    let state = state.map(|(nth, (name, old))| (name, wave(10 * nth + 1, old.dims())));
    module.load_state_dict(&state.collect()).unwrap();
    module
}

/// Checks `got` against numbers that PyTorch printed to twelve digits.
#[track_caller]
pub fn assert_recorded(got: &[f64], recorded: &[f64]) {
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-10 * b.abs().max(1.0);
    assert!(
        got.len() == recorded.len() && got.iter().zip(recorded).all(is_near),
        "{got:?} for {recorded:?}"
    );
}
