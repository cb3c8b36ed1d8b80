//! Sharing out a machine's physical cores among its ranks.

use crate::backend::{Cores, suggest_num_threads};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

/// The most CPUs that Linux's usual affinity mask holds.
const MAX_CPUS: usize = 1024;

/// Whether a rank may run on each core, by the number of the core's first CPU.
type Mask = [bool; MAX_CPUS];

/// Sizes the default pool to this rank's share, unless the user has chosen a size.
pub(super) fn share_out(world: &SimpleCommunicator) {
    let cores = Cores::detect();
    let own: Mask = std::array::from_fn(|core| cores.allowed.contains(&core));
    let machine = world.split_shared(0);
    let mut masks = vec![false; MAX_CPUS * machine.size() as usize];
    machine.all_gather_into(&own[..], &mut masks[..]);
    suggest_num_threads(share(&own, masks.as_chunks().0, cores.quota));
}

/// The threads for a rank that may run on `own`, among the `all` of its machine. Each core is split
/// among the ranks that may run on it, so one that the launcher has bound keeps all that it was given.
fn share(own: &Mask, all: &[Mask], quota: Option<usize>) -> usize {
    let cores = (0..MAX_CPUS).filter(|&core| own[core]);
    let sharers = |core: usize| all.iter().filter(|mask| mask[core]).count();
    // The margin keeps six sixths from rounding down to nothing.
    let share = (cores.map(|core| 1.0 / sharers(core) as f64).sum::<f64>() + 1e-6) as usize;
    // All ranks of a container draw on its quota.
    quota.map_or(share, |quota| share.min(quota / all.len())).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ops::Range;

    fn shares(bindings: &[Range<usize>], quota: Option<usize>) -> Vec<usize> {
        let all: Vec<Mask> =
            bindings.iter().map(|cpus| std::array::from_fn(|cpu| cpus.contains(&cpu))).collect();
        all.iter().map(|own| share(own, &all, quota)).collect()
    }

    #[test]
    fn unbound_ranks_split_the_machine() {
        assert_eq!(shares(&[0..8, 0..8], None), [4, 4]);
        assert_eq!(shares(&vec![0..12; 6], None), [2; 6]);
        assert_eq!(shares(&vec![0..2; 4], None), [1; 4]);
    }

    #[test]
    fn bound_ranks_split_only_what_they_have_in_common() {
        assert_eq!(shares(&[0..4, 4..8], None), [4, 4]);
        assert_eq!(shares(&[0..8, 8..16, 0..8], None), [4, 8, 4]);
    }

    #[test]
    fn a_quota_is_split_too() {
        assert_eq!(shares(&[0..64, 0..64], Some(8)), [4, 4]);
    }
}
