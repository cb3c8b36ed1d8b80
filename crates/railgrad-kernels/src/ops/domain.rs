//! The search for an element outside an interval, which checks of arguments are made of.

use super::copy;
use crate::array::Array;
use crate::element::{Cast, Element};
use crate::{error::Result, vectorize, with_float};

/// The numbers from `low` to `high`, both included. NaN is in none.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    /// The least number.
    pub low: f64,
    /// The greatest number.
    pub high: f64,
    /// Whether only whole numbers count.
    pub is_discrete: bool,
}

impl Interval {
    #[inline(always)]
    fn holds(self, x: f64) -> bool {
        (x >= self.low) & (x <= self.high) & (!self.is_discrete | (x == x.trunc()))
    }
}

/// The first of the floats that is outside `interval`. A contiguous array takes one pass and no memory.
pub fn first_outside(x: &Array, interval: Interval) -> Result<Option<f64>> {
    with_float!(x.dtype(), T => {
        let Some(values) = x.as_slice::<T>() else {
            return first_outside(&copy::contiguous(x, T::DTYPE)?, interval);
        };
        let is_inside = vectorize!(values.iter().fold(true, |all, x| all & interval.holds(x.cast())));
        let mut values = values.iter().map(|x| x.cast::<f64>());
        Ok(if is_inside { None } else { values.find(|&x| !interval.holds(x)) })
    })
}
