//! Element-wise functions.

use crate::harness::{between, normal, table};

table! {
    rsqrt: [between(0.5, 2.0, [2, 3])] => |[x]| x.rsqrt();
    reciprocal: [between(-2.0, -0.5, [2, 3])] => |[x]| x.reciprocal();
    square: [normal([2, 3])] => |[x]| x.square();
    exp2: [normal([2, 3])] => |[x]| x.exp2();
    expm1: [normal([2, 3])] => |[x]| x.expm1();
    log2: [between(0.5, 2.0, [2, 3])] => |[x]| x.log2();
    log10: [between(0.5, 2.0, [2, 3])] => |[x]| x.log10();
    log1p: [between(-0.5, 2.0, [2, 3])] => |[x]| x.log1p();
    sin: [normal([2, 3])] => |[x]| x.sin();
    cos: [normal([2, 3])] => |[x]| x.cos();
    tan: [between(-1.0, 1.0, [2, 3])] => |[x]| x.tan();
    asin: [between(-0.9, 0.9, [2, 3])] => |[x]| x.asin();
    acos: [between(-0.9, 0.9, [2, 3])] => |[x]| x.acos();
    atan: [normal([2, 3])] => |[x]| x.atan();
    sinh: [normal([2, 3])] => |[x]| x.sinh();
    cosh: [normal([2, 3])] => |[x]| x.cosh();
    asinh: [normal([2, 3])] => |[x]| x.asinh();
    acosh: [between(1.1, 3.0, [2, 3])] => |[x]| x.acosh();
    atanh: [between(-0.9, 0.9, [2, 3])] => |[x]| x.atanh();
    erf: [normal([2, 3])] => |[x]| x.erf();
    rounding: [normal([2, 3])] => |[x]| (x.floor() + x.ceil() * 2 + x.round() * 4 + x.trunc() * 8) * x;
    nan_to_num: [normal([2, 3])] => |[x]| x.nan_to_num().square();
    atan2: [normal([2, 3]), normal([3])] => |[y, x]| y.atan2(x) + y.atan2(-0.5);
    hypot: [normal([2, 1]), normal([3])] => |[a, b]| a.hypot(b);
    logaddexp: [normal([2, 3]), normal([3])] => |[a, b]| a.logaddexp(b) + a.logaddexp(1);
    remainder: [between(-9.0, 9.0, [2, 3]), between(0.5, 2.0, [3])] => |[a, b]| (a % b) * (a % -2) + 7 % b;
    fmod: [between(-9.0, 9.0, [2, 3]), between(0.5, 2.0, [3])] => |[a, b]| a.fmod(b) * a.fmod(-2);
    lerp: [normal([2, 3]), normal([3]), normal([2, 1])] => |[a, b, w]| a.lerp(b, w) * a.lerp(b, 0.7);
    addcmul: [normal([3]), normal([2, 3]), normal([2, 1])] => |[x, a, b]| x.addcmul(a, b, -1.5);
}
