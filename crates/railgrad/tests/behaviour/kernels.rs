//! The user's kernels: every path against the built-in ops, `out`, tracking, and panics.

use crate::support::{Cases, panic_of};
use railgrad::kernel::{binary_with_out, ternary_with_out};
use railgrad::{DType, ErrorKind, Result, Tensor, no_grad};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn subtract(a: &Tensor, b: &Tensor, out: Option<Tensor>) -> Result<Tensor> {
    let run =
        |a: &[f32], b: &[f32], out: &mut [f32]| (0..a.len()).for_each(|i| out[i] = a[i] - b[i]);
    binary_with_out(a, b, |a: f32, b: f32| a - b, run, out)
}

fn choose(mask: bool, a: f32, b: f32) -> f32 {
    if mask { a } else { b }
}

#[test]
fn kernels_agree_with_the_built_in_ops_on_any_layouts() {
    let choose_run = |mask: &[bool], a: &[f32], b: &[f32], out: &mut [f32]| {
        (0..out.len()).for_each(|i| out[i] = choose(mask[i], a[i], b[i]));
    };
    let (mut cases, mut broadcast) = (Cases::new(32), 0);
    for _ in 0..1000 {
        let (a, b) = (cases.tensor(), cases.tensor());
        let Ok(difference) = a.try_sub(&b) else {
            assert_eq!(subtract(&a, &b, None).unwrap_err().kind(), ErrorKind::Shape);
            continue;
        };
        broadcast += usize::from(a.dims() != b.dims());
        let mask = a.map(|x: f32| x > 0.0);
        let chosen = &a * &mask + &b * a.le(0.0);
        let turned = || Some(difference.transpose(0, -1).zeros_like().transpose(0, -1));
        for (result, expected) in [
            (mask.clone(), &a.gt(0.0)),
            (a.zip_map(&b, |a: f32, b: f32| a - b), &difference),
            (subtract(&a, &b, None).unwrap(), &difference),
            (subtract(&a, &b, turned()).unwrap(), &difference),
            (mask.zip3_map(&a, &b, choose), &chosen),
            (ternary_with_out(&mask, &a, &b, choose, choose_run, turned()).unwrap(), &chosen),
        ] {
            assert_eq!((result.dims(), result.dtype()), (expected.dims(), expected.dtype()));
            assert_eq!(result.data(), expected.data());
        }
    }
    assert!(broadcast > 200);
}

#[test]
fn out_is_written_through_its_strides_unless_another_tensor_would_change() {
    let (a, b) = (Tensor::from([[5.0, 6.0], [7.0, 8.0]]), Tensor::from(1.0));
    let strided = Tensor::zeros([2, 3]).narrow(1, 1, 2).t();
    let address = strided.as_ptr();
    assert_eq!(strided.data(), [0.0; 4]);
    let written = subtract(&a, &b, Some(strided)).unwrap();
    assert_eq!((written.as_ptr(), written.strides()), (address, &[1, 3][..]));

    let repeated = Tensor::zeros([2]).expand([2, 2]);
    let others = [a.clone(), repeated].map(|out| subtract(&a, &b, Some(out)).unwrap());
    assert!(others.iter().chain([&written]).all(|result| result.data() == [4.0, 5.0, 6.0, 7.0]));
    assert_eq!(a.data(), [5.0, 6.0, 7.0, 8.0]);
}

#[test]
fn tracked_tensors_pass_only_under_no_grad_where_out_stays_its_leaf() {
    let (plain, leaf) = (Tensor::ones([2]), Tensor::ones([2]).with_requires_grad());
    assert!(panic_of(|| leaf.map(|x: f32| x)).starts_with("map: input 0 is tracked"));
    let add = |a: f32, b: f32| a + b;
    assert!(panic_of(|| plain.zip_map(&leaf, add)).starts_with("zip_map: input 1 is tracked"));
    assert_eq!(
        subtract(&plain, &plain, Some(leaf.clone())).unwrap_err().kind(),
        ErrorKind::Autograd
    );

    assert!(!no_grad(|| leaf.zip_map(&leaf, add)).requires_grad());
    let updated = no_grad(|| subtract(&leaf, &plain, Some(leaf.clone()))).unwrap();
    updated.sum().backward(None);
    assert_eq!((updated.data(), leaf.grad().unwrap().data()), (&[0.0; 2][..], &[1.0; 2][..]));
}

#[test]
fn mistakes_name_the_op_and_the_cause() {
    let (x, whole) = (Tensor::ones([2, 3]), Tensor::ones_with([2, 3], DType::I64));
    let refused = |out: Tensor| subtract(&x, &x, Some(out)).unwrap_err().to_string();
    for (message, expected) in [
        (panic_of(|| whole.map(|x: f32| x)), "map: input 0 is i64, but the function takes f32"),
        (panic_of(|| x.zip3_map(&x, &x, choose)), "zip3_map: input 0 is f32"),
        (panic_of(|| x.zip_map(&x.t(), f32::max)), "zip_map: Cannot broadcast tensor shapes"),
        (refused(whole.clone()), "binary_with_out: `out` is i64, but the function gives f32"),
        (refused(Tensor::ones([6])), "binary_with_out: `out` has shape [6]"),
        (refused(Tensor::ones([4, 2, 3])), "binary_with_out: `out` has shape [4, 2, 3]"),
    ] {
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn a_closure_may_panic_or_run_kernels_itself_and_the_pool_goes_on() {
    let x: Tensor = (0..200_000i64).collect();
    for fatal in [0, 199_999] {
        let failing = |x: i64| if x == fatal { std::panic::panic_any(x) } else { x };
        let payload = catch_unwind(AssertUnwindSafe(|| x.map(failing))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&fatal));
    }
    let nested =
        x.map(|i: i64| if i % 100_000 == 0 { x.map(|j: i64| j - i).get_as(&[1]) } else { 0i64 });
    assert_eq!(nested.sum().item::<i64>(), 1 - 99_999);
}
