//! Random tensors, and each thread's source of them.

use crate::Tensor;
use crate::backend::random::Stream;
use crate::backend::{Array, DType, Result, Shape, ensure};
use crate::failure::Outcome;
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

thread_local! {
    static DEFAULT: Cell<Stream> = Cell::new(Stream { seed: RandomState::new().hash_one(0), drawn: 0 });
}

/// Seeds this thread's random numbers. Without it they differ from run to run.
///
/// What follows a seed depends on neither other threads, nor the thread count, nor the CPU.
pub fn manual_seed(seed: u64) {
    DEFAULT.set(Stream { seed, drawn: 0 });
}

#[track_caller]
fn draw(op: &str, sample: impl FnOnce(&mut Stream) -> Result<Array>) -> Tensor {
    let mut stream = DEFAULT.get();
    let array = sample(&mut stream).or_panic_in(op);
    DEFAULT.set(stream);
    Tensor::from_array(array)
}

fn float(dtype: DType) -> Result<DType> {
    ensure!(dtype.is_float(), DType, "needs a float dtype, but got {dtype}");
    Ok(dtype)
}

impl Tensor {
    /// Uniform `f32`s in `[0, 1)`.
    #[track_caller]
    pub fn rand(shape: impl Into<Shape>) -> Tensor {
        Self::rand_with(shape, DType::F32)
    }

    /// Uniform floats of `dtype` in `[0, 1)`.
    #[track_caller]
    pub fn rand_with(shape: impl Into<Shape>, dtype: DType) -> Tensor {
        draw("rand", |stream| stream.uniform(shape.into().dims(), float(dtype)?))
    }

    /// Normal `f32`s of mean 0 and variance 1.
    #[track_caller]
    pub fn randn(shape: impl Into<Shape>) -> Tensor {
        Self::randn_with(shape, DType::F32)
    }

    /// Normal floats of `dtype`, of mean 0 and variance 1.
    #[track_caller]
    pub fn randn_with(shape: impl Into<Shape>, dtype: DType) -> Tensor {
        draw("randn", |stream| stream.normal(shape.into().dims(), float(dtype)?))
    }

    /// Uniform `i64`s in `low..high`.
    #[track_caller]
    pub fn randint(low: i64, high: i64, shape: impl Into<Shape>) -> Tensor {
        assert!(low < high, "randint: the range {low}..{high} is empty");
        draw("randint", |stream| stream.integers(shape.into().dims(), low, high))
    }

    /// The `i64`s in `0..len`, in a random order.
    #[track_caller]
    pub fn randperm(len: usize) -> Tensor {
        draw("randperm", |stream| stream.permutation(len))
    }
}
