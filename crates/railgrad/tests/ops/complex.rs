//! Complex ops between real pairs, whose gradients are all that the conjugate convention means.

use crate::harness::{between, normal, table};
use railgrad::{Complex, Tensor};

#[track_caller]
fn z(pairs: &Tensor) -> Tensor {
    pairs.view_as_complex()
}

table! {
    view_as_complex: [normal([3, 2])] => |[x]| x.view_as_complex().view_as_real().square();
    parts: [normal([2, 3, 2])] => |[x]| z(x).real() * z(x).imag();
    complex: [normal([2, 3]), normal([3])] => |[re, im]| Tensor::complex(re, im).view_as_real().square();
    polar: [normal([2, 3]), normal([3])] => |[abs, angle]| Tensor::polar(abs, angle).view_as_real();
    sums: [normal([2, 3, 2]), normal([3, 2]), normal([3])] => |[a, b, c]| (-z(a) + z(b).conj() - c).square().view_as_real();
    mul: [normal([2, 3, 2]), normal([3, 2])] => |[a, b]| (z(a) * z(b) * Complex::new(0.5, -2.0)).view_as_real();
    mul_by_reals: [normal([3, 2]), normal([2, 3])] => |[a, x]| (x * z(a) * 2 + x * Complex::<f32>::I).view_as_real();
    div: [normal([2, 3, 2]), between(0.5, 2.0, [3, 2])] => |[a, b]| (z(a) / z(b)).view_as_real();
    div_with_reals: [between(0.5, 2.0, [3, 2]), between(0.5, 2.0, [3])] => |[a, x]| (z(a) / x + x / z(a) + 2.0 / z(a)).view_as_real();
    pow: [between(0.5, 1.5, [3, 2]), normal([3, 2])] => |[a, b]| (z(a).pow(z(b)) + z(a).pow(3) + z(b).rpow(2)).view_as_real();
    abs: [normal([2, 3, 2])] => |[x]| z(x).abs();
    angle: [normal([2, 3, 2])] => |[x]| z(x).angle();
    angle_of_reals: [normal([4])] => |[x]| x.angle() * x + x.sgn();
    sgn: [normal([2, 3, 2])] => |[x]| z(x).sgn().view_as_real();
    exp: [normal([4, 2])] => |[x]| z(x).exp().view_as_real();
    log_and_sqrt: [normal([4, 2])] => |[x]| (z(x).log() * z(x).sqrt()).view_as_real();
    matmul: [normal([2, 2, 3, 2]), normal([3, 1, 2])] => |[a, b]| z(a).matmul(&z(b)).view_as_real();
    reductions: [normal([2, 3, 2])] => |[x]| (z(x).cumsum(1).sum_dims(0, false) * z(x).mean()).view_as_real();
}
