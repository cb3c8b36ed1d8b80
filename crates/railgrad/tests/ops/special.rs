//! Special functions, and functions of how numbers are made.

use crate::harness::{between, normal, table};
use railgrad::{Tensor, special};

/// Values on both sides of 0 that keep away from the poles of the gamma function.
fn off_the_poles() -> Tensor {
    between(0.3, 0.7, [6]) + Tensor::from([-4, -1, 0, 1, 5, 11])
}

table! {
    lgamma: [off_the_poles()] => |[x]| x.lgamma();
    digamma: [off_the_poles()] => |[x]| x.digamma();
    polygamma: [off_the_poles()] => |[x]| x.polygamma(1) + x.polygamma(2) / 10;
    multigammaln: [between(1.5, 9.0, [2, 3])] => |[x]| special::multigammaln(x, 3);
    erfc: [normal([2, 3])] => |[x]| x.erfc();
    erfcx: [between(-1.0, 9.0, [2, 5])] => |[x]| special::erfcx(x);
    erfinv: [between(-0.9, 0.9, [2, 3])] => |[x]| x.erfinv();
    ndtr: [normal([2, 3])] => |[x]| special::ndtr(x);
    ndtri: [between(0.05, 0.95, [2, 3])] => |[x]| special::ndtri(x);
    log_ndtr: [between(-12.0, 4.0, [2, 5])] => |[x]| special::log_ndtr(x);
    logit: [between(0.05, 0.95, [2, 5])] => |[x]| x.logit() * x.logit_with(0.3);
    entr: [between(0.1, 3.0, [2, 3])] => |[x]| special::entr(x);
    sinc: [normal([6]) * Tensor::from([0.0, 0.02, 0.1, 1.0, 1.0, 4.0])] => |[x]| x.sinc();
    bessel: [normal([4]) * Tensor::from([0.0, 1.0, 1.0, 2.0])] => |[x]| x.i0() + special::i1(x);
    scaled_bessel: [between(-20.0, 20.0, [2, 4])] => |[x]| special::i0e(x) + special::i1e(x) * 2;
    xlogy: [normal([2, 3]), between(0.5, 2.0, [3])] => |[x, y]| x.xlogy(y) + special::xlog1py(x, y) * 2;
    logaddexp2: [normal([2, 3]), normal([3])] => |[a, b]| a.logaddexp2(b) + a.logaddexp2(1);
    frac: [normal([2, 3]) * 3] => |[x]| x.frac().square();
    copysign: [normal([2, 3]), normal([3])] => |[x, sign]| x.copysign(sign) * x.copysign(-1);
    fmax: [normal([2, 3]), normal([3])] => |[a, b]| a.fmax(b) * a.fmin(0.1) + a.fmin(b);
    heaviside: [normal([2, 3]), normal([3])] => |[x, values]| x.relu().heaviside(values) * x;
    nextafter: [normal([2, 3]), normal([3])] => |[x, other]| x.nextafter(other) * x.nextafter(1e300);
    angles: [normal([2, 3])] => |[x]| x.deg2rad() * x.rad2deg();
    addcdiv: [normal([3]), normal([2, 3]), between(0.5, 2.0, [2, 1])] => |[x, a, b]| x.addcdiv(a, b, -1.5);
}

table! {
    by check_values;
    signs: [normal([3, 4]).round() / normal([4]).round()] => |[x]| Tensor::stack(&[x.signbit(), x.isposinf(), x.isneginf()], 0);
    divisors: [Tensor::randint(-30, 30, [3, 4]), Tensor::randint(0, 30, [4])] => |[a, b]| a.gcd(b) + a.lcm(b) * 100;
}
