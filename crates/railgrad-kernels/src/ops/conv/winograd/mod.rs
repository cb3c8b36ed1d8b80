//! Winograd's F(2×2, 3×3) in `f32`: 16 multiplications for each tile of 2×2 results, not 36.
//!
//! Windows and filters are transformed into 16 *points* each. For each point, a plain GEMM sums over
//! the channels, or over the tiles for the gradient of the weights. The transforms would turn an
//! infinity into NaN, so results that are not finite are computed again by implicit GEMM.
//! They also mix the taps of a filter, so that a zero weight hides its pixel only up to rounding;
//! filters that mask a tap never come here.
//!
//! In a volume, each layer is transformed by itself, and the layers of a filter are summed like
//! further channels.

pub(super) mod forward;
pub(super) mod gradient;
mod points;
mod transforms;

use super::geometry::{Axes, Sweep};

/// Blocks of channels are a multiple of this, so that the transforms fill their vectors.
const CHANNEL_STEP: usize = 16;

/// Whether this algorithm can compute these windows.
fn fits(sweeps: Axes<Sweep>) -> bool {
    sweeps.all(Sweep::is_plain)
        && sweeps.deep.taps > 0
        && [sweeps.down.taps, sweeps.across.taps] == [3, 3]
}

/// The channels that give about so many `rows` of a matrix, for filters of so many `layers`.
fn channels_in(rows: usize, layers: usize) -> usize {
    rows.div_ceil(layers).next_multiple_of(CHANNEL_STEP)
}
