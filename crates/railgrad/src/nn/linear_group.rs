//! Several linear layers on one input, in one fork of the threads.

use super::{Activation, Epilogue, Layer, Linear};
use crate::Tensor;

impl Linear {
    /// The [`forward`](Layer::forward) of each of the `layers` on `x`, as for queries, keys and values.
    ///
    /// Layers that are all quantised or all [packed](super::Module::pack_weights) share one fork of the
    /// threads, unless one has a hook or an adapter, or a gradient is recorded. Quantised ones round `x`
    /// only once. The results are the same either way.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let [q, k, v] = [64, 32, 32].map(|outputs| nn::Linear::new(64, outputs));
    /// let [q, k, v] = nn::Linear::forward_all([&q, &k, &v], &Tensor::randn([5, 64]));
    /// assert_eq!([q.dims(), k.dims(), v.dims()], [[5, 64], [5, 32], [5, 32]]);
    /// ```
    #[track_caller]
    pub fn forward_all<const N: usize>(layers: [&Linear; N], x: &Tensor) -> [Tensor; N] {
        let mut outputs = std::array::from_fn(|_| Tensor::placeholder());
        forward_each(&layers, x, &mut outputs);
        outputs
    }

    /// `activation(gate.forward(x)) * up.forward(x)`: a gated linear unit, which is SwiGLU with
    /// [`Silu`](Activation::Silu).
    ///
    /// Where [`forward_all`](Self::forward_all) takes one fork, so does this. Quantised layers
    /// store neither factor.
    #[doc(alias("swiglu", "geglu"))]
    #[track_caller]
    pub fn forward_gated(gate: &Linear, up: &Linear, x: &Tensor, activation: Activation) -> Tensor {
        #[cfg(feature = "quant")]
        if let Some(output) = quantized::forward_gated(gate, up, x, activation) {
            return output;
        }
        if let Some(mut factors) = packed::forward_each(&[gate, up], x, Some(activation)) {
            return factors.remove(0) * &factors[0];
        }
        gate.forward_with(x, Epilogue::new().activation(activation)) * up.forward(x)
    }
}

#[track_caller]
fn forward_each(layers: &[&Linear], x: &Tensor, outputs: &mut [Tensor]) {
    #[cfg(feature = "quant")]
    if quantized::forward_each(layers, x, outputs).is_some() {
        return;
    }
    if let Some(results) = packed::forward_each(layers, x, None) {
        return outputs.iter_mut().zip(results).for_each(|(output, result)| *output = result);
    }
    for (output, layer) in outputs.iter_mut().zip(layers) {
        *output = layer.forward(x);
    }
}

/// Whether nothing comes between a `layer`'s product and its caller, and `x` is not recorded.
fn is_unobserved(layer: &Linear, x: &Tensor) -> bool {
    !(x.is_recorded() || layer.hooks.is_hooked() || layer.adapter.get().is_some())
}

mod packed {
    use super::{Activation, Linear, is_unobserved};
    use crate::Tensor;
    use crate::autograd::{is_grad_enabled, watched};
    use crate::backend::{epilogue::Epilogue, gemm};
    use crate::failure::Outcome;
    use crate::nn::linear::is_autocast;
    use crate::nn::{Param, value::Value};
    use smallvec::SmallVec;

    /// The outputs, of which the first gets the `activation`; `None` unless the kernel takes all layers.
    #[track_caller]
    pub fn forward_each(
        layers: &[&Linear],
        x: &Tensor,
        mut activation: Option<Activation>,
    ) -> Option<SmallVec<[Tensor; 4]>> {
        let mut bare = SmallVec::<[_; 4]>::new();
        for layer in layers {
            let (value, edge) = is_unobserved(layer, x).then(|| layer.weight.form())?;
            let is_apart = edge.is_some() && is_grad_enabled() || is_autocast(x, &value);
            let (false, Value::Packed(weight)) = (is_apart, value) else { return None };
            let bias = layer.bias.as_ref().map(Param::get);
            let is_plain = |bias: &Tensor| {
                !bias.is_recorded()
                    && bias.dtype() == x.dtype()
                    && bias.dims() == [weight.outputs()]
            };
            let fits = weight.is_transposed == layer.is_transposed
                && matches!(x.dims(), &[.., _, inputs] if inputs == weight.inputs())
                && weight.dtype().size() <= x.dtype().size()
                && bias.as_ref().is_none_or(is_plain);
            bare.push(fits.then_some((weight, bias))?);
        }
        let products = SmallVec::<[_; 4]>::from_iter(bare.iter().map(|(weight, bias)| {
            let bias = bias.as_ref().map(Tensor::array);
            (&weight.matrix, Epilogue { bias, residual: None, activation: activation.take() })
        }));
        let mut outputs = SmallVec::new();
        for result in gemm::matmul_many(x.array(), &products).or_panic_in("linear")? {
            outputs.push(watched("linear", [x], result));
        }
        Some(outputs)
    }
}

/// Each function gives `None` unless its kernel takes all of the layers.
#[cfg(feature = "quant")]
mod quantized {
    use super::{Activation, Linear, is_unobserved};
    use crate::Tensor;
    use crate::autograd::watched;
    use crate::backend::epilogue::Epilogue;
    use crate::backend::quant::{self, BlockMatrix};
    use crate::failure::Outcome;
    use crate::nn::Param;
    use crate::quant::QuantizedMatrix;
    use smallvec::SmallVec;

    /// A layer that is nothing but an untracked product and a bias.
    struct Bare {
        weight: QuantizedMatrix,
        bias: Option<Tensor>,
    }

    impl Bare {
        #[track_caller]
        fn of(layer: &Linear, x: &Tensor) -> Option<Self> {
            if !is_unobserved(layer, x) {
                return None;
            }
            let weight = layer.weight.0.current().quantized()?;
            let bias = layer.bias.as_ref().map(Param::get);
            let is_bare = weight.is_transposed == layer.is_transposed
                && weight.matrix.fuses(x, bias.as_ref())
                && !bias.as_ref().is_some_and(Tensor::is_recorded);
            is_bare.then_some(Self { weight: weight.matrix, bias })
        }

        fn product(&self, activation: Option<Activation>) -> (&BlockMatrix, Epilogue<'_>) {
            let bias = self.bias.as_ref().map(Tensor::array);
            (&self.weight.blocks, Epilogue { bias, residual: None, activation })
        }
    }

    #[track_caller]
    pub fn forward_each(layers: &[&Linear], x: &Tensor, outputs: &mut [Tensor]) -> Option<()> {
        let layers: SmallVec<[_; 4]> =
            layers.iter().map(|layer| Bare::of(layer, x)).collect::<Option<_>>()?;
        let products: SmallVec<[_; 4]> = layers.iter().map(|layer| layer.product(None)).collect();
        let results = quant::matmul_many(x.array(), &products).or_panic_in("linear");
        for (output, result) in outputs.iter_mut().zip(results) {
            *output = watched("linear", [x], result);
        }
        Some(())
    }

    #[track_caller]
    pub fn forward_gated(
        gate: &Linear,
        up: &Linear,
        x: &Tensor,
        activation: Activation,
    ) -> Option<Tensor> {
        let gate = Bare::of(gate, x)?;
        let up = Bare::of(up, x).filter(|up| up.weight.dims() == gate.weight.dims())?;
        let output =
            quant::matmul_gated(x.array(), gate.product(Some(activation)), up.product(None));
        Some(watched("linear", [x], output.or_panic_in("linear")))
    }
}
