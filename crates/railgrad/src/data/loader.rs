//! Passes over a dataset: their order, their batches and their random numbers.

use super::Dataset;
use super::progress::{Identity, Position, Progress};
use super::shard::{Ranks, Share};
use super::worker::Worker;
use crate::autograd::{is_grad_enabled, with_grad_mode};
use crate::failure::Outcome;
use crate::random::{draw_seed, nth_seed};
use crate::{Generator, Tensor};
use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;
use std::sync::Arc;

/// Cuts a [`Dataset`] into batches. Each `for` loop over a reference to it is one epoch.
///
/// An epoch takes one seed, from the thread's generator unless the loader has its own
/// [`seed`](Self::seed). The order, and whatever the dataset draws for a batch, follow from that
/// alone. So they are the same with and without [`prefetch`](Self::prefetch).
#[must_use]
pub struct DataLoader<D: Dataset> {
    dataset: Arc<D>,
    samples: usize,
    batch_size: usize,
    shuffle: bool,
    drop_last: bool,
    seed: Option<u64>,
    progress: Arc<Progress>,
    prefetch: Option<Prefetch<D>>,
    pub(crate) ranks: Option<Box<dyn Ranks>>,
}

/// How many batches to keep ready, and how to start on them. Only `prefetch` itself, which makes the
/// function, needs a dataset that can be sent to another thread.
type Prefetch<D> = (usize, Start<D>);
type Start<D> = fn(Arc<Epoch<D>>, Range<usize>, usize) -> Option<Worker<<D as Dataset>::Batch>>;

impl<D: Dataset> DataLoader<D> {
    /// A loader that gives the samples in order, in batches of one.
    ///
    /// # Panics
    /// If the parts of a tuple have different lengths.
    #[track_caller]
    pub fn new(dataset: D) -> Self {
        Self {
            samples: dataset.len(),
            dataset: Arc::new(dataset),
            batch_size: 1,
            shuffle: false,
            drop_last: false,
            seed: None,
            progress: Arc::default(),
            prefetch: None,
            ranks: None,
        }
    }

    /// The number of samples in each batch but the last.
    ///
    /// # Panics
    /// If it is 0.
    #[track_caller]
    pub fn batch_size(self, batch_size: usize) -> Self {
        assert!(batch_size > 0, "DataLoader: the batch size must be at least 1");
        Self { batch_size, ..self }
    }

    /// Whether each epoch has a new random order.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Whether a last batch that is not full is left out.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, ..self }
    }

    /// Makes each epoch depend only on `seed` and its number, and leave the thread's generator alone.
    /// A checkpoint holds that number, and [`iter`](Self::iter) goes on from it.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Has a thread keep up to `batches` ready; with 0, or where there are no threads, each is made
    /// when it is asked for. A panic in the dataset reaches the loop at the batch that caused it.
    /// Dropping the iterator waits for the batch in hand, and ends the thread. Its ops use the
    /// [pool](crate::ThreadPool) of the loop that starts it, whose workers take turns between the two.
    pub fn prefetch(self, batches: usize) -> Self
    where
        D: Send + Sync + 'static,
        D::Batch: Send,
    {
        let start: Start<D> =
            |epoch, left, ahead| Worker::start(left.map(move |index| epoch.batch(index)), ahead);
        Self { prefetch: (batches > 0).then_some((batches, start)), ..self }
    }

    /// The dataset.
    pub fn dataset(&self) -> &D {
        &self.dataset
    }

    /// The number of batches in an epoch.
    pub fn len(&self) -> usize {
        let Self { samples, batch_size, drop_last, .. } = *self;
        if drop_last { samples / batch_size } else { samples.div_ceil(batch_size) }
    }

    /// Whether an epoch has no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The batches of the next epoch.
    ///
    /// # Panics
    /// If the loader has a seed, and a checkpoint was restored that does not tell which epoch is next,
    /// such as one taken in mid-epoch. Call [`epoch`](Self::epoch) then.
    #[track_caller]
    pub fn iter(&self) -> Batches<D> {
        let restored = self.identity().map_or(Ok(None), |own| self.progress.restored(own));
        let position =
            restored.or_panic_in("DataLoader").unwrap_or_else(|| *self.progress.position());
        self.epoch(position.next_epoch as usize)
    }

    fn identity(&self) -> Option<Identity> {
        self.seed.map(|seed| Identity { seed, samples: self.samples as u64 })
    }

    /// The batches of the epoch with this number, from 0; [`iter`](Self::iter) then counts on from
    /// it. The number matters only to a loader with a [`seed`](Self::seed).
    ///
    /// Skipped batches are never made, so `loader.epoch(n).skip(k)` resumes in mid-epoch at no cost.
    #[track_caller]
    pub fn epoch(&self, number: usize) -> Batches<D> {
        if let Some(identity) = self.identity() {
            self.progress.enlist(identity);
        }
        let next_epoch = (number as u64).wrapping_add(1);
        *self.progress.position() = Position { next_epoch, batches_left: self.len() as u64 };
        let seed = self.seed.map_or_else(draw_seed, |seed| nth_seed(seed, number as u64));
        let plan = [
            ("the number of samples", self.samples),
            ("the batch size", self.batch_size),
            ("`shuffle`", self.shuffle.into()),
            ("`drop_last`", self.drop_last.into()),
        ];
        let (seed, share) = match &self.ranks {
            Some(ranks) => ranks.agree(seed, plan).or_panic_in("DataLoader"),
            None => (seed, Share::WHOLE),
        };
        let shuffled = || Tensor::randperm(self.samples).into_vec();
        let epoch = Epoch {
            dataset: self.dataset.clone(),
            order: self.shuffle.then(|| Generator::new(nth_seed(seed, 0)).run(shuffled)),
            samples: self.samples,
            batch_size: self.batch_size,
            seed,
            share,
            is_grad_enabled: is_grad_enabled(),
        };
        Batches {
            epoch: Arc::new(epoch),
            left: 0..self.len(),
            prefetch: self.prefetch,
            worker: None,
            progress: self.progress.clone(),
            next_epoch,
        }
    }
}

impl<D: Dataset> IntoIterator for &DataLoader<D> {
    type Item = D::Batch;
    type IntoIter = Batches<D>;

    #[track_caller]
    fn into_iter(self) -> Batches<D> {
        self.iter()
    }
}

impl<D: Dataset> IntoIterator for DataLoader<D> {
    type Item = D::Batch;
    type IntoIter = Batches<D>;

    #[track_caller]
    fn into_iter(self) -> Batches<D> {
        self.iter()
    }
}

impl<D: Dataset> fmt::Debug for DataLoader<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataLoader")
            .field("samples", &self.samples)
            .field("batch_size", &self.batch_size)
            .field("shuffle", &self.shuffle)
            .finish_non_exhaustive()
    }
}

/// All that the batches of one epoch depend on, whichever thread makes them.
struct Epoch<D> {
    dataset: Arc<D>,
    order: Option<Vec<i64>>,
    samples: usize,
    batch_size: usize,
    seed: u64,
    share: Share,
    is_grad_enabled: bool,
}

impl<D: Dataset> Epoch<D> {
    /// The places in the order of all ranks' samples in a batch.
    fn positions(&self, number: usize) -> Range<usize> {
        let start = number * self.batch_size;
        start..self.samples.min(start.saturating_add(self.batch_size))
    }

    fn batch(&self, number: usize) -> D::Batch {
        let positions = self.share.or_stand_in(self.positions(number));
        let indices: Vec<usize> = match &self.order {
            Some(order) => positions.map(|position| order[position] as usize).collect(),
            None => positions.collect(),
        };
        let mut generator = self.share.generator(nth_seed(self.seed, number as u64 + 1));
        with_grad_mode(self.is_grad_enabled, || generator.run(|| self.dataset.batch(&indices)))
    }
}

/// The batches of one epoch of a [`DataLoader`].
#[must_use]
pub struct Batches<D: Dataset> {
    epoch: Arc<Epoch<D>>,
    left: Range<usize>,
    prefetch: Option<Prefetch<D>>,
    /// Its next item is the first of `left`. It starts when a batch is first asked for.
    worker: Option<Worker<D::Batch>>,
    /// The loader's, which follows this epoch until another starts.
    progress: Arc<Progress>,
    next_epoch: u64,
}

impl<D: Dataset> Batches<D> {
    /// Pairs each batch with its number of samples, for weighing a short last batch or a rank's share.
    /// A sample that a rank only repeats, because none was left for it, counts as 0.
    ///
    /// ```
    /// # use railgrad::{Tensor, data::DataLoader};
    /// let loader = DataLoader::new(Tensor::ones([5])).batch_size(3);
    /// assert_eq!(Vec::from_iter(loader.iter().counted().map(|(_, samples)| samples)), [3, 2]);
    /// ```
    pub fn counted(self) -> Counted<D> {
        Counted(self)
    }

    fn report(&self) {
        let mut position = self.progress.position();
        if position.next_epoch == self.next_epoch {
            position.batches_left = self.left.len() as u64;
        }
    }
}

impl<D: Dataset> Iterator for Batches<D> {
    type Item = D::Batch;

    fn next(&mut self) -> Option<D::Batch> {
        let number = self.left.next();
        self.report();
        let number = number?;
        let worker = self.worker.take().or_else(|| {
            let (ahead, start) = self.prefetch?;
            start(self.epoch.clone(), number..self.left.end, ahead)
        });
        let Some(worker) = worker else { return Some(self.epoch.batch(number)) };
        let (batch, worker) = worker.next()?;
        self.worker = Some(worker);
        Some(batch)
    }

    fn nth(&mut self, skipped: usize) -> Option<D::Batch> {
        if skipped > 0 {
            self.worker = None;
            self.left.nth(skipped - 1);
        }
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }
}

impl<D: Dataset> ExactSizeIterator for Batches<D> {}

impl<D: Dataset> FusedIterator for Batches<D> {}

impl<D: Dataset> fmt::Debug for Batches<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("left", &self.left).finish_non_exhaustive()
    }
}

/// The iterator that [`Batches::counted`] makes.
#[must_use]
pub struct Counted<D: Dataset>(Batches<D>);

impl<D: Dataset> Iterator for Counted<D> {
    type Item = (D::Batch, usize);

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        let batch = self.0.nth(skipped)?;
        let Batches { epoch, left, .. } = &self.0;
        Some((batch, epoch.share.of(epoch.positions(left.start - 1)).len()))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<D: Dataset> ExactSizeIterator for Counted<D> {}

impl<D: Dataset> FusedIterator for Counted<D> {}

impl<D: Dataset> fmt::Debug for Counted<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Counted").field(&self.0).finish()
    }
}
