//! The low-rank update that one linear layer holds beside its weight.

use crate::nn::{Dropout, Layer, Module, Param};
use crate::{DType, Tensor};
use std::sync::Arc;

/// `x ↦ alpha / rank * dropout(x) @ downᵀ @ upᵀ`
#[derive(Debug, Module)]
pub(in crate::nn) struct Adapter {
    /// `[rank, inputs]`
    #[module(rename = "lora_A.weight")]
    pub(super) down: Param,
    /// `[outputs, rank]`
    #[module(rename = "lora_B.weight")]
    pub(super) up: Param,
    #[module(rename = "lora_dropout")]
    dropout: Dropout,
    #[module(skip)]
    pub(super) settings: Settings,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub alpha: f64,
    pub dropout: f64,
    pub base_model: Option<Arc<str>>,
    pub task_type: Option<Arc<str>>,
}

impl Adapter {
    /// An adapter for a weight of that `dtype`. Beside halves it is `f32`, as peft's is, since halves
    /// would round most of a step away.
    #[track_caller]
    pub(super) fn new(factors: [Tensor; 2], dtype: DType, settings: Settings) -> Self {
        let dtype = if dtype == DType::F64 { dtype } else { DType::F32 };
        let [down, up] = factors.map(|factor| Param::new(factor.to_dtype(dtype)));
        Self { down, up, dropout: Dropout::new(settings.dropout), settings }
    }

    pub(super) fn rank(&self) -> usize {
        self.down.shape()[0]
    }

    fn scale(&self) -> f64 {
        self.settings.alpha / self.rank() as f64
    }

    /// What merging adds to the weight, `[outputs, inputs]`, in at least `f32`.
    #[track_caller]
    pub(super) fn delta(&self) -> Tensor {
        let [down, up] =
            [&self.down, &self.up].map(|x| crate::ops::widen::widened(&x.get().detach()));
        up.matmul(&down) * self.scale()
    }
}

impl Layer for Adapter {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let down = self.down.get();
        let low = self.dropout.forward(&x.to_dtype(down.dtype())).linear(&down, None);
        (low * self.scale()).linear(&self.up.get(), None).to_dtype(x.dtype())
    }
}
