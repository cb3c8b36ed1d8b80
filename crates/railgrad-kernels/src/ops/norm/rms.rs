//! The RMS norm of a few lines whose moments nobody wants, as in decoding, where setting up the
//! general kernel would take longer than its loops.

use super::groups::BLOCK;
use super::sweep::{splat, write};
use super::{Moments, Norm, Span, TAME};
use crate::array::Array;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::simd::Vector;
use crate::strided::lines::{Room, build_uninit};
use crate::{dispatch, error::Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most lines. With more, the general kernel gains by overlapping them.
const FEW_LINES: usize = 64;

impl Norm {
    /// The result of [`Norm::forward`] without a bias, to the bit, if this is an RMS norm of a few
    /// contiguous lines of `f32` with a tame variance.
    pub fn of_few_lines(&self, x: &Array, weight: &Array) -> Result<Option<Array>> {
        let Self { dims: [lines, len, _], span, eps } = *self;
        let is_small = span == Span::Uncentred && lines <= FEW_LINES && x.numel() > 0;
        let (true, Some(values), Some(weight)) = (is_small, x.as_slice(), weight.as_slice()) else {
            return Ok(None);
        };
        let is_tame = &AtomicBool::new(true);
        let fill = |start: usize, out: &mut Room<f32>| {
            dispatch!(isa => for (nth, out) in out.chunks_mut(len).enumerate() {
                let x: &[f32] = &values[start + nth * len..][..len];
                let var = Moments::of_line(isa, x, false).var + eps;
                if !TAME.contains(&var) {
                    is_tame.store(false, Relaxed);
                }
                let scale = splat::<_, f32>(isa, var.sqrt().recip());
                let zero = splat::<_, f32>(isa, 0.0);
                write::<_, f32>(isa, out, #[inline(always)] move |at| {
                    (at.of::<f32>(x) * scale).mul_add(at.of::<f32>(weight), zero)
                });
            });
            Ok(())
        };
        let layout = Layout::contiguous(x.dims())?;
        // SAFETY: each line of a chunk is written.
        let y = unsafe { build_uninit(DType::F32, layout, BLOCK.next_multiple_of(len), &fill)? };
        Ok(is_tame.load(Relaxed).then_some(y))
    }
}
