//! Cuts all windows into patches that read little more than their share of the input.

use super::geometry::{Axes, Grid, Patch, Sweep};
use crate::threads::ranges::part;

/// The most columns of a patch that could have more rows instead. Square ones overlap least.
const PATCH_COLS: usize = 64;

/// A division of all windows into nearly equal patches.
#[derive(Clone, Copy)]
pub(super) struct Patches {
    sizes: Grid<usize>,
    parts: Grid<usize>,
}

impl Patches {
    /// Of at `most` so many of the windows over some `images`. No size is 0.
    pub fn new(images: usize, sweeps: Axes<Sweep>, most: usize) -> Self {
        let sizes = Grid::of(images, sweeps);
        let area = sizes.rows * sizes.cols;
        let images = sizes.images.div_ceil((most / (sizes.layers * area)).max(1));
        let cols = sizes.cols.div_ceil(PATCH_COLS.max(most / sizes.rows).min(most));
        let lines = most / sizes.cols.div_ceil(cols);
        // Patches overlap least if their layers are to their rows as the two halos are.
        let balanced =
            (lines.saturating_mul(sweeps.deep.halo()) / sweeps.down.halo().max(1)).isqrt();
        let layers = sizes.layers.div_ceil(balanced.max(most / area).clamp(1, lines));
        let rows = sizes.rows.div_ceil(lines / sizes.layers.div_ceil(layers));
        Self { sizes, parts: Grid { images, layers, rows, cols } }
    }

    pub fn len(&self) -> usize {
        self.parts.count()
    }

    pub fn get(&self, nth: usize) -> Patch {
        let Self { sizes, parts } = self;
        let slab = nth / parts.cols / parts.rows;
        Patch {
            images: part(sizes.images, 1, parts.images, slab / parts.layers),
            layers: part(sizes.layers, 1, parts.layers, slab % parts.layers),
            rows: part(sizes.rows, 1, parts.rows, nth / parts.cols % parts.rows),
            cols: part(sizes.cols, 1, parts.cols, nth % parts.cols),
        }
    }
}
