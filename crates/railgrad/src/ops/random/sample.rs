//! Random tensors and dropout. They draw from the thread's [`Generator`].

use crate::args::{Place, admit, place};
use crate::autograd::record;
use crate::backend::random::Stream;
use crate::backend::{Array, DType, Result, Shape, dtype, ensure};
use crate::failure::{Outcome, require};
use crate::random::draw;
use crate::{Generator, Tensor};

#[track_caller]
fn sampled(op: &str, sample: impl FnOnce(&mut Stream) -> Result<Array>) -> Tensor {
    Tensor::from_array(draw(sample).or_panic_in(op))
}

fn float(dtype: DType) -> Result<DType> {
    ensure!(dtype.is_float(), DType, "needs a float dtype, but got {dtype}");
    Ok(dtype)
}

fn fractional(dtype: DType) -> Result<DType> {
    if dtype.is_complex() { Ok(dtype) } else { float(dtype) }
}

/// The dtype in which floats of `dtype` are scaled and shifted, so that they are rounded once.
fn wide(dtype: DType) -> Result<DType> {
    dtype::computing(float(dtype)?)
}

pub(crate) fn check_probability(p: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&p), Value, "the probability must be in [0, 1], but is {p}");
    Ok(())
}

/// Masks `x` by the start of `stream`. That is its own derivative, and no mask has to be kept.
#[track_caller]
fn dropout(x: &Tensor, p: f64, stream: &mut Stream) -> Result<Tensor> {
    let start = *stream;
    Ok(record("dropout", x, stream.dropout(x.array(), p)?, [], move |grad, []| {
        dropout(&grad, p, &mut { start }).or_panic_in("dropout")
    }))
}

fn multinomial(weights: &Tensor, samples: usize, replacement: bool) -> Result<Array> {
    float(weights.dtype())?;
    let shape = weights.shape();
    let fits = matches!(weights.dims(), [.., classes] if *classes > 0) && weights.rank() <= 2;
    ensure!(fits, Shape, "needs one or two dims and at least one class, but got shape {shape}");
    ensure!(samples > 0, Value, "cannot draw 0 samples");
    ensure!(
        replacement || weights.dims().last() >= Some(&samples),
        Value,
        "cannot draw {samples} samples without replacement from shape {shape}"
    );
    draw(|stream| stream.multinomial(weights.array(), samples, replacement))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Uniform `f32`s in `[0, 1)`.
    #[track_caller]
    pub fn rand(shape: impl Into<Shape>) -> Tensor {
        Self::rand_with(shape, DType::F32)
    }

    /// Uniform floats of `dtype` in `[0, 1)`. So is each part of a complex number.
    #[track_caller]
    pub fn rand_with(shape: impl Into<Shape>, dtype: DType) -> Tensor {
        sampled("rand", |stream| stream.uniform(shape.into().dims(), fractional(dtype)?))
    }

    /// Uniform floats in `[0, 1)`, of this tensor's shape and dtype.
    #[track_caller]
    pub fn rand_like(&self) -> Tensor {
        Self::rand_with(self.shape(), self.dtype())
    }

    /// Uniform `f32`s in `[low, high)`.
    #[track_caller]
    pub fn uniform(low: f64, high: f64, shape: impl Into<Shape>) -> Tensor {
        Self::uniform_with(low, high, shape, DType::F32)
    }

    /// Uniform floats of `dtype` in `[low, high)`; all `low` if the two are equal.
    ///
    /// # Panics
    /// If `low` is above `high`, or they or their distance are not finite in `dtype`.
    #[track_caller]
    pub fn uniform_with(low: f64, high: f64, shape: impl Into<Shape>, dtype: DType) -> Tensor {
        let wide = wide(dtype).or_panic_in("uniform");
        let is_finite = |x: f64| x.is_finite() && place(x.into(), dtype) == Place::Inside;
        require!(
            low <= high && [low, high, high - low].into_iter().all(is_finite),
            "uniform: {low:?}..{high:?} is not a finite range of {dtype}"
        );
        let unit = sampled("uniform", |stream| stream.uniform(shape.into().dims(), wide));
        let values = (unit * (high - low) + low).to_dtype(dtype);
        // Rounding can reach `high`.
        values.ge(high).where_cond(low, values)
    }

    /// Normal `f32`s of mean 0 and variance 1.
    #[track_caller]
    pub fn randn(shape: impl Into<Shape>) -> Tensor {
        Self::randn_with(shape, DType::F32)
    }

    /// Normal floats of `dtype`, of mean 0 and variance 1. Each part of a complex number has half of that.
    #[track_caller]
    pub fn randn_with(shape: impl Into<Shape>, dtype: DType) -> Tensor {
        sampled("randn", |stream| stream.normal(shape.into().dims(), fractional(dtype)?))
    }

    /// Normal floats of mean 0 and variance 1, of this tensor's shape and dtype.
    #[track_caller]
    pub fn randn_like(&self) -> Tensor {
        Self::randn_with(self.shape(), self.dtype())
    }

    /// Normal `f32`s of the given mean and standard deviation.
    #[track_caller]
    pub fn normal(mean: f64, std: f64, shape: impl Into<Shape>) -> Tensor {
        Self::normal_with(mean, std, shape, DType::F32)
    }

    /// Normal floats of `dtype`, of the given mean and standard deviation.
    ///
    /// # Panics
    /// If `std` is negative or NaN, or it or `mean` does not fit `dtype`.
    #[track_caller]
    pub fn normal_with(mean: f64, std: f64, shape: impl Into<Shape>, dtype: DType) -> Tensor {
        require!(std >= 0.0, "normal: the standard deviation must be at least 0, but is {std}");
        let standard = sampled("normal", |stream| stream.normal(shape.into().dims(), wide(dtype)?));
        [mean, std].into_iter().try_for_each(|x| admit(x.into(), dtype)).or_panic_in("normal");
        (standard * std + mean).to_dtype(dtype)
    }

    /// Uniform `i64`s in `low..high`.
    #[track_caller]
    pub fn randint(low: i64, high: i64, shape: impl Into<Shape>) -> Tensor {
        require!(low < high, "randint: the range {low}..{high} is empty");
        sampled("randint", |stream| stream.integers(shape.into().dims(), low, high))
    }

    /// Uniform integers in `low..high`, of this tensor's shape and dtype.
    ///
    /// # Panics
    /// If the range is empty, or the dtype cannot hold every integer in it.
    #[track_caller]
    pub fn randint_like(&self, low: i64, high: i64) -> Tensor {
        let dtype = self.dtype();
        dtype::check_real(dtype).or_panic_in("randint_like");
        // Floats have gaps from some size on, and then miss one of any two neighbours.
        let ends = [low, low.saturating_add(1), high.saturating_sub(2), high.saturating_sub(1)];
        let is_held = |end: i64| Tensor::from(end).to_dtype(dtype).item::<i64>() == end;
        require!(
            ends.into_iter().filter(|end| (low..high).contains(end)).all(is_held)
                && (low >= 0 || dtype != DType::U64),
            "randint_like: {dtype} cannot hold all of {low}..{high}"
        );
        Self::randint(low, high, self.shape()).to_dtype(dtype)
    }

    /// The `i64`s in `0..len`, in a random order.
    #[track_caller]
    pub fn randperm(len: usize) -> Tensor {
        sampled("randperm", |stream| stream.permutation(len))
    }

    /// 1 with the probability that each element gives, and else 0. The result has this tensor's
    /// dtype, and is untracked.
    ///
    /// # Panics
    /// If an element is not a float in `[0, 1]`.
    #[track_caller]
    pub fn bernoulli(&self) -> Tensor {
        float(self.dtype()).or_panic_in("bernoulli");
        sampled("bernoulli", |stream| stream.bernoulli(self.array()))
    }

    /// Poisson counts with the mean that each element gives. The result has this tensor's dtype, and
    /// is untracked.
    ///
    /// # Panics
    /// If an element is negative, not finite or not a float.
    #[track_caller]
    pub fn poisson(&self) -> Tensor {
        float(self.dtype()).or_panic_in("poisson");
        sampled("poisson", |stream| stream.poisson(self.array()))
    }

    /// `samples` indices, as `i64`s, drawn in proportion to the elements of a vector or of each row
    /// of a matrix. Those need not add up to 1. An index whose element is 0 is never drawn.
    ///
    /// # Panics
    /// If an element is negative or not finite, or a row is all 0. Without `replacement`, also if a
    /// row has fewer than `samples` elements above 0.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let weights = Tensor::from([[0.0, 3.0, 0.0], [0.5, 0.0, 0.0]]);
    /// assert_eq!(weights.multinomial(2, true).to_vec::<i64>(), [1, 1, 0, 0]);
    /// ```
    #[track_caller]
    pub fn multinomial(&self, samples: usize, replacement: bool) -> Tensor {
        Tensor::from_array(multinomial(self, samples, replacement).or_panic_in("multinomial"))
    }

    /// Multiplies each element by 0 with the probability `p`, and else by `1 / (1 - p)`, which keeps
    /// its mean. The backward pass draws the mask again, so it takes no memory.
    ///
    /// # Panics
    /// If `p` is not in `[0, 1]`, or is above 0 and the dtype is not a float.
    #[track_caller]
    pub fn dropout(&self, p: f64) -> Tensor {
        check_probability(p).or_panic_in("dropout");
        if p == 0.0 {
            return self.clone();
        }
        float(self.dtype()).or_panic_in("dropout");
        let mut generator = Generator::current();
        let output = dropout(self, p, &mut generator.0).or_panic_in("dropout");
        generator.make_current();
        output
    }

    /// As [`dropout`](Self::dropout), but each channel of each sample in `[samples, channels, ...]`
    /// is dropped or kept whole.
    #[doc(alias("dropout1d", "dropout3d"))]
    #[track_caller]
    pub fn dropout2d(&self, p: f64) -> Tensor {
        check_probability(p).or_panic_in("dropout2d");
        let shape = self.shape();
        let rank = self.rank();
        require!(
            rank >= 2,
            "dropout2d: needs a batch dim and a channel dim, but got shape {shape}"
        );
        if p == 0.0 {
            return self.clone();
        }
        let channels = [&shape[..2], &vec![1; rank - 2]].concat();
        let wide = wide(self.dtype()).or_panic_in("dropout2d");
        (self * Self::ones_with(channels, wide).dropout(p)).to_dtype(self.dtype())
    }
}
