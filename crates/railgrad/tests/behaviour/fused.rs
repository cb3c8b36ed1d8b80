//! Fused expressions against the same formulas on tensors.

use crate::support::{assert_close, assert_matches, panic_of};
use railgrad::autograd::{BackwardOptions, grad, grad_with};
use railgrad::fused::Fused;
use railgrad::nn::GeluApproximation;
use railgrad::prelude::*;

const INFINITY: f64 = f64::INFINITY;

/// The kinks of the functions, and the ends of their domains.
#[rustfmt::skip]
const AWKWARD: [f64; 20] = [
    0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.0, 2.5, 3.0, -3.0, 6.0, -7.25, 20.0, 0.3, 1e7, -3e38,
    INFINITY, -INFINITY, f64::NAN,
];

#[track_caller]
fn assert_same(got: &Tensor, expected: &Tensor, what: &str) {
    assert_eq!((got.dims(), got.dtype()), (expected.dims(), expected.dtype()), "{what}");
    let tolerance = if got.dtype() == DType::F64 { 1e-13 } else { 2e-6 };
    for (at, (got, expected)) in
        got.to_vec::<f64>().iter().zip(expected.to_vec::<f64>()).enumerate()
    {
        let is_same = *got == expected || got.is_nan() && expected.is_nan();
        let is_near = expected.is_finite() && (got - expected).abs() <= tolerance * expected.abs();
        assert!(is_same || is_near, "{what}: element {at} is {got}, not {expected}");
    }
}

/// Compares values and gradients, recorded ones too, at every combination of awkward arguments.
fn assert_agrees<const N: usize>(name: &str, fused: &Fused<N>, plain: fn([&Tensor; N]) -> Tensor) {
    for dtype in [DType::F32, DType::F64] {
        let inputs: [Tensor; N] = std::array::from_fn(|place| {
            let mut dims = [1; N];
            dims[place] = AWKWARD.len();
            let along = Tensor::from_data(AWKWARD.to_vec(), dims).unwrap().to_dtype(dtype);
            along.expand([AWKWARD.len(); N]).contiguous().with_requires_grad()
        });
        let inputs = inputs.each_ref();
        let expected = plain(inputs);
        let got = fused.call_array(inputs);
        assert_same(&got, &expected, name);
        assert_eq!(got.requires_grad(), expected.requires_grad(), "{name}");
        if !expected.requires_grad() {
            continue;
        }
        for is_recorded in [false, true] {
            let options = BackwardOptions::new().retain_graph(true).allow_unused(true);
            let options = options.create_graph(is_recorded);
            let slopes = |y: &Tensor| grad_with(&(y * 0.75).sum(), &inputs, options);
            for (nth, (got, expected)) in slopes(&got).iter().zip(slopes(&expected)).enumerate() {
                assert_same(got, &expected, &format!("gradient {nth} of {name} in {dtype}"));
            }
        }
    }
}

/// Each formula is also one on tensors.
macro_rules! agree {
    ($(|$($x:ident),+| $formula:expr;)+) => {$(
        assert_agrees(stringify!($formula), &fuse!(|$($x),+| $formula), |[$($x),+]| $formula);
    )+};
}

macro_rules! methods_agree {
    ($($name:ident)+; $($with_other:ident)+) => {
        agree! {
            $(|x| x.$name();)+
            $(|x, y| x.$with_other(y); |x| x.$with_other(0.5);)+
        }
    };
}

#[test]
fn each_function_agrees_with_its_op_at_kinks_ties_and_infinities() {
    methods_agree! {
        abs sign floor ceil round trunc square sqrt rsqrt reciprocal detach isnan isinf isfinite
        exp exp2 expm1 log log2 log10 log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
        relu relu6 selu sigmoid logsigmoid softplus softsign silu mish gelu hardsigmoid hardswish;
        remainder floor_divide maximum minimum clamp_min clamp_max pow hypot logaddexp atan2
        eq ne lt le gt ge
    }
    agree! {
        |x, y| x + y;
        |x, y| x - y;
        |x, y| -x * y;
        |x, y| x / y;
        |x| 2.0 / x;
        |x| x.pow(0) + x.pow(1);
        |x| x.pow(2);
        |x| x.pow(3);
        |x| x.pow(-0.5);
        |x| x.pow(-1);
        |x| x.pow(2.5);
        |x| x.leaky_relu(0.1);
        |x| x.elu(1.5);
        |x| x.gelu_with(GeluApproximation::Tanh);
        |x| x.clamp(-1, 2);
        |x, y| x.clamp(-1, y);
        |x, y, z| x.clamp(y, z);
        |x, y, z| x.lerp(y, z);
        |x, y| (x.gt(0) & !y.lt(1) | x.eq(y) ^ y.isnan()).where_cond(x.log(), y * 2);
        |x, y| (x.gt(0) + y.gt(0)) * x;
        |x, y| x.sin() * y.cos() + x.cos() * y.detach();
        |x| x.gt(0).where_cond(x, 1).sqrt();
    }
}

#[test]
fn a_compiled_formula_agrees_too() {
    let fused = fuse!(
        #[compile]
        |x, y| {
            let ratio = x / y;
            if x > y && !(y == 0) {
                ratio.abs().sqrt().floor() + y
            } else {
                x.maximum(y).round() - y.exp()
            }
        }
    );
    assert_agrees("compiled", &fused, |[x, y]| {
        let steep = (x / y).abs().sqrt().floor() + y;
        (x.gt(y) & !y.eq(0)).where_cond(steep, x.maximum(y).round() - y.exp())
    });
}

#[test]
fn a_passed_number_is_a_number_to_the_ops_that_care() {
    let x = Tensor::from([-f32::INFINITY, 0.5, 2.0]).with_requires_grad();
    let bounded = fuse!(|x, low| x.clamp_min(low / 2));
    assert_eq!(grad(&bounded.call(&x, 1).sum(), &[&x])[0].data(), [0.0, 0.0, 1.0]);
    assert_eq!(grad(&bounded.call(&x, Tensor::from(1.0)).sum(), &[&x])[0].data(), [0.0, 0.5, 1.0]);
    assert_same(&fuse!(|x, power| x.pow(power)).call(&x, 0.5), &x.pow(0.5), "a root");
}

#[test]
fn what_names_no_argument_is_ordinary_rust() {
    struct Settings {
        dt: f32,
        is_damped: bool,
    }
    let settings = Settings { dt: 0.5, is_damped: true };
    let x = 10usize;
    let steps = x;
    let advance = fuse!(|x, dt| {
        let half: f32 = settings.dt / 2.0;
        let scaled = {
            let half = half * 2.0;
            x * half
        };
        if settings.is_damped { scaled * half + dt * steps as f64 } else { x }
    });
    assert_eq!(advance.call(Tensor::from([8.0, 16.0]), 0.5).data(), [6.0, 7.0]);
}

#[test]
fn broadcast_and_strided_arguments_get_their_gradients() {
    let fused = fuse!(
        #[compile]
        |x, a, b| x + (a * x).sin().square() / (b + 2)
    );
    let dims = [3, 40, 9, 37];
    let shapes: [&[usize]; 7] =
        [&[40, 1, 1], &[37], &[], &[3, 1, 9, 1], &[40, 9, 37], &[9, 37], &dims];
    for dtype in [DType::F32, DType::F64, DType::BF16] {
        let channels_last = Tensor::randn_with([3, 9, 37, 40], dtype).permute([0, 3, 1, 2]);
        let inside = Tensor::randn_with([3, 40, 11, 39], dtype).slice(s![.., .., 1..-1, 2..]);
        for x in [Tensor::randn_with(dims, dtype), channels_last, inside] {
            for pair in shapes.windows(2) {
                let [a, b] = [pair[0], pair[1]].map(|dims| Tensor::rand_with(dims, dtype));
                let result = fused.call(&x, &a, &b);
                assert_eq!(result.strides(), (&x + 1).strides());
                assert_matches(
                    [x.clone(), a, b],
                    |inputs| fused.call_array(inputs.each_ref()),
                    |[x, a, b]| x + (a * x).sin().square() / (b + 2),
                );
            }
        }
    }
}

#[test]
fn a_stencil_of_many_views_reaches_its_field() {
    let fused = fuse!(
        #[compile]
        |a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r| {
            (a + b + c + d) * e - (f + g + h + i) * j + k * l * m + n / (o * o + 1) + p - q + r
        }
    );
    let views = |field: &Tensor| -> [Tensor; 18] {
        std::array::from_fn(|nth| field.narrow(0, nth / 6, 20).narrow(1, nth % 6, 70))
    };
    assert_matches(
        [Tensor::randn([22, 75])],
        |[field]| fused.call_array(views(field)),
        |[field]| {
            let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r] = views(field);
            (a + b + c + d) * e - (f + g + h + i) * j + k * l * m + n / (&o * &o + 1) + p - q + r
        },
    );
}

#[test]
fn a_result_without_a_gradient_does_not_poison_the_others() {
    let x = Tensor::from([0.0, 4.0]).with_requires_grad();
    let y = Tensor::from([0.0, 1.0]).with_requires_grad();
    let fused = fuse!(|x, y| (x * 2, (x * y).sqrt(), x > y, x, x * 2));
    let (double, root, is_above, same, again) = fused.call(&x, &y);
    assert_eq!(is_above.to_vec::<bool>(), [false, true]);
    assert!(root.requires_grad() && !is_above.requires_grad());
    (double + same + again).sum().backward(None);
    assert_eq!(x.grad().unwrap().data(), [5.0, 5.0]);
    assert!(y.grad().is_none());

    let (of_x, of_y) = fuse!(|x, y| (x + 1, y + 1)).call(x.detach(), &y);
    assert!(!of_x.requires_grad() && of_y.requires_grad());
}

#[test]
fn dtypes_promote_as_for_the_ops() {
    let fused = fuse!(|x, y| x * y + 0.5);
    let dtypes =
        [DType::Bool, DType::U8, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64];
    for (first, second) in dtypes.into_iter().flat_map(|first| dtypes.map(|second| (first, second)))
    {
        let x = Tensor::from([1.0, 0.0, 3.0]).to_dtype(first);
        for y in
            [Tensor::from([2.0, 5.0, 1.0]).to_dtype(second), Tensor::from(2.0).to_dtype(second)]
        {
            assert_same(&fused.call(&x, &y), &(&x * &y + 0.5), &format!("{first} and {second}"));
        }
    }
    let single = Tensor::ones([2]);
    let (narrow, wide) = fuse!(|x, y| (x * 2, x * y)).call(&single, single.to_dtype(DType::F64));
    assert_eq!((narrow.dtype(), wide.dtype()), (DType::F32, DType::F64));
    let complex = Tensor::complex(&single, &single);
    assert_close(&fused.call(&complex, &complex).imag(), &(&single * 2));
}

#[test]
fn no_digit_is_lost_on_the_way() {
    let half = Tensor::from([60_000.0]).to_dtype(DType::F16);
    assert_eq!(fuse!(|x| x * x / x).call(&half).value(), 60_000.0);
    let huge = Tensor::from([1e30]);
    assert_close(&(fuse!(|x| x * 1e-50).call(&huge) * 1e20), &Tensor::ones([1]));
    let ids = Tensor::from([1 << 40, (1 << 40) + 1]);
    let picked =
        fuse!(|id, x, wanted| if id == wanted { x } else { 0 }).call(&ids, &huge, 1i64 << 40);
    assert_eq!(picked.data(), [1e30, 0.0]);
    assert_eq!(fuse!(|id| id + 1).call(&ids).to_vec::<i64>(), [(1 << 40) + 1, (1 << 40) + 2]);
}

#[test]
fn each_result_has_the_shape_that_it_has_on_tensors() {
    let fused = fuse!(|x, a| (x * a, a + 1));
    let (product, next) = fused.call(Tensor::ones([2, 3]), Tensor::ones([3]));
    assert_eq!((product.dims(), next.dims()), (&[2, 3][..], &[3][..]));

    let a = Tensor::ones([3]).with_requires_grad();
    let scale = fuse!(|x, a| x * a);
    scale.call(Tensor::ones([0, 3]), &a).sum().backward(None);
    assert_eq!(a.grad().unwrap().data(), [0.0; 3]);
    assert_eq!(scale.call(Tensor::from(2.0), 3).dims(), [0; 0]);
    assert_eq!(scale.call(2.0, 3).value(), 6.0);
}

#[test]
fn mistakes_panic_at_the_call() {
    let fused = fuse!(|keep, x| if keep { x } else { 0 });
    let x = Tensor::ones([3]);
    let message = panic_of(|| fused.call(Tensor::from([true, false]), &x));
    assert!(message.starts_with("fuse: ") && message.contains("[2]"), "{message}");
    let message = panic_of(|| fused.call_array([&x, &x]));
    assert_eq!(message, "fuse: argument 0 is a condition and must be bool, but is f32");
    let whole = Tensor::from([1, 0]);
    assert!(panic_of(|| fuse!(|n| n % n).call(&whole)).contains("division by zero"));
    let line = Tensor::ones([1]).expand([1usize << 40]);
    assert!(panic_of(|| fuse!(|x, y| x + y).call(&line, line.unsqueeze(1))).starts_with("fuse: "));
}
