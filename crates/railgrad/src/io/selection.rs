//! The entries that a load takes, and the limits that hold across all the files that it reads.

use super::StateDict;
use super::elements::about;
use super::pickle::Budget;
use crate::Tensor;
use crate::backend::{Error, ErrorKind, Result, ensure, error};

/// Views may stand for this many bytes more than is stored, or for `MAX_EXPANSION` times the size of
/// the files if that is more. Tied weights, shared layers and expanded masks stay well below.
const MAX_REPEATED: u128 = 256 << 20;
const MAX_EXPANSION: u128 = 100;

pub(super) type Pick<'a> = &'a dyn Fn(&str) -> bool;

pub(super) struct Selection<'a> {
    pub pick: Pick<'a>,
    pub tally: Tally,
}

/// What a load has used of its limits.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub file_bytes: u128,
    repeated_bytes: u128,
    /// What the walks over pickles may still take.
    pub names: Budget,
}

impl<'a> Selection<'a> {
    pub fn new(pick: Pick<'a>) -> Self {
        let tally = Tally { file_bytes: 0, repeated_bytes: 0, names: Budget::for_names() };
        Self { pick, tally }
    }

    pub fn all() -> Self {
        Self::new(&|_| true)
    }

    pub fn picks(&self, name: &str) -> bool {
        (self.pick)(name)
    }
}

impl Tally {
    /// Counts the bytes that tensors stand for beyond those that are stored for them.
    pub fn repeat(&mut self, bytes: u128) -> Result<()> {
        self.repeated_bytes += bytes;
        let repeated = self.repeated_bytes;
        let limit = MAX_REPEATED.max(MAX_EXPANSION * self.file_bytes);
        ensure!(
            repeated <= limit,
            Unsupported,
            "too large: broadcast, overlapping or repeated views expand the file by {repeated} \
             bytes, over the limit of {limit} for its size"
        );
        Ok(())
    }
}

/// The error for an entry that was picked and cannot be loaded, with the way around it.
pub(super) fn refusal(name: &str, cause: Error) -> Error {
    match cause.kind() {
        ErrorKind::Unsupported => {
            error!(Unsupported, "`{name}`: {cause}; `io::load_only` can leave it out")
        }
        _ => about(name)(cause),
    }
}

pub(super) fn collision(name: &str) -> Error {
    error!(Unsupported, "two tensors would both be called `{name}`")
}

pub(super) fn insert_new(tensors: &mut StateDict, name: String, tensor: Tensor) -> Result<()> {
    if tensors.contains_key(&name) {
        return Err(collision(&name));
    }
    tensors.insert(name, tensor);
    Ok(())
}
