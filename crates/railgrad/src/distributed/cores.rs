//! Sharing out a machine's cores among its ranks.

use crate::backend::{num_threads, set_num_threads};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use std::{env, thread};

/// The most CPUs that Linux's usual affinity mask holds.
const MAX_CPUS: usize = 1024;

/// The most that `num_threads` gives.
const MAX_THREADS: usize = 256;

/// Whether a rank may run on each CPU.
type Mask = [bool; MAX_CPUS];

/// Sets the thread count to this rank's share, unless the user has chosen one.
pub(super) fn share_out(world: &SimpleCommunicator) {
    let available = thread::available_parallelism().map_or(1, usize::from);
    let own = affinity().unwrap_or(std::array::from_fn(|cpu| cpu < available));
    let machine = world.split_shared(0);
    let mut masks = vec![false; MAX_CPUS * machine.size() as usize];
    machine.all_gather_into(&own[..], &mut masks[..]);

    let is_chosen = env::var("RAILGRAD_NUM_THREADS").is_ok_and(|text| !text.trim().is_empty())
        || num_threads() != available.min(MAX_THREADS);
    if !is_chosen {
        set_num_threads(share(&own, masks.as_chunks().0, available));
    }
}

/// The threads for a rank that may run on `own`, among the `all` of its machine. Each CPU is split
/// among the ranks that may run on it, so one that the launcher has bound keeps all that it was given.
fn share(own: &Mask, all: &[Mask], available: usize) -> usize {
    let cpus = (0..MAX_CPUS).filter(|&cpu| own[cpu]);
    let sharers = |cpu: usize| all.iter().filter(|mask| mask[cpu]).count();
    // The margin keeps six sixths from rounding down to nothing.
    let share = (cpus.clone().map(|cpu| 1.0 / sharers(cpu) as f64).sum::<f64>() + 1e-6) as usize;
    // Fewer than the mask shows means a quota, which all ranks of a container draw on.
    let quota = if available < cpus.count() { available / all.len() } else { share };
    share.min(quota).max(1)
}

#[cfg(target_os = "linux")]
fn affinity() -> Option<Mask> {
    let set = rustix::thread::sched_getaffinity(None).ok()?;
    Some(std::array::from_fn(|cpu| set.is_set(cpu)))
}

#[cfg(not(target_os = "linux"))]
fn affinity() -> Option<Mask> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ops::Range;

    fn shares(bindings: &[Range<usize>], quota: usize) -> Vec<usize> {
        let all: Vec<Mask> =
            bindings.iter().map(|cpus| std::array::from_fn(|cpu| cpus.contains(&cpu))).collect();
        all.iter()
            .zip(bindings)
            .map(|(own, cpus)| share(own, &all, quota.min(cpus.len())))
            .collect()
    }

    #[test]
    fn unbound_ranks_split_the_machine() {
        assert_eq!(shares(&[0..8, 0..8], 99), [4, 4]);
        assert_eq!(shares(&vec![0..12; 6], 99), [2; 6]);
        assert_eq!(shares(&vec![0..2; 4], 99), [1; 4]);
    }

    #[test]
    fn bound_ranks_split_only_what_they_have_in_common() {
        assert_eq!(shares(&[0..4, 4..8], 99), [4, 4]);
        assert_eq!(shares(&[0..8, 8..16, 0..8], 99), [4, 8, 4]);
    }

    #[test]
    fn a_quota_is_split_too() {
        assert_eq!(shares(&[0..64, 0..64], 8), [4, 4]);
    }
}
