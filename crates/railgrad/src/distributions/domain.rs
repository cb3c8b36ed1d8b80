//! The sets that parameters and values must lie in.

use crate::Tensor;
use crate::backend::domain::{Interval, first_outside};
use crate::backend::{Result, error};

/// A set of numbers, and how a message names it.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    interval: Interval,
    name: &'static str,
}

pub(super) const REAL: Domain = Domain::new(f64::NEG_INFINITY, f64::INFINITY, "a number");
pub(super) const FINITE: Domain = Domain::new(f64::MIN, f64::MAX, "finite");
pub(super) const POSITIVE: Domain = Domain::new(0f64.next_up(), f64::MAX, "finite and above 0");
pub(super) const NONNEGATIVE: Domain = Domain::new(0.0, f64::MAX, "finite and at least 0");
pub(super) const HALF_LINE: Domain = Domain::new(0.0, f64::INFINITY, "at least 0");
pub(super) const UNIT: Domain = Domain::new(0.0, 1.0, "in [0, 1]");
pub(super) const BINARY: Domain = Domain::whole(1.0, "0 or 1");
pub(super) const COUNT: Domain = Domain::whole(f64::MAX, "a whole number and at least 0");

impl Domain {
    /// The numbers from `low` to `high`, both included.
    pub const fn new(low: f64, high: f64, name: &'static str) -> Self {
        Self { interval: Interval { low, high, is_discrete: false }, name }
    }

    /// The whole numbers from 0 to `high`.
    pub const fn whole(high: f64, name: &'static str) -> Self {
        Self { interval: Interval { low: 0.0, high, is_discrete: true }, name }
    }

    /// Refuses floats outside the set. The message calls them `what`.
    pub fn check(self, what: &str, x: &Tensor) -> Result<()> {
        let Some(outside) = first_outside(x.array(), self.interval)? else { return Ok(()) };
        // Most came from an `f32`, whose digits are the ones that the user knows.
        let single = outside as f32;
        let is_single = f64::from(single) == outside;
        let spelled = if is_single { format!("{single:?}") } else { format!("{outside:?}") };
        Err(error!(Value, "`{what}` must be {}, but holds {spelled}", self.name))
    }
}
