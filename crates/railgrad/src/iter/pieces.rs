//! Iterators whose items are views of a tensor.

use super::{CollectShape, by_position};
use crate::args::dim_of;
use crate::autograd::part;
use crate::backend::{Layout, Shape};
use crate::failure::Outcome;
use crate::{Dim, Tensor};
use std::ops::Range;

/// Views of a tensor, which share its memory and stay on its graph.
#[derive(Clone, Debug)]
#[must_use = "iterators are lazy"]
pub struct Pieces {
    source: Tensor,
    cut: Cut,
    positions: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Cut {
    Steps {
        dim: usize,
    },
    Elements,
    /// Of a flat source. A run ends early where the source does.
    Runs {
        len: usize,
        step: usize,
    },
}

impl Pieces {
    fn new(source: Tensor, cut: Cut, count: usize) -> Self {
        Self { source, cut, positions: 0..count }
    }

    /// Only the pieces at those of `positions` that there are.
    pub(crate) fn within(self, positions: Range<usize>) -> Self {
        Self { positions: positions.start..positions.end.min(self.positions.end), ..self }
    }

    #[track_caller]
    fn at(&self, position: usize) -> Tensor {
        match self.cut {
            Cut::Steps { dim } => self.source.select(dim, position),
            Cut::Elements => part("iter_elements", &self.source, |layout| {
                Layout::contiguous(&[1])
                    .expect("one element")
                    .shifted(layout.nth_position(position))
            }),
            Cut::Runs { len, step } => {
                let start = position * step;
                self.source.narrow(0, start, len.min(self.source.numel() - start))
            }
        }
    }

    /// [`CollectShape::collect_shape`], without the import.
    #[track_caller]
    pub fn collect_shape(self, shape: impl Into<Shape>) -> Tensor {
        CollectShape::collect_shape(self, shape)
    }
}

/// The whole chunks of a tensor's elements; see [`Tensor::chunks_exact`].
#[derive(Clone, Debug)]
#[must_use = "iterators are lazy"]
pub struct ChunksExact {
    chunks: Pieces,
    remainder: Tensor,
}

impl ChunksExact {
    /// The elements after the last whole chunk, perhaps none.
    pub fn remainder(&self) -> Tensor {
        self.remainder.clone()
    }

    /// [`CollectShape::collect_shape`], without the import.
    #[track_caller]
    pub fn collect_shape(self, shape: impl Into<Shape>) -> Tensor {
        self.chunks.collect_shape(shape)
    }
}

by_position!([] Pieces => Tensor, positions, at);
by_position!([] ChunksExact => Tensor, chunks.positions, chunks.at);

impl Tensor {
    /// Each step along dim 0, without that dim: the rows of a matrix.
    ///
    /// # Panics
    /// If the tensor is 0-d.
    #[track_caller]
    pub fn iter(&self) -> Pieces {
        self.steps("iter", 0)
    }

    /// Each step along `dim`, without that dim.
    #[track_caller]
    pub fn iter_dim(&self, dim: impl Dim) -> Pieces {
        self.steps("iter_dim", dim.signed())
    }

    #[track_caller]
    fn steps(&self, op: &str, dim: i64) -> Pieces {
        let dim = dim_of(dim, self.dims()).or_panic_in(op);
        Pieces::new(self.clone(), Cut::Steps { dim }, self.dims()[dim])
    }

    /// Each element in row-major order, as a tensor of shape `[1]`. For plain numbers, which are far
    /// cheaper, see [`iter_values`](Self::iter_values).
    pub fn iter_elements(&self) -> Pieces {
        Pieces::new(self.clone(), Cut::Elements, self.numel())
    }

    /// The row-major elements in 1-d pieces of `size`; the last may be shorter.
    ///
    /// This and the other iterators over runs of elements cut up [`flatten`](Self::flatten), so a
    /// layout that one stride cannot walk is copied, once.
    ///
    /// # Panics
    /// If `size` is 0.
    #[track_caller]
    pub fn chunks(&self, size: usize) -> Pieces {
        assert!(size > 0, "chunks: the size must not be 0");
        Pieces::new(
            self.flatten(),
            Cut::Runs { len: size, step: size },
            self.numel().div_ceil(size),
        )
    }

    /// As [`chunks`](Self::chunks), but a shorter last piece is left to [`ChunksExact::remainder`].
    #[track_caller]
    pub fn chunks_exact(&self, size: usize) -> ChunksExact {
        assert!(size > 0, "chunks_exact: the size must not be 0");
        let (chunks, rest) =
            (self.chunks(size).within(0..self.numel() / size), self.numel() % size);
        ChunksExact { remainder: chunks.source.narrow(0, self.numel() - rest, rest), chunks }
    }

    /// Each run of `size` consecutive row-major elements. There is none if the tensor is shorter.
    ///
    /// # Panics
    /// If `size` is 0.
    #[track_caller]
    pub fn windows(&self, size: usize) -> Pieces {
        self.windows_step(size, 1)
    }

    /// Every `step`th of the [`windows`](Self::windows), from the first on.
    ///
    /// # Panics
    /// If `size` or `step` is 0.
    #[track_caller]
    pub fn windows_step(&self, size: usize, step: usize) -> Pieces {
        assert!(
            size > 0 && step > 0,
            "windows: neither the size, {size}, nor the step, {step}, may be 0"
        );
        let count = self.numel().checked_sub(size).map_or(0, |slack| slack / step + 1);
        Pieces::new(self.flatten(), Cut::Runs { len: size, step }, count)
    }
}

/// As [`Tensor::iter`].
impl IntoIterator for &Tensor {
    type Item = Tensor;
    type IntoIter = Pieces;

    #[track_caller]
    fn into_iter(self) -> Pieces {
        self.iter()
    }
}

/// As [`Tensor::iter`].
impl IntoIterator for Tensor {
    type Item = Tensor;
    type IntoIter = Pieces;

    #[track_caller]
    fn into_iter(self) -> Pieces {
        self.iter()
    }
}
