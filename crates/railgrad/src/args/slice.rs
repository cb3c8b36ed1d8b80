//! How a slice is spelled: the `s!` macro and its items.

use super::Dim;
use std::ops::{Bound, Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// One item of a slice. [`s!`](crate::s) makes an array of them; a `Vec` built at run time serves too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SliceItem {
    /// One step of a dim, without that dim. A negative one counts from the end.
    Index(i64),
    /// Some steps of a dim.
    Range(SliceRange),
    /// A new dim of size 1: NumPy's `None`.
    NewAxis,
    /// All the dims that the other items leave: NumPy's `...`.
    Ellipsis,
}

/// Python's `start:end:step`. Negative bounds count from the end, and all are clamped to the dim.
///
/// ```
/// # use railgrad::{SliceItem, SliceRange, Tensor};
/// let items: Vec<SliceItem> = vec![SliceRange::from(1..).step(2).into()];
/// assert_eq!(Tensor::from([0.0, 1.0, 2.0, 3.0]).slice(&items).data(), [1.0, 3.0]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct SliceRange {
    start: Option<i64>,
    end: Bound<i64>,
    pub(crate) step: i64,
}

impl SliceRange {
    /// Begins at `start`.
    pub fn start(self, start: impl Dim) -> Self {
        Self { start: Some(start.signed()), ..self }
    }

    /// Stops short of `end`.
    pub fn end(self, end: impl Dim) -> Self {
        Self { end: Bound::Excluded(end.signed()), ..self }
    }

    /// Goes no further than `last`.
    pub fn through(self, last: impl Dim) -> Self {
        Self { end: Bound::Included(last.signed()), ..self }
    }

    /// Moves on by `step`. A negative one walks down from the start, which is then by default the
    /// last element.
    pub fn step(self, step: impl Dim) -> Self {
        Self { step: step.signed(), ..self }
    }

    /// The lowest step that the range takes in a dim of `size`, and how many it spans from there to
    /// its highest. The step is not 0.
    pub(crate) fn span(self, size: usize) -> (usize, usize) {
        let (size, step) = (size as i128, i128::from(self.step));
        let (first, past) = if step > 0 { (0, size) } else { (size - 1, -1) };
        let place = |bound: i64, further: i128| {
            let at = i128::from(bound) + if bound < 0 { size } else { 0 };
            (at + further).clamp(first.min(past), first.max(past))
        };
        let start = self.start.map_or(first, |start| place(start, 0));
        let end = match self.end {
            Bound::Excluded(end) => place(end, 0),
            Bound::Included(last) => place(last, step.signum()),
            Bound::Unbounded => past,
        };
        let Ok(room) = u64::try_from((end - start) * step.signum() - 1) else { return (0, 0) };
        let reach = (room - room % self.step.unsigned_abs()) as usize;
        (start as usize - if step > 0 { 0 } else { reach }, reach + 1)
    }
}

impl From<RangeFull> for SliceRange {
    fn from(_: RangeFull) -> Self {
        Self { start: None, end: Bound::Unbounded, step: 1 }
    }
}

macro_rules! ranges {
    ($($type:ident, |$range:ident| $($bound:ident($value:expr)).+;)+) => {$(
        impl<D: Dim> From<$type<D>> for SliceRange {
            fn from($range: $type<D>) -> Self {
                Self::from(..)$(.$bound($value))+
            }
        }

        impl<D: Dim> From<$type<D>> for SliceItem {
            fn from(range: $type<D>) -> Self {
                Self::Range(range.into())
            }
        }
    )+};
}

ranges! {
    Range, |range| start(range.start).end(range.end);
    RangeFrom, |range| start(range.start);
    RangeTo, |range| end(range.end);
    RangeInclusive, |range| start(*range.start()).through(*range.end());
    RangeToInclusive, |range| through(range.end);
}

impl From<RangeFull> for SliceItem {
    fn from(range: RangeFull) -> Self {
        Self::Range(range.into())
    }
}

impl From<SliceRange> for SliceItem {
    fn from(range: SliceRange) -> Self {
        Self::Range(range)
    }
}

impl<D: Dim> From<D> for SliceItem {
    fn from(index: D) -> Self {
        Self::Index(index.signed())
    }
}

/// NumPy's basic indexing, for [`Tensor::slice`](crate::Tensor::slice) and
/// [`slice_assign`](crate::Tensor::slice_assign).
///
/// | NumPy | here |
/// |---|---|
/// | `x[2, -1]` | `s![2, -1]` |
/// | `x[1:-1, :, 3:]` | `s![1..-1, .., 3..]` |
/// | `x[::2]`, `x[::-1]`, `x[5:1:-2]` | `s![..;2]`, `s![..;-1]`, `s![5..1;-2]` |
/// | `x[1:4]` | `s![1..4]` or `s![1..=3]` |
/// | `x[..., None]` | `s![Ellipsis, NewAxis]` |
///
/// Each number may be any [`Dim`], even within one range. Dims without an item stay whole.
///
/// ```
/// # use railgrad::prelude::*;
/// let x = Tensor::arange(0.0, 12.0, 1.0).reshape([3, 4]);
/// let first: usize = 1;
/// assert_eq!(x.slice(s![-1, first..-1]).data(), [9.0, 10.0]);
/// assert_eq!(x.slice(s![..;-2, 0]).data(), [8.0, 0.0]);
/// assert_eq!(x.slice(s![Ellipsis, NewAxis]).dims(), [3, 4, 1]);
/// ```
#[macro_export]
macro_rules! s {
    ($($tokens:tt)*) => {
        $crate::__slice_items!([] [] $($tokens)*)
    };
}

/// Takes the finished items, the tokens of the next one so far, and the rest. It splits a range at
/// its dots, since a Rust range would need one type for both bounds, and clippy refuses `1..-1`.
#[doc(hidden)]
#[macro_export]
macro_rules! __slice_items {
    ([$($done:expr,)*] []) => {{
        let items: [$crate::SliceItem; _] = [$($crate::SliceItem::from($done)),*];
        items
    }};
    ([$($done:tt)*] [$($($start:tt)+)?] .. $($end:expr)? $(; $step:expr)? $(, $($rest:tt)*)?) => {
        $crate::__slice_items!([
            $($done)* $crate::SliceRange::from(..)$(.start($($start)+))?$(.end($end))?$(.step($step))?,
        ] [] $($($rest)*)?)
    };
    ([$($done:tt)*] [$($($start:tt)+)?] ..= $last:expr $(; $step:expr)? $(, $($rest:tt)*)?) => {
        $crate::__slice_items!([
            $($done)* $crate::SliceRange::from(..)$(.start($($start)+))?.through($last)$(.step($step))?,
        ] [] $($($rest)*)?)
    };
    ([$($done:tt)*] [$($range:tt)+] ; $step:expr $(, $($rest:tt)*)?) => {
        $crate::__slice_items!([
            $($done)* $crate::SliceRange::from($($range)+).step($step),
        ] [] $($($rest)*)?)
    };
    ([$($done:tt)*] [$($item:tt)+] $(, $($rest:tt)*)?) => {
        $crate::__slice_items!([$($done)* $($item)+,] [] $($($rest)*)?)
    };
    ([$($done:tt)*] [$($so_far:tt)*] $next:tt $($rest:tt)*) => {
        $crate::__slice_items!([$($done)*] [$($so_far)* $next] $($rest)*)
    };
}
