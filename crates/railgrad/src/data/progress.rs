//! How far each seeded loader has come, so that a checkpoint can hold that without being told.
//!
//! A thread knows the seeded loaders that it has started epochs of. A restore leaves their positions
//! with the thread, and each loader takes up its own when it next starts an epoch.

#![cfg_attr(not(feature = "io"), expect(dead_code, reason = "only checkpoints read positions"))]

use crate::backend::{Result, ensure, error};
use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// What tells one seeded loader from another, in any run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Identity {
    pub seed: u64,
    pub samples: u64,
}

/// Where a loader stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub next_epoch: u64,
    /// The batches of the epoch before that have not been given out.
    pub batches_left: u64,
}

/// The positions of a thread's seeded loaders; `None` if they were not kept.
pub(crate) type Positions = Option<Vec<(Identity, Position)>>;

/// A loader's position, which the iterator of its latest epoch moves too.
#[derive(Default)]
pub(super) struct Progress(Mutex<Position>);

/// What a restore has left for the loaders that have not started an epoch since.
struct Restored {
    positions: Positions,
    /// A part of what was restored. A loader that starts after that is gone belongs to another run.
    run: Weak<dyn Any>,
}

thread_local! {
    /// The seeded loaders that have started an epoch on this thread since its last restore.
    static STARTED: RefCell<Vec<(Identity, Weak<Progress>)>> = const { RefCell::new(Vec::new()) };
    static RESTORED: RefCell<Option<Restored>> = const { RefCell::new(None) };
}

impl Progress {
    pub fn position(&self) -> MutexGuard<'_, Position> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The position that a restore has left for this loader, or why there is none to go on from.
    pub fn restored(self: &Arc<Self>, identity: Identity) -> Result<Option<Position>> {
        if self.has_started(identity) {
            return Ok(None);
        }
        with_restored(|positions| find(positions, identity)).unwrap_or(Ok(None))
    }

    /// Makes this loader known to the thread, in place of what a restore has left for it.
    pub fn enlist(self: &Arc<Self>, identity: Identity) {
        if self.has_started(identity) {
            return;
        }
        STARTED.with_borrow_mut(|started| {
            started.retain(|(_, progress)| progress.strong_count() > 0);
            started.push((identity, Arc::downgrade(self)));
        });
        with_restored(|positions| {
            let positions = positions.as_mut()?;
            Some(positions.remove(positions.iter().position(|(known, _)| *known == identity)?))
        });
    }

    fn has_started(self: &Arc<Self>, identity: Identity) -> bool {
        let is_own = |(known, progress): &(_, Weak<Self>)| {
            *known == identity && progress.as_ptr() == Arc::as_ptr(self)
        };
        STARTED.with_borrow(|started| started.iter().any(is_own))
    }
}

fn with_restored<R>(access: impl FnOnce(&mut Positions) -> R) -> Option<R> {
    RESTORED.with_borrow_mut(|restored| {
        restored.take_if(|restored| restored.run.strong_count() == 0);
        restored.as_mut().map(|restored| access(&mut restored.positions))
    })
}

fn find(positions: &Positions, identity: Identity) -> Result<Option<Position>> {
    let positions = positions.as_ref().ok_or_else(|| {
        error!(
            Value,
            "the restored checkpoint does not say which epoch a seeded loader has reached; loop over \
             `loader.epoch(n)`"
        )
    })?;
    let Some(&(_, position)) = positions.iter().find(|(known, _)| *known == identity) else {
        return Ok(None);
    };
    ensure!(
        positions.iter().all(|&(known, other)| known != identity || other == position),
        Value,
        "the restored checkpoint holds several loaders with this seed and length; loop over \
         `loader.epoch(n)`, or give each a seed of its own"
    );
    let Position { next_epoch, batches_left } = position;
    ensure!(
        batches_left == 0,
        Value,
        "the restored checkpoint was taken in epoch {}, with {batches_left} batches left; loop over \
         `loader.epoch(n).skip(k)`",
        next_epoch.wrapping_sub(1)
    );
    Ok(Some(position))
}

/// The positions of this thread's seeded loaders, with those that a restore has left unclaimed.
pub(crate) fn positions() -> Positions {
    let mut positions: Vec<_> = STARTED.with_borrow(|started| {
        let position = |(identity, progress): &(_, Weak<Progress>)| {
            progress.upgrade().map(|progress| (*identity, *progress.position()))
        };
        started.iter().filter_map(position).collect()
    });
    match with_restored(|restored| restored.clone()) {
        Some(None) if positions.is_empty() => return None,
        unclaimed => positions.extend(unclaimed.flatten().into_iter().flatten()),
    }
    positions.sort_unstable();
    Some(positions)
}

/// Leaves `positions` for this thread's seeded loaders, for as long as `run` lives.
pub(crate) fn restore(positions: Positions, run: Weak<dyn Any>) {
    STARTED.with_borrow_mut(Vec::clear);
    RESTORED.set(Some(Restored { positions, run }));
}
