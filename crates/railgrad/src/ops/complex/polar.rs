//! Lengths, angles and directions of complex numbers.

use super::arithmetic::mul_conj;
use crate::args::arg;
use crate::autograd::Save::{Input, Output};
use crate::autograd::{is_grad_enabled, record};
use crate::backend::dtype::{complex_of, computing, real_of};
use crate::backend::{self, complex};
use crate::failure::Outcome;
use crate::ops::elementwise::{each, elementwise};
use crate::ops::floats::check_floats;
use crate::ops::widen::widen;
use crate::{Complex, Tensor};
use std::f64::consts::PI;

#[track_caller]
pub(crate) fn abs(z: &Tensor) -> Tensor {
    let output = complex::abs(z.array()).or_panic_in("abs");
    record("abs", z, output, [Input(0)], |grad, [z]| with_length(z, grad))
}

/// `sgn(z) * length`, in one pass unless it is being recorded.
fn with_length(z: Tensor, length: Tensor) -> Tensor {
    if is_grad_enabled() {
        return z.sgn() * length;
    }
    let dtype = z.dtype();
    let [z, length] = [z, length].map(|x| arg(x).into_input());
    Tensor::from_array(complex::with_length(z, length, dtype).or_panic_in("backward"))
}

/// The gradient of `z` from that of its angle: at right angles to it, and 0 at the origin.
fn from_angle(grad: Tensor, z: Tensor) -> Tensor {
    let length = z.abs();
    let length = length.eq(0).where_cond(f64::INFINITY, length);
    with_length(z, grad / length) * Complex::<f64>::I
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `abs * exp(i * angle)`: complex numbers from floats that broadcast. Halves give `c64`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let z = Tensor::polar(&Tensor::from([2.0]), &Tensor::from([0.5]));
    /// assert!(z.abs().allclose(2.0) && z.angle().allclose(0.5));
    /// ```
    #[track_caller]
    pub fn polar(abs: &Tensor, angle: &Tensor) -> Tensor {
        check_floats([abs, angle]).or_panic_in("polar");
        let kernel = |[abs, angle]: [backend::Input; 2], dtype| {
            complex::polar(abs, angle.array().expect("a tensor"), complex_of(dtype))
        };
        let rule = |grad: Tensor, [abs, angle]: [Tensor; 2], needs| {
            let angle = angle.to_dtype(real_of(grad.dtype()));
            let unit = Tensor::polar(&Tensor::ones_with([], angle.dtype()), &angle);
            each(mul_conj(grad, unit), needs, |turned| turned, |turned| turned.imag() * widen(abs))
        };
        elementwise("polar", [arg(abs), arg(angle)], kernel, [Input(0), Input(1)], rule).or_panic()
    }

    /// The angle of each element from the positive real axis, from `-π` to `π`. The gradient at 0 is 0.
    ///
    /// Within 3.5 ULP. A real number gives `π` if it is negative and else 0, and integers give `f32`.
    #[track_caller]
    pub fn angle(&self) -> Tensor {
        if !self.dtype().is_complex() {
            computing(self.dtype()).or_panic_in("angle");
            return self.lt(0).where_cond(PI, self.isnan().where_cond(self, 0.0));
        }
        let output = complex::angle(self.array()).or_panic_in("angle");
        record("angle", self, output, [Input(0)], |grad, [z]| from_angle(grad, z))
    }

    /// `z / |z|` of each complex element, and 0 for 0. For real ones it is [`sign`](Self::sign).
    #[track_caller]
    pub fn sgn(&self) -> Tensor {
        let dtype = self.dtype();
        if !dtype.is_complex() {
            computing(dtype).or_panic_in("sgn");
            return self.sign();
        }
        let output = complex::with_length(self.array().into(), arg(1).into_input(), dtype);
        record("sgn", self, output.or_panic_in("sgn"), [Input(0), Output], |grad, [z, unit]| {
            from_angle(mul_conj(grad, unit).imag(), z)
        })
    }
}
