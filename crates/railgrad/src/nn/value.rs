//! The forms in which a cell can hold its value.

use super::packed_weight::PackedWeight;
use super::parametrization::Parametrization;
#[cfg(feature = "quant")]
use super::quantized_weight::QuantizedWeight;
use crate::Tensor;
use crate::autograd::{Edge, Signature};
use crate::quant::Format;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, RwLockWriteGuard};

/// Why a computed parameter can neither be written nor have a gradient.
pub(super) const COMPUTED: &str = "a normed weight is computed from other parameters; use those, \
    from the module's `parameters()` as they are after the norm was added";

/// A cell's value. Clones share their memory.
#[derive(Clone)]
pub(super) enum Value {
    /// Untracked.
    Tensor(Tensor),
    /// The weight of a linear layer, as GEMM's packed right operand.
    Packed(PackedWeight),
    /// A matrix in blocks of a few bits. Its parameter is frozen.
    #[cfg(feature = "quant")]
    Quantized(QuantizedWeight),
    /// A function of other parameters, which a walk finds in this one's place.
    Computed(Arc<Parametrization>),
}

impl Value {
    /// The value as a tensor, which any other form makes anew.
    #[track_caller]
    pub fn into_tensor(self) -> Tensor {
        match self {
            Self::Tensor(tensor) => tensor,
            Self::Packed(weight) => weight.unpacked(),
            #[cfg(feature = "quant")]
            Self::Quantized(weight) => weight.dequantized(),
            Self::Computed(parts) => parts.compute(),
        }
    }

    /// The value as a parameter lends it: on the `edge`, and refusing writes.
    #[track_caller]
    pub fn into_tracked(self, edge: Option<Edge>) -> Tensor {
        let has_own_edge = matches!(self, Self::Computed(_));
        let mut tensor = self.into_tensor();
        if !has_own_edge {
            tensor.set_edge(edge);
        }
        tensor.into_read_only()
    }

    /// A tensor of this shape and dtype, whose values do not matter.
    #[track_caller]
    pub fn stand_in(&self) -> Tensor {
        match self {
            Self::Tensor(tensor) => tensor.clone(),
            Self::Packed(weight) => weight.stand_in(None),
            #[cfg(feature = "quant")]
            Self::Quantized(weight) => {
                Tensor::zeros_with([], weight.dtype).expand(&weight.signature().dims[..])
            }
            Self::Computed(parts) => parts.original().0.form().stand_in(),
        }
    }

    pub fn signature(&self) -> Signature {
        match self {
            Self::Tensor(tensor) => Signature::of(tensor.array()),
            Self::Packed(weight) => weight.signature(),
            #[cfg(feature = "quant")]
            Self::Quantized(weight) => weight.signature(),
            Self::Computed(parts) => parts.original().0.signature(),
        }
    }

    pub fn format(&self) -> Option<Format> {
        match self {
            #[cfg(feature = "quant")]
            Self::Quantized(weight) => Some(weight.matrix.format()),
            _ => None,
        }
    }

    /// The bytes that the values take.
    pub fn nbytes(&self) -> usize {
        #[cfg(feature = "quant")]
        if let Self::Quantized(weight) = self {
            return weight.matrix.nbytes();
        }
        let Signature { dims, dtype } = self.signature();
        dims.iter().product::<usize>() * dtype.size()
    }

    /// Whether the two are one quantised matrix.
    pub fn shares_blocks_with(&self, other: &Self) -> bool {
        match (self, other) {
            #[cfg(feature = "quant")]
            (Self::Quantized(own), Self::Quantized(other)) => {
                own.matrix.blocks.shares_memory(&other.matrix.blocks)
            }
            _ => false,
        }
    }
}

/// A value that is locked for a write, and so is a tensor from now on.
pub(crate) struct WriteGuard<'a>(RwLockWriteGuard<'a, Value>);

impl<'a> WriteGuard<'a> {
    #[track_caller]
    pub(super) fn new(mut value: RwLockWriteGuard<'a, Value>) -> Self {
        assert!(!matches!(*value, Value::Computed(_)), "update: {COMPUTED}");
        if !matches!(*value, Value::Tensor(_)) {
            *value = Value::Tensor(value.clone().into_tensor());
        }
        Self(value)
    }
}

impl Deref for WriteGuard<'_> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        let Value::Tensor(tensor) = &*self.0 else { unreachable!("`new` made it a tensor") };
        tensor
    }
}

impl DerefMut for WriteGuard<'_> {
    fn deref_mut(&mut self) -> &mut Tensor {
        let Value::Tensor(tensor) = &mut *self.0 else { unreachable!("`new` made it a tensor") };
        tensor
    }
}
