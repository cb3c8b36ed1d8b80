//! Slides filters over images as an implicit matrix product: pixels by taps, times taps by filters.

use super::band::{Band, Patch, offsets};
use super::panels::{Method, Panel, Panels, Weights};
use super::pass::Pass;
use super::tiles::{Addend, Block, Kind, Tiles};
use super::upcoming::Upcoming;
use crate::error::Result;
use crate::number::Number;
use std::ops::Range;

/// The most terms that are summed in one go. Their weights stay in the second-level cache.
const DEPTH: usize = 640;

/// The fewest and the most pixels in a patch. More reuse the weights better, fewer stay in cache.
const PIXELS: [usize; 2] = [256, 1024];

/// The elements that a patch reads and writes, where the limits on its pixels allow.
const PATCH_ELEMENTS: usize = 1 << 15;

/// Computes a pass.
///
/// # Safety
/// Nothing else uses its target, whose channels are contiguous.
pub(super) unsafe fn run<T: Number>(pass: &Pass<T>, tiles: &dyn Tiles<T>) -> Result<()> {
    let (filters, taps) = (&pass.filters, pass.taps().iter().product::<usize>());
    let width = if filters.depthwise { filters.outputs } else { tiles.width() };
    let panels = Panels::new(pass, tiles.lanes(), width, (DEPTH / taps.max(1)).max(1));
    let channels = pass.source.dims()[1] + filters.groups * filters.outputs;
    let pixels = (PATCH_ELEMENTS / channels).clamp(PIXELS[0], PIXELS[1]);
    // SAFETY: the caller's promise.
    unsafe { panels.run(&Direct { panels: &panels, tiles, taps }, 1, pixels) }
}

struct Direct<'a, T> {
    panels: &'a Panels<'a, T>,
    tiles: &'a dyn Tiles<T>,
    taps: usize,
}

impl<T: Number> Method<T> for Direct<'_, T> {
    fn chunk_len(&self) -> usize {
        self.panels.chunk * self.taps * self.panels.get(0).stride
    }

    unsafe fn pack(&self, panel: usize, inputs: Range<usize>, to: *mut T) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.panels.copy(panel, inputs, to) };
        Ok(())
    }

    unsafe fn apply(
        &self,
        patch: &Patch,
        panels: Range<usize>,
        weights: Weights<T>,
        next: &mut Upcoming,
    ) -> Result<()> {
        let (pass, channels) = (self.panels.pass, self.panels.channels(&panels));
        let (kind, lanes) = if pass.filters.depthwise {
            (Kind::Depthwise, self.tiles.lanes())
        } else {
            (Kind::Dense, 1)
        };
        let band = Band::<T>::new(pass.source, pass.sweeps, patch, channels.clone(), lanes)?;
        let (rows, terms) =
            (band.windows(patch), pass.terms((self.panels.chunk, 1), band.tap_steps));
        let c_rows = offsets(patch.each_ref().map(Range::len), pass.target.steps);
        for panel in panels {
            let Panel { group, outputs, channel, stride } = self.panels.get(panel);
            for (chunk, inputs) in self.panels.chunks() {
                let block = Block {
                    kind,
                    a: band
                        .start
                        .wrapping_add(group * pass.filters.inputs + inputs.start - channels.start),
                    rows: &rows,
                    terms: &terms[..inputs.len() * self.taps],
                    b: weights(panel, chunk)?,
                    b_stride: stride,
                    cols: outputs.len(),
                    addend: if chunk == 0 { pass.bias_from(channel) } else { Addend::Earlier },
                    c: pass.target.at(patch).wrapping_add(channel),
                    c_rows: &c_rows,
                };
                // SAFETY: the tables stay inside the band and the patch, and panels are padded to
                // whole vectors.
                unsafe { self.tiles.multiply(&block, next) };
            }
        }
        Ok(())
    }
}
