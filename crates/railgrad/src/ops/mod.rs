//! The ops, a file for each family. Each op's backward rule stands beside its forward.

mod activation;
mod arithmetic;
mod close;
mod compare;
mod elementwise;
mod gather;
mod join;
mod logic;
mod loss;
mod mask;
mod matmul;
mod operators;
mod order;
mod pad;
mod rearrange;
mod reduce;
mod sample;
mod scan;
mod softmax;
mod split;
mod statistics;
mod transcendental;
mod unary;
mod view;
mod window;

pub use close::CloseOptions;
pub use loss::{CrossEntropyOptions, Reduction};
pub use order::{SortOptions, TopkOptions};
pub use pad::{PadMode, PadOptions};
pub use statistics::VarOptions;
pub use unary::NanToNumOptions;
