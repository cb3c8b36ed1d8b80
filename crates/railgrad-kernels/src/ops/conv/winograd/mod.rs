//! Winograd's F(2×2, 3×3) in `f32`: 16 multiplications for each tile of 2×2 results, not 36.
//!
//! Windows and filters are transformed into 16 *points* each. For each point, a plain GEMM sums over
//! the channels, or over the tiles for the gradient of the weights. The transforms would turn an
//! infinity into NaN, so results that are not finite are computed again by implicit GEMM.
//! They also mix the taps of a filter, so that a zero weight hides its pixel only up to rounding;
//! filters that mask a tap never come here.

pub(super) mod forward;
pub(super) mod gradient;
mod points;
mod transforms;
