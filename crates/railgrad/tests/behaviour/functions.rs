//! Ops with the user's own derivative, and graphs that hold the user's code.

use crate::support::panic_of;
use railgrad::autograd::*;
use railgrad::prelude::*;
use std::sync::Arc;

/// Maps `[a, b]` to `[a > 0, a * b, exp(a)]`. It holds a witness of its own life.
#[derive(Default)]
struct Mixed {
    _witness: Arc<()>,
}

impl Function for Mixed {
    fn forward(&self, context: &mut Context, inputs: &[Tensor]) -> Vec<Tensor> {
        assert!(!is_grad_enabled() && !inputs.iter().any(Tensor::requires_grad));
        let outputs = vec![inputs[0].gt(0), &inputs[0] * &inputs[1], inputs[0].exp()];
        [&inputs[0], &inputs[1], &outputs[2]].into_iter().for_each(|tensor| context.save(tensor));
        outputs
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Vec<Option<Tensor>> {
        let [a, b, exp] = context.saved() else { panic!("three were saved") };
        vec![
            context.needs_grad(0).then(|| &grads[1] * b + &grads[2] * exp),
            context.needs_grad(1).then(|| &grads[1] * a),
        ]
    }
}

/// Passes its first input on, and has the given backward rule.
struct Identity<F>(F);

impl<F: Fn(&Context, &Tensor) -> Vec<Option<Tensor>> + Send + Sync + 'static> Function
    for Identity<F>
{
    fn forward(&self, _: &mut Context, inputs: &[Tensor]) -> Vec<Tensor> {
        vec![inputs[0].clone()]
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Vec<Option<Tensor>> {
        self.0(context, &grads[0])
    }
}

fn identity(
    inputs: &[&Tensor],
    rule: impl Fn(&Context, &Tensor) -> Vec<Option<Tensor>> + Send + Sync + 'static,
) -> Tensor {
    Identity(rule).apply(inputs).remove(0)
}

#[test]
fn saved_inputs_and_outputs_carry_higher_derivatives() {
    let values = Tensor::randn_with([3], DType::F64);
    // The two leaves share their memory, and must still be told apart.
    let [a, b] = [0; 2].map(|_| values.clone().with_requires_grad());
    let options = GradcheckOptions::new().order(3);
    for inputs in [[&a, &b], [&a, &values], [&values, &b]] {
        for used in [1..2, 2..3, 1..3] {
            let function = move |x: &[Tensor]| {
                Tensor::cat(&Mixed::default().apply(&[&x[0], &x[1]])[used.clone()], 0)
            };
            gradcheck_with(&function, &inputs, options).unwrap();
            gradcheck_with(|x| checkpoint(function.clone(), &[&x[0], &x[1]]), &inputs, options)
                .unwrap();
        }
    }
}

#[test]
fn only_float_outputs_of_tracked_inputs_are_tracked() {
    let (x, constant) = (Tensor::ones([2]).with_requires_grad(), Tensor::ones([2]));
    let tracked = |x: &Tensor| -> Vec<bool> {
        Mixed::default().apply(&[x, &constant]).iter().map(Tensor::requires_grad).collect()
    };
    assert_eq!(tracked(&x), [false, true, true]);
    assert_eq!(tracked(&constant), [false; 3]);
    assert_eq!(no_grad(|| tracked(&x)), [false; 3]);
}

#[test]
fn a_second_derivative_through_an_intermediate_result_is_refused_unless_that_is_a_constant() {
    /// `x * |x|`, which saves its input and either `|x|` or the sign.
    struct SignedSquare {
        saves_sign: bool,
    }
    impl Function for SignedSquare {
        fn forward(&self, context: &mut Context, inputs: &[Tensor]) -> Vec<Tensor> {
            let x = &inputs[0];
            context.save(x);
            if self.saves_sign {
                context.save_constant(&x.sign())
            } else {
                context.save(&x.abs())
            }
            vec![x * x.abs()]
        }

        fn backward(&self, context: &Context, grads: &[Tensor]) -> Vec<Option<Tensor>> {
            let [x, other] = context.saved() else { panic!("two were saved") };
            let size = if self.saves_sign { x * other } else { other.clone() };
            vec![Some(size * &grads[0] * 2)]
        }
    }
    let x = Tensor::from([-3.0]).with_requires_grad();
    let [refused, right] = [false, true].map(|saves_sign| {
        let y = SignedSquare { saves_sign }.apply(&[&x]).remove(0);
        grad_with(&y, &[&x], BackwardOptions::new().create_graph(true)).remove(0)
    });
    assert_eq!([refused.value(), right.value(), grad(&right, &[&x])[0].value()], [6.0, 6.0, -2.0]);
    let message = panic_of(|| grad(&(&refused + &x), &[&x]));
    assert!(message.contains("`SignedSquare`") && message.contains("save_constant"), "{message}");
}

#[test]
fn backward_is_told_what_this_pass_needs_and_may_give_none_or_a_broadcast_gradient() {
    let [a, b, c] = [0; 3].map(|_| Tensor::ones([2]).with_requires_grad());
    let y = identity(&[&a, &b, &c], |context, grad| {
        assert_eq!([0, 1, 2].map(|input| context.needs_grad(input)), [true, false, true]);
        vec![Some(grad.expand([3, 2]).to_dtype(DType::F64)), None, None]
    });
    let grads = grad(&y, &[&a, &c]);
    assert!(grads[0].equal(&Tensor::from([3.0, 3.0])) && grads[1].data() == [0.0, 0.0]);
}

#[test]
fn a_saved_output_makes_no_cycle_and_is_freed_by_backward() {
    let (witness, x) = (Arc::new(()), Tensor::ones([2]).with_requires_grad());
    let y = Mixed { _witness: witness.clone() }.apply(&[&x, &x]).remove(2);
    let slope = grad_with(&y, &[&x], BackwardOptions::new().create_graph(true));
    slope[0].backward(None);
    let text = panic_of(|| y.backward(None));
    assert!(text.contains("freed the tensors that `Mixed` at"), "{text}");
    drop((y, slope));
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn wrong_gradients_are_named() {
    let x = Tensor::ones([2]).with_requires_grad();
    let text = panic_of(|| identity(&[&x, &x], |_, g| vec![Some(g.clone())]).backward(None));
    assert!(
        text.contains("`Identity` at") && text.ends_with("gave 1 gradients for 2 inputs"),
        "{text}"
    );
    let text = panic_of(|| identity(&[&x], |_, _| vec![Some(Tensor::ones([3]))]).backward(None));
    assert!(text.ends_with("a gradient of f32 [3] for input 0, which is of f32 [2]"), "{text}");
    let text = panic_of(|| identity(&[&x], |_, g| vec![Some(g.gt(0))]).backward(None));
    assert!(text.contains("a gradient of bool [2]"), "{text}");
}

#[test]
fn a_panic_in_the_middle_of_backward_leaves_everything_usable() {
    let x = Tensor::from([3.0]).with_requires_grad();
    let square = &x * &x;
    let broken = identity(&[&square], |_, _| panic!("broken"));
    let hooked = &square + 1;
    hooked.register_hook(|_| panic!("broken"));
    for root in [broken, hooked] {
        assert_eq!(panic_of(|| root.backward(None)), "broken");
        assert_eq!(panic_of(|| detect_anomaly(|| grad(&root, &[&x]))), "broken");
    }
    assert!(is_grad_enabled() && x.grad().is_none() && (-&x).sqrt().value().is_nan());
    square.backward(None);
    assert_eq!(x.grad().unwrap().value(), 6.0);
}

#[test]
fn deep_graphs_whose_closures_capture_tensors_run_and_drop_on_a_small_stack() {
    let steps: [fn(Tensor) -> Tensor; 4] = [
        |y| identity(&[&y.clone()], move |_, grad| vec![Some(grad * y.value())]),
        |y| checkpoint(move |x| &x[0] * &y, &[&Tensor::ones([1])]),
        |y| {
            let next = &y + 0;
            next.register_hook(move |grad| Some(grad * y.value()));
            next
        },
        |y| y.abs(),
    ];
    let run = move || {
        for step in steps {
            let x = Tensor::ones([1]).with_requires_grad();
            let chain = || (0..5_000).fold(x.clone(), |y, _| step(y));
            drop(chain());
            let slope =
                grad_with(&(chain() * &x), &[&x], BackwardOptions::new().create_graph(true));
            assert_eq!((slope[0].value(), grad(&slope[0], &[&x])[0].value()), (2.0, 2.0));
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap();
}
