//! Networks: parameters, the modules that hold them, and ready-made layers.

pub mod init;

mod attention;
mod attention_masks;
mod bilinear;
mod cell;
mod conv;
mod dropout;
pub(crate) mod ema;
mod embedding;
mod embedding_bag;
mod epilogue;
mod functional;
mod hooks;
#[cfg(feature = "quant")]
mod integer;
mod kv_cache;
mod linear;
mod linear_group;
mod locks;
mod lora;
mod module;
mod names;
mod norm;
mod packed_conv;
mod packed_linear;
mod packed_weight;
mod param;
mod parametrization;
mod parametrize;
mod prelu;
mod projection;
#[cfg(feature = "quant")]
mod quantize;
#[cfg(feature = "quant")]
mod quantized_weight;
mod recurrent;
mod rotary;
mod sequential;
mod share;
mod slot;
mod state;
mod summary;
mod transformer;
mod value;
mod visit;

pub use crate::StateDict;
pub use crate::backend::{Activation, GridPadding};
pub use crate::ops::{
    AttentionOptions, AvgPoolOptions, BagMode, BatchNormOptions, BceOptions, ConvOptions,
    CosineOptions, CrossEntropyOptions, CtcOptions, EmbeddingBagOptions, EmbeddingOptions,
    GaussianNllOptions, GeluApproximation, GridOptions, HuberOptions, InstanceNormOptions,
    InterpolateOptions, Interpolation, KlDivOptions, LocalResponseOptions, MarginOptions,
    MaxPoolOptions, MaxUnpoolOptions, MultiMarginOptions, NllLossOptions, NormOptions,
    NormalizeOptions, PadSequenceOptions, PaddingSide, PairwiseDistanceOptions, PatchOptions,
    PoissonNllOptions, Reduction, RotaryOptions, SmoothL1Options, SoftplusOptions, TripletOptions,
};
pub use attention::MultiheadAttention;
pub use attention_masks::MaskOptions;
pub use bilinear::Bilinear;
pub use conv::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use dropout::{Dropout, Dropout2d};
pub use embedding::Embedding;
pub use embedding_bag::EmbeddingBag;
pub use epilogue::Epilogue;
pub use functional::functional_call;
pub use hooks::{ForwardHookHandle, HookPoint};
#[cfg(feature = "quant")]
pub use integer::{BlockLinear, BlockOptions, Int8Conv, Int8Linear};
pub use kv_cache::KvCache;
pub use linear::Linear;
pub(crate) use locks::write_all;
pub use lora::LoraOptions;
pub use module::{Layer, Module};
pub use norm::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RmsNorm};
pub use packed_conv::{PackedConv1d, PackedConv2d, PackedConvTranspose1d, PackedConvTranspose2d};
pub use packed_linear::PackedLinear;
pub use param::{Buffer, Mode, Param};
pub use parametrize::{
    SpectralNormOptions, WeightNormOptions, remove_parametrizations, spectral_norm,
    spectral_norm_with, weight_norm, weight_norm_with,
};
pub use prelu::PRelu;
pub use railgrad_derive::Module;
pub use recurrent::{
    Gru, GruCell, Lstm, LstmCell, Nonlinearity, Recurrence, Rnn, RnnCell, RnnOptions,
};
pub use rotary::RotaryEmbedding;
pub use sequential::Sequential;
#[doc(hidden)]
pub use share::AModuleIsNotCloneUseShareOrDeepCopy;
pub use share::Share;
#[cfg(feature = "io")]
pub(crate) use state::stage;
pub use state::{LoadOptions, Unmatched};
pub use transformer::{
    Transformer, TransformerDecoder, TransformerDecoderLayer, TransformerEncoder,
    TransformerEncoderLayer, TransformerMasks, TransformerOptions,
};
pub use visit::Visitor;
#[cfg(feature = "mpi")]
pub(crate) use visit::ties;
