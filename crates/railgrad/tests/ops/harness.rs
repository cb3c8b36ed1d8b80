//! What each row of the table goes through.
//!
//! In `f64`, on contiguous inputs and on two kinds of strided, offset views, and with each mix of
//! tracked and untracked inputs: the values do not depend on the layout, first and second
//! derivatives match finite differences, and fused backward rules match their composed twins.
//! Then `f32` must agree with `f64`, and the row goes through [`variants`].

use crate::placement::Placement;
use crate::variants;
use railgrad::autograd::{BackwardOptions, grad_with};
use railgrad::prelude::*;

pub type Op<'a> = &'a dyn Fn(&[Tensor]) -> Tensor;

/// Makes a test of each row `name: [inputs] => |[names]| result;`. It runs [`check`], unless the
/// table opens with `by other_check;`.
macro_rules! table {
    ($name:ident: $($rows:tt)+) => { table! { by check; $name: $($rows)+ } };
    (by $check:ident; $($name:ident: [$($input:expr),+] => |[$($x:ident),+]| $result:expr;)+) => {$(
        #[test]
        fn $name() {
            railgrad::manual_seed(1);
            $crate::harness::$check(&[$($input),+], &|inputs| {
                let [$($x),+] = inputs else { unreachable!("one name for each input") };
                $result
            });
        }
    )+};
}

pub(crate) use table;

/// Standard normal values.
pub fn normal<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    Tensor::randn_with(dims, DType::F64)
}

/// Uniform values in `low..high`.
pub fn between<const RANK: usize>(low: f64, high: f64, dims: [usize; RANK]) -> Tensor {
    Tensor::rand_with(dims, DType::F64) * (high - low) + low
}

/// Inputs that are not floats, such as indices, are never tracked or changed.
pub fn check(inputs: &[Tensor], op: Op) {
    let expected = op(inputs);
    assert!(expected.isfinite().all().item::<bool>(), "a row must stay inside its op's domain");
    let floats: Vec<usize> = (0..inputs.len()).filter(|&i| inputs[i].dtype().is_float()).collect();
    let first = Derivatives::numeric(inputs, &floats, op);
    let slope = |inputs: &[Tensor]| first.along_directions(inputs, op);
    let second = Derivatives::numeric(inputs, &floats, &slope);

    for placed in placements(inputs) {
        assert_close(&op(&placed), &expected, 1e-12, "the values of a strided input");
        for mix in 1..1 << floats.len() {
            let tracked: Vec<usize> = (0..floats.len())
                .filter(|bit| mix >> bit & 1 == 1)
                .map(|bit| floats[bit])
                .collect();
            first.check(&track(&placed, &tracked), op, 1e-6, "the gradient");
            first.check_recorded(&track(&placed, &tracked), op);
            second.check(&track(&placed, &tracked), &slope, 1e-5, "the second derivative");
        }
    }

    let narrow = |input: &Tensor| {
        if input.dtype().is_float() { input.to_dtype(DType::F32) } else { input.clone() }
    };
    let narrowed: Vec<Tensor> = inputs.iter().map(narrow).collect();
    assert_close(&op(&narrowed), &expected, 2e-4, "the values in f32");
    first.check(&track(&narrowed, &floats), op, 1e-3, "the gradient in f32");
    variants::check(inputs, op);
}

/// For an op without a gradient: its values do not depend on the layout, and are never tracked.
pub fn check_values(inputs: &[Tensor], op: Op) {
    let expected = op(inputs);
    for placed in placements(inputs) {
        let got = op(&variants::tracked(&placed));
        assert!(!got.requires_grad());
        assert_close(&got, &expected, 0.0, "the values of a strided input");
    }
    variants::check(inputs, op);
}

/// The inputs all in each layout, and then in different ones.
fn placements(inputs: &[Tensor]) -> impl Iterator<Item = Vec<Tensor>> {
    let steps = 0..inputs.len().min(2);
    steps.flat_map(|step| (0..3).map(move |first| (step, first))).map(move |(step, first)| {
        inputs
            .iter()
            .enumerate()
            .map(|(i, x)| Placement::ALL[(first + i * step) % 3].of(x))
            .collect()
    })
}

/// The gradients of a random weighting of an op's output, by central differences.
struct Derivatives {
    weights: Tensor,
    /// For each float input: its number, its gradient, and a random direction.
    grads: Vec<(usize, Tensor, Tensor)>,
}

impl Derivatives {
    fn numeric(inputs: &[Tensor], floats: &[usize], op: Op) -> Self {
        const STEP: f64 = 1e-6;
        let weights = Tensor::randn_with(op(inputs).shape(), DType::F64);
        let nudged = |input: usize, element: usize, step: f64| {
            let mut inputs = inputs.to_vec();
            inputs[input].as_mut_slice::<f64>().expect("float inputs are f64")[element] += step;
            (op(&inputs) * &weights).sum().item::<f64>()
        };
        let of_input = |&input: &usize| {
            let slopes = (0..inputs[input].numel())
                .map(|i| (nudged(input, i, STEP) - nudged(input, i, -STEP)) / (2.0 * STEP));
            let slopes = slopes.inspect(|slope| assert!(slope.is_finite()));
            let shape = inputs[input].shape();
            (
                input,
                Tensor::from_data(slopes.collect(), shape).unwrap(),
                Tensor::randn_with(shape, DType::F64),
            )
        };
        Self { grads: floats.iter().map(of_input).collect(), weights }
    }

    /// The recorded gradients, each weighted by its direction: a function to differentiate again.
    fn along_directions(&self, inputs: &[Tensor], op: Op) -> Tensor {
        let inputs = track(inputs, &self.grads.iter().map(|grad| grad.0).collect::<Vec<_>>());
        let floats: Vec<&Tensor> = self.grads.iter().map(|grad| &inputs[grad.0]).collect();
        let grads = grad_with(
            &(op(&inputs) * &self.weights),
            &floats,
            BackwardOptions::new().create_graph(true),
        );
        let terms = grads.iter().zip(&self.grads).map(|(grad, (_, expected, direction))| {
            assert_close(grad, expected, 1e-3, "the recorded gradient");
            (grad * direction).sum()
        });
        // The inputs keep it tracked where the op is linear.
        terms
            .chain(floats.iter().map(|input| input.sum() * 0.0))
            .reduce(|total, term| total + term)
            .unwrap()
    }

    fn check(&self, inputs: &[Tensor], op: Op, tolerance: f64, what: &str) {
        self.check_with(inputs, op, BackwardOptions::new(), tolerance, what);
    }

    /// A recorded pass runs the composed twins, which must cope with untracked inputs too.
    fn check_recorded(&self, inputs: &[Tensor], op: Op) {
        let options = BackwardOptions::new().create_graph(true);
        self.check_with(inputs, op, options, 1e-6, "the recorded gradient");
    }

    fn check_with(
        &self,
        inputs: &[Tensor],
        op: Op,
        options: BackwardOptions,
        tolerance: f64,
        what: &str,
    ) {
        let tracked = || self.grads.iter().filter(|grad| inputs[grad.0].requires_grad());
        let grads = grad_with(
            &(op(inputs) * &self.weights),
            &tracked().map(|grad| &inputs[grad.0]).collect::<Vec<_>>(),
            options,
        );
        for (grad, (input, expected, _)) in grads.iter().zip(tracked()) {
            assert_eq!(grad.dtype(), inputs[*input].dtype());
            assert_close(grad, expected, tolerance, &format!("{what} of input {input}"));
        }
    }
}

fn track(inputs: &[Tensor], tracked: &[usize]) -> Vec<Tensor> {
    let leaf = |(i, input): (usize, &Tensor)| {
        if tracked.contains(&i) { input.clone().with_requires_grad() } else { input.clone() }
    };
    inputs.iter().enumerate().map(leaf).collect()
}

#[track_caller]
pub fn assert_close(got: &Tensor, expected: &Tensor, tolerance: f64, what: &str) {
    assert_eq!(got.dims(), expected.dims(), "the shape of {what}");
    for (i, (got, expected)) in
        got.to_vec::<f64>().into_iter().zip(expected.to_vec::<f64>()).enumerate()
    {
        let is_close = got == expected
            || (got.is_nan() && expected.is_nan())
            || (got - expected).abs() <= tolerance * (1.0 + expected.abs());
        assert!(is_close, "{what}: element {i} is {got}, not {expected}");
    }
}
