//! The fully connected layer.

use super::init::by_fan;
use super::lora::Adapter;
use super::packed_weight::{fused, swapped};
use super::slot::Slot;
use super::value::Value;
use super::visit::{Member, walk};
use super::{Epilogue, HookPoint, Layer, Module, Param, Share, Visitor};
use crate::autograd::autocast_gain;
use crate::backend::gemm::Rhs;
use crate::backend::gemm::mixed::Gain;
use crate::failure::Outcome;
use crate::ops::{check_linear_dtype, is_one_product};
use crate::{DType, Result, Tensor};
use std::collections::HashMap;

/// `x @ weightᵀ + bias` over the last dim of `x`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Linear {
    /// Of shape `[outputs, inputs]`, unless the layer is [transposed](Self::from_transposed).
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
    pub(super) is_transposed: bool,
    pub(super) adapter: Slot<Adapter>,
    pub(super) hooks: HookPoint,
}

impl Linear {
    /// A layer whose weight and bias start uniform in `±1 / sqrt(inputs)`, as PyTorch's do.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self::from_params(by_fan([outputs, inputs], inputs), Some(by_fan([outputs], inputs)))
    }

    /// A layer around parameters that exist already, such as a [`tied`](Param::tied) weight.
    pub fn from_params(weight: Param, bias: Option<Param>) -> Self {
        Self {
            weight,
            bias,
            is_transposed: false,
            adapter: Slot::default(),
            hooks: HookPoint::new(),
        }
    }

    /// As [`from_params`](Self::from_params), for a weight of shape `[inputs, outputs]`, as GPT-2's
    /// checkpoints have it.
    #[doc(alias("fan_in_fan_out"))]
    pub fn from_transposed(weight: Param, bias: Option<Param>) -> Self {
        Self { is_transposed: true, ..Self::from_params(weight, bias) }
    }

    /// The same layer without a bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// As [`forward`](Layer::forward), and then the `epilogue`, in the same pass if no gradient is recorded.
    /// A hook sees the output before the epilogue.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, epilogue: Epilogue) -> Tensor {
        if !self.hooks.is_hooked() {
            return self.adapted(x, epilogue);
        }
        let output = self.hooks.apply(x, self.adapted(x, Epilogue::new()));
        epilogue.composed(output).or_panic_in("Linear")
    }

    /// The product, with an adapter's update as a part of the residual.
    #[track_caller]
    fn adapted(&self, x: &Tensor, epilogue: Epilogue) -> Tensor {
        let Some(adapter) = self.adapter.get() else { return self.multiply(x, epilogue) };
        let Epilogue { residual, activation } = epilogue;
        let update = Epilogue { residual, activation: None }.composed(adapter.forward(x));
        self.multiply(x, Epilogue { residual: Some(update.or_panic_in("Linear")), activation })
    }

    #[track_caller]
    fn multiply(&self, x: &Tensor, epilogue: Epilogue) -> Tensor {
        let (weight, edge) = self.weight.form();
        let bias = self.bias.as_ref().map(Param::get);
        let bias = bias.as_ref();
        #[cfg(feature = "quant")]
        if let Value::Quantized(quantized) = &weight
            && quantized.is_transposed == self.is_transposed
        {
            return quantized.apply(x, bias, epilogue).or_panic_in("linear");
        }
        let is_mixed = is_autocast(x, &weight);
        if let Value::Packed(packed) = &weight
            && !is_mixed
            && packed.is_transposed == self.is_transposed
            && bias.is_none_or(|bias| bias.dims() == [packed.outputs()])
        {
            return packed.apply(x, edge, bias, epilogue).or_panic_in("linear");
        }
        let weight = weight.into_tracked(edge);
        let weight = if self.is_transposed { weight.t() } else { weight };
        if !is_mixed && can_fuse(x, &weight, bias, &epilogue) {
            let rhs = Rhs::Strided(&swapped(weight.array()));
            return fused(x, rhs, bias, &epilogue).or_panic_in("Linear");
        }
        epilogue.composed(x.linear(&weight, bias)).or_panic_in("Linear")
    }
}

/// Whether [`autocast`](crate::autocast) takes the product, which gains more than packing or fusing.
pub(super) fn is_autocast(x: &Tensor, weight: &Value) -> bool {
    let gain = autocast_gain();
    if gain == Gain::None || x.dtype() != DType::F32 {
        return false;
    }
    let rows = x.dims().iter().rev().skip(1).product();
    matches!(weight.signature().dims[..], [down, across] if gain.repays([rows, down, across]))
}

/// Whether there is an epilogue, nothing is recorded, and GEMM takes the operands as they are.
fn can_fuse(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, epilogue: &Epilogue) -> bool {
    let operands = [Some(x), Some(weight), bias, epilogue.residual.as_ref()];
    (epilogue.residual.is_some() || epilogue.activation.is_some())
        && !operands.into_iter().flatten().any(Tensor::is_recorded)
        && is_one_product(x)
        && weight.rank() == 2
        && x.dims().last() == weight.dims().last()
        && check_linear_dtype(x.dtype(), weight.dtype()).is_ok()
        && bias.is_none_or(|bias| bias.dims() == &weight.dims()[..1] && bias.dtype() == x.dtype())
}

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with(x, Epilogue::new())
    }
}

// By hand, so that a walk finds the layer itself.
impl Module for Linear {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.report(Member::Linear(self));
        visitor.child("weight", &self.weight);
        visitor.child("bias", &self.bias);
        self.adapter.get().visit(visitor);
        self.hooks.visit(visitor);
    }
}

impl Share for Linear {
    fn share_fields(&self) -> Self {
        Self {
            weight: self.weight.share(),
            bias: self.bias.share(),
            is_transposed: self.is_transposed,
            adapter: self.adapter.clone(),
            hooks: self.hooks.share(),
        }
    }
}

/// Packs each weight in `module` that only linear layers use, and all in one orientation.
#[track_caller]
pub(super) fn pack_weights(module: &(impl Module + ?Sized)) -> Result<()> {
    let mut weights = Vec::new();
    let mut uses = HashMap::<_, usize>::new();
    let mut linear_uses = HashMap::<_, usize>::new();
    walk(module, |_, member| match member {
        Member::Param(param) => *uses.entry(param.0.id()).or_default() += 1,
        Member::Linear(Linear { weight, is_transposed, .. }) => {
            *linear_uses.entry((weight.0.id(), *is_transposed)).or_default() += 1;
            weights.push((weight.clone(), *is_transposed));
        }
        _ => {}
    });
    for (weight, is_transposed) in weights {
        if uses.get(&weight.0.id()) == linear_uses.get(&(weight.0.id(), is_transposed)) {
            weight.0.pack(is_transposed)?;
        }
    }
    Ok(())
}
