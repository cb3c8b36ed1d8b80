//! Borrowed views: their methods against a tensor's, sharing, and errors.

use crate::support::{Cases, panic_of};
use railgrad::{ErrorKind, Tensor, TensorView, TensorViewMut, no_grad};

fn assert_same(view: &TensorView<f32>, tensor: &Tensor) {
    assert_eq!((view.shape(), view.len()), (tensor.shape(), tensor.numel()));
    assert_eq!(view.is_empty(), tensor.numel() == 0);
    assert_eq!(view.to_vec(), tensor.data());
    assert_eq!((view.to_tensor().dims(), view.to_tensor().data()), (tensor.dims(), tensor.data()));
    assert!(view.iter().eq(tensor.data()));
    assert!((0..view.len()).map(|nth| view.get(nth).unwrap()).eq(tensor.data()));
    assert_eq!(view.as_slice(), view.is_contiguous().then(|| tensor.data()));
}

#[test]
fn views_narrow_transpose_and_split_as_tensors_do() {
    let mut cases = Cases::new(30);
    for _ in 0..500 {
        let x = cases.tensor();
        let (view, mut copy) = (x.as_view::<f32>().unwrap(), x.clone());
        let mut mutable = copy.as_view_mut::<f32>().unwrap();
        assert_eq!((view.strides(), view.is_contiguous()), (x.strides(), x.is_contiguous()));
        assert!(view.is_empty() || view.data().as_ptr() == x.as_ptr());
        assert_same(&view, &x);
        assert_same(&view.transpose(0, -1), &x.transpose(0, -1));
        assert_same(&mutable.reborrow().transpose(0, -1).as_view(), &x.transpose(0, -1));
        for (dim, &size) in x.dims().iter().enumerate() {
            let start = cases.below(size + 1);
            let len = cases.below(size - start + 1);
            assert_same(&view.narrow(dim, start, len), &x.narrow(dim, start, len));
            assert_same(
                &mutable.reborrow().narrow(dim, start, len).as_view(),
                &x.narrow(dim, start, len),
            );
            let (halves, mutable) =
                (view.split_at(dim, start), mutable.reborrow().split_at(dim, start));
            for (left, right) in [halves, (mutable.0.as_view(), mutable.1.as_view())] {
                assert_same(&left, &x.narrow(dim, 0, start));
                assert_same(&right, &x.narrow(dim, start, size - start));
            }
        }
    }
}

#[test]
fn every_write_reaches_the_tensor_and_never_its_clones() {
    let mut cases = Cases::new(31);
    for round in 0..500 {
        let mut x = cases.tensor();
        let before = x.to_vec::<f32>();
        let clone = (round % 2 == 0).then(|| x.clone());
        let mut expected: Vec<f32> = x.data().iter().map(|x| x * 2.0 + 1.0).collect();
        let mut view = x.as_view_mut::<f32>().unwrap();
        view.iter_mut().for_each(|x| *x *= 2.0);
        view.map_in_place(|x| x + 1.0);
        if let Some(last) = view.len().checked_sub(1) {
            *view.get_mut(last / 2).unwrap() = 7.0;
            let corner: Vec<usize> = view.dims().iter().map(|size| size - 1).collect();
            *view.get_at_mut(&corner).unwrap() = 8.0;
            (expected[last / 2], expected[last]) = (7.0, 8.0);
        }
        assert!(view.as_mut_slice().is_none_or(|values| values == expected));
        assert_eq!(x.data(), expected);
        assert!(clone.is_none_or(|clone| clone.data() == before));
    }
}

#[test]
fn a_unique_strided_tensor_is_written_where_it_lies() {
    let mut x = Tensor::zeros([2, 3]).t();
    let address = x.as_ptr();
    x.as_view_mut::<f32>().unwrap().narrow(-1, -1, 1).fill(1.0);
    assert_eq!((x.as_ptr(), x.strides()), (address, &[1, 3][..]));
    assert_eq!(x.data(), [0.0, 1.0, 0.0, 1.0, 0.0, 1.0]);
}

#[test]
fn only_a_leaf_lends_itself_for_writing_while_gradients_are_enabled() {
    let mut leaf = Tensor::ones([2]).with_requires_grad();
    let mut result = &leaf * 2.0;
    assert_eq!(result.as_view_mut::<f32>().unwrap_err().kind(), ErrorKind::Autograd);
    assert!(result.as_view::<f32>().is_ok() && no_grad(|| result.as_view_mut::<f32>().is_ok()));
    leaf.as_view_mut::<f32>().unwrap().fill(3.0);
    (&leaf * &leaf).backward(None);
    assert_eq!(leaf.grad().unwrap().data(), [6.0, 6.0]);
}

#[test]
fn interleaved_halves_are_written_on_two_threads_but_lend_no_slice() {
    let mut memory = [0; 6];
    let mut matrix = TensorViewMut::new(&mut memory, [2, 3], [3, 1], 0);
    let (mut top, mut bottom) = matrix.reborrow().split_at(0, 1);
    assert_eq!((top.data_mut().len(), bottom.data_mut().len(), bottom.offset()), (3, 3, 3));
    let (mut left, mut right) = matrix.split_at(1, 1);
    std::thread::scope(|scope| {
        scope.spawn(|| left.fill(1));
        scope.spawn(|| right.fill(2));
    });
    assert!(panic_of(|| left.data_mut().len()).starts_with("data_mut: the gaps"));
    assert!(panic_of(|| right.as_view().data().len()).starts_with("data: the gaps"));
    assert_eq!(memory, [1, 2, 2, 1, 2, 2]);
}

#[test]
fn mistakes_name_the_op_and_the_cause() {
    let memory = [0u8; 6];
    let view = TensorView::new(&memory, [2, 3], [3, 1], 0);
    let (mut target, mut row) = ([9u8; 6], [9u8; 3]);
    let mut row = TensorViewMut::new(&mut row, [3], [1], 0);
    let x = Tensor::ones([1]);
    for (message, expected) in [
        (panic_of(|| TensorView::new(&memory, [2, 3], [3, 1], 1)), "offset 1 leaves a memory of 6"),
        (panic_of(|| TensorView::new(&memory, [2, 3], [1], 0)), "one stride for each dim"),
        (panic_of(|| TensorView::new(&memory, [usize::MAX, 2], [0, 0], 0)), "overflows"),
        (panic_of(|| TensorViewMut::new(&mut target, [2, 3], [2, 1], 0).len()), "overlaps itself"),
        (panic_of(|| view.narrow(1, 2, 2)), "narrow: 2 steps from index 2 are out of range"),
        (panic_of(|| view.split_at(0, 3)), "split_at: index 3 is out of range"),
        (panic_of(|| view.transpose(0, 2)), "transpose: dim 2 is out of range"),
        (
            panic_of(|| TensorView::new(&memory, [usize::MAX / 2], [0], 0).to_vec()),
            "to_vec: cannot allocate",
        ),
        (view.get(6).unwrap_err().to_string(), "get: position 6 is out of range"),
        (x.as_view::<i32>().unwrap_err().to_string(), "as_view: the tensor holds f32, not i32"),
        (row.assign_map(&view, |x| x).unwrap_err().to_string(), "assign_map: Cannot broadcast"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(row.to_vec(), [9; 3]);
}
