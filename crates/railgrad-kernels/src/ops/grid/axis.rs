//! Where the points of a block lie along one axis of the input, once it is padded.

use super::corners::BLOCK;
use super::{GridPadding, MOST_PIXELS, Mode, Sampler};
use crate::number::Float;
use crate::ops::interpolant::{BICUBIC, Piece};

#[repr(C, align(64))]
pub(super) struct Axis<T> {
    /// In pixels.
    pub positions: [T; BLOCK],
    /// How the padding turns a change of position: 1, -1 or 0.
    pub signs: [T; BLOCK],
    /// For the cubic, which pads each tap and not the point: the pixels of the taps.
    cubic_taps: [[T; BLOCK]; BICUBIC.len()],
    pub extent: Extent<T>,
}

/// The pixels along an axis.
#[derive(Clone, Copy)]
pub(super) struct Extent<T> {
    last_index: u32,
    stride: u32,
    /// The position of the last pixel, and that of the coordinate -1.
    last: T,
    low: T,
    /// The pixels from one whole coordinate to the next.
    scale: T,
}

impl<T: Float> Extent<T> {
    #[inline(always)]
    pub fn position(self, coordinate: T) -> T {
        (coordinate + T::ONE) * self.scale + self.low
    }

    /// The offset of the pixel nearest to the whole position `pixel`, and a mask that is all ones
    /// if it is that very one. No offset is above the last pixel's.
    #[inline(always)]
    pub fn offset(self, pixel: T) -> (u32, i32) {
        let (nearest, _) = clipped(pixel, self.last);
        // SAFETY: it lies in `0..=MOST_PIXELS`. A checked cast does not vectorise.
        let index = unsafe { nearest.cast::<f64>().to_int_unchecked::<i32>() };
        // As an `f32`, `last` may have been rounded up.
        ((index as u32).min(self.last_index) * self.stride, -i32::from(nearest == pixel))
    }

    /// What the chain rule multiplies a weight's derivative of that `order` by, as a polynomial in
    /// the sign.
    pub fn chain_factor(self, order: usize) -> Piece {
        let degree = if order == 0 { 0 } else { 2 - order % 2 };
        Piece::monomial(self.scale.cast::<f64>().powi(order as i32), degree)
    }
}

impl<T: Float> Axis<T> {
    pub fn new(len: usize, stride: usize, align_corners: bool) -> Self {
        assert!((1..=MOST_PIXELS).contains(&len));
        let last = T::of((len - 1) as f64);
        let low = T::of(if align_corners { 0.0 } else { -0.5 });
        let scale = last * T::of(0.5) - low;
        // Only the stride of a single pixel can be cut short, and that is multiplied by 0.
        let extent =
            Extent { last_index: (len - 1) as u32, stride: stride as u32, last, low, scale };
        Self { positions: [T::ZERO; _], signs: [T::ONE; _], cubic_taps: [[T::ZERO; _]; _], extent }
    }

    /// Applies the padding to the first `len` positions.
    #[inline(always)]
    pub fn pad(&mut self, Sampler { mode, padding, .. }: Sampler, len: usize) {
        if mode != Mode::Cubic {
            return pad(padding, self.extent, &mut self.positions[..len], &mut self.signs);
        }
        let mut unused = [T::ZERO; BLOCK];
        for (pixels, step) in self.cubic_taps.iter_mut().zip([-1.0, 0.0, 1.0, 2.0]) {
            for (pixel, position) in pixels.iter_mut().zip(&self.positions[..len]) {
                *pixel = position.floor() + T::of(step);
            }
            pad(padding, self.extent, &mut pixels[..len], &mut unused);
        }
    }

    /// The whole position of one of the `TAPS` pixels that a point blends.
    #[inline(always)]
    pub fn pixel<const TAPS: usize>(&self, point: usize, tap: usize) -> T {
        match TAPS {
            1 => T::of(self.positions[point].cast::<f64>().round_ties_even()),
            2 if tap == 0 => self.positions[point].floor(),
            2 => self.positions[point].floor() + T::ONE,
            _ => self.cubic_taps[tap][point],
        }
    }
}

/// Moves `positions` to where the padding has its values from.
#[inline(always)]
fn pad<T: Float>(padding: GridPadding, extent: Extent<T>, positions: &mut [T], signs: &mut [T]) {
    let points = positions.iter_mut().zip(signs);
    match padding {
        GridPadding::Zeros => {}
        GridPadding::Border => {
            for (position, sign) in points {
                (*position, *sign) = clipped(*position, extent.last);
            }
        }
        GridPadding::Reflection => {
            for (position, sign) in points {
                (*position, *sign) = reflected(*position, extent.low, extent.last);
            }
        }
    }
}

/// `position` brought into `0..=last`, and the derivative of that. NaN goes to 0.
#[inline(always)]
fn clipped<T: Float>(position: T, last: T) -> (T, T) {
    let above = T::ZERO.if_below(position, position, T::ZERO);
    let slope = T::ZERO.if_below(position, position.if_below(last, T::ONE, T::ZERO), T::ZERO);
    (above.at_most(last), slope)
}

/// `position` mirrored at both ends of `low..=last - low` until it lies between them, and the
/// derivative of that.
#[inline(always)]
fn reflected<T: Float>(position: T, low: T, last: T) -> (T, T) {
    let period = (last - low - low) * T::of(2.0);
    let distance = (position - low).magnitude();
    let forth = distance - (distance / period).floor() * period;
    let back = period - forth;
    let sign = position.if_below(low, -T::ONE, T::ONE);
    let (position, slope) = clipped(back.if_below(forth, back, forth) + low, last);
    (position, slope * back.if_below(forth, -sign, sign))
}
