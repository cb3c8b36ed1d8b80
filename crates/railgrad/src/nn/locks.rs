//! Locking several cells at once, so that other threads see all of a change or none of it.

use super::cell::Cell;
use super::value::{Value, WriteGuard};
use crate::Tensor;
use std::sync::{TryLockError, TryLockResult};

/// The values that `cells` held at one moment.
#[track_caller]
pub(super) fn read_all<'a>(cells: impl Iterator<Item = &'a Cell> + Clone) -> Vec<Tensor> {
    read_forms(cells).into_iter().map(Value::into_tensor).collect()
}

/// As [`read_all`], with each value in the form that its cell has.
#[track_caller]
pub(super) fn read_forms<'a>(cells: impl Iterator<Item = &'a Cell> + Clone) -> Vec<Value> {
    let mut held = None;
    loop {
        match try_all(cells.clone(), held, Cell::try_read) {
            Ok(guards) => return guards.iter().map(|value| Value::clone(value)).collect(),
            Err((position, cell)) => held = Some((position, cell.read())),
        }
    }
}

/// The values of `cells`, which must be distinct, for a change as under [`Cell::write`].
#[track_caller]
pub(crate) fn write_all<'a>(cells: impl Iterator<Item = &'a Cell> + Clone) -> Vec<WriteGuard<'a>> {
    let mut held = None;
    loop {
        match try_all(cells.clone(), held, Cell::try_write) {
            Ok(guards) => return guards,
            Err((position, cell)) => held = Some((position, cell.write())),
        }
    }
}

/// A guard for each cell, of which one may be `held` already; or else none, and the cell to wait
/// for. A thread thus never waits for one cell while it holds another, which rules out deadlock.
fn try_all<'a, G>(
    cells: impl Iterator<Item = &'a Cell>,
    mut held: Option<(usize, G)>,
    try_lock: impl Fn(&'a Cell) -> Option<G>,
) -> Result<Vec<G>, (usize, &'a Cell)> {
    let lock = |(position, cell)| match held.take_if(|(at, _)| *at == position) {
        Some((_, guard)) => Ok(guard),
        None => try_lock(cell).ok_or((position, cell)),
    };
    cells.enumerate().map(lock).collect()
}

/// The guard, unless the lock is taken. A panic leaves a whole tensor behind, so poison is harmless.
pub(super) fn acquired<G>(attempt: TryLockResult<G>) -> Option<G> {
    match attempt {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
