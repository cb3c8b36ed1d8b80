//! Reductions, scans and order statistics.

pub(crate) mod covariance;
mod moments;
pub(crate) mod order;
pub(crate) mod quantile;
mod ranks;
mod scan;
mod softmax;
pub(crate) mod statistics;
pub(crate) mod sums;
pub(crate) mod trapezoid;
pub(crate) mod unique;
