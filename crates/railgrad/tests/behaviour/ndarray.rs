//! Conversions to and from `ndarray`.

use crate::support::Cases;
use ndarray::{Array, ArrayD, ArrayViewD, ArrayViewMutD, Axis, ShapeBuilder, array, s};
use railgrad::{Tensor, TensorView, TensorViewMut};

#[test]
fn views_go_there_and_back_on_the_same_memory() {
    let mut cases = Cases::new(33);
    for _ in 0..500 {
        let mut x = cases.tensor();
        let there = ArrayViewD::from(x.as_view::<f32>().unwrap());
        assert!(there.shape() == x.dims() && there.iter().eq(x.data()));
        let back = TensorView::try_from(there).unwrap();
        assert_eq!((back.dims(), &back.to_vec()[..]), (x.dims(), x.data()));
        assert!(back.get(0).ok().is_none_or(|first| std::ptr::eq(first, x.as_ptr())));

        let expected = (&x + 1.0) * 2.0;
        let mut there = ArrayViewMutD::try_from(x.as_view_mut::<f32>().unwrap()).unwrap();
        there += 1.0;
        TensorViewMut::try_from(there).unwrap().map_in_place(|x| x * 2.0);
        assert_eq!(x.data(), expected.data());
    }
}

#[test]
fn owned_arrays_are_adopted_with_their_strides_and_given_back() {
    let columns = Array::from_shape_vec((2, 3).f(), vec![1u16, 2, 3, 4, 5, 6]).unwrap();
    let sliced = columns.slice_move(s![.., 1..]);
    let (address, tensor) = (sliced.as_ptr(), Tensor::from(sliced));
    assert_eq!((tensor.as_ptr().cast(), tensor.to_vec::<u16>()), (address, vec![3, 5, 4, 6]));
    assert!(ArrayD::<f32>::try_from(tensor.clone()).is_err());
    assert_eq!(ArrayD::<u16>::try_from(tensor).unwrap(), array![[3, 5], [4, 6]].into_dyn());

    for array in [ArrayD::<f64>::ones(vec![2, 2]), ArrayD::ones(vec![]), ArrayD::ones(vec![3, 0])] {
        let (address, expected) = (array.as_ptr(), array.clone());
        let back = ArrayD::<f64>::try_from(Tensor::from(array)).unwrap();
        assert!(back == expected && (back.is_empty() || back.as_ptr() == address));
    }
}

#[test]
fn a_backward_dim_is_refused_in_a_view_and_copied_in_an_array() {
    let mut array = array![[1, 2], [3, 4]];
    array.invert_axis(Axis(0));
    assert!(
        TensorView::try_from(array.view()).unwrap_err().to_string().contains("negative strides")
    );
    assert!(TensorViewMut::try_from(array.view_mut()).is_err());
    assert_eq!(TensorView::try_from(array.slice(s![..1, ..])).unwrap().data(), [3, 4]);
    assert_eq!(Tensor::from(array).to_vec::<i32>(), [3, 4, 1, 2]);
}

#[test]
fn layouts_that_ndarray_cannot_have_are_adjusted_or_refused() {
    let mut memory = [0, 1, 2, 3, 4, 5, 6, 7];
    let wild = TensorView::new(&memory, [1, 2], [usize::MAX, 3], 1);
    assert!(ArrayViewD::from(wild).iter().eq(&[1, 4]));
    let interleaved = TensorViewMut::new(&mut memory, [2, 3], [3, 2], 0);
    assert!(ArrayViewD::from(interleaved.as_view()).iter().eq(&[0, 2, 4, 3, 5, 7]));
    assert!(ArrayViewMutD::try_from(interleaved).is_err());
}
