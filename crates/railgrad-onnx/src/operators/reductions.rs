//! Reductions, and running sums and products.

use super::Operator::One;
use super::Table;
use super::arithmetic::quotient;
use super::dtypes::{cast, from_keys, in_floats, is_wide_unsigned, keys, signed};
use crate::failure::error;
use crate::run::{Call, axis};
use railgrad::{DType, PadOptions, Result, Scalar, Tensor};

pub(super) const OPERATORS: Table = &[
    ("ReduceSum", One(|call| Ok(Reduction::new(call)?.sum_of(|x| x)))),
    ("ReduceSumSquare", One(|call| Ok(Reduction::new(call)?.sum_of(|x| x.square())))),
    ("ReduceL1", One(|call| Ok(Reduction::new(call)?.sum_of_magnitudes()))),
    ("ReduceL2", One(|call| real(call, |x, dims, keeps| x.norm_dims(dims, keeps)))),
    ("ReduceLogSum", One(|call| real(call, |x, dims, keeps| x.sum_dims(dims, keeps).log()))),
    ("ReduceLogSumExp", One(|call| real(call, |x, dims, keeps| x.logsumexp_dims(dims, keeps)))),
    ("ReduceMean", One(|call| Reduction::new(call)?.mean())),
    ("ReduceProd", One(|call| Ok(Reduction::new(call)?.product()))),
    ("ReduceMax", One(|call| Ok(Reduction::new(call)?.extreme(End::Highest)))),
    ("ReduceMin", One(|call| Ok(Reduction::new(call)?.extreme(End::Lowest)))),
    ("ArgMax", One(|call| position_of(call, End::Highest))),
    ("ArgMin", One(|call| position_of(call, End::Lowest))),
    ("CumSum", One(|call| running(call, 0, |x, dim| x.cumsum(dim)))),
    ("CumProd", One(|call| running(call, 1, |x, dim| x.cumprod(dim)))),
    ("LogCumSumExp", One(|call| Ok(call.input(0)?.logcumsumexp(call.node.get_or("axis", 0_i64)?)))),
];

#[derive(Clone, Copy, PartialEq)]
enum End {
    Lowest,
    Highest,
}

impl End {
    /// What the search for this end finds among no elements: the other end of the dtype.
    fn identity(self, dtype: DType) -> Scalar {
        let bits = 8 * dtype.size();
        let [lowest, highest]: [Scalar; 2] = match dtype {
            _ if dtype.is_float() => [f64::NEG_INFINITY.into(), f64::INFINITY.into()],
            DType::Bool => [false.into(), true.into()],
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => {
                [0.into(), (u64::MAX >> (64 - bits)).into()]
            }
            _ => [(i64::MIN >> (64 - bits)).into(), (i64::MAX >> (64 - bits)).into()],
        };
        if self == Self::Highest { lowest } else { highest }
    }
}

struct Reduction {
    x: Tensor,
    dims: Vec<usize>,
    keeps_dims: bool,
}

impl Reduction {
    fn new(call: &mut Call) -> Result<Self> {
        let x = call.take(0)?;
        let axes = call.integers(1, "axes")?.unwrap_or_default();
        if axes.is_empty() && call.node.get_or("noop_with_empty_axes", false)? {
            // Each element is reduced alone, so `ReduceL1` still takes its magnitude.
            return Ok(Self { x: x.unsqueeze(0), dims: vec![0], keeps_dims: false });
        }
        let named = axes.iter().map(|&named| axis(named, x.rank())).collect::<Result<Vec<_>>>()?;
        let dims = (0..x.rank()).filter(|dim| named.is_empty() || named.contains(dim)).collect();
        Ok(Self { x, dims, keeps_dims: call.node.get_or("keepdims", true)? })
    }

    /// How many elements go into each result.
    fn count(&self) -> usize {
        self.dims.iter().map(|&dim| self.x.dims()[dim]).fold(1, usize::saturating_mul)
    }

    fn sum_of(self, term: fn(Tensor) -> Tensor) -> Tensor {
        let dtype = self.x.dtype();
        cast(term(signed(self.x)).sum_dims(self.dims, self.keeps_dims), dtype)
    }

    fn sum_of_magnitudes(self) -> Tensor {
        let term = if is_wide_unsigned(self.x.dtype()) { |x| x } else { |x: Tensor| x.abs() };
        self.sum_of(term)
    }

    fn product(self) -> Tensor {
        let dtype = self.x.dtype();
        cast(signed(self.x).prod_dims(self.dims, self.keeps_dims), dtype)
    }

    fn mean(self) -> Result<Tensor> {
        let dtype = self.x.dtype();
        if dtype.is_float() {
            return Ok(self.x.mean_dims(self.dims, self.keeps_dims));
        }
        let wide = if dtype == DType::U64 { dtype } else { DType::I64 };
        let count = Tensor::full_with([], self.count().max(1), wide);
        let sum = Self { x: cast(self.x, wide), ..self }.sum_of(|x| x);
        Ok(cast(quotient(sum, count)?, dtype))
    }

    fn extreme(self, end: End) -> Tensor {
        let dtype = self.x.dtype();
        if self.count() == 0 {
            return self.sum_of(|x| x).full_like(end.identity(dtype));
        }
        let found = match end {
            End::Lowest => keys(self.x).amin_dims(self.dims, self.keeps_dims),
            End::Highest => keys(self.x).amax_dims(self.dims, self.keeps_dims),
        };
        from_keys(found, dtype)
    }
}

/// A reduction that passes through fractions.
fn real(call: &mut Call, op: fn(Tensor, &[usize], bool) -> Tensor) -> Result<Tensor> {
    let Reduction { x, dims, keeps_dims } = Reduction::new(call)?;
    Ok(in_floats(x, |x| op(x, &dims, keeps_dims)))
}

fn position_of(call: &mut Call, end: End) -> Result<Tensor> {
    let x = keys(call.take(0)?);
    let dim = axis(call.node.get_or("axis", 0)?, x.rank())?;
    let keeps_dims = call.node.get_or("keepdims", true)?;
    let first = |x: &Tensor| match end {
        End::Lowest => x.argmin_dim(dim, keeps_dims),
        End::Highest => x.argmax_dim(dim, keeps_dims),
    };
    Ok(match call.node.get_or("select_last_index", false)? {
        true => x.dims()[dim] as i64 - 1 - first(&x.flip(dim)),
        false => first(&x),
    })
}

fn running(call: &mut Call, identity: i64, op: fn(&Tensor, usize) -> Tensor) -> Result<Tensor> {
    let dtype = call.input(0)?.dtype();
    let mut x = signed(call.take(0)?);
    let dim = axis(call.number(1)?.ok_or_else(|| error!(Format, "it has no axis"))?, x.rank())?;
    let is_reversed = call.node.get_or("reverse", false)?;
    let turned = |x: Tensor| if is_reversed { x.flip(dim) } else { x };
    x = turned(x);
    if call.node.get_or("exclusive", false)? && x.numel() > 0 {
        let shifted = x.transpose(dim, -1).pad_with([1, -1], PadOptions::new().value(identity));
        x = shifted.transpose(dim, -1);
    }
    Ok(turned(cast(op(&x, dim), dtype)))
}
