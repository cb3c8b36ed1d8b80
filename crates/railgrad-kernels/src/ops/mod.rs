//! The kernels, a file for each family. They take and give [`Array`](crate::array::Array)s.
//!
//! The caller decides the result's dtype and checks the dims. A kernel still checks whatever its
//! memory safety rests on.

pub mod activation;
pub mod append;
pub mod attention;
pub mod binary;
pub mod border;
pub mod bytes;
pub mod compact;
pub mod complex;
pub mod conv;
pub mod copy;
pub mod cross_entropy;
pub mod ctc;
pub mod distance;
pub mod domain;
pub mod extremes;
pub mod grid;
pub mod index;
pub mod logic;
pub mod loss;
pub mod max_pool;
pub mod norm;
pub mod numeric;
pub mod optim;
pub mod random;
pub mod reduce;
pub mod rejection;
pub mod resample;
pub mod rotary;
pub mod scan;
pub mod softmax;
pub mod sort;
pub mod special;
pub mod statistics;
pub mod ternary;
pub mod triangle;
pub mod unary;
pub mod user;
pub mod window;

pub(crate) mod fold;
mod interpolant;
mod planes;
