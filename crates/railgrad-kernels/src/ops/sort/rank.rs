//! Elements as integers in the order that they sort in.

use crate::element::Element;
use std::ops::{BitOr, BitXor};

/// An element with a place in the order that PyTorch sorts by: zeros tie, and NaN is the largest.
pub(super) trait Ranked: Element + PartialOrd {
    type Rank: Copy
        + Default
        + Ord
        + BitXor<Output = Self::Rank>
        + BitOr<Output = Self::Rank>
        + Into<i64>;
    type Entry: Copy + Ord + Send;

    /// A number that grows with the element, or with `descending` falls.
    fn rank(self, descending: bool) -> Self::Rank;
    fn entry(rank: Self::Rank, position: usize) -> Self::Entry;
    fn rank_of(entry: Self::Entry) -> Self::Rank;
    fn position_of(entry: Self::Entry) -> i64;
    /// The room for positions as room for entries, if the two are of one type.
    fn as_entries(positions: &mut [i64]) -> Option<&mut [Self::Entry]>;
}

macro_rules! ranked {
    ($($type:ty: $rank:ty, $entry:ty, $as_entries:expr, |$x:ident| $ascending:expr;)+) => {$(
        impl Ranked for $type {
            type Rank = $rank;
            type Entry = $entry;

            #[inline(always)]
            fn rank(self, descending: bool) -> $rank {
                let $x = self;
                let ascending: $rank = $ascending;
                ascending ^ -<$rank>::from(descending)
            }

            #[inline(always)]
            fn entry(rank: $rank, position: usize) -> $entry {
                <$entry>::from(rank) << <$rank>::BITS | position as $entry
            }

            #[inline(always)]
            fn rank_of(entry: $entry) -> $rank {
                (entry >> <$rank>::BITS) as $rank
            }

            #[inline(always)]
            fn position_of(entry: $entry) -> i64 {
                (entry as $rank).cast_unsigned() as i64
            }

            fn as_entries(positions: &mut [i64]) -> Option<&mut [$entry]> {
                $as_entries(positions)
            }
        }
    )+};
}

// Each row ends with a signed integer in the same order as its type.
ranked! {
    i32: i32, i64, Some, |x| x;
    i64: i64, i128, |_| None, |x| x;
    f32: i32, i64, Some, |x| {
        let size = x.abs().to_bits() as i32;
        if x.is_nan() { i32::MAX } else if x < 0.0 { -size } else { size }
    };
    f64: i64, i128, |_| None, |x| {
        let size = x.abs().to_bits() as i64;
        if x.is_nan() { i64::MAX } else if x < 0.0 { -size } else { size }
    };
}

pub(super) fn first_nan<T: Ranked>(values: &[T]) -> Option<usize> {
    values.iter().position(|x| x.partial_cmp(x).is_none())
}
