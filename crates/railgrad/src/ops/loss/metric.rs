//! Losses that draw alike embeddings together and push unlike ones apart.

use super::{MarginOptions, Reduction, check_ranks, check_target, computed};
use crate::Tensor;
use crate::backend::{Result, ensure, shape};
use crate::failure::Outcome;

/// What PyTorch adds to each squared length, which gives a vector of zeros a cosine.
const LEAST_SQUARE: f64 = 1e-12f32 as f64;

/// The options of [`Tensor::triplet_margin_loss_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct TripletOptions {
    margin: f64,
    p: f64,
    eps: f64,
    swap: bool,
    reduction: Reduction,
}

impl Default for TripletOptions {
    fn default() -> Self {
        Self { margin: 1.0, p: 2.0, eps: 1e-6, swap: false, reduction: Reduction::Mean }
    }
}

impl TripletOptions {
    /// PyTorch's defaults: a margin of 1, the Euclidean norm, an `eps` of 1e-6, no swap, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// How much further away than the positive the negative should be. It is above 0.
    pub fn margin(self, margin: f64) -> Self {
        Self { margin, ..self }
    }

    /// The order of the norm, as for [`Tensor::vector_norm`].
    pub fn p(self, p: f64) -> Self {
        Self { p, ..self }
    }

    /// What is added to each element of a difference.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Whether the negative's distance is that to the positive, where that is less.
    pub fn swap(self, swap: bool) -> Self {
        Self { swap, ..self }
    }

    /// How the triplets' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    #[track_caller]
    fn distance(&self, from: &Tensor, to: &Tensor) -> Tensor {
        (from - to + self.eps).vector_norm_dims(self.p, -1, false)
    }
}

/// `alike` where `target` is 1, and the positive part of `unlike` where it is -1.
#[track_caller]
fn by_sign(target: &Tensor, alike: Tensor, unlike: Tensor) -> Result<Tensor> {
    check_target(&alike, target)?;
    let is_alike = target.eq(1);
    let are_signs = is_alike.logical_or(target.eq(-1)).all().item();
    ensure!(are_signs, Value, "the target must hold only 1 and -1");
    Ok(is_alike.where_cond(alike, unlike.clamp_min(0)))
}

#[track_caller]
fn cosine_embedding(
    a: &Tensor,
    b: &Tensor,
    target: &Tensor,
    options: MarginOptions,
) -> Result<Tensor> {
    ensure!(
        target.rank() <= 1 && [a.rank(), b.rank()] == [target.rank() + 1; 2],
        Shape,
        "needs two vectors and a 0-d target, or two matrices and a 1-d target, but the shapes are \
         {}, {} and {}",
        a.shape(),
        b.shape(),
        target.shape()
    );
    shape::broadcast(a.dims(), b.dims())?;
    let (mut vectors, dtype) = computed([a, b])?;
    for x in &mut vectors {
        *x = &*x / x.norm_dims(-1, true).hypot(LEAST_SQUARE.sqrt());
    }
    let [a, b] = vectors;
    let cosine = (a * b).sum_dims(-1, false);
    let losses = by_sign(target, 1.0 - &cosine, cosine - options.margin.unwrap_or(0.0))?;
    Ok(options.reduction.apply(losses).to_dtype(dtype))
}

#[track_caller]
fn hinge_embedding(distances: &Tensor, target: &Tensor, options: MarginOptions) -> Result<Tensor> {
    let ([distances], dtype) = computed([distances])?;
    let shortfalls = options.margin.unwrap_or(1.0) - &distances;
    Ok(options.reduction.apply(by_sign(target, distances, shortfalls)?).to_dtype(dtype))
}

#[track_caller]
fn triplet_margin(triplet: [&Tensor; 3], options: TripletOptions) -> Result<Tensor> {
    let margin = options.margin;
    ensure!(margin > 0.0, Value, "the margin must be above 0, but is {margin}");
    check_ranks(triplet)?;
    let ([anchor, positive, negative], dtype) = computed(triplet)?;
    let mut far = options.distance(&anchor, &negative);
    if options.swap {
        far = far.minimum(options.distance(&positive, &negative));
    }
    let losses = (options.distance(&anchor, &positive) - far + margin).clamp_min(0);
    Ok(options.reduction.apply(losses).to_dtype(dtype))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The mean over the rows of this and `other` of `1 - cos` where `target` is 1, and of
    /// `max(0, cos - margin)` where it is -1. Here the margin is 0. Two vectors take a 0-d target.
    ///
    /// # Panics
    /// If `target` holds any other value.
    #[doc(alias = "CosineEmbeddingLoss")]
    #[track_caller]
    pub fn cosine_embedding_loss(&self, other: &Tensor, target: &Tensor) -> Tensor {
        self.cosine_embedding_loss_with(other, target, MarginOptions::new())
    }

    /// As [`cosine_embedding_loss`](Self::cosine_embedding_loss), with options.
    #[track_caller]
    pub fn cosine_embedding_loss_with(
        &self,
        other: &Tensor,
        target: &Tensor,
        options: MarginOptions,
    ) -> Tensor {
        cosine_embedding(self, other, target, options).or_panic_in("cosine_embedding_loss")
    }

    /// The mean of these distances `d` where `target` is 1, and of `max(0, margin - d)` where it is -1.
    /// Here the margin is 1. `target` broadcasts to this tensor.
    ///
    /// # Panics
    /// If `target` holds any other value.
    #[doc(alias = "HingeEmbeddingLoss")]
    #[track_caller]
    pub fn hinge_embedding_loss(&self, target: &Tensor) -> Tensor {
        self.hinge_embedding_loss_with(target, MarginOptions::new())
    }

    /// As [`hinge_embedding_loss`](Self::hinge_embedding_loss), with options.
    #[track_caller]
    pub fn hinge_embedding_loss_with(&self, target: &Tensor, options: MarginOptions) -> Tensor {
        hinge_embedding(self, target, options).or_panic_in("hinge_embedding_loss")
    }

    /// The mean of `max(0, near - far + 1)`, for the distances along the last dim from these anchors
    /// to `positive` and to `negative`. All three have one rank, and broadcast.
    #[doc(alias = "TripletMarginLoss")]
    #[track_caller]
    pub fn triplet_margin_loss(&self, positive: &Tensor, negative: &Tensor) -> Tensor {
        self.triplet_margin_loss_with(positive, negative, TripletOptions::new())
    }

    /// As [`triplet_margin_loss`](Self::triplet_margin_loss), with options.
    #[track_caller]
    pub fn triplet_margin_loss_with(
        &self,
        positive: &Tensor,
        negative: &Tensor,
        options: TripletOptions,
    ) -> Tensor {
        triplet_margin([self, positive, negative], options).or_panic_in("triplet_margin_loss")
    }
}
