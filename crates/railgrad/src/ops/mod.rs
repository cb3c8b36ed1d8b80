//! The ops, a file for each family. Each op's backward rule stands beside its forward.

mod activation;
mod arithmetic;
mod compare;
mod elementwise;
mod join;
mod loss;
mod matmul;
mod operators;
mod reduce;
mod sample;
mod softmax;
mod split;
mod unary;
mod view;

pub use loss::{CrossEntropyOptions, Reduction};
