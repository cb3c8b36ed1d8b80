//! Sharing a loader's batches among the ranks.

use super::World;
use crate::backend::{Result, ensure};
use crate::data::shard::{Plan, Ranks, Share};
use crate::data::{DataLoader, Dataset};
use std::panic::AssertUnwindSafe;

impl<D: Dataset> DataLoader<D> {
    /// Gives each rank of `world` its share of every batch. Needs the feature `mpi`.
    ///
    /// The [`batch_size`](Self::batch_size) stays that of all ranks together. So each takes the same
    /// number of steps, and a step has the same samples on any number of ranks. Shares differ by at
    /// most one sample; a rank for which none is left repeats another's, which
    /// [`counted`](crate::data::Batches::counted) counts as 0.
    ///
    /// Starting an epoch is then a collective call, in which all take the order of rank 0. It panics if
    /// the ranks differ in the dataset's length or in how they cut it.
    pub fn shard(mut self, world: &World) -> Self {
        self.ranks = Some(Box::new(AssertUnwindSafe(world.clone())));
        self
    }
}

impl Ranks for AssertUnwindSafe<World> {
    fn agree(&self, seed: u64, plan: Plan) -> Result<(u64, Share)> {
        let own = plan.iter().map(|&(_, value)| value as u64).chain([seed]);
        let all = self.gather_words("the start of an epoch", own)?;
        for (rank, other) in all.iter().enumerate() {
            for (((what, _), first), other) in plan.iter().zip(&all[0]).zip(other) {
                ensure!(
                    first == other,
                    Value,
                    "{what} is {first} on rank 0, but {other} on rank {rank}"
                );
            }
        }
        Ok((all[0][plan.len()], Share { rank: self.rank(), ranks: self.size() }))
    }
}
