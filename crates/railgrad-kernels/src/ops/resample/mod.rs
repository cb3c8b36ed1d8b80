//! Linear maps of images that act on rows and on columns separately: averaging and resizing.

mod average;
mod blend;
mod sampling;

pub use super::interpolant::Filter;
pub use blend::blend;
pub use sampling::Sampling;

use crate::array::Array;
use crate::dtype::{Kind, kind};
use crate::{error::Result, with_float};
use average::average;

/// `[batch, channels, rows, columns]` mapped `down` and `across`; channels-last stays so. The quotients of
/// integers are truncated, and so are their weights.
pub fn resample(images: &Array, maps: &[Sampling; 2]) -> Result<Array> {
    match kind(images.dtype()) {
        Kind::Float(_) if maps.iter().all(|map| map.largest_divisor() == 1) => blend(images, maps),
        Kind::Float(_) | Kind::Complex(_) => {
            with_float!(images.dtype(), T => average::<T>(images, maps, |sum, by| sum / by))
        }
        Kind::Bool | Kind::Unsigned | Kind::Signed => {
            average::<i64>(images, maps, |sum, by| sum.checked_div(by).unwrap_or(0))
        }
    }
}

#[cfg(test)]
mod tests;
