//! The one op behind layer, RMS, group and batch normalisation: fused, and composed.
//!
//! The composed form gives gradients that can be differentiated again. It also takes over where the
//! kernel declines: for empty inputs, and for variances near the ends of the floats' range.

use crate::args::{Arg, arg};
use crate::autograd::Save::{Input, Value};
use crate::autograd::{Recording, is_grad_enabled};
use crate::backend::norm::{Norm, Span};
use crate::backend::{DType, Result, Sizes};
use crate::failure::Outcome;
use crate::{Tensor, no_grad};

/// The result, and a row of `f64`s for each span: its mean and its variance. For [`Span::Given`]
/// those are `given`, contiguous.
#[track_caller]
pub fn standardize(
    name: &'static str,
    norm: Norm,
    x: &Tensor,
    affine: [Option<&Tensor>; 2],
    given: Option<&Tensor>,
) -> Result<(Tensor, Tensor)> {
    let arrays = affine.map(|tensor| tensor.map(Tensor::array));
    let fused = match given.map(Tensor::array) {
        _ if x.numel() == 0 => None,
        Some(moments) => Some((norm.forward_given(x.array(), arrays, moments)?, moments.clone())),
        None => norm.forward(x.array(), arrays)?,
    };
    let Some((output, moments)) = fused else {
        let composed = Composed::new(norm, x, given);
        return Ok((
            composed.result(affine).reshape(x.shape()).to_dtype(x.dtype()),
            composed.moments,
        ));
    };

    let [weight, bias] = affine.map(|tensor| tensor.map_or(Arg::Number(1.into()), arg));
    let recording =
        Recording::begin(&[arg(x), weight, bias], [Input(0), Input(1), Value(&moments)]);
    let has_weight = affine[0].is_some();
    let shape: Sizes = affine[0].or(affine[1]).map_or(&norm.dims[1..2], Tensor::dims).into();
    let output = recording.finish(name, output, move |grad, [x, weight, moments], _| {
        let weight = has_weight.then_some(&weight);
        let [of_x, of_weight, of_bias] = if is_grad_enabled() {
            let given = (norm.span == Span::Given).then_some(&moments);
            Composed::new(norm, &x, given).gradients(&grad, weight)
        } else {
            let weight = weight.map(Tensor::array);
            let grads = norm.backward(grad.array(), x.array(), weight, moments.array());
            let [of_x, of_affine] = <[_; 2]>::from(grads.or_panic_in(name)).map(Tensor::from_array);
            [of_x, of_affine.select(0, 0), of_affine.select(0, 1)]
        };
        [of_x.reshape(x.shape()), of_weight.reshape(&shape), of_bias.reshape(&shape)].map(Some)
    });
    Ok((output, Tensor::from_array(moments)))
}

/// A standardised input in `f64`, as `[samples, groups, channels of a group, positions]`.
struct Composed {
    span: Span,
    standard: Tensor,
    /// What the deviations were multiplied by.
    scale: Tensor,
    moments: Tensor,
}

/// The dims of [`Composed`] that a span covers.
fn spanned(span: Span) -> &'static [usize] {
    if matches!(span, Span::Batch | Span::Given) { &[0, 2, 3] } else { &[2, 3] }
}

impl Composed {
    #[track_caller]
    fn new(norm: Norm, x: &Tensor, given: Option<&Tensor>) -> Self {
        let Norm { dims: [samples, channels, positions], span, eps } = norm;
        let [groups, width] = match span {
            Span::Groups(groups) => [groups, channels / groups],
            Span::Uncentred => [1, channels],
            Span::Batch | Span::Given => [channels, 1],
        };
        let x = x.to_dtype(DType::F64).reshape([samples, groups, width, positions]);
        if let Some(moments) = given {
            let [mean, var] = [0, 1].map(|i| moments.select(1, i).reshape([groups, 1, 1]));
            let scale = (var + eps).rsqrt();
            return Self { span, standard: (x - mean) * &scale, scale, moments: moments.clone() };
        }
        if x.numel() == 0 {
            return Self {
                span,
                scale: x.ones_like(),
                standard: x,
                moments: Tensor::placeholder(),
            };
        }
        let dims = spanned(span);
        // Any units give the same result. These keep sums, and then squares, in range.
        let unit = |x: &Tensor, least: f64| {
            let largest = no_grad(|| x.abs().amax_dims(dims, true).clamp_min(least));
            (largest.eq(0) | largest.isinf()).where_cond(1, &largest)
        };
        let coarse = unit(&x, 0.0).gt(1e290).to_dtype(DType::F64) * ((1u64 << 52) - 1) as f64 + 1.0;
        let mut deviation = x / &coarse;
        let mut mean = coarse.zeros_like();
        // The second mean is the rounding error of the first.
        for _ in 0..if span == Span::Uncentred { 0 } else { 2 } {
            let step = deviation.mean_dims(dims, true);
            deviation -= &step;
            mean += step.detach() * &coarse;
        }
        let fine = unit(&deviation, eps.abs().sqrt());
        let deviation = deviation / &fine;
        let unit = [fine, coarse];
        let var = deviation.square().mean_dims(dims, true);
        let per_unit = |x: Tensor| x / &unit[0] / &unit[1];
        let scale = (&var + per_unit(per_unit(var.full_like(eps)))).rsqrt();
        let var = var.detach() * (&unit[0] * &unit[1]).square();
        let moments = Tensor::stack(&[mean.flatten(), var.flatten()], 1);
        Self { span, standard: deviation * &scale, scale: per_unit(scale), moments }
    }

    /// A weight or bias in the shape that broadcasts.
    #[track_caller]
    fn per_channel(&self, values: &Tensor) -> Tensor {
        values.to_dtype(DType::F64).reshape(&self.standard.dims()[1..3]).unsqueeze(2)
    }

    #[track_caller]
    fn result(&self, [weight, bias]: [Option<&Tensor>; 2]) -> Tensor {
        let mut result = self.standard.clone();
        if let Some(weight) = weight {
            result *= self.per_channel(weight);
        }
        if let Some(bias) = bias {
            result += self.per_channel(bias);
        }
        result
    }

    /// Those of the input, the weight and the bias, in any shapes.
    fn gradients(&self, grad: &Tensor, weight: Option<&Tensor>) -> [Tensor; 3] {
        let Self { span, ref standard, ref scale, .. } = *self;
        let grad = grad.to_dtype(DType::F64).reshape(standard.shape());
        let weighted = weight.map_or(grad.clone(), |weight| &grad * self.per_channel(weight));
        let mean = |x: &Tensor| x.mean_dims(spanned(span), true);
        let trend = || standard * mean(&(&weighted * standard));
        let rest = match span {
            Span::Given => weighted.clone(),
            Span::Uncentred => &weighted - trend(),
            _ => &weighted - trend() - mean(&weighted),
        };
        [rest * scale, (&grad * standard).sum_dims([0, 3], false), grad.sum_dims([0, 3], false)]
    }
}
