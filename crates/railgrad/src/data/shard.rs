//! Which samples of a batch are this rank's. Outside a distributed job, all are.

use crate::random::nth_seed;
use crate::{Generator, Result};
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};

/// How a loader cuts its dataset: each setting's name and value.
pub(crate) type Plan = [(&'static str, usize); 4];

/// The processes that share a loader's batches.
pub(crate) trait Ranks: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The seed of rank 0 and this rank's share, if all ranks have the same `plan`.
    fn agree(&self, seed: u64, plan: Plan) -> Result<(u64, Share)>;
}

#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub rank: usize,
    pub ranks: usize,
}

impl Share {
    pub const WHOLE: Self = Self { rank: 0, ranks: 1 };

    /// This rank's run of `batch`. The first ranks take what does not divide.
    pub fn of(self, batch: Range<usize>) -> Range<usize> {
        let (each, rest) = (batch.len() / self.ranks, batch.len() % self.ranks);
        let start = |rank: usize| batch.start + rank * each + rank.min(rest);
        start(self.rank)..start(self.rank + 1)
    }

    /// As [`of`](Self::of), but one sample of another rank in place of none: few datasets and few
    /// models can do with an empty batch.
    pub fn or_stand_in(self, batch: Range<usize>) -> Range<usize> {
        Self { rank: self.rank % batch.len(), ..self }.of(batch)
    }

    /// What this rank's share of the batch with this seed is made under.
    pub fn generator(self, seed: u64) -> Generator {
        Generator::new(if self.rank == 0 { seed } else { nth_seed(seed, self.rank as u64) })
    }
}
