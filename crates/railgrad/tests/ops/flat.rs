//! Ops that have no gradient.

use crate::harness::{between, normal, table};
use railgrad::{DType, Generator, Tensor};

/// Few distinct integers, so that some are equal and some are zero.
fn small<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    Tensor::randint(0, 3, dims)
}

/// Numbers, infinities and NaN.
fn odd_values() -> Tensor {
    small([4, 5]).to_dtype(DType::F64) / small([4, 5])
}

fn stacked<const N: usize>(results: [Tensor; N]) -> Tensor {
    Tensor::stack(&results, 0)
}

table! {
    by check_values;
    comparisons: [odd_values(), small([5])] => |[a, b]| stacked([a.eq(b), a.ne(b), a.lt(b), a.le(b), a.gt(b), a.ge(b)]);
    closeness: [odd_values(), odd_values()] => |[a, b]| a.isclose(b) ^ a.allclose(b) ^ a.equal(a);
    classes_of_floats: [odd_values()] => |[x]| stacked([x.isnan(), x.isinf(), x.isfinite()]);
    logic: [small([3, 4]), small([4])] => |[a, b]| stacked([a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not()]);
    bits: [small([3, 4]), small([4])] => |[a, b]| stacked([a.bitwise_and(b), a.bitwise_or(b), a.bitwise_xor(b), a.bitwise_not()]);
    shifts: [small([3, 4]), small([4])] => |[a, b]| stacked([a.bitwise_left_shift(b), a.bitwise_right_shift(b)]);
    quantifiers: [small([3, 4])] => |[x]| x.count_nonzero_dims(0, false) + x.all_dims(1, true) * 10 + x.any_dims(0, false) * 100;
    positions_of_extremes: [odd_values()] => |[x]| x.argmax_dim(0, false) + x.argmin_dim(1, true) * 10 + x.argmax() * 100 + x.argmin() * 10_000;
    positions_of_picks: [normal([3, 4])] => |[x]| stacked([x.argsort(), x.cummax(0).1, x.topk(4).1]) * x.median_dim(0, false).1;
    nonzero: [small([3, 4])] => |[x]| x.nonzero();
    searchsorted: [normal([2, 5]).sort().0, normal([2, 3])] => |[x, values]| stacked([x.searchsorted(values), x.searchsorted_right(values)]);
    bincount: [small([9])] => |[x]| x.bincount(4);
    one_hot: [small([2, 4])] => |[x]| x.one_hot(3);
    bernoulli: [between(0.0, 1.0, [3, 4])] => |[p]| Generator::new(1).run(|| p.bernoulli());
    multinomial: [between(0.1, 1.0, [3, 4])] => |[p]| Generator::new(1).run(|| stacked([p.multinomial(2, true), p.multinomial(2, false)]));
    constants: [normal([2, 3])] => |[x]| stacked([x.zeros_like(), x.ones_like(), x.full_like(3), x.detach()]);
    draws: [normal([2, 3])] => |[x]| Generator::new(1).run(|| x.rand_like() + x.randn_like() + x.randint_like(0, 9));
}
