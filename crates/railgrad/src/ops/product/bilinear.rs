//! Bilinear forms of two batches of vectors.

use crate::Tensor;
use crate::autograd::checkpoint;
use crate::backend::{Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;

const EQUATION: &str = "ni,oij,nj->no";

/// The most partial sums that are held at once, unless the weight is larger. Fewer make more products.
const PARTIAL_SUMS: usize = 1 << 20;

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
    let rows = shape::count(batch)?;
    let [a, b] = [(a, left), (b, right)].map(|(x, width)| widened(x).reshape([rows, width]));
    let weight = widened(weight);
    let step = PARTIAL_SUMS.max(weight.numel()) / outputs.saturating_mul(left.max(right)).max(1);
    let forms = if rows <= step.max(1) {
        Tensor::try_einsum(EQUATION, &[a, weight, b])?
    } else {
        // The backward pass finds each part's partial sums again, so only one part's are ever held.
        let pairs = a.split(step.max(1), 0).into_iter().zip(b.split(step.max(1), 0));
        let mut parts = Vec::new();
        for (a, b) in pairs {
            parts.push(checkpoint(|inputs| Tensor::einsum(EQUATION, inputs), &[&a, &weight, &b]));
        }
        Tensor::cat(&parts, 0)
    };
    let mut forms = forms.try_reshape([batch, &[outputs]].concat())?;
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
