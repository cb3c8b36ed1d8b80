//! What a loader draws its batches from.

use crate::Tensor;
use std::fmt;
use std::sync::Arc;

/// Numbered samples, of which any can be put together into a batch.
///
/// A tensor is a dataset of its rows, and a tuple of datasets is one of tuples. For samples that are
/// made one at a time, there is [`from_fn`]. Implement it to choose how they are joined:
///
/// ```
/// # use railgrad::{data::{DataLoader, Dataset}, prelude::*};
/// struct Sentences(Vec<Tensor>);
///
/// impl Dataset for Sentences {
///     type Batch = Tensor;
///
///     fn len(&self) -> usize {
///         self.0.len()
///     }
///
///     fn batch(&self, indices: &[usize]) -> Tensor {
///         let sentences = indices.iter().map(|&index| &self.0[index]);
///         let longest = sentences.clone().map(Tensor::numel).max().unwrap_or(0);
///         let padded: Vec<_> = sentences.map(|ids| ids.pad([0, longest - ids.numel()])).collect();
///         Tensor::stack(&padded, 0)
///     }
/// }
///
/// let loader = DataLoader::new(Sentences(vec![Tensor::from([7]), Tensor::from([8, 9])]));
/// assert_eq!(loader.batch_size(2).iter().next().unwrap().to_vec::<i64>(), [7, 0, 8, 9]);
/// ```
pub trait Dataset {
    /// What the training loop gets.
    type Batch;

    /// The number of samples. It must not change while a loader has the dataset.
    fn len(&self) -> usize;

    /// Whether there are no samples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The samples at `indices`, in that order. A loader asks for at least one.
    fn batch(&self, indices: &[usize]) -> Self::Batch;
}

/// The samples lie along the first dim.
impl Dataset for Tensor {
    type Batch = Tensor;

    #[track_caller]
    fn len(&self) -> usize {
        assert!(self.rank() > 0, "Dataset: a 0-d tensor has no samples");
        self.dims()[0]
    }

    #[track_caller]
    fn batch(&self, indices: &[usize]) -> Tensor {
        let indices: Vec<i64> = indices.iter().map(|&index| index as i64).collect();
        self.index_select(0, &Tensor::from(indices))
    }
}

impl<T: Clone> Dataset for Vec<T> {
    type Batch = Vec<T>;

    fn len(&self) -> usize {
        self.as_slice().len()
    }

    fn batch(&self, indices: &[usize]) -> Vec<T> {
        indices.iter().map(|&index| self[index].clone()).collect()
    }
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        impl<D: Dataset + ?Sized> Dataset for $pointer {
            type Batch = D::Batch;

            #[track_caller]
            fn len(&self) -> usize {
                (**self).len()
            }

            fn batch(&self, indices: &[usize]) -> D::Batch {
                (**self).batch(indices)
            }
        }
    )+};
}

pointers!(&D, Box<D>, Arc<D>);

/// A sample that others of its kind can be stacked with: a tensor, or a tuple of such samples.
pub trait Collate: Sized {
    /// The batch of `samples`, of which there is at least one.
    fn collate(samples: Vec<Self>) -> Self;
}

impl Collate for Tensor {
    fn collate(samples: Vec<Tensor>) -> Tensor {
        Tensor::stack(&samples, 0)
    }
}

macro_rules! tuples {
    ($(($($part:ident $position:tt),+))+) => {$(
        /// The parts must have the same length.
        impl<$($part: Dataset),+> Dataset for ($($part,)+) {
            type Batch = ($($part::Batch,)+);

            #[track_caller]
            fn len(&self) -> usize {
                let lens = [$(self.$position.len()),+];
                let agree = lens.iter().all(|&len| len == lens[0]);
                assert!(agree, "Dataset: the parts of a tuple have different lengths, {lens:?}");
                lens[0]
            }

            fn batch(&self, indices: &[usize]) -> Self::Batch {
                ($(self.$position.batch(indices),)+)
            }
        }

        impl<$($part: Collate),+> Collate for ($($part,)+) {
            fn collate(samples: Vec<Self>) -> Self {
                let parts: ($(Vec<$part>,)+) = samples.into_iter().collect();
                ($($part::collate(parts.$position),)+)
            }
        }
    )+};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// A dataset of `len` samples, each made by `sample` from its index. A batch stacks them.
///
/// ```
/// # use railgrad::{data::{self, DataLoader}, prelude::*};
/// let text = Tensor::arange(0, 10, 1);
/// let windows = data::from_fn(7, move |i| (text.narrow(0, i, 3), text.narrow(0, i + 1, 3)));
/// let (inputs, targets) = DataLoader::new(windows).batch_size(2).iter().next().unwrap();
/// assert_eq!(inputs.dims(), [2, 3]);
/// assert_eq!(targets.to_vec::<i64>(), [1, 2, 3, 2, 3, 4]);
/// ```
pub fn from_fn<T: Collate, F: Fn(usize) -> T>(len: usize, sample: F) -> FromFn<F> {
    FromFn { len, sample }
}

/// The dataset that [`from_fn`] makes.
#[derive(Clone)]
pub struct FromFn<F> {
    len: usize,
    sample: F,
}

impl<T: Collate, F: Fn(usize) -> T> Dataset for FromFn<F> {
    type Batch = T;

    fn len(&self) -> usize {
        self.len
    }

    fn batch(&self, indices: &[usize]) -> T {
        T::collate(indices.iter().map(|&index| (self.sample)(index)).collect())
    }
}

impl<F> fmt::Debug for FromFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FromFn").field("len", &self.len).finish_non_exhaustive()
    }
}
