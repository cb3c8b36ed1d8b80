//! Winograd's algorithm in `f32`, which shares multiplications among the results of a tile.
//!
//! Windows and filters are transformed into the *points* of a `scheme`. For each point, a plain GEMM
//! sums over the channels, or over the tiles for the gradient of the weights. The transforms would
//! turn an infinity into NaN, so results that are not finite are computed again by implicit GEMM.
//! They also mix the taps of a filter, so that a zero weight hides its pixel only up to rounding;
//! filters that mask a tap never come here.
//!
//! In a volume, each layer is transformed by itself, and the layers of a filter are summed like
//! further channels.

mod basis;
mod contrast;
pub(super) mod forward;
pub(super) mod gradient;
mod points;
mod scheme;
mod transforms;

pub(super) use contrast::has_low_contrast;
pub(super) use scheme::{Scheme, Tiles};

/// Blocks of channels are a multiple of this, so that the transforms fill their vectors.
const CHANNEL_STEP: usize = 16;

/// The channels that give about so many `rows` of a matrix, if they give so many `each`.
fn channels_in(rows: usize, each: usize) -> usize {
    rows.div_ceil(each).next_multiple_of(CHANNEL_STEP)
}
