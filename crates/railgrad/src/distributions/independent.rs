//! Distributions of whole vectors and arrays, made of independent elements.

use super::{Distribution, KlDivergence, Reparameterized};
use crate::{Operand, Shape, Tensor};

/// A distribution whose last batch dims count as part of its event, so that `log_prob` and `entropy`
/// add up over them.
///
/// ```
/// # use railgrad::Tensor;
/// # use railgrad::distributions::{Distribution, Independent, Normal};
/// let policy = Independent::new(Normal::new(Tensor::zeros([32, 6]), 1.0), 1);
/// assert_eq!(policy.log_prob(policy.sample([])).dims(), [32]);
/// ```
#[derive(Clone, Debug)]
pub struct Independent<D> {
    base: D,
    /// How many dims went from the batch to the event.
    moved: usize,
    batch: Shape,
    event: Shape,
}

impl<D: Distribution> Independent<D> {
    /// `base`, with that many dims taken from the end of its batch.
    #[track_caller]
    pub fn new(base: D, reinterpreted_batch_ndims: usize) -> Self {
        let moved = reinterpreted_batch_ndims;
        let shape = base.batch_shape();
        assert!(moved <= shape.rank(), "Independent: a batch of shape {shape} has no {moved} dims");
        let (batch, event) = shape.split_at(shape.rank() - moved);
        Self {
            moved,
            batch: batch.into(),
            event: [event, base.event_shape()].concat().into(),
            base,
        }
    }

    /// The distribution of the elements.
    pub fn base_dist(&self) -> &D {
        &self.base
    }
}

/// The sum over the last `count` dims, which may be none.
#[track_caller]
fn sum_last(x: Tensor, count: usize) -> Tensor {
    if count == 0 { x } else { x.sum_dims(Vec::from_iter(x.rank() - count..x.rank()), false) }
}

impl<D: Distribution> Distribution for Independent<D> {
    fn batch_shape(&self) -> &Shape {
        &self.batch
    }

    fn event_shape(&self) -> &Shape {
        &self.event
    }

    fn sample(&self, shape: impl Into<Shape>) -> Tensor {
        self.base.sample(shape)
    }

    fn log_prob(&self, value: impl Operand) -> Tensor {
        sum_last(self.base.log_prob(value), self.moved)
    }

    fn entropy(&self) -> Tensor {
        sum_last(self.base.entropy(), self.moved)
    }

    fn mean(&self) -> Tensor {
        self.base.mean()
    }

    fn variance(&self) -> Tensor {
        self.base.variance()
    }
}

impl<D: Reparameterized> Reparameterized for Independent<D> {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        self.base.rsample(shape)
    }
}

impl<P: KlDivergence<Q>, Q> KlDivergence<Independent<Q>> for Independent<P> {
    fn kl_divergence(&self, q: &Independent<Q>) -> Tensor {
        let [own, other] = [&self.event, &q.event];
        assert!(
            own == other,
            "kl_divergence: events of shapes {own} and {other} cannot be compared"
        );
        sum_last(self.base.kl_divergence(&q.base), self.moved)
    }
}
