//! The ranks of a job, and what they can do together.

use super::link::{bytes_of, words_of};
use super::progress_thread::ProgressThread;
use super::reduce::{self, ReduceOp};
use super::spread::spread;
use crate::backend::{Array, Result, copy, ensure};
use crate::failure::Outcome;
use crate::{Tensor, random};
use std::sync::Arc;
use std::{env, fmt};

/// Where Slurm, MPICH's launchers and Open MPI's tell a process how many they have started.
const LAUNCHED: [&str; 3] = ["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"];

/// All the processes that `mpirun` or Slurm started together; without either, this one alone.
///
/// Every rank must make the same collective calls in the same order. Ranks that do not, panic with
/// both calls' names. Results are untracked, and have the same bits on every rank.
///
/// Clones are handles to the same world. Dropping the last one waits for the other ranks to do so too;
/// if they still need this one, or it is dropped by a panic, the whole job fails.
///
/// ```no_run
/// # use railgrad::{Tensor, distributed::{ReduceOp, World}};
/// let world = World::new()?;
/// let ranks = world.all_reduce(&Tensor::from(1), ReduceOp::Sum);
/// assert_eq!(ranks.item::<i64>(), world.size() as i64);
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct World {
    pub(super) progress: Arc<ProgressThread>,
}

impl World {
    /// Starts MPI. Ranks on one machine share out the cores that they may run on, unless
    /// `RAILGRAD_NUM_THREADS` or [`set_num_threads`](crate::set_num_threads) has chosen a count.
    ///
    /// # Errors
    /// If MPI has been started in this process before. Also if it finds this process alone although
    /// the launcher started several: each would do the whole job, and write the same checkpoint.
    pub fn new() -> Result<Self> {
        let progress = ProgressThread::start().in_op("World")?;
        if progress.size == 1 {
            check_launched_alone().in_op("World")?;
        }
        random::set_rank(progress.rank);
        Ok(Self { progress: Arc::new(progress) })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.progress.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.progress.size
    }

    /// Waits until every rank has called it.
    #[track_caller]
    pub fn barrier(&self) {
        self.progress.run(|link| link.greet("barrier", 0)).or_panic_in("barrier");
    }

    /// Each element of `x`, combined over the ranks in their order. Half types are combined in `f32`
    /// and rounded once.
    ///
    /// # Panics
    /// If the ranks differ in the shape, the dtype or `op`, or for the mean of what is no float.
    #[track_caller]
    pub fn all_reduce(&self, x: &Tensor, op: ReduceOp) -> Tensor {
        Tensor::from_array(self.reduced(x.array(), op).or_panic_in("all_reduce"))
    }

    fn reduced(&self, x: &Array, op: ReduceOp) -> Result<Array> {
        let dtype = x.dtype();
        ensure!(
            op != ReduceOp::Mean || dtype.is_float() || dtype.is_complex(),
            DType,
            "a mean needs floats, not {dtype}"
        );
        let (own, call) = (copy::contiguous(x, dtype)?, format!("all_reduce({op:?})"));
        self.progress.run(move |link| reduce::all_reduce(link, &call, own, op, 1))
    }

    /// The `x` of the rank `root`. That of the others is not looked at, not even its shape or dtype.
    ///
    /// # Panics
    /// If there is no such rank, or the ranks differ in `root`.
    #[track_caller]
    pub fn broadcast(&self, x: &Tensor, root: usize) -> Tensor {
        assert!(root < self.size(), "broadcast: there is no rank {root} among {}", self.size());
        let own = (self.rank() == root).then(|| x.clone());
        self.spread(format!("broadcast from rank {root}"), own).or_panic_in("broadcast").remove(0)
    }

    /// The `x` of each rank, in their order. They may differ in shape and dtype.
    #[must_use]
    #[track_caller]
    pub fn all_gather(&self, x: &Tensor) -> Vec<Tensor> {
        self.spread("all_gather".into(), [x.clone()]).or_panic_in("all_gather")
    }

    /// The tensors of all ranks, in their order, row-major.
    pub(super) fn spread(
        &self,
        call: String,
        own: impl IntoIterator<Item = Tensor>,
    ) -> Result<Vec<Tensor>> {
        let own = own.into_iter().map(row_major).collect::<Result<_>>()?;
        let all = self.progress.run(move |link| spread(link, &call, own))?;
        Ok(all.into_iter().map(Tensor::from_array).collect())
    }

    /// The tensors that `make` gives on rank 0.
    pub(super) fn copy_of_first(
        &self,
        call: &str,
        make: impl FnOnce() -> Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        self.spread(call.into(), if self.rank() == 0 { make() } else { Vec::new() })
    }

    /// The few `words` of each rank.
    pub(super) fn gather_words(
        &self,
        call: &'static str,
        words: impl IntoIterator<Item = u64>,
    ) -> Result<Vec<Vec<u64>>> {
        let own = bytes_of(words);
        let all = self.progress.run(move |link| link.gather(call, &own))?;
        Ok(all.iter().map(|bytes| words_of(bytes)).collect())
    }
}

fn check_launched_alone() -> Result<()> {
    for variable in LAUNCHED {
        let launched = env::var(variable).ok().and_then(|count| count.trim().parse().ok());
        let launched: usize = launched.unwrap_or(1);
        ensure!(
            launched <= 1,
            Value,
            "{variable} says that {launched} processes were started, but MPI finds this one alone, \
             so each would run the whole job; use `srun --mpi=pmix`, or the `mpirun` of the MPI \
             library that this program was built with"
        );
    }
    Ok(())
}

pub(super) fn row_major(x: Tensor) -> Result<Array> {
    if x.is_contiguous() { Ok(x.into_array()) } else { copy::contiguous(x.array(), x.dtype()) }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
