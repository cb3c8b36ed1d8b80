//! Bilinear forms of two batches of vectors.

use crate::Tensor;
use crate::backend::{Result, ensure};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;

#[track_caller]
fn bilinear(a: &Tensor, b: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let dtype = a.dtype();
    check_floats([a])?;
    for other in [b, weight].into_iter().chain(bias).map(Tensor::dtype) {
        ensure!(other == dtype, DType, "needs one dtype, but got {dtype} and {other}");
    }
    let shape = weight.shape();
    ensure!(weight.rank() == 3, Shape, "needs a weight of three dims, but its shape is {shape}");
    let [outputs, left, right] = [0, 1, 2].map(|dim| weight.dims()[dim]);
    let batch = &a.dims()[..a.rank().saturating_sub(1)];
    ensure!(
        a.dims() == [batch, &[left]].concat() && b.dims() == [batch, &[right]].concat(),
        Shape,
        "a weight of shape {shape} needs inputs of [..., {left}] and [..., {right}] that agree in \
         their other dims, but got {} and {}",
        a.shape(),
        b.shape()
    );
    if let Some(bias) = bias.map(Tensor::shape) {
        ensure!(
            bias.dims() == [outputs],
            Shape,
            "needs a bias of shape [{outputs}], but got {bias}"
        );
    }
    let mut forms =
        Tensor::try_einsum("...i,oij,...j->...o", &[widened(a), widened(weight), widened(b)])?;
    if let Some(bias) = bias {
        forms += bias;
    }
    Ok(forms.to_dtype(dtype))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `xᵀ W y + bias` for each matrix `W` in a `weight` of `[outputs, left, right]`. The vectors `x`
    /// are this tensor's, of `[..., left]`, and the `y` are `other`'s, of `[..., right]`.
    #[track_caller]
    pub fn bilinear(&self, other: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
        bilinear(self, other, weight, bias).or_panic_in("bilinear")
    }
}
