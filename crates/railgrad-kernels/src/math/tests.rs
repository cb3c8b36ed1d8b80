//! Holds every function to its documented error bound and special values, at every SIMD level.

use super::parts::{is_single, two_to};
use super::*;
use crate::number::Float;
use crate::testing::{Rng, at_every_level};
use crate::vectorize;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, PI, SQRT_2};
use std::hint::black_box;

const SAMPLES: usize = 120_000;

/// Applies a function to each pair of arguments.
type Kernel<T> = fn(&[T], &[T]) -> Vec<T>;

struct Function {
    name: &'static str,
    kernels: (Kernel<f32>, Kernel<f64>),
    /// The documented bound, in ULP.
    bound: f64,
    reference: fn(f64, f64) -> f64,
    /// What the reference may itself be off by, in ULP of `f64`.
    reference_error: f64,
}

macro_rules! functions {
    ($($name:ident($x:ident $(, $y:ident)?) within $bound:literal of $reference:expr, $error:literal;)+) => {
        [$({
            fn kernel<T: Float>(xs: &[T], ys: &[T]) -> Vec<T> {
                let mut out = vec![T::ZERO; xs.len()];
                let results = out.iter_mut();
                vectorize!(isa => for (out, (&$x, &_second)) in results.zip(xs.iter().zip(ys)) {
                    $(let $y = _second;)?
                    *out = $name(isa, $x $(, $y)?);
                });
                out
            }
            Function {
                name: stringify!($name),
                kernels: (kernel, kernel),
                bound: $bound,
                reference: |$x, _second| {
                    $(let $y = _second;)?
                    $reference
                },
                reference_error: $error,
            }
        }),+]
    };
}

const FUNCTIONS: &[Function] = &functions! {
    exp(x) within 1.5 of libm::exp(x), 1.0;
    exp2(x) within 1.5 of libm::exp2(x), 1.0;
    exp_m1(x) within 1.5 of libm::expm1(x), 1.0;
    sigmoid(x) within 2.5 of libm::exp(x.clamp(f64::MIN, 0.0)) / (1.0 + libm::exp(-x.abs())), 2.0;
    ln(x) within 2.0 of libm::log(x), 1.0;
    log2(x) within 2.5 of libm::log2(x), 1.0;
    log10(x) within 3.0 of libm::log10(x), 1.0;
    ln_1p(x) within 2.0 of libm::log1p(x), 1.0;
    erf(x) within 1.5 of libm::erf(x), 1.0;
    normal_cdf(x) within 7.5 of reference_cdf(x), 3.0;
    gelu_slope(x) within 7.5 of reference_slope(x), 4.0;
    tanh(x) within 2.5 of libm::tanh(x), 2.0;
    sinh(x) within 2.0 of libm::sinh(x), 2.0;
    cosh(x) within 2.0 of libm::cosh(x), 2.0;
    asinh(x) within 2.5 of libm::asinh(x), 2.0;
    acosh(x) within 2.5 of if x < 1.0 { f64::NAN } else { libm::acosh(x) }, 2.0;
    atanh(x) within 3.0 of libm::atanh(x), 2.0;
    sin(x) within 2.0 of libm::sin(x), 1.0;
    cos(x) within 2.0 of libm::cos(x), 1.0;
    tan(x) within 4.0 of libm::tan(x), 1.0;
    asin(x) within 2.5 of libm::asin(x), 1.0;
    acos(x) within 1.5 of libm::acos(x), 1.0;
    atan(x) within 3.5 of libm::atan(x), 1.0;
    atan2(y, x) within 3.5 of libm::atan2(y, x), 1.5;
    pow(x, y) within 1.5 of x.powf(y), 1.0;
    hypot(x, y) within 1.5 of libm::hypot(x, y), 1.0;
    logaddexp(a, b) within 4.0 of reference_logaddexp(a, b), 2.0;
};

/// `erfc` magnifies the error of its rounded argument, so a first-order term takes that back.
fn reference_cdf(x: f64) -> f64 {
    let x = -x.clamp(-50.0, 50.0);
    let constant_error = libm::fma(-FRAC_1_SQRT_2, FRAC_1_SQRT_2, 0.5) / SQRT_2;
    let z = x * FRAC_1_SQRT_2;
    let error = libm::fma(x, FRAC_1_SQRT_2, -z) + x * constant_error;
    (libm::erfc(z) - error * FRAC_2_SQRT_PI * libm::exp(-z * z)) / 2.0
}

/// The density underflows only in the last product.
fn reference_slope(x: f64) -> f64 {
    let a = x.clamp(-60.0, 60.0);
    let root = libm::exp(-a * a / 4.0);
    let corrected = root - root * libm::fma(a, a, -a * a) / 2.0;
    let slope = reference_cdf(x) + x * corrected / (2.0 * PI).sqrt() * root;
    if slope == 0.0 { -0.0 } else { slope }
}

fn reference_logaddexp(a: f64, b: f64) -> f64 {
    let (larger, smaller) = if a > b { (a, b) } else { (b, a) };
    if larger.abs() < 1.0 {
        // A difference would be rounded, and the exponential would magnify that.
        larger + libm::log1p(libm::exp(smaller) / libm::exp(larger))
    } else if a == b {
        a + LN_2
    } else {
        larger + libm::log1p(libm::exp(smaller - larger))
    }
}

/// Special values, and the neighbourhoods of each seam, zero, overflow and underflow.
fn landmarks<T: Float>() -> Vec<T> {
    let bias = f64::from(T::BIAS);
    let bits = T::FRACTION_BITS as f64;
    let exponents = [bias + 2.0, bias + 1.0, bias - 1.0, bias + bits, bits, bits + 1.0];
    let seams = [0.0, 0.5, 0.625, 1.0, 2.0, 3.0, 4.0, 6.0, SQRT_2, FRAC_PI_2, PI, f64::INFINITY];
    let centres =
        (seams.into_iter().chain(exponents).chain(exponents.map(|n| n * LN_2)).map(T::of))
            .chain([1 - T::BIAS, 20, bits as i32, bits as i32 + 1].map(two_to));
    // Stepping down from zero or up from infinity gives a NaN; arithmetic makes it a quiet one.
    let around = |x: T| [-2, -1, 0, 1, 2].map(|k: i64| x.to_word() + T::word(k as u64));
    centres
        .flat_map(around)
        .map(|x| T::from_word(x) * black_box(T::ONE))
        .flat_map(|x| [x, -x])
        .collect()
}

fn sample<T: Float>(rng: &mut Rng) -> T {
    let u = rng.float();
    let bias = f64::from(T::BIAS);
    let sign = rng.pick(&[-1.0, 1.0]);
    T::of(match rng.below(8) {
        0 => sign * (u * (bias + 55.0)).exp2(),
        1 => sign * (u * 30.0).exp2(),
        2 => sign + u * (-50.0 * rng.float().abs()).exp2(),
        3 => (sign * (u.abs() * 21.0).exp2()).round() * FRAC_PI_2,
        _ => u * rng.pick(&[1.0, 1.0, 2.0, 6.0, 40.0, 1.2 * bias]),
    })
}

/// Every pair of landmarks, then random pairs.
fn arguments<T: Float>() -> (Vec<T>, Vec<T>) {
    let landmarks = landmarks::<T>();
    let mut rng = Rng::new(1);
    let pairs = landmarks.iter().flat_map(|&x| landmarks.iter().map(move |&y| (x, y)));
    let random = (0..SAMPLES).map(|i| {
        let x = sample::<T>(&mut rng);
        // A random exponent seldom gives a power that is huge or tiny but still in range.
        let exponent = rng.float() * 1.2 * f64::from(T::BIAS) / x.cast::<f64>().abs().log2();
        (x, if i % 3 == 0 { T::of(exponent) } else { sample(&mut rng) })
    });
    pairs.chain(random).unzip()
}

/// The error in ULP of `T` at the size `scale`. A wrong sign, NaN or infinity is infinitely wrong.
fn error<T: Float>(actual: T, exact: f64, scale: f64) -> f64 {
    let actual: f64 = actual.cast();
    let rounded: f64 = T::of(exact).cast();
    if !rounded.is_finite() || !actual.is_finite() || (actual == 0.0 && exact == 0.0) {
        let same = actual.to_bits() == rounded.to_bits() || (actual.is_nan() && exact.is_nan());
        return if same { 0.0 } else { f64::INFINITY };
    }
    let exponent = libm::ilogb(scale).max(1 - T::BIAS);
    (actual - exact).abs() / libm::scalbn(1.0, exponent - T::FRACTION_BITS as i32)
}

fn sweep<T: Float>(kernel: fn(&Function) -> Kernel<T>) {
    let (xs, ys) = arguments::<T>();
    let mut failures = Vec::new();
    for function in FUNCTIONS {
        let name = function.name;
        let kernel = kernel(function);
        let pairs = || xs.iter().zip(&ys).map(|(x, y)| (x.cast::<f64>(), y.cast::<f64>()));
        let exact: Vec<f64> = pairs().map(|(x, y)| (function.reference)(x, y)).collect();
        let bound = function.bound + if is_single::<T>() { 0.0 } else { function.reference_error };
        at_every_level(|| {
            let actual = kernel(&xs, &ys);
            let errors = pairs().zip(&exact).zip(&actual).map(|(((x, y), &exact), &actual)| {
                let scale = match name {
                    "logaddexp" if !is_single::<T>() => exact.abs().max(-x.max(y)),
                    "gelu_slope" if x < 0.0 => 2.0 * reference_cdf(x) - exact,
                    _ => exact,
                };
                (error(actual, exact, scale), x, y)
            });
            let (worst, x, y) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            if worst > bound {
                failures.push(format!("{name}({x:e}, {y:e}) is off by {worst:.2} ULP"));
            }
            for i in (0..xs.len()).step_by(97) {
                let alone = kernel(&xs[i..=i], &ys[i..=i])[0];
                let among = actual[i];
                let same = alone.to_word() == among.to_word() || (alone.is_nan() && among.is_nan());
                assert!(same, "{name}({}, {}) differs in the scalar tail", xs[i], ys[i]);
            }
        });
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn f32_functions_keep_their_bounds_and_special_values() {
    sweep(|function| function.kernels.0);
}

#[test]
fn f64_functions_keep_their_bounds_and_special_values() {
    sweep(|function| function.kernels.1);
}

#[test]
fn gelu_keeps_its_bound_on_both_sides_of_its_seam() {
    let mut xs = arguments::<f32>().0;
    xs.extend((-700_000..700_000).map(|i| i as f32 * 1e-5));
    at_every_level(|| {
        let mut actual = xs.clone();
        let results = &mut actual[..];
        vectorize!(isa => results.iter_mut().for_each(#[inline(always)] |x| *x = gelu(isa, *x)));
        for (x, actual) in xs.iter().map(|&x| f64::from(x)).zip(actual) {
            let exact = x * reference_cdf(x);
            let off = error(actual, exact, exact);
            assert!(off <= 5.0 + 2.0 * x.min(0.0).powi(2), "gelu({x:e}) is off by {off:.2} ULP");
        }
    });
}

fn check_exact_results<T: Float>(kernel: fn(&Function) -> Kernel<T>) {
    let check = |name: &str, x: f64, y: f64, expected: f64| {
        let kernel = kernel(FUNCTIONS.iter().find(|function| function.name == name).unwrap());
        assert_eq!(kernel(&[T::of(x)], &[T::of(y)]), [T::of(expected)], "{name}({x}, {y})");
    };
    for (name, at_zero) in
        [("exp", 1.0), ("cos", 1.0), ("cosh", 1.0), ("sigmoid", 0.5), ("normal_cdf", 0.5)]
    {
        check(name, 0.0, 0.0, at_zero);
    }
    for (name, limit) in [("tanh", 1.0), ("erf", 1.0), ("sigmoid", 1.0), ("normal_cdf", 1.0)] {
        check(name, f64::INFINITY, 0.0, limit);
    }
    for name in ["exp", "exp2", "sigmoid", "normal_cdf"] {
        check(name, f64::NEG_INFINITY, 0.0, 0.0);
    }
    check("gelu_slope", 0.0, 0.0, 0.5);
    check("gelu_slope", -100.0, 0.0, 0.0);
    check("hypot", 3.0, 4.0, 5.0);
    for n in 1 - T::BIAS - T::FRACTION_BITS as i32..=T::BIAS {
        let power = libm::scalbn(1.0, n);
        let n = f64::from(n);
        check("exp2", n, 0.0, power);
        check("log2", power, 0.0, n);
        check("pow", 2.0, n, power);
    }
    for n in -T::BIAS * 3 / 10 + 1..=T::BIAS * 3 / 10 {
        check("log10", format!("1e{n}").parse().unwrap(), 0.0, n.into());
    }
    for base in 2..1000u64 {
        let powers = (1..).map_while(|n| Some((n, base.checked_pow(n)?)));
        for (n, power) in powers.take_while(|(_, power)| power >> T::FRACTION_BITS < 2) {
            check("pow", base as f64, n.into(), power as f64);
        }
        check("pow", (base * base) as f64, 0.5, base as f64);
    }
}

#[test]
fn representable_results_are_exact() {
    at_every_level(|| {
        check_exact_results(|function| function.kernels.0);
        check_exact_results(|function| function.kernels.1);
    });
}
