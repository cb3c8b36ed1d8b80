//! Data-parallel training in several processes, on MPI. Needs the feature `mpi`.
//!
//! Each process, or *rank*, runs the same program on its share of every batch.
//!
//! ```no_run
//! use railgrad::distributed::{DataParallel, World};
//! use railgrad::{data::DataLoader, prelude::*};
//!
//! let world = World::new()?;
//! # let dataset = (Tensor::randn([100, 64]), Tensor::randint(0, 10, [100]));
//! let loader = DataLoader::new(dataset).batch_size(32).shuffle(true).shard(&world);
//! let model = nn::Linear::new(64, 10);
//! let mut optimizer = optim::AdamW::new(model.parameters(), 1e-3);
//! let mut parallel = DataParallel::new(&world, &model)?;
//! for ((x, y), samples) in loader.iter().counted() {
//!     parallel.backward(&model.forward(&x).cross_entropy(&y), samples);
//!     optimizer.step();
//!     optimizer.zero_grad();
//! }
//! # Ok::<(), railgrad::Error>(())
//! ```

// The caller's side.
mod buckets;
#[cfg(feature = "io")]
mod checkpoints;
mod loaders;
mod parallel;
mod roster;
mod world;

// The side of the thread that talks to MPI.
mod cores;
mod link;
mod progress_thread;
mod reduce;
mod sparse;
mod spread;

pub use parallel::DataParallel;
pub use reduce::ReduceOp;
pub use world::World;
