//! Activation functions that are made of straight pieces.

use super::activation::activation;
use crate::Tensor;
use crate::args::admit;
use crate::autograd::Save::Input;
use crate::autograd::{is_grad_enabled, record_many};
use crate::backend::activation::{Activation, leak};
use crate::backend::dtype::is_integral;
use crate::backend::{self, Result, ensure};
use crate::failure::{Outcome, require};
use crate::ops::elementwise::each;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;

#[track_caller]
fn hardtanh(name: &'static str, x: &Tensor, low: f64, high: f64) -> Tensor {
    require!(low <= high, "{name}: needs min <= max, but they are {low} and {high}");
    if is_integral(x.dtype()) {
        return x.clamp(low as i64, high as i64);
    }
    activation(name, Activation::Hardtanh { low, high }, x)
}

#[track_caller]
fn prelu(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    check_floats([x, weight])?;
    let channels = x.dims().get(1).copied().unwrap_or(1);
    ensure!(
        weight.rank() <= 1 && [1, channels].contains(&weight.numel()),
        Shape,
        "an input of shape {} needs one weight or a vector of {channels}, but got shape {}",
        x.shape(),
        weight.shape()
    );
    let dims = (1..x.rank()).map(|dim| if dim == 1 { weight.numel() } else { 1 });
    let slope = weight.reshape(Vec::from_iter(dims));
    let output = leak(x.array().into(), x.array(), slope.array())?;
    Ok(record_many(
        "prelu",
        [x, &slope],
        output,
        [Input(0), Input(1)],
        |grad, [x, slope], needs| {
            let of_x = |grad: Tensor| {
                if is_grad_enabled() {
                    return x.gt(0).where_cond(1, widened(&slope)) * grad;
                }
                let grad = leak(backend::Input::Owned(grad.into_array()), x.array(), slope.array());
                Tensor::from_array(grad.or_panic_in("prelu"))
            };
            each(grad, needs, of_x, |grad| widened(&x).clamp_max(0) * grad)
        },
    ))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Each element, clamped to `[0, 6]`. The gradient is 0 at both bounds.
    #[doc(alias = "ReLU6")]
    #[track_caller]
    pub fn relu6(&self) -> Tensor {
        hardtanh("relu6", self, 0.0, 6.0)
    }

    /// Each element, clamped to `[min, max]`. PyTorch's defaults are -1 and 1. For integers the
    /// bounds are truncated. The gradient is 0 at both.
    ///
    /// # Panics
    /// Unless `min <= max`.
    #[track_caller]
    pub fn hardtanh(&self, min: f64, max: f64) -> Tensor {
        hardtanh("hardtanh", self, min, max)
    }

    /// Each element, or `value` where it is not above `threshold`. NaN stays NaN.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 2.0, 3.0]).threshold(2.0, -1.0).data(), [-1.0, -1.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn threshold(&self, threshold: f64, value: f64) -> Tensor {
        admit(value.into(), self.dtype()).or_panic_in("threshold");
        if is_integral(self.dtype()) {
            return self.masked_fill(&self.le(threshold.floor() as i64), value);
        }
        activation("threshold", Activation::Threshold { threshold, value }, self)
    }

    /// Each float, or 0 where its size is at most `lambd`. PyTorch's default is 0.5.
    #[track_caller]
    pub fn hardshrink(&self, lambd: f64) -> Tensor {
        activation("hardshrink", Activation::Shrink { lambd, by: 0.0 }, self)
    }

    /// Each float moved towards 0 by `lambd`, but not past it. PyTorch's default is 0.5.
    ///
    /// # Panics
    /// Unless `lambd` is 0 or more.
    #[track_caller]
    pub fn softshrink(&self, lambd: f64) -> Tensor {
        require!(lambd >= 0.0, "softshrink: lambd must be 0 or more, but is {lambd}");
        activation("softshrink", Activation::Shrink { lambd, by: lambd }, self)
    }

    /// [`leaky_relu`](Self::leaky_relu) with slopes that can be learned. `weight` has one, or one
    /// for each channel, which is dim 1. It need not have this tensor's dtype.
    #[track_caller]
    pub fn prelu(&self, weight: &Tensor) -> Tensor {
        prelu(self, weight).or_panic_in("prelu")
    }
}
