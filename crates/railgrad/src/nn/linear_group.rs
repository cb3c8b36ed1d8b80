//! Several linear layers on one input, in one fork of the threads.

use super::{Activation, Epilogue, Layer, Linear};
use crate::Tensor;

impl Linear {
    /// The [`forward`](Layer::forward) of each of the `layers` on `x`, as for queries, keys and values.
    ///
    /// Quantised layers round `x` once and share one fork of the threads, unless one has a hook or an
    /// adapter, or a gradient is recorded. The results are the same either way.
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
    /// Where [`forward_all`](Self::forward_all) takes one fork, so does this, and neither factor is stored.
    #[doc(alias("swiglu", "geglu"))]
    #[track_caller]
    pub fn forward_gated(gate: &Linear, up: &Linear, x: &Tensor, activation: Activation) -> Tensor {
        #[cfg(feature = "quant")]
        if let Some(output) = quantized::forward_gated(gate, up, x, activation) {
            return output;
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
    for (output, layer) in outputs.iter_mut().zip(layers) {
        *output = layer.forward(x);
    }
}

/// Each function gives `None` unless its kernel takes all of the layers.
#[cfg(feature = "quant")]
mod quantized {
    use super::{Activation, Linear};
    use crate::Tensor;
    use crate::autograd::record;
    use crate::backend::quant::{self, BlockMatrix};
    use crate::backend::{Array, epilogue::Epilogue};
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
            if x.is_recorded() || layer.hooks.is_hooked() || layer.adapter.get().is_some() {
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

    /// `x` is not recorded, but anomaly detection watches the op.
    #[track_caller]
    fn watched(x: &Tensor, output: Array) -> Tensor {
        record("linear", x, output, [], |grad, []| grad)
    }

    #[track_caller]
    pub fn forward_each(layers: &[&Linear], x: &Tensor, outputs: &mut [Tensor]) -> Option<()> {
        let layers: SmallVec<[_; 4]> =
            layers.iter().map(|layer| Bare::of(layer, x)).collect::<Option<_>>()?;
        let products: SmallVec<[_; 4]> = layers.iter().map(|layer| layer.product(None)).collect();
        let results = quant::matmul_many(x.array(), &products).or_panic_in("linear");
        for (output, result) in outputs.iter_mut().zip(results) {
            *output = watched(x, result);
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
        Some(watched(x, output.or_panic_in("linear")))
    }
}
