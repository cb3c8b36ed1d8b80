//! Jobs of several ranks. Each test starts `mpirun` on this very program, to run itself on each rank.

mod collectives;
mod failures;
mod launch;
mod resuming;
mod training;
