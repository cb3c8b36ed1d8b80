//! Derivatives of derivatives, whole Jacobians and Hessians, and checking them.

use crate::support::panic_of;
use railgrad::autograd::*;
use railgrad::prelude::*;

fn recorded() -> BackwardOptions {
    BackwardOptions::new().create_graph(true)
}

fn leaf(dims: &[usize]) -> Tensor {
    Tensor::randn_with(dims, DType::F64).with_requires_grad()
}

#[test]
fn six_derivatives_follow_the_closed_form() {
    let x = leaf(&[3]);
    let mut y = &x * x.exp();
    for order in 1..=6 {
        y = grad_with(&y, &[&x], recorded()).remove(0);
        y.assert_close(&((&x + order) * x.exp()));
    }
}

#[test]
fn backward_can_record_the_gradient_that_it_accumulates() {
    let x = Tensor::from([2.0]).with_requires_grad();
    x.pow(3).backward_with(None, recorded());
    let slope = x.grad().unwrap();
    x.zero_grad();
    slope.backward(None);
    assert_eq!((slope.value(), x.grad().unwrap().value()), (12.0, 12.0));
}

#[test]
fn a_tracked_seed_gives_a_tracked_gradient_only_in_a_recorded_pass() {
    for create_graph in [false, true] {
        let x = leaf(&[2]);
        (&x + 1).backward_with(Some(leaf(&[2])), BackwardOptions::new().create_graph(create_graph));
        assert_eq!(x.grad().unwrap().requires_grad(), create_graph);
    }
}

#[test]
fn a_jacobian_has_the_outputs_dims_and_then_the_inputs() {
    let (w, x) = (leaf(&[4, 3]), leaf(&[3, 1]));
    let slopes = no_grad(|| jacobian(|x| w.matmul(x), &x));
    assert!(slopes.equal(&w.reshape([4, 1, 3, 1])) && !slopes.requires_grad());
    assert!(w.grad().is_none() && x.grad().is_none());
    assert_eq!(jacobian(|x| x.narrow(0, 0, 0), &x).dims(), [0, 1, 3, 1]);
    assert_eq!(jacobian(|x| x * 3, &Tensor::from(1.0)).data(), [3.0]);
    assert_eq!(jacobian(|_| Tensor::ones([1]), &x).data(), [0.0; 3]);
}

#[test]
fn a_captured_input_is_a_constant_of_the_jacobian_but_not_of_its_graph() {
    let x = Tensor::from([3.0]).with_requires_grad();
    let slope = jacobian_with(|inner| inner * inner * &x, &x, recorded());
    assert_eq!((slope.value(), grad(&slope, &[&x])[0].value()), (18.0, 12.0));
}

#[test]
fn a_hessian_is_that_of_a_quadratic_form_and_can_be_differentiated() {
    let (a, x) = (leaf(&[3, 3]), leaf(&[3]));
    hessian(|x| x.matmul(&a).matmul(x).reshape([1, 1]), &x).assert_close(&(&a + a.t()));
    assert_eq!(hessian(Tensor::sum, &x).data(), [0.0; 9]);
    gradcheck(|x| hessian_with(|x| x.softmax(0).pow(3).sum(), &x[0], recorded()), &[&x]).unwrap();
    assert!(panic_of(|| hessian(Tensor::exp, &x)).contains("one element, but gave shape [3]"));
    assert!(panic_of(|| jacobian(Tensor::exp, &Tensor::from([1]))).starts_with("jacobian: only"));
}

#[test]
fn gradcheck_passes_right_derivatives_of_any_order() {
    let (a, b, labels) = (leaf(&[3, 2]).t(), leaf(&[3, 4]), Tensor::from([3, 0]));
    let loss = |x: &[Tensor]| x[0].matmul(&x[1]).tanh().dropout(0.3).cross_entropy(&x[2]);
    let options = GradcheckOptions::new().order(3);
    no_grad(|| gradcheck_with(loss, &[&a, &b, &labels], options)).unwrap();
    assert!(b.grad().is_none());
}

#[test]
fn gradcheck_says_where_a_derivative_is_wrong() {
    let (x, mask) = (leaf(&[2, 3]), Tensor::from([[0, 0, 0], [0, 1, 0]]));
    let error = gradcheck(|x| (&x[1] + x[1].detach() * &x[0]).sum_dims(0, false), &[&mask, &x]);
    let text = error.unwrap_err().to_string();
    assert!(text.contains("output element [1] by element [1, 1] of input 1 is 1e0"), "{text}");

    // Its value and its slope are those of x², but it records no curvature.
    let tangent = |x: &[Tensor]| x[0].detach() * (&x[0] * 2 - x[0].detach());
    gradcheck(tangent, &[&x]).unwrap();
    let error = gradcheck_with(tangent, &[&x], GradcheckOptions::new().order(2)).unwrap_err();
    assert!(error.to_string().contains("a derivative of order 2"), "{error}");
}

#[test]
fn gradcheck_refuses_what_it_cannot_judge() {
    let refusal = |x: &Tensor| gradcheck(|x| x[0].sqrt(), &[x]).unwrap_err().to_string();
    assert!(refusal(&Tensor::ones([1])).contains("no input is tracked"));
    assert!(refusal(&Tensor::ones([1]).with_requires_grad()).contains("input 0 is f32"));
    assert!(refusal(&-leaf(&[1]).exp()).contains("NaN"));
}

#[test]
fn products_with_a_vector_are_those_of_the_whole_matrices() {
    railgrad::manual_seed(0);
    let weight = leaf(&[4, 3]).exp();
    let function = |x: &Tensor| weight.matmul(&x.sin()).softmax(0);
    let loss = |x: &Tensor| function(x).square().sum();
    let x = leaf(&[3]).detach();
    let along = leaf(&[3]).detach();
    let seed = leaf(&[4]).detach();
    let slopes = jacobian(function, &x);
    for ((output, product), value, expected) in [
        (no_grad(|| vjp(function, &x, &seed)), function(&x), seed.matmul(&slopes)),
        (no_grad(|| jvp(function, &x, &along)), function(&x), slopes.matmul(&along)),
        (hvp(loss, &x, &along), loss(&x), hessian(loss, &x).matmul(&along)),
    ] {
        output.assert_close(&value);
        product.assert_close(&expected);
        assert!(!output.requires_grad() && !product.requires_grad());
    }
    // The graph of what the function captured is still whole.
    weight.sum().backward(None);
}

#[test]
fn recorded_products_can_be_differentiated_by_the_input_and_the_vector() {
    railgrad::manual_seed(0);
    let function = |x: &Tensor| x.tanh() * x.sum();
    let inputs = [&leaf(&[3]), &leaf(&[3])];
    gradcheck(|x| vjp_with(function, &x[0], &x[1], recorded()).1, &inputs).unwrap();
    gradcheck(|x| jvp_with(function, &x[0], &x[1], recorded()).1, &inputs).unwrap();
    gradcheck(|x| hvp_with(|x| function(x).sum(), &x[0], &x[1], recorded()).1, &inputs).unwrap();
}

#[test]
fn products_of_flat_functions_are_zero_and_a_misfit_is_named() {
    let x = Tensor::ones([2]);
    assert_eq!(jvp(|_| Tensor::ones([3]), &x, &x).1.data(), [0.0; 3]);
    assert_eq!(jvp(Tensor::floor, &x, &x).1.data(), [0.0; 2]);
    assert_eq!(vjp(Tensor::detach, &x, &x).1.data(), [0.0; 2]);
    assert_eq!(hvp(Tensor::sum, &x, &x).1.data(), [0.0; 2]);
    assert!(panic_of(|| vjp(Tensor::sum, &x, &x)).contains("vjp: the vector has shape [2]"));
    assert!(panic_of(|| jvp(Tensor::sum, &x, &x.sum())).contains("the input has shape [2]"));
    assert!(panic_of(|| hvp(Tensor::exp, &x, &x)).contains("hvp: the function must give one"));
}
