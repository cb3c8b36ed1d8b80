//! The network up to its head, over units that are either learned or folded.

use railgrad::nn::{AvgPoolOptions, MaxPoolOptions};
use railgrad::prelude::*;

/// A convolution with its batch norm.
pub(super) trait Convolve {
    fn normed(&self, x: &Tensor) -> Tensor;

    /// `relu(normed(x) + residual)`
    fn activated(&self, x: &Tensor, residual: Option<Tensor>) -> Tensor;
}

#[derive(Debug)]
pub(super) struct Backbone<U> {
    pub stem: Vec<U>,
    pub blocks: Vec<Block<U>>,
}

#[derive(Debug)]
pub(super) struct Block<U> {
    pub path: Vec<U>,
    /// The stride of the average that the shortcut starts with, if it does.
    pub pool: Option<usize>,
    pub shortcut: Option<U>,
}

impl<U: Convolve> Backbone<U> {
    #[track_caller]
    pub fn features(&self, images: &Tensor) -> Tensor {
        let (last, first) = self.stem.split_last().expect("a stem");
        let mut x = images.clone();
        for unit in first {
            x = unit.activated(&x, None);
        }
        // The two commute, and this way the ReLU has a quarter of the work.
        x = last.normed(&x).max_pool2d_with(3, MaxPoolOptions::new().stride(2).padding(1)).relu();
        self.blocks.iter().fold(x, |x, block| block.forward(x)).mean_dims([2, 3], false)
    }
}

impl<U: Convolve> Block<U> {
    fn forward(&self, x: Tensor) -> Tensor {
        let (last, first) = self.path.split_last().expect("a path");
        let inner = first.iter().fold(x.clone(), |x, unit| unit.activated(&x, None));
        let average = AvgPoolOptions::new().ceil_mode(true).count_include_pad(false);
        let x = self.pool.iter().fold(x, |x, &stride| x.avg_pool2d_with(stride, average));
        last.activated(&inner, Some(self.shortcut.iter().fold(x, |x, unit| unit.normed(&x))))
    }
}

impl<U> Backbone<U> {
    pub fn units(&self) -> impl Iterator<Item = &U> {
        let in_blocks =
            self.blocks.iter().flat_map(|block| block.path.iter().chain(&block.shortcut));
        self.stem.iter().chain(in_blocks)
    }

    /// The same network of other units.
    pub fn map<V>(&self, change: impl Fn(&U) -> V) -> Backbone<V> {
        let block = |block: &Block<U>| Block {
            path: block.path.iter().map(&change).collect(),
            pool: block.pool,
            shortcut: block.shortcut.as_ref().map(&change),
        };
        Backbone {
            stem: self.stem.iter().map(&change).collect(),
            blocks: self.blocks.iter().map(block).collect(),
        }
    }
}
