//! Checkpoints of a whole job, which only rank 0 needs a disk for.

use super::World;
use crate::backend::{Error, ErrorKind, Result};
use crate::{Checkpoint, Generator, Tensor, random};
use std::path::Path;

/// The kinds of error that a file can give; each travels as its place in here.
const KINDS: [ErrorKind; 5] =
    [ErrorKind::Io, ErrorKind::Format, ErrorKind::Unsupported, ErrorKind::Memory, ErrorKind::Value];

impl World {
    /// Has rank 0 [`save`](Checkpoint::save) its `checkpoint`, and gives every rank the outcome. Needs
    /// the feature `io`.
    pub fn save_checkpoint(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<()> {
        let generator = self.on_first_rank("save_checkpoint", || {
            checkpoint.save(path)?;
            Ok(vec![Tensor::from_data(Generator::current().state().to_vec(), [2])?])
        })?;
        // A restore will do this, so the run that goes on must too.
        random::follow(Generator::from_state([0, 1].map(|i| generator[0].get_as(&[i]))));
        Ok(())
    }

    /// Has rank 0 [`load`](Checkpoint::load) a checkpoint, and gives every rank the outcome: `None` if
    /// rank 0 has no such file. Any number of ranks may have saved it. Needs the feature `io`.
    pub fn load_checkpoint(&self, path: impl AsRef<Path>) -> Result<Option<Checkpoint>> {
        let parts = self.on_first_rank("load_checkpoint", || match path.as_ref().try_exists() {
            Ok(false) => Ok(Vec::new()),
            _ => Checkpoint::load(path)?.into_parts(),
        })?;
        Ok(Checkpoint::from_parts(parts))
    }

    /// What `work` gives on rank 0, be it an error.
    fn on_first_rank(
        &self,
        call: &str,
        work: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        // The last tensor is empty, or else an error: its kind, and then its text.
        let outcome = || {
            let (mut tensors, failure) = match work() {
                Ok(tensors) => (tensors, Vec::new()),
                Err(error) => {
                    let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
                    (Vec::new(), [&[kind as u8], error.to_string().as_bytes()].concat())
                }
            };
            let len = failure.len();
            tensors.push(Tensor::from_data(failure, [len]).expect("a shape that fits"));
            tensors
        };
        let mut tensors = self.copy_of_first(call, outcome).map_err(|error| error.context(call))?;
        match tensors.pop().expect("an outcome").to_vec::<u8>().split_first() {
            Some((&kind, text)) => {
                Err(Error::new(KINDS[kind as usize], String::from_utf8_lossy(text)))
            }
            None => Ok(tensors),
        }
    }
}
