//! Settings that are given once for all axes of an image, or once for each.

use crate::backend::{Result, error};

/// One `T` for both axes of an image, or a pair `[rows, columns]` or `(rows, columns)`. Sealed.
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
    Each([T; 2]),
}

impl<T: Copy + std::fmt::Debug> Axes<T> {
    /// The setting down and across an image of so many `axes`. A signal, which has one, counts as
    /// one row, down which the setting is `neutral`.
    pub(crate) fn pair(self, axes: usize, neutral: T) -> Result<[T; 2]> {
        match (self, axes) {
            (Self::All(value), 1) => Ok([neutral, value]),
            (Self::Each(pair), 1) => Err(error!(Value, "one axis takes one value, not {pair:?}")),
            (Self::All(value), _) => Ok([value; 2]),
            (Self::Each(pair), _) => Ok(pair),
        }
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
    [usize; 2] as usize, |self| Axes::Each(self);
    (usize, usize) as usize, |self| Axes::Each(self.into());
    f64 as f64, |self| Axes::All(self);
    [f64; 2] as f64, |self| Axes::Each(self);
    (f64, f64) as f64, |self| Axes::Each(self.into());
}
