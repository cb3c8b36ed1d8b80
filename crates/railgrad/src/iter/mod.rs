//! Iterating over a tensor, and collecting the pieces into one again.
//!
//! The pieces are views that stay on the graph, so gradients flow through any chain of Rust's
//! iterator adapters, in time proportional to the number of pieces.
//!
//! ```
//! use railgrad::prelude::*;
//!
//! let x = Tensor::from([1.0, 2.0, 3.0, 4.0]).with_requires_grad();
//! let sums = x.windows(2).map(|pair| pair.sum()).collect_shape([3]);
//! sums.backward(None);
//! assert_eq!(sums.data(), [3.0, 5.0, 7.0]);
//! assert_eq!(x.grad().unwrap().data(), [1.0, 2.0, 2.0, 1.0]);
//! ```

mod collect;
mod pieces;
mod values;

pub use crate::backend::view::{TensorViewIter, TensorViewIterMut};
pub use collect::{CollectShape, Collectable};
pub use pieces::{ChunksExact, Pieces};
pub use values::Values;

/// Implements the iterator traits for a type that has the positions still to come in a
/// `Range<usize>`, and a way to the item at each.
macro_rules! by_position {
    ([$($generics:tt)*] $type:ty => $item:ty, $($positions:ident).+, $($at:ident).+) => {
        impl<$($generics)*> Iterator for $type {
            type Item = $item;

            #[inline]
            #[track_caller]
            fn next(&mut self) -> Option<$item> {
                self.nth(0)
            }

            #[inline]
            #[track_caller]
            fn nth(&mut self, n: usize) -> Option<$item> {
                let position = self.$($positions).+.nth(n)?;
                Some(self.$($at).+(position))
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.$($positions).+.size_hint()
            }

            fn count(self) -> usize {
                self.len()
            }

            fn last(mut self) -> Option<$item> {
                self.next_back()
            }
        }

        impl<$($generics)*> DoubleEndedIterator for $type {
            #[inline]
            #[track_caller]
            fn next_back(&mut self) -> Option<$item> {
                self.nth_back(0)
            }

            #[inline]
            #[track_caller]
            fn nth_back(&mut self, n: usize) -> Option<$item> {
                let position = self.$($positions).+.nth_back(n)?;
                Some(self.$($at).+(position))
            }
        }

        impl<$($generics)*> ExactSizeIterator for $type {}
        impl<$($generics)*> std::iter::FusedIterator for $type {}
    };
}

use by_position;
