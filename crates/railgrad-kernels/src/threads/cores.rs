//! The physical cores that the process may use, which size the default pool.
//!
//! The hardware threads of a core share its vector units and caches. A second one gains a kernel
//! little, and slows the first when it spins.

use std::collections::BTreeSet;
use std::thread;

/// What the affinity mask and the CPU quota leave to this process.
#[derive(Debug, PartialEq, Eq)]
pub struct Cores {
    /// The cores with a CPU in the affinity mask, each by the number of its first CPU.
    pub allowed: BTreeSet<usize>,
    /// The CPUs' worth of time that the process may use, if that is less than the mask has.
    pub quota: Option<usize>,
}

impl Cores {
    /// Asks the system. A CPU whose core is unknown counts as a core.
    pub fn detect() -> Self {
        let parallelism = thread::available_parallelism().map_or(1, usize::from);
        let cpus = system::affinity().unwrap_or_else(|| (0..parallelism).collect());
        Self::new(&cpus, system::core_of, parallelism)
    }

    /// `parallelism` is the lesser of the count of `cpus` and the quota.
    fn new(cpus: &[usize], core_of: impl Fn(usize) -> Option<usize>, parallelism: usize) -> Self {
        Self {
            allowed: cpus.iter().map(|&cpu| core_of(cpu).unwrap_or(cpu)).collect(),
            quota: (parallelism < cpus.len()).then_some(parallelism),
        }
    }

    /// One for each core, within the quota.
    pub fn threads(&self) -> usize {
        self.allowed.len().min(self.quota.unwrap_or(usize::MAX)).max(1)
    }
}

/// `num_cpus` would count the whole machine's cores here, whatever the mask.
#[cfg(target_os = "linux")]
mod system {
    pub(super) fn affinity() -> Option<Vec<usize>> {
        // SAFETY: zeros are an empty set, the call writes no more than the size that it is given,
        // and the CPUs asked about are within the set.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            let is_known = libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0;
            let cpus = 0..8 * size_of_val(&set);
            is_known.then(|| cpus.filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect())
        }
    }

    pub(super) fn core_of(cpu: usize) -> Option<usize> {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        first_cpu(&std::fs::read_to_string(path).ok()?)
    }

    fn first_cpu(list: &str) -> Option<usize> {
        list.trim().split([',', '-']).next()?.parse().ok()
    }

    #[test]
    fn siblings_are_a_list_or_a_range() {
        let firsts = ["12,76\n", "10-11\n", "3\n", ""].map(first_cpu);
        assert_eq!(firsts, [Some(12), Some(10), Some(3), None]);
    }
}

/// Only the count of cores is known, if that.
#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn affinity() -> Option<Vec<usize>> {
        None
    }

    #[cfg(any(target_os = "macos", target_os = "windows"))]
    pub(super) fn core_of(cpu: usize) -> Option<usize> {
        cpu.checked_rem(num_cpus::get_physical())
    }

    #[cfg(not(any(target_os = "macos", target_os = "windows")))]
    pub(super) fn core_of(_: usize) -> Option<usize> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::Cores;

    /// On 8 cores of two CPUs each, which are numbered 8 apart.
    fn threads(cpus: impl IntoIterator<Item = usize>, quota: usize) -> usize {
        let cpus = Vec::from_iter(cpus);
        Cores::new(&cpus, |cpu| Some(cpu % 8), quota.min(cpus.len())).threads()
    }

    #[test]
    fn the_default_is_the_physical_cores_within_the_mask_and_the_quota() {
        assert_eq!(threads(0..16, 99), 8);
        assert_eq!(threads(0..4, 99), 4);
        assert_eq!(threads([0, 8, 1, 9, 2], 99), 3);
        assert_eq!(threads(0..16, 3), 3);
        assert_eq!(threads(0..16, 12), 8);
        assert_eq!(threads([], 99), 1);
    }

    #[test]
    fn without_a_topology_each_cpu_is_a_core() {
        assert_eq!(Cores::new(&[0, 1, 5], |_| None, 3).threads(), 3);
    }

    #[test]
    fn this_machine_has_no_more_cores_than_cpus() {
        let cpus = std::thread::available_parallelism().unwrap().get();
        assert!((1..=cpus).contains(&Cores::detect().threads()));
    }
}
