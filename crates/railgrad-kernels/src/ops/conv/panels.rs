//! Packs the filters, which are the B of implicit GEMM, into panels.
//!
//! A panel is some neighbouring filters of one group. It is cut along K into blocks of whole input
//! channels, and a block has a row of the panel's filters for each tap of each of its channels.
//! The rows go by layer, then by channel, then down and across.

use super::filters::{FilterShape, Filters};
use super::geometry::Axes;
use super::microkernel::Kind;
use super::nhwc::place;
use super::prefetch::STEP_WORK;
use super::winograd::Scheme;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::number::Number;
use crate::shape::sort_dims;
use crate::simd::prefetch::Prefetcher;
use crate::strided::{GRAIN, tile};
use crate::threads::{ranges::part, try_for_each};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// How filters are cut into panels and blocks.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    shape: FilterShape,
    /// The elements in a vector.
    lanes: usize,
    /// The filters in a full panel.
    width: usize,
    panels_per_group: usize,
    /// The input channels in a full block.
    pub depth: usize,
    /// The blocks in a panel. There is one even without channels.
    pub blocks: usize,
}

pub(super) struct Panel {
    pub group: usize,
    /// Its filters, in its group.
    pub outputs: Range<usize>,
    /// Its first filter, among all.
    pub channel: usize,
    /// From one packed row to the next: its filters, padded to whole vectors.
    pub stride: usize,
}

impl Blocking {
    /// Panels of up to `width` filters, in nearly equal blocks of up to `depth` channels.
    pub fn new(shape: FilterShape, lanes: usize, width: usize, depth: usize) -> Self {
        let panels_per_group = shape.outputs.div_ceil(width);
        let blocks = shape.inputs.div_ceil(depth).max(1);
        Self { shape, lanes, width, panels_per_group, depth: shape.inputs.div_ceil(blocks), blocks }
    }

    pub fn panels(&self) -> usize {
        self.shape.groups * self.panels_per_group
    }

    pub fn panel(&self, nth: usize) -> Panel {
        let group = nth / self.panels_per_group;
        let first = nth % self.panels_per_group * self.width;
        let outputs = first..self.shape.outputs.min(first + self.width);
        Panel {
            group,
            channel: group * self.shape.outputs + first,
            stride: outputs.len().next_multiple_of(self.lanes),
            outputs,
        }
    }

    /// The input channels of a block, in its group.
    pub fn inputs(&self, block: usize) -> Range<usize> {
        block * self.depth..self.shape.inputs.min((block + 1) * self.depth)
    }

    /// The channels of the source that some panels read.
    pub fn source_channels(&self, panels: &Range<usize>) -> Range<usize> {
        let FilterShape { kind, inputs, outputs, .. } = self.shape;
        let each = if kind == Kind::Depthwise { outputs } else { inputs };
        let per_group = self.panels_per_group;
        panels.start / per_group * each..panels.end.div_ceil(per_group) * each
    }

    /// The channels of the result that they write.
    pub fn result_channels(&self, panels: &Range<usize>) -> Range<usize> {
        let last = self.panel(panels.end - 1);
        self.panel(panels.start).channel..last.channel + last.outputs.len()
    }
}

/// Packs one block, by its panel and its number there.
///
/// # Safety
/// The filters are alive, and the address has room for a block.
pub(super) type Pack<T> = unsafe fn(&Panels<T>, usize, usize, *mut T) -> Result<()>;

/// The filters of a pass in the form that an algorithm multiplies by.
pub(super) struct Panels<'a, T> {
    pub filters: Filters<'a, T>,
    pub blocking: Blocking,
    /// The most elements of a packed block.
    pub block_len: usize,
    pub pack: Pack<T>,
    /// What `pack` transforms them for.
    pub scheme: Option<Scheme>,
}

/// What [`Panels::pack_all`] gave for one weight, in each form that a pass has asked for.
#[derive(Default)]
pub(super) struct Prepacked(Mutex<HashMap<Form, Buffer>>);

/// All in which two packings of one weight can differ.
#[derive(PartialEq, Eq, Hash)]
struct Form {
    scheme: Option<Scheme>,
    first_taps: Axes<usize>,
    taps: Axes<usize>,
    lanes: usize,
    width: usize,
    depth: usize,
}

/// A dim of a block, with its strides in the weights and in the panel.
#[derive(Clone, Copy)]
struct Dim {
    size: usize,
    from: usize,
    to: usize,
}

impl<T: Number> Panels<'_, T> {
    /// Where a block starts among all that are packed.
    pub fn offset(&self, panel: usize, block: usize) -> usize {
        (panel * self.blocking.blocks + block) * self.block_len
    }

    /// All blocks, one after the other.
    ///
    /// # Safety
    /// The filters are alive.
    pub unsafe fn pack_all(&self) -> Result<Buffer> {
        let blocks = self.blocking.blocks;
        let count = self.blocking.panels() * blocks;
        let tasks = (count * self.block_len / GRAIN).clamp(1, count);
        // SAFETY: each block is written to its own part, and only what was written is read later.
        unsafe {
            let packed = Buffer::uninit(T::DTYPE, count * self.block_len)?;
            try_for_each(tasks, |task| {
                part(count, 1, tasks, task).try_for_each(|nth| {
                    let to = packed.start().cast::<T>().add(nth * self.block_len);
                    (self.pack)(self, nth / blocks, nth % blocks, to)
                })
            })?;
            Ok(packed)
        }
    }

    /// All blocks of filters that are prepacked, which are packed at the first call.
    ///
    /// # Safety
    /// The filters are alive.
    pub unsafe fn kept(&self) -> Result<Option<Buffer>> {
        let Filters { shape, first_taps, prepacked, .. } = self.filters;
        let Some(Prepacked(forms)) = prepacked else { return Ok(None) };
        let Blocking { lanes, width, depth, .. } = self.blocking;
        let form = Form { scheme: self.scheme, first_taps, taps: shape.taps, lanes, width, depth };
        let forms = || forms.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(packed) = forms().get(&form) {
            return Ok(Some(packed.clone()));
        }
        // No lock is held meanwhile, so that a pass never waits for another caller's.
        // SAFETY: the caller's promise.
        let packed = unsafe { self.pack_all() }?;
        Ok(Some(forms().entry(form).or_insert(packed).clone()))
    }

    /// The weights that a block is packed from, spread over `work` multiplications.
    pub fn prefetcher(&self, panel: usize, block: usize, work: usize) -> Prefetcher {
        let weights = self.filters.strided;
        let Panel { group, outputs, .. } = self.blocking.panel(panel);
        let inputs = self.blocking.inputs(block);
        let start = weights.at(group, outputs.start, inputs.start);
        let mut dims =
            [(weights.output_stride, outputs.len()), (weights.input_stride, inputs.len())];
        dims.sort_unstable();
        let [(stride, len), (run_stride, runs)] = dims;
        let size = size_of::<T>();
        Prefetcher::new(
            start.cast(),
            runs,
            len * stride * size,
            run_stride * size,
            work / STEP_WORK,
        )
    }

    /// The [`Pack`] that only copies. Of filters that are flipped, it reverses just the layers.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn copy(&self, panel: usize, block: usize, to: *mut T) -> Result<()> {
        let weights = self.filters.strided;
        let Panel { group, outputs, stride, .. } = self.blocking.panel(panel);
        let inputs = self.blocking.inputs(block);
        let taps = self.filters.shape.taps;
        let mut dims = [
            Dim { size: inputs.len(), from: weights.input_stride, to: taps.area() * stride },
            Dim { size: taps.down, from: weights.tap_strides.down, to: taps.across * stride },
            Dim { size: taps.across, from: weights.tap_strides.across, to: stride },
        ];
        // Dims that follow each other in the weights are copied as one.
        for nth in 0..2 {
            let outer = dims[nth];
            let inner = dims[nth + 1];
            if inner.size == 1 {
                dims.swap(nth, nth + 1);
            } else if outer.size == 1 || outer.from == inner.size * inner.from {
                dims[nth].size = 1;
                dims[nth + 1].size *= outer.size;
            }
        }
        sort_dims(&mut dims, |dim| (dim.size > 1, dim.from == 1, dim.size));
        let [outer, middle, inner] = dims;
        let from = weights.at(group, outputs.start, inputs.start);
        let layer_len = inputs.len() * taps.area() * stride;
        // SAFETY: the dims cover those weights, and the room for them, once.
        unsafe {
            if outputs.len() < stride {
                to.write_bytes(0, taps.deep * layer_len);
            }
            for nth in 0..taps.deep {
                let layer = if self.filters.flipped { taps.deep - 1 - nth } else { nth };
                let from = from.wrapping_add(layer * weights.tap_strides.deep);
                for i in 0..outer.size {
                    for j in 0..middle.size {
                        let from = from.wrapping_add(i * outer.from + j * middle.from);
                        let to = to.wrapping_add(nth * layer_len + i * outer.to + j * middle.to);
                        let from = place(from, inner.from, weights.output_stride);
                        tile::copy(from, place(to, inner.to, 1), inner.size, outputs.len());
                    }
                }
            }
        }
        Ok(())
    }
}
