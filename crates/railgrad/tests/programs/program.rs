//! A running program: its live tensors, each beside its model, and the comparisons between them.

use crate::model::{Model, precision, stored};
use crate::naive::broadcast;
use railgrad::DType::{self, *};
use railgrad::Tensor;
use railgrad::autograd::BackwardOptions;

/// How many times its first-order bound an error may be. The elementary functions are within 4 ULP,
/// and a kernel may add many terms in a row.
const SLACK: f64 = 8.0;

/// Larger results are compared but not used again, so that no dtype overflows.
const TAME: f64 = 10.0;

const LIVE: usize = 6;

pub const DTYPES: [DType; 16] =
    [F32, F32, F32, F32, F32, F64, F64, F64, F16, BF16, I64, I32, I16, I8, U8, Bool];

#[derive(Clone)]
pub struct Pair {
    pub real: Tensor,
    pub model: Model,
}

/// Elements that were compared, and those of them that are nonzero and known to 1 % or better.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub all: usize,
    pub sharp: usize,
}

pub struct Program {
    state: u64,
    /// The most elements of a tensor.
    pub limit: usize,
    live: Vec<Pair>,
    /// A handle to each tracked leaf, and the id of its model.
    leaves: Vec<(Tensor, usize)>,
    pub values: Tally,
    pub gradients: Tally,
    pub log: Vec<String>,
}

impl Program {
    pub fn new(seed: u64, limit: usize) -> Self {
        let (values, gradients) = Default::default();
        Self { state: seed, limit, live: vec![], leaves: vec![], values, gradients, log: vec![] }
    }

    /// SplitMix64, so that a seed names one program whatever the library does.
    pub fn below(&mut self, end: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ z >> 31) % end as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn dim_of(&mut self, x: &Pair) -> Option<usize> {
        (x.real.rank() > 0).then(|| self.below(x.real.rank()))
    }

    pub fn shuffled(&mut self, len: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..len);
        (1..len).for_each(|i| order.swap(i, self.below(i + 1)));
        order
    }

    pub fn fits(&self, dims: &[usize]) -> Option<()> {
        (dims.len() <= 6 && dims.iter().product::<usize>() <= self.limit).then_some(())
    }

    /// Near the limit if that is large, and otherwise often 0-d or empty.
    fn dims(&mut self) -> Vec<usize> {
        if self.limit < 1000 {
            return (0..self.below(5))
                .map(|_| self.choose(&[1, 1, 2, 2, 3, 3, 4, 5, 2, 3, 4, 17, 2, 3, 1, 0]))
                .collect();
        }
        let mut dims =
            Vec::from_iter((0..self.below(4)).map(|_| self.choose(&[2, 3, 7, 16, 33, 150, 257])));
        dims.push((self.limit / (2 + self.below(3)) / dims.iter().product::<usize>()).max(1));
        self.shuffled(dims.len()).into_iter().map(|dim| dims[dim]).collect()
    }

    /// New values, untracked, in a layout that may be permuted, stepped and offset.
    pub fn constant(&mut self, dims: &[usize], dtype: DType) -> Pair {
        let mut draw = || match dtype {
            Bool => self.below(2) as f64,
            U8 => self.below(8) as f64,
            _ if dtype.is_float() => stored(self.below(4001) as f64 / 1000.0 - 2.0, dtype),
            _ => self.below(9) as f64 - 4.0,
        };
        let values = Vec::from_iter((0..dims.iter().product()).map(|_| draw()));
        let mut real = Tensor::from_data(values.clone(), dims).unwrap().to_dtype(dtype);
        if self.one_in(2) {
            let (order, gap) = (self.shuffled(dims.len()), self.below(dims.len() + 1));
            let back = Vec::from_iter(
                (0..dims.len()).map(|dim| order.iter().position(|&d| d == dim).unwrap()),
            );
            let turned = real.permute(&order);
            real = Tensor::stack(&[turned.ones_like(), turned], gap)
                .contiguous()
                .select(gap, 1)
                .permute(&back);
        }
        Pair { real, model: Model::leaf(dims, dtype, values, false) }
    }

    /// A new tensor, which is mostly a tracked leaf if it is of floats.
    pub fn fresh(&mut self, dims: &[usize], dtype: DType) -> Pair {
        let Pair { mut real, mut model } = self.constant(dims, dtype);
        if dtype.is_float() && !self.one_in(4) {
            real.set_requires_grad(true);
            model = Model::leaf(dims, dtype, model.values.clone(), true);
            // The handle lets go of the memory, so that the leaf can be written in place.
            let mut handle = real.clone();
            handle.fill(0);
            self.leaves.push((handle, model.id));
        }
        self.noted(Pair { real, model })
    }

    fn noted(&mut self, x: Pair) -> Pair {
        let (real, tracked) = (&x.real, x.model.is_tracked);
        let text = format!(
            "  {} {:?} by {:?}, tracked: {tracked}",
            real.dtype(),
            real.dims(),
            real.strides()
        );
        self.log.push(text);
        x
    }

    /// A live tensor. Half the time it leaves the program, so that it may be the last handle.
    pub fn operand(&mut self) -> Pair {
        while self.live.len() < 2 {
            let (dims, dtype) = (self.dims(), self.choose(&DTYPES));
            if self.fits(&dims).is_some() {
                let x = self.fresh(&dims, dtype);
                self.live.push(x);
            }
        }
        let slot = self.below(self.live.len());
        let x = if self.one_in(2) { self.live.remove(slot) } else { self.live[slot].clone() };
        self.noted(x)
    }

    /// A tensor that broadcasts to `dims`: a live one if that can be.
    pub fn operand_within(&mut self, dims: &[usize], likely: DType) -> Pair {
        let fitting = self
            .live
            .iter()
            .rev()
            .find(|x| broadcast(&x.model.dims, dims).is_some_and(|both| both == dims));
        if let Some(x) = fitting.cloned().filter(|_| self.one_in(2)) {
            return self.noted(x);
        }
        let skipped = if self.one_in(3) { self.below(dims.len() + 1) } else { 0 };
        let dims =
            Vec::from_iter(dims[skipped..].iter().map(|&size| self.choose(&[size, size, size, 1])));
        let dtype = if self.one_in(2) { likely } else { self.choose(&DTYPES) };
        self.fresh(&dims, dtype)
    }

    /// The real values, which must be the model's.
    pub fn compared(&mut self, real: &Tensor, model: &Model) -> Vec<f64> {
        assert_eq!((real.dtype(), real.dims()), (model.dtype, &model.dims[..]));
        let (values, epsilon) = (real.to_vec::<f64>(), precision(model.dtype).0);
        let expected =
            model.values.iter().zip(&model.errors).map(|(&value, error)| (value, error * epsilon));
        compare("the result", &values, expected, &mut self.values);
        values
    }

    /// Compares a step's result. The model then goes on from the real values, so errors do not add up.
    pub fn admit(&mut self, Pair { real, model }: Pair) {
        assert_eq!(real.requires_grad(), model.is_tracked, "whether the result is tracked");
        let values = self.compared(&real, &model);
        if values.iter().all(|value| value.abs() <= TAME) {
            if self.live.len() == LIVE {
                self.live.remove(0);
            }
            self.live.push(Pair { real, model: model.with_values(values) });
        }
    }

    /// No write may have shown through another tensor.
    pub fn check_live(&self) {
        for Pair { real, model } in &self.live {
            assert!(real.to_vec::<f64>() == model.values, "a bystander has changed: {real:?}");
        }
    }

    /// Runs backward from `x` twice if the graph is kept, which must accumulate, and checks every leaf.
    pub fn backward(&mut self, x: &Pair, retain: bool) {
        let seed = self.constant(&x.model.dims, x.model.dtype);
        let (passes, recorded) =
            (if retain { 1 + self.below(2) } else { 1 }, retain && self.one_in(3));
        self.log.push(format!("backward {passes} times, recorded: {recorded}"));
        for _ in 0..passes {
            let options = BackwardOptions::new().create_graph(recorded).retain_graph(retain);
            x.real.backward_with(Some(seed.real.clone()), options);
        }
        let mut grads =
            x.model.backward(&Vec::from_iter(seed.model.values.iter().map(|v| v * passes as f64)));
        for (leaf, id) in &self.leaves {
            match (leaf.grad(), grads.remove(id)) {
                (Some(got), Some(expected)) => {
                    assert_eq!((got.dtype(), got.dims()), (leaf.dtype(), leaf.dims()));
                    let expected = expected.iter().map(|grad| (grad.value.total(), grad.error));
                    compare(
                        &format!("the gradient of {leaf:?}"),
                        &got.to_vec(),
                        expected,
                        &mut self.gradients,
                    );
                }
                (got, expected) => {
                    assert_eq!(got.is_some(), expected.is_some(), "whether {leaf:?} has a gradient")
                }
            }
            leaf.zero_grad();
        }
    }

    /// The last pass frees the graph, and is all that holds it, so its rules may reuse what was saved.
    pub fn finish(&mut self) {
        let last = std::mem::take(&mut self.live).into_iter().rfind(|x| x.model.is_tracked);
        if let Some(x) = last {
            self.backward(&x, false);
        }
    }
}

/// `expected` gives each value with a bound on its error.
fn compare(what: &str, got: &[f64], expected: impl Iterator<Item = (f64, f64)>, tally: &mut Tally) {
    for (i, (got, (value, error))) in got.iter().zip(expected).enumerate() {
        let tolerance = SLACK * error;
        let is_close = !tolerance.is_finite() || (got - value).abs() <= tolerance;
        assert!(is_close, "element {i} of {what} is {got}, not {value} ± {tolerance}");
        tally.all += 1;
        tally.sharp += usize::from(tolerance < 0.01 * value.abs());
    }
}
