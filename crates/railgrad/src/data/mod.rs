//! Datasets, and the loader that cuts them into batches.
//!
//! ```
//! # use railgrad::{data::DataLoader, prelude::*};
//! let (images, labels) = (Tensor::randn([10, 4]), Tensor::randint(0, 3, [10]));
//! let loader = DataLoader::new((images, labels)).batch_size(4).shuffle(true);
//! let sizes: Vec<_> = loader.iter().map(|(images, _labels)| images.dim_size(0)).collect();
//! assert_eq!(sizes, [4, 4, 2]);
//! ```

mod dataset;
mod loader;
pub(crate) mod progress;
pub(crate) mod shard;
mod worker;

pub use dataset::{Collate, Dataset, FromFn, from_fn};
pub use loader::{Batches, Counted, DataLoader};
