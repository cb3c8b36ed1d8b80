//! Settings that are given once for all axes of an image or a volume, or once for each.

use crate::backend::{Result, ensure};

/// One `T` for all axes, or an array or a tuple with one for each: `[rows, columns]` of an image, or
/// `[layers, rows, columns]` of a volume. Sealed.
#[expect(
    private_bounds,
    reason = "a private supertrait seals it, and keeps its methods from users"
)]
pub trait PerAxis<T>: sealed::PerAxis<T> {}

pub(crate) mod sealed {
    pub(crate) trait PerAxis<T> {
        fn axes(self) -> super::Axes<T>;
    }
}

/// A setting as it was given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Axes<T> {
    All(T),
    Single([T; 1]),
    Pair([T; 2]),
    Triple([T; 3]),
}

impl<T: Copy + std::fmt::Debug> Axes<T> {
    /// The setting along the layers, rows and columns of an input of so many `axes`. An image counts
    /// as one layer and a signal as one row, along which the setting is `neutral`.
    pub(crate) fn triple(self, axes: usize, neutral: T) -> Result<[T; 3]> {
        let given = match &self {
            Self::All(value) => &[*value; 3][..axes],
            Self::Single(single) => single,
            Self::Pair(pair) => pair,
            Self::Triple(triple) => triple,
        };
        let needs = [
            "one axis takes one value",
            "two axes take one value or two",
            "three axes take one value or three",
        ];
        ensure!(given.len() == axes, Value, "{}, not {given:?}", needs[axes - 1]);
        let mut all = [neutral; 3];
        all[3 - axes..].copy_from_slice(given);
        Ok(all)
    }

    /// The same for one or two `axes`, without the layers.
    pub(crate) fn pair(self, axes: usize, neutral: T) -> Result<[T; 2]> {
        self.triple(axes, neutral).map(|[_, down, across]| [down, across])
    }
}

macro_rules! spellings {
    ($($type:ty as $item:ty, |$self:ident| $axes:expr;)+) => {$(
        impl PerAxis<$item> for $type {}
        impl sealed::PerAxis<$item> for $type {
            fn axes($self) -> Axes<$item> {
                $axes
            }
        }
    )+};
}

spellings! {
    usize as usize, |self| Axes::All(self);
    [usize; 1] as usize, |self| Axes::Single(self);
    [usize; 2] as usize, |self| Axes::Pair(self);
    (usize, usize) as usize, |self| Axes::Pair(self.into());
    [usize; 3] as usize, |self| Axes::Triple(self);
    (usize, usize, usize) as usize, |self| Axes::Triple(self.into());
    f64 as f64, |self| Axes::All(self);
    [f64; 1] as f64, |self| Axes::Single(self);
    [f64; 2] as f64, |self| Axes::Pair(self);
    (f64, f64) as f64, |self| Axes::Pair(self.into());
    [f64; 3] as f64, |self| Axes::Triple(self);
    (f64, f64, f64) as f64, |self| Axes::Triple(self.into());
}
