//! Indexing, assignment, rearranging and padding.

use crate::harness::{normal, table};
use railgrad::prelude::*;
use railgrad::{PadMode, PadOptions};

fn pairs() -> Tensor {
    Tensor::from([[2, 2], [0, 1]])
}

fn mask() -> Tensor {
    Tensor::from([[true, false, true], [false, false, true]])
}

fn mode(mode: PadMode) -> PadOptions {
    PadOptions::new().mode(mode)
}

table! {
    index_select: [normal([2, 3, 2]), Tensor::from([2, 0, 2])] => |[x, i]| x.index_select(1, i);
    index_select_of_rows: [normal([3, 9]), Tensor::from([1, 1, 0])] => |[x, i]| x.index_select(0, i);
    index_select_of_a_number: [normal([])] => |[x]| x.index_select(0, &Tensor::from(0));
    index_add: [normal([2, 3]), Tensor::from([2, 2]), normal([2, 2])] => |[x, i, s]| x.index_add_scaled(-1, i, s, 0.5) * x.index_add(1, i, s);
    gather: [normal([3, 3]), pairs()] => |[x, i]| x.gather(1, i);
    gather_of_nothing: [normal([3])] => |[x]| x.gather(0, &Tensor::zeros_with([0, 2], DType::I64));
    scatter: [normal([3, 3]), pairs(), normal([3, 2])] => |[x, i, s]| x.scatter(0, i, s);
    scatter_of_a_number: [normal([3, 3]), pairs()] => |[x, i]| x.scatter(1, i, 0.5);
    scatter_add: [normal([2, 3]), pairs(), normal([2, 3])] => |[x, i, s]| x.scatter_add(1, i, s);
    index: [normal([3, 3, 2]), pairs(), Tensor::from([-1, 0])] => |[x, i, j]| x.index(&[i, j]);
    index_by_mask: [normal([2, 3, 2]), mask()] => |[x, m]| x.index(&[m]);
    index_put: [normal([2, 3, 2]), mask(), normal([2])] => |[x, m, v]| x.index_put(&[m], v, false);
    index_put_adding: [normal([3, 2]), pairs(), normal([2, 1, 2])] => |[x, i, v]| x.index_put(&[i], v, true);
    index_assign: [normal([2, 3, 2]), mask(), normal([2])] => |[x, m, v]| {
        let mut y = x * x;
        y.index_assign(&[m], v);
        y.exp()
    };
    masked_fill: [normal([3]), mask(), normal([])] => |[x, m, v]| x.masked_fill(m, v);
    masked_select: [normal([2, 1]), mask()] => |[x, m]| x.masked_select(m);
    masked_assign: [normal([2, 3]), mask(), normal([3])] => |[x, m, v]| {
        let mut y = x * x;
        y.masked_assign(m, v);
        y.exp()
    };
    slice: [normal([3, 2, 5])] => |[x]| x.slice(s![-1, NewAxis, Ellipsis, 1..;2]);
    slice_backwards: [normal([3, 5])] => |[x]| x.slice(s![..;-1, 3..0;-2]);
    slice_assign: [normal([3, 4]), normal([2])] => |[x, v]| {
        let mut y = x.exp();
        y.slice_assign(s![1.., ..;-2], v);
        y.slice_assign(s![0], y.slice(s![-1]).exp());
        y.slice_assign(s![.., 0], 2);
        &y * &y
    };
    slice_assign_to_a_constant: [normal([1, 2])] => |[v]| {
        let mut y = Tensor::ones_with([2, 2], v.dtype());
        y.slice_assign(s![1], v);
        &y * &y
    };
    flip: [normal([2, 3, 2])] => |[x]| x.flip([0, -1]);
    roll: [normal([3, 4])] => |[x]| x.roll([1, -5], [0, 1]) * x.roll(5, ());
    repeat: [normal([2, 1])] => |[x]| x.repeat([2, 2, 3]);
    repeat_interleave: [normal([2, 2])] => |[x]| x.repeat_interleave(2);
    repeat_interleave_unevenly: [normal([2, 3]), Tensor::from([2, 0, 1])] => |[x, n]| x.repeat_interleave_dim(n, 1);
    triangles: [normal([2, 2, 3])] => |[x]| x.tril(1) * x.triu(0);
    diagonal: [normal([3, 2, 4])] => |[x]| x.diagonal(-1, 2, 0);
    diag: [normal([2]), normal([3, 4])] => |[v, m]| v.diag(-1) * m.diag(1);
    unfold: [normal([6, 2])] => |[x]| x.unfold(0, 3, 2);
    movedim: [normal([2, 3, 2])] => |[x]| x.movedim([0, 2], [-1, 1]);
    pad: [normal([2, 3])] => |[x]| x.pad_with([2, -1, 0, 1], PadOptions::new().value(1.5));
    pad_by_reflecting: [normal([1, 2, 3])] => |[x]| x.pad_with([2, 1, 1, -1], mode(PadMode::Reflect));
    pad_by_replicating: [normal([2, 3])] => |[x]| x.pad_with([4, -1], mode(PadMode::Replicate));
}
