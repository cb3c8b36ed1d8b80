//! The model's ops, each straight from its definition, and PyTorch's rules for dtypes.

use crate::model::{Model, Partial, Sum, stored};
use railgrad::DType::{self, *};

pub fn position(dims: &[usize], index: &[usize]) -> usize {
    dims.iter().zip(index).fold(0, |position, (size, i)| position * size + i)
}

pub fn index_at(dims: &[usize], mut position: usize) -> Vec<usize> {
    let mut index = dims.to_vec();
    for i in index.iter_mut().rev() {
        (*i, position) = (position % *i, position / *i);
    }
    index
}

/// `list` with `value` at `dim`.
pub fn with(list: &[usize], dim: usize, value: usize) -> Vec<usize> {
    let mut list = list.to_vec();
    list[dim] = value;
    list
}

pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let rank = a.len().max(b.len());
    let size = |dims: &[usize], dim: usize| {
        (dim + dims.len()).checked_sub(rank).map_or(1, |dim| dims[dim])
    };
    let both = |dim| match (size(a, dim), size(b, dim)) {
        (1, size) | (size, 1) => Some(size),
        (a, b) => (a == b).then_some(a),
    };
    (0..rank).map(both).collect()
}

pub fn category(dtype: DType) -> u8 {
    if dtype.is_float() { 2 } else { u8::from(dtype != Bool) }
}

pub fn promoted(a: DType, b: DType) -> DType {
    match (a, b) {
        (U8, I8) | (I8, U8) => I16,
        (F16, BF16) | (BF16, F16) => F32,
        _ => std::cmp::max_by_key(a, b, |&dtype| (category(dtype), dtype.size())),
    }
}

/// A 0-d tensor decides only if it is of a higher kind.
pub fn result_type(a: &Model, b: &Model) -> DType {
    let (strong, weak) = if a.dims.is_empty() { (b, a) } else { (a, b) };
    if strong.dims.is_empty() || !weak.dims.is_empty() {
        return promoted(a.dtype, b.dtype);
    }
    if category(weak.dtype) > category(strong.dtype) { weak.dtype } else { strong.dtype }
}

pub fn floating(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { F32 }
}

/// Each element is a copy of the one that `source` names, by an input's number and an index.
pub fn pick(
    inputs: &[&Model],
    dims: &[usize],
    source: impl Fn(Vec<usize>) -> (usize, Vec<usize>),
) -> Model {
    let place = |at| {
        let (input, index) = source(index_at(dims, at));
        (input, position(&inputs[input].dims, &index))
    };
    let places: Vec<_> = (0..dims.iter().product()).map(place).collect();
    Model::op(inputs, dims, inputs[0].dtype, false, move |x, position, report| {
        let (input, at) = places[position];
        report(Partial { input, at, slope: 1.0, doubt: 0.0 });
        x[input].values[at]
    })
}

/// A function of one number and its derivative.
pub type Unary = fn(f64) -> [f64; 2];
/// A function of two numbers and its two derivatives.
pub type Binary = fn(f64, f64) -> [f64; 3];

pub const ADD: Binary = |a, b| [a + b, 1.0, 1.0];
pub const SUB: Binary = |a, b| [a - b, 1.0, -1.0];
pub const MUL: Binary = |a, b| [a * b, b, a];
pub const DIV: Binary = |a, b| [a / b, 1.0 / b, -a / b / b];
pub const EXP: Unary = |x| [x.exp(); 2];

/// The step by which a slope's sensitivity to its argument is judged.
const NUDGE: f64 = 1e-7;

impl Model {
    pub fn view(&self, dims: &[usize], source: impl Fn(Vec<usize>) -> Vec<usize>) -> Model {
        pick(&[self], dims, |index| (0, source(index)))
    }

    pub fn reshape(&self, dims: &[usize]) -> Model {
        self.view(dims, |index| index_at(&self.dims, position(dims, &index)))
    }

    pub fn expand(&self, dims: &[usize]) -> Model {
        if self.dims == dims {
            return self.clone();
        }
        self.view(dims, |index| {
            let own = index[dims.len() - self.dims.len()..].iter().zip(&self.dims);
            own.map(|(i, size)| i % size).collect()
        })
    }

    /// Rounded as the real operand is, so that both sides see the same ties and kinks.
    pub fn cast(&self, dtype: DType) -> Model {
        if self.dtype == dtype {
            return self.clone();
        }
        Model::op(&[self], &self.dims, dtype, true, move |x, at, report| {
            report(Partial { input: 0, at, slope: 1.0, doubt: 0.0 });
            stored(x[0].values[at], dtype)
        })
    }

    pub fn map(&self, function: impl Fn(f64) -> [f64; 2] + 'static) -> Model {
        Model::op(&[self], &self.dims, self.dtype, true, move |x, at, report| {
            let (argument, error) = (x[0].values[at], x[0].errors[at]);
            let [value, slope] = function(argument);
            let bend = (function(argument + NUDGE)[1] - slope).abs() / NUDGE;
            // A rule may start from the rounded result, as `1 - tanh²` does.
            report(Partial {
                input: 0,
                at,
                slope,
                doubt: value.abs() + bend * (error + argument.abs()),
            });
            value
        })
    }

    /// Both are of one dtype, and broadcast.
    pub fn zip(&self, other: &Model, dtype: DType, function: Binary) -> Model {
        let dims = broadcast(&self.dims, &other.dims).expect("shapes that broadcast");
        Model::op(
            &[&self.expand(&dims), &other.expand(&dims)],
            &dims,
            dtype,
            true,
            move |x, at, report| {
                let (a, b) = (x[0].values[at], x[1].values[at]);
                let (here, nudged) =
                    (function(a, b), [function(a + NUDGE, b), function(a, b + NUDGE)]);
                for input in 0..2 {
                    let slope = here[1 + input];
                    let doubt = |by: usize| {
                        (nudged[by][1 + input] - slope).abs() / NUDGE * x[by].errors[at]
                    };
                    report(Partial { input, at, slope, doubt: doubt(0) + doubt(1) });
                }
                here[0]
            },
        )
    }

    pub fn arithmetic(&self, other: &Model, function: Binary) -> Model {
        self.zip(other, self.dtype, function)
    }

    /// A result of `len` along `dim`. `weights` gets each line and a step of the result, and gives the
    /// share of each of the line's elements in that.
    pub fn along(
        &self,
        dim: usize,
        len: usize,
        dtype: DType,
        weights: impl Fn(&[f64], usize) -> Vec<f64> + 'static,
    ) -> Model {
        let (dims, size) = (with(&self.dims, dim, len), self.dims[dim]);
        let stride: usize = dims[dim + 1..].iter().product();
        Model::op(&[self], &dims, dtype, true, move |x, position, report| {
            let first = position / stride / len * size * stride + position % stride;
            let line = Vec::from_iter((0..size).map(|step| x[0].values[first + step * stride]));
            let mut sum = Sum::default();
            for (step, slope) in weights(&line, position / stride % len).into_iter().enumerate() {
                report(Partial { input: 0, at: first + step * stride, slope, doubt: 0.0 });
                sum.add(slope * line[step]);
            }
            sum.total()
        })
    }

    pub fn sum(&self, dim: usize) -> Model {
        let dtype = if self.dtype.is_float() { self.dtype } else { I64 };
        self.along(dim, 1, dtype, |line, _| vec![1.0; line.len()])
    }

    pub fn mean(&self, dim: usize) -> Model {
        self.along(dim, 1, self.dtype, |line, _| vec![1.0 / line.len() as f64; line.len()])
    }

    /// `x` less its mean along `dim`, and the mean square of that.
    pub fn deviations(&self, dim: usize) -> [Model; 2] {
        let centred = self.arithmetic(&self.mean(dim), SUB);
        let variance = centred.arithmetic(&centred, MUL).mean(dim);
        [centred, variance]
    }

    pub fn logsumexp(&self, dim: usize) -> Model {
        self.map(EXP).sum(dim).map(|x| [x.ln(), 1.0 / x])
    }

    /// Each element is a sum of products. `terms` gets its index, and names each pair of positions.
    pub fn products(
        &self,
        other: &Model,
        dims: &[usize],
        terms: impl Fn(&[usize], &mut dyn FnMut(usize, usize)) + 'static,
    ) -> Model {
        let own = dims.to_vec();
        Model::op(&[self, other], dims, self.dtype, true, move |x, position, report| {
            let (mut sum, a, b) = (Sum::default(), &x[0].values[..], &x[1].values[..]);
            terms(&index_at(&own, position), &mut |i, j| {
                report(Partial { input: 0, at: i, slope: b[j], doubt: 0.0 });
                report(Partial { input: 1, at: j, slope: a[i], doubt: 0.0 });
                sum.add(a[i] * b[j]);
            });
            sum.total()
        })
    }
}
