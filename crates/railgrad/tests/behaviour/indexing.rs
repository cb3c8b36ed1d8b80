//! Slices, indices and assignments: their spelling, what they share, and how they fail.

use crate::support::{Cases, panic_of};
use railgrad::prelude::*;
use railgrad::{ErrorKind, SliceRange};

fn counting<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    Tensor::arange(0.0, dims.iter().product::<usize>(), 1).reshape(dims)
}

#[test]
fn a_slice_takes_any_mix_of_integer_types_and_stored_ranges() {
    let x = counting([3, 4]);
    let (row, start, end, stored): (usize, usize, i32, _) = (1, 1, -1, 0..4);
    assert_eq!(x.slice(s![row, start..end]).data(), [5.0, 6.0]);
    assert_eq!(x.slice(s![row + 1, 1..-1,]).data(), [9.0, 10.0]);
    assert_eq!(x.slice(s![end, stored.clone();2]).data(), [8.0, 10.0]);
    assert_eq!(x.slice(s![..=0, stored]).data(), [0.0, 1.0, 2.0, 3.0]);
    assert_eq!(x.slice(s![x.dims()[0] - 1.., -2..=-1]).data(), [10.0, 11.0]);
    assert_eq!(x.slice(s![0, 2..=0;-1]).data(), [2.0, 1.0, 0.0]);
    assert_eq!(x.slice(s![NewAxis, Ellipsis, NewAxis, 0]).dims(), [1, 3, 1]);
    assert_eq!(x.slice(s![]).dims(), [3, 4]);
    assert_eq!(x.slice(s![i64::MIN..usize::MAX;usize::MAX, ..;i64::MIN]).data(), [3.0]);
}

#[test]
fn every_range_takes_the_steps_that_python_would() {
    for size in 0..4i64 {
        let x = Tensor::arange(0, size, 1);
        let bounds = || (-6..6).map(Some).chain([None]);
        for (start, end) in bounds().flat_map(|start| bounds().map(move |end| (start, end))) {
            for step in [-3, -2, -1, 1, 2, 3i64] {
                let wrapped = |bound: i64| if bound < 0 { bound + size } else { bound };
                let order = if step > 0 { x.clone() } else { x.flip(0) }.to_vec::<i64>();
                let expected: Vec<i64> = order
                    .into_iter()
                    .filter(|&at| start.is_none_or(|start| (at - wrapped(start)) * step >= 0))
                    .filter(|&at| end.is_none_or(|end| (wrapped(end) - at) * step > 0))
                    .step_by(step.unsigned_abs() as usize)
                    .collect();
                let range = SliceRange::from(..).step(step);
                let range = start.map_or(range, |start| range.start(start));
                let range = end.map_or(range, |end| range.end(end));
                assert_eq!(x.slice(s![range]).to_vec::<i64>(), expected, "{range:?} of {size}");
            }
        }
    }
}

#[test]
fn views_share_their_memory() {
    let x = counting([4, 4]);
    for view in
        [x.slice(s![..;2, NewAxis]), x.diagonal(0, 0, 1), x.unfold(1, 2, 1), x.movedim(0, 1)]
    {
        assert_eq!(view.as_ptr(), x.as_ptr());
    }
}

#[test]
fn an_assignment_is_read_back_and_shows_through_no_other_tensor() {
    let mut cases = Cases::new(4);
    for _ in 0..300 {
        let original = cases.tensor().unsqueeze(0).transpose(0, -1);
        let (mut x, before) = (original.clone(), original.to_vec::<f32>());
        let items = s![Ellipsis, ..;-1, NewAxis];
        let value = Tensor::randn(x.slice(items).shape());
        x.slice_assign(items, &value);
        assert_eq!(x.slice(items).data(), value.data());
        let mask = x.gt(0);
        x.masked_assign(&mask, -x.masked_select(&mask));
        assert_eq!(x.slice(items).data(), (-value.abs()).data());
        assert_eq!(original.to_vec::<f32>(), before);
    }
}

#[test]
fn filling_rows_reuses_one_buffer_forwards_and_backwards() {
    // With a copy of the whole for each row, either pass would move 400 gigabytes.
    let (rows, cols) = (20_000, 250);
    let value = Tensor::from(1.0).with_requires_grad();
    let mut x = Tensor::zeros([rows, cols]);
    let address = x.as_ptr();
    for row in 0..rows {
        match row % 3 {
            0 => x.slice_assign(s![row, 0], &value),
            1 => x.slice_assign(s![row, 0], x.slice(s![row - 1, 0])),
            _ => x.index_assign(&[Tensor::from(row as i64), Tensor::from(0)], &value),
        }
        assert_eq!(x.as_ptr(), address);
    }
    x.sum().backward(None);
    assert_eq!(value.grad().unwrap().value(), rows as f32);
}

#[test]
fn a_tracked_leaf_is_assigned_to_only_under_no_grad_and_stays_a_leaf() {
    let mut x = Tensor::ones([3]).with_requires_grad();
    assert!(panic_of(|| x.slice_assign(s![0], 0)).contains("`no_grad`"));
    assert!(panic_of(|| x.masked_assign(&x.gt(0), 0)).contains("`no_grad`"));
    no_grad(|| {
        x.slice_assign(s![0], 5);
        x.index_assign(&[Tensor::from([-1])], 7);
    });
    (&x * &x).backward(None);
    assert!(x.is_leaf());
    assert_eq!(x.grad().unwrap().data(), [10.0, 2.0, 14.0]);
}

#[test]
fn a_failed_assignment_changes_nothing() {
    let mut x = counting([2, 3]).with_requires_grad() * 1;
    let failures = [
        x.try_slice_assign(s![2], 0),
        x.try_slice_assign(s![0], Tensor::ones([2])),
        x.try_slice_assign(s![..;-1], Tensor::ones([2, 2, 3])),
        x.try_index_assign(&[Tensor::from([0, 1, 2])], 9),
        x.try_masked_assign(&x.gt(2), Tensor::ones([2])),
        x.try_masked_assign(&x.ones_like(), 0),
    ];
    use ErrorKind::{DType, Index, Shape};
    assert_eq!(
        failures.map(|failure| failure.unwrap_err().kind()),
        [Index, Shape, Shape, Index, Shape, DType]
    );
    assert!(x.data() == counting([2, 3]).data() && x.requires_grad());
}

#[test]
fn an_index_out_of_range_is_named_with_its_dim_and_shape() {
    let (x, list, grid) = (counting([2, 3]), Tensor::from([0, 7]), Tensor::from([[0], [7]]));
    let messages = [
        ("index_select", panic_of(|| x.index_select(1, &list))),
        ("index_add", panic_of(|| x.index_add(1, &list, &counting([2, 2])))),
        ("gather", panic_of(|| x.gather(-1, &grid))),
        ("scatter", panic_of(|| x.scatter(1, &grid, 0))),
        ("scatter_add", panic_of(|| x.scatter_add(1, &grid, &x))),
        ("index", panic_of(|| x.index(&[&Tensor::from(0), &list]))),
        ("index_put", panic_of(|| x.index_put(&[&Tensor::from(0), &list], 1, true))),
        ("slice", panic_of(|| x.slice(s![NewAxis, 0, 7]))),
    ];
    for (op, message) in messages {
        assert_eq!(message, format!("{op}: index 7 is out of range for dim 1 of shape [2, 3]"));
    }
    assert!(Tensor::ones([3, 0]).try_index_select(0, &list).is_err());
    assert!(x.try_gather(0, &Tensor::from([[-1]])).is_err());
}

#[test]
fn other_mistakes_name_their_op_and_cause() {
    let x = counting([2, 3]);
    let huge = usize::MAX / 2;
    for (message, start, cause) in [
        (panic_of(|| x.slice(s![..;0])), "slice", "step"),
        (panic_of(|| x.slice(s![0, 0, 0])), "slice", "too many"),
        (panic_of(|| x.slice(s![Ellipsis, Ellipsis])), "slice", "one `Ellipsis`"),
        (panic_of(|| x.index_select(0, &Tensor::from([0.0]))), "index_select", "integers"),
        (panic_of(|| x.index(&[Tensor::from([true])])), "index", "mask of shape [1]"),
        (panic_of(|| x.repeat([huge, huge])), "repeat", "overflows"),
        (panic_of(|| x.repeat_interleave(-1)), "repeat_interleave", "-1 times"),
        (panic_of(|| x.pad([i64::MIN, i64::MAX])), "pad", "crops more"),
        (panic_of(|| x.select(0, 0).diag(i64::MIN)), "diag", "overflows"),
        (panic_of(|| Tensor::from([3]).one_hot(3)), "one_hot", "label 3"),
        (panic_of(|| Tensor::arange(0.0, 1e300, 1.0)), "arange", "overflows"),
        (panic_of(|| Tensor::arange(0, 3, -1)), "arange", "away from 3"),
    ] {
        assert!(message.starts_with(&format!("{start}: ")) && message.contains(cause), "{message}");
    }
}

#[test]
fn dtypes_without_arithmetic_can_be_moved() {
    let moves = |x: &Tensor| {
        let (list, grid) = (Tensor::from([1, 0]), Tensor::from([[1, 0]]));
        let mut x = x.index_select(0, &list).flip(1).roll(1, 1).pad([1, 0]).tril(1).repeat([1, 2]);
        x.slice_assign(s![0, 2..], x.slice(s![1, ..-2]));
        x.masked_assign(&Tensor::from([true, false]), x.select(0, 1).flip(0));
        let x = x.scatter(0, &grid, x.gather(0, &grid).flip(1)).index(&[list]);
        Tensor::einsum("ij->ji", &[x.masked_fill(&Tensor::from([[true], [false]]), 9)])
    };
    let x = counting([2, 3]) + 1;
    for dtype in [DType::U16, DType::U32, DType::U64] {
        let moved = moves(&x.to_dtype(dtype));
        assert_eq!((moved.dtype(), moved.data()), (dtype, moves(&x).data()));
    }
}

#[test]
fn halves_that_meet_are_added_in_f32() {
    let ones = Tensor::ones_with([4096], DType::BF16);
    let total = Tensor::zeros_with([1], DType::BF16);
    assert_eq!(total.index_add(0, &Tensor::zeros_with([4096], DType::I32), &ones).value(), 4096.0);
}

#[test]
fn sources_of_another_shape_than_the_target_get_their_gradients() {
    let x = Tensor::zeros([1, 4]).with_requires_grad();
    let source = Tensor::from([[5.0, 6.0]]).with_requires_grad();
    (x.scatter_add(1, &Tensor::from([[3, 1]]), &source) * (counting([1, 4]) + 1)).backward(None);
    assert_eq!(x.grad().unwrap().data(), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(source.grad().unwrap().data(), [4.0, 2.0]);

    let source = Tensor::from([[0.0]]).with_requires_grad();
    let sum = Tensor::zeros([2, 1]).index_add(0, &Tensor::from([1]), &source);
    (sum * (counting([2, 1]) + 1)).backward(None);
    assert_eq!(source.grad().unwrap().data(), [2.0]);
}

#[test]
fn a_mask_that_holds_nowhere_gives_nothing_and_a_zero_gradient() {
    let x = Tensor::from([1.0, 2.0]).with_requires_grad();
    let nothing = x.index(&[x.gt(5)]);
    nothing.backward(None);
    assert_eq!((nothing.dims(), x.grad().unwrap().data()), (&[0][..], &[0.0, 0.0][..]));
}
