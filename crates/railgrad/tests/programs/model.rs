//! A tensor in the plainest way: row-major `f64`s, each with its partial derivatives.
//!
//! Every number carries a bound on its error, in roundings of the real dtype and to first order. That
//! gives each element a tolerance of its own, which is wide only where the arithmetic cancels.

use railgrad::{DType, bf16, f16};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// The derivative of an element by the one at `at` of the input numbered `input`.
pub struct Partial {
    pub input: usize,
    pub at: usize,
    pub slope: f64,
    /// The slope's own error, in roundings.
    pub doubt: f64,
}

/// Gives the element at a position, and reports its partial derivatives.
type Rule = Rc<dyn Fn(&[Model], usize, &mut dyn FnMut(Partial)) -> f64>;

pub struct Node {
    /// Larger than those of its inputs.
    pub id: usize,
    pub dims: Vec<usize>,
    pub dtype: DType,
    pub values: Vec<f64>,
    /// In roundings. It is 0 where the value is exact.
    pub errors: Vec<f64>,
    pub is_tracked: bool,
    inputs: Vec<Model>,
    rule: Rule,
}

#[derive(Clone)]
pub struct Model(Rc<Node>);

impl std::ops::Deref for Model {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

/// The relative size of one rounding, and the magnitude below which its absolute size stays.
pub fn precision(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F16 => (f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
        DType::BF16 => (bf16::EPSILON.into(), f32::MIN_POSITIVE.into()),
        DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        DType::F64 => (f64::EPSILON, f64::MIN_POSITIVE),
        _ => (0.0, 0.0),
    }
}

/// What `dtype` makes of `value`. Integers wrap.
pub fn stored(value: f64, dtype: DType) -> f64 {
    match dtype {
        DType::Bool => f64::from(value != 0.0),
        DType::U8 => f64::from(value as i64 as u8),
        DType::I8 => f64::from(value as i64 as i8),
        DType::I16 => f64::from(value as i64 as i16),
        DType::I32 => f64::from(value as i64 as i32),
        DType::I64 => value.trunc(),
        DType::F16 => f16::from_f64(value).into(),
        DType::BF16 => bf16::from_f64(value).into(),
        DType::F32 => f64::from(value as f32),
        _ => value,
    }
}

/// An element's gradient, the sum of the sizes of its terms, and a bound on its absolute error.
#[derive(Clone, Copy, Default)]
pub struct Gradient {
    pub value: Sum,
    pub size: f64,
    pub error: f64,
}

impl Model {
    fn of(mut node: Node) -> Self {
        thread_local!(static NEXT: Cell<usize> = const { Cell::new(0) });
        node.id = NEXT.replace(NEXT.get() + 1);
        Self(Rc::new(node))
    }

    pub fn leaf(dims: &[usize], dtype: DType, values: Vec<f64>, is_tracked: bool) -> Self {
        let (errors, rule): (_, Rule) = (vec![0.0; values.len()], Rc::new(|_, _, _| 0.0));
        Self::of(Node {
            id: 0,
            dims: dims.into(),
            dtype,
            values,
            errors,
            is_tracked,
            inputs: vec![],
            rule,
        })
    }

    /// An op that `rounds` its inputs and its result, or else only moves elements.
    pub fn op(
        inputs: &[&Model],
        dims: &[usize],
        dtype: DType,
        rounds: bool,
        rule: impl Fn(&[Model], usize, &mut dyn FnMut(Partial)) -> f64 + 'static,
    ) -> Self {
        let inputs: Vec<Model> = inputs.iter().copied().cloned().collect();
        let (floor, is_float) = (precision(dtype).1, dtype.is_float());
        let rounding = |value: f64| if rounds { value.abs() + floor } else { 0.0 };
        let element = |position| {
            let mut error = 0.0;
            let value = rule(&inputs, position, &mut |Partial { input, at, slope, .. }| {
                let input = &inputs[input];
                error += slope.abs() * (input.errors[at] + rounding(input.values[at]));
            });
            if is_float { (value, error + rounding(value)) } else { (stored(value, dtype), 0.0) }
        };
        let (values, errors) = (0..dims.iter().product()).map(element).unzip();
        let is_tracked = is_float && inputs.iter().any(|input| input.is_tracked);
        Self::of(Node {
            id: 0,
            dims: dims.into(),
            dtype,
            values,
            errors,
            is_tracked,
            inputs,
            rule: Rc::new(rule),
        })
    }

    /// Exactly `values`, in this one's place on the graph.
    pub fn with_values(&self, values: Vec<f64>) -> Self {
        let mut node =
            Rc::into_inner(Self::leaf(&self.dims, self.dtype, values, self.is_tracked).0).unwrap();
        if self.is_tracked {
            node.inputs = vec![self.clone()];
            node.rule = Rc::new(|_, at, report| {
                report(Partial { input: 0, at, slope: 1.0, doubt: 0.0 });
                0.0
            });
        }
        Self(Rc::new(node))
    }

    pub fn detach(&self) -> Self {
        Self::leaf(&self.dims, self.dtype, self.values.clone(), false)
    }

    /// The gradients of the leaves that this one depends on, by their ids.
    pub fn backward(&self, seed: &[f64]) -> BTreeMap<usize, Vec<Gradient>> {
        let start = seed.iter().map(|&value| Gradient {
            value: Sum(value, 0.0),
            size: value.abs(),
            error: 0.0,
        });
        let mut waiting = BTreeMap::from([(self.id, (self.clone(), Vec::from_iter(start)))]);
        let mut leaves = BTreeMap::new();
        while let Some((id, (node, mut grads))) = waiting.pop_last() {
            let (epsilon, floor) = precision(node.dtype);
            for grad in &mut grads {
                let may_overflow = node.dtype == DType::F16 && grad.size > 1e4;
                grad.error +=
                    if may_overflow { f64::INFINITY } else { epsilon * (grad.size + floor) };
            }
            for (number, input) in node.inputs.iter().enumerate().filter(|(_, x)| x.is_tracked) {
                let new = || (input.clone(), vec![Gradient::default(); input.values.len()]);
                let sums = &mut waiting.entry(input.id).or_insert_with(new).1;
                for (position, grad) in grads.iter().enumerate() {
                    (node.rule)(
                        &node.inputs,
                        position,
                        &mut |Partial { input, at, slope, doubt }| {
                            if input == number {
                                let sum = &mut sums[at];
                                sum.value.add(grad.value.total() * slope);
                                sum.size += grad.size * slope.abs();
                                sum.error += grad.error * slope.abs()
                                    + epsilon
                                        * ((grad.size + grad.error) * (slope.abs() + doubt)
                                            + floor);
                            }
                        },
                    );
                }
            }
            if node.inputs.is_empty() {
                leaves.insert(id, grads);
            }
        }
        leaves
    }
}

/// A sum and what its roundings lost, so that the model is more exact than an `f64` tensor.
#[derive(Clone, Copy, Default)]
pub struct Sum(f64, f64);

impl Sum {
    pub fn add(&mut self, term: f64) {
        let sum = self.0 + term;
        self.1 += if self.0.abs() > term.abs() { self.0 - sum + term } else { term - sum + self.0 };
        self.0 = sum;
    }

    pub fn total(self) -> f64 {
        self.0 + self.1
    }
}
