//! The ops, a folder for each family. Each op's backward rule stands beside its forward.

pub(crate) mod attention;
pub(crate) mod complex;
pub(crate) mod elementwise;
pub(crate) mod floats;
pub(crate) mod image;
pub(crate) mod index;
pub(crate) mod loss;
pub(crate) mod norm;
pub(crate) mod pointwise;
pub(crate) mod product;
pub(crate) mod random;
pub(crate) mod reduce;
pub(crate) mod shape;
pub(crate) mod widen;

pub use attention::rotary::RotaryOptions;
pub use attention::scaled_dot_product::AttentionOptions;
pub use image::conv::ConvOptions;
pub use image::pool::{AvgPoolOptions, MaxPoolOptions};
pub use image::resize::{InterpolateOptions, Interpolation};
pub use index::embedding::EmbeddingOptions;
pub use index::embedding_bag::{BagMode, EmbeddingBagOptions};
pub use loss::{BceOptions, HuberOptions, KlDivOptions, NllLossOptions, SmoothL1Options};
pub use loss::{CrossEntropyOptions, Reduction};
pub use loss::{CtcOptions, GaussianNllOptions, PoissonNllOptions};
pub use loss::{MarginOptions, MultiMarginOptions, TripletOptions};
pub use norm::{BatchNormOptions, CosineOptions, NormOptions, NormalizeOptions};
pub use pointwise::activation::{GeluApproximation, SoftplusOptions};
pub use pointwise::close::CloseOptions;
pub use pointwise::unary::NanToNumOptions;
pub use product::derived::AddmmOptions;
pub(crate) use product::matmul::check_linear_dtype;
pub(crate) use random::sample::check_probability;
pub use reduce::order::{SortOptions, TopkOptions};
pub use reduce::statistics::VarOptions;
pub use shape::pad::{PadMode, PadOptions};
