//! The activation that a config names, applied in the pass of the projection before it.

use crate::networks::transformer::{self, ACTIVATIONS};
use crate::pretrained::config::Config;
use railgrad::nn::{self, Epilogue, Layer};
use railgrad::{Result, Tensor};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Activation {
    Fused(nn::Activation),
    /// One that an [`Epilogue`] does not have.
    Apart(transformer::Activation),
}

impl Activation {
    pub fn read(config: &mut Config, key: &str, default: &str) -> Result<Self> {
        let apart = config.clone().choice(key, default, ACTIVATIONS)?;
        Ok(Self::Fused(match config.text(key, default)?.as_str() {
            "gelu" => nn::Activation::Gelu,
            "gelu_fast" | "gelu_new" | "gelu_pytorch_tanh" => nn::Activation::GeluTanh,
            "relu" => nn::Activation::Relu,
            "silu" | "swish" => nn::Activation::Silu,
            _ => return Ok(Self::Apart(apart)),
        }))
    }

    /// The activation of what the `projection` makes of `x`.
    #[track_caller]
    pub fn after(self, projection: &nn::Linear, x: &Tensor) -> Tensor {
        match self {
            Self::Fused(fused) => projection.forward_with(x, Epilogue::new().activation(fused)),
            Self::Apart(apply) => apply(&projection.forward(x)),
        }
    }

    /// The activation of what the `gate` makes of `x`, times what `up` makes of it.
    #[track_caller]
    pub fn gated(self, gate: &nn::Linear, up: &nn::Linear, x: &Tensor) -> Tensor {
        match self {
            Self::Fused(fused) => nn::Linear::forward_gated(gate, up, x, fused),
            Self::Apart(_) => self.after(gate, x) * up.forward(x),
        }
    }
}
