//! Where each element of an array lies in its memory.

use crate::shape::{self, Shape, Sizes};
use crate::{ensure, error::Result};
use smallvec::SmallVec;

/// Sizes, strides and an offset, all in elements. The element count fits an `isize`.
///
/// The methods that derive one layout from another take dims and indices that the caller has
/// checked, and panic otherwise.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    shape: Shape,
    strides: Sizes,
    offset: usize,
}

impl Layout {
    /// A layout with the given strides.
    pub fn new(dims: Sizes, strides: Sizes, offset: usize) -> Result<Self> {
        shape::count(&dims)?;
        let fits = dims.len() == strides.len();
        ensure!(fits, Shape, "shape {dims:?} needs one stride for each dim, not {strides:?}");
        Ok(Self { shape: Shape { dims }, strides, offset })
    }

    /// The row-major layout.
    pub fn contiguous(dims: &[usize]) -> Result<Self> {
        shape::count(dims)?;
        match shape::inline_strides(dims) {
            Some(strides) => Ok(Self { shape: dims.into(), strides, offset: 0 }),
            None => Self::dense(dims, 0..dims.len()),
        }
    }

    /// The layout without gaps whose dims lie in memory in `order`, outermost first.
    pub fn dense(dims: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Result<Self> {
        shape::count(dims)?;
        let dims = Sizes::from(dims);
        let mut strides = dims.clone();
        let mut stride = 1;
        for dim in order.rev() {
            strides[dim] = stride;
            stride *= dims[dim].max(1);
        }
        Ok(Self { shape: Shape { dims }, strides, offset: 0 })
    }

    /// The shape.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The size of each dim.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.shape.dims
    }

    /// The distance between neighbours along each dim.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The position of the first element.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of dims.
    #[inline]
    pub fn rank(&self) -> usize {
        self.dims().len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.dims().iter().product()
    }

    /// The size and stride of each dim, outermost first.
    #[inline]
    pub fn axes(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator + Clone {
        self.dims().iter().copied().zip(self.strides().iter().copied())
    }

    /// Whether every element lies in a memory of `len` elements.
    #[inline]
    pub fn fits(&self, len: usize) -> bool {
        let last = self.axes().try_fold(self.offset, |last, (size, stride)| {
            last.checked_add(size.saturating_sub(1).checked_mul(stride)?)
        });
        last.is_some_and(|last| last < len) || self.numel() == 0
    }

    /// Whether the elements follow each other in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        is_packed(self.axes()) || self.numel() == 0
    }

    /// Whether the elements fill a stretch of memory, in any order of the dims.
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || is_packed(self.permute(&self.memory_order()).axes())
    }

    /// Whether two elements might share a position. False if each stride clears all smaller ones.
    pub fn may_overlap(&self) -> bool {
        if self.is_contiguous() {
            return false;
        }
        let axes = || self.axes().enumerate().filter(|(_, (size, _))| *size > 1);
        axes().any(|(dim, (_, stride))| {
            let inner = axes().filter(|&(other, (_, step))| (step, other) < (stride, dim));
            stride <= inner.map(|(_, (size, step))| (size - 1) * step).sum()
        })
    }

    /// The dims by falling stride. Those of size 1 or stride 0 say nothing, and keep their places.
    pub fn memory_order(&self) -> Sizes {
        let telling = |&dim: &usize| self.dims()[dim] > 1 && self.strides[dim] > 0;
        let mut sorted: Sizes = (0..self.rank()).filter(telling).collect();
        shape::sort_dims(&mut sorted, |&dim| std::cmp::Reverse(self.strides[dim]));
        let mut order: Sizes = (0..self.rank()).collect();
        order.iter_mut().filter(|dim| telling(dim)).zip(&sorted).for_each(|(at, &dim)| *at = dim);
        order
    }

    /// The position in memory of the element at `index`.
    pub fn position(&self, index: &[usize]) -> Result<usize> {
        let dims = self.dims();
        let inside = index.len() == dims.len() && index.iter().zip(dims).all(|(i, size)| i < size);
        ensure!(inside, Index, "index {index:?} is out of range for shape {dims:?}");
        Ok(self.offset + index.iter().zip(&self.strides).map(|(i, step)| i * step).sum::<usize>())
    }

    /// The position in memory of the `nth` element in row-major order.
    #[inline]
    pub fn nth_position(&self, mut nth: usize) -> usize {
        let mut position = self.offset;
        for (size, stride) in self.axes().skip(1).rev() {
            position += nth % size * stride;
            nth /= size;
        }
        position + nth * self.strides.first().unwrap_or(&0)
    }

    /// The same layout, `by` elements further on.
    pub fn shifted(&self, by: usize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self.clone() }
    }

    /// `len` steps of `dim`, from `start`.
    pub fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        assert!(start <= self.dims()[dim] && len <= self.dims()[dim] - start);
        let mut narrowed = self.clone();
        narrowed.shape.dims[dim] = len;
        // Only an empty layout can wrap, and nothing is read through it.
        narrowed.offset = self.offset.wrapping_add(start.wrapping_mul(self.strides[dim]));
        narrowed
    }

    /// One step of `dim`, without that dim.
    pub fn select(&self, dim: usize, index: usize) -> Self {
        let Self { shape, strides, offset } = self.narrow(dim, index, 1);
        let dims = shape::without(&shape.dims, dim);
        Self { shape: Shape { dims }, strides: shape::without(&strides, dim), offset }
    }

    /// Every `step`th step of `dim`, from its first.
    pub fn stepped(&self, dim: usize, step: usize) -> Self {
        let mut stepped = self.clone();
        let size = self.dims()[dim];
        stepped.shape.dims[dim] = size.div_ceil(step);
        if step < size {
            stepped.strides[dim] = self.strides[dim].wrapping_mul(step);
        }
        stepped
    }

    /// Without the dims `rows` and `cols`, and with a last dim that runs along both. It starts
    /// `offset` columns in, or as many rows down if that is negative.
    pub fn diagonal(&self, offset: i64, rows: usize, cols: usize) -> Self {
        let moved = if offset < 0 { rows } else { cols };
        let size = self.dims()[moved];
        let start = offset.unsigned_abs().min(size as u64) as usize;
        let corner = self.narrow(moved, start, size - start);
        let others = (0..self.rank()).filter(|&dim| dim != rows && dim != cols);
        let mut diagonal = corner.permute(&others.chain([rows]).collect::<Sizes>());
        let last = diagonal.rank() - 1;
        diagonal.shape.dims[last] = corner.dims()[rows].min(corner.dims()[cols]);
        diagonal.strides[last] = self.strides[rows].wrapping_add(self.strides[cols]);
        diagonal
    }

    /// With `dim` counting windows that start `step` apart, and a last dim of `size` within each.
    pub fn unfold(&self, dim: usize, size: usize, step: usize) -> Result<Self> {
        let mut starts = self.clone();
        starts.shape.dims[dim] = self.dims()[dim].checked_sub(size).expect("a window fits") + 1;
        let Self { shape, strides, offset } = starts.stepped(dim, step);
        let strides = shape::inserted(&strides, self.rank(), self.strides[dim]);
        Self::new(shape::inserted(&shape.dims, self.rank(), size), strides, offset)
    }

    /// With a new dim of size 1 at `dim`.
    pub fn unsqueeze(&self, dim: usize) -> Self {
        let stride = self.axes().nth(dim).map_or(1, |(size, stride)| size.saturating_mul(stride));
        let shape = Shape { dims: shape::inserted(self.dims(), dim, 1) };
        Self { shape, strides: shape::inserted(&self.strides, dim, stride), offset: self.offset }
    }

    /// With only the listed dims, in that order. Each that is left out stays at its first step.
    pub fn permute(&self, order: &[usize]) -> Self {
        let pick = |sizes: &[usize]| order.iter().map(|&dim| sizes[dim]).collect();
        let shape = Shape { dims: pick(self.dims()) };
        Self { shape, strides: pick(&self.strides), offset: self.offset }
    }

    /// With two dims swapped.
    pub fn transpose(&self, a: usize, b: usize) -> Self {
        let mut swapped = self.clone();
        swapped.shape.dims.swap(a, b);
        swapped.strides.swap(a, b);
        swapped
    }

    /// Repeated along new leading dims and dims of size 1, to the shape `dims`.
    pub fn broadcast_to(&self, dims: &[usize]) -> Result<Self> {
        let fits = shape::broadcasts_to(self.dims(), dims);
        ensure!(fits, Shape, "Cannot broadcast tensor shape {} to {dims:?}", self.shape);
        let added = dims.len() - self.rank();
        let kept = self.axes().zip(&dims[added..]);
        let kept = kept.map(|((size, stride), &target)| if size == target { stride } else { 0 });
        Self::new(dims.into(), std::iter::repeat_n(0, added).chain(kept).collect(), self.offset)
    }

    /// With one step of each dim that is broadcast.
    pub fn without_repeats(&self) -> Self {
        let dims = self.distinct_sizes().collect();
        Self { shape: Shape { dims }, strides: self.strides.clone(), offset: self.offset }
    }

    /// The number of elements that [`without_repeats`](Self::without_repeats) leaves.
    pub fn distinct_len(&self) -> usize {
        self.distinct_sizes().product()
    }

    fn distinct_sizes(&self) -> impl Iterator<Item = usize> {
        self.axes().map(|(size, stride)| if stride == 0 { size.min(1) } else { size })
    }

    /// The same elements in row-major order, in as few dims as strides can express.
    pub fn merged(&self) -> Self {
        let mut axes: SmallVec<[_; 6]> = self.axes().filter(|&(size, _)| size != 1).collect();
        axes.dedup_by(|&mut (size, stride), outer| {
            let merges = Some(outer.1) == stride.checked_mul(size);
            if merges {
                *outer = (outer.0 * size, stride);
            }
            merges
        });
        let shape = Shape { dims: axes.iter().map(|axis| axis.0).collect() };
        Self { shape, strides: axes.iter().map(|axis| axis.1).collect(), offset: self.offset }
    }

    /// The same elements in row-major order under the shape `dims`, if strides can express that.
    pub fn reshape(&self, dims: &[usize]) -> Option<Self> {
        let mut reshaped = Self { offset: self.offset, ..Self::contiguous(dims).ok()? };
        assert_eq!(reshaped.numel(), self.numel());
        if self.is_contiguous() {
            return Some(reshaped);
        }
        // From the inside out, each new dim is cut off a run of old dims that merge into one.
        let mut old = self.axes().rev().filter(|&(size, _)| size > 1);
        let mut left = 1;
        let mut stride = 1;
        for (dim, &size) in dims.iter().enumerate().rev() {
            while left % size != 0 {
                let (next_size, next_stride) = old.next()?;
                if left == 1 {
                    stride = next_stride;
                } else if next_stride != left * stride {
                    return None;
                }
                left *= next_size;
            }
            reshaped.strides[dim] = stride;
            left /= size;
            stride *= size;
        }
        Some(reshaped)
    }
}

/// A layout, with the answers to what every op asks of it first.
#[derive(Clone, Default)]
pub(crate) struct Placed {
    pub layout: Layout,
    pub numel: usize,
    pub is_contiguous: bool,
}

impl Placed {
    #[inline]
    pub fn new(layout: Layout) -> Self {
        Self { numel: layout.numel(), is_contiguous: layout.is_contiguous(), layout }
    }
}

#[inline]
fn is_packed(axes: impl DoubleEndedIterator<Item = (usize, usize)>) -> bool {
    let next = |span, (size, stride)| (size == 1 || stride == span).then_some(span * size);
    axes.rev().try_fold(1, next).is_some()
}

#[cfg(test)]
mod tests {
    use crate::testing::{Rng, positions};

    #[test]
    fn the_contiguous_layout_is_the_dense_one_in_the_order_of_its_dims() {
        let mut rng = Rng::new(3);
        for _ in 0..500 {
            let dims = rng.dims(6, 5);
            let dense = super::Layout::dense(&dims, 0..dims.len()).unwrap();
            assert!(super::Layout::contiguous(&dims).unwrap().axes().eq(dense.axes()), "{dims:?}");
        }
    }

    #[test]
    fn a_reshaped_layout_visits_the_same_positions() {
        let mut rng = Rng::new(1);
        let mut views = 0;
        for _ in 0..5000 {
            let dims = rng.dims(4, 4);
            let layout = rng.layout(&dims).0;
            let mut target = rng.dims(4, 6);
            let known: usize = target.iter().product();
            if known == 0 || !layout.numel().is_multiple_of(known) {
                continue;
            }
            target.insert(rng.below(target.len() + 1), layout.numel() / known);
            if let Some(reshaped) = layout.reshape(&target) {
                assert_eq!(positions(&reshaped), positions(&layout), "{layout:?} as {target:?}");
                views += usize::from(!layout.is_contiguous());
            }
            assert!(layout.reshape(&dims).is_some());
        }
        assert!(views > 100);
    }

    #[test]
    fn overlap_and_density_agree_with_the_positions() {
        let mut rng = Rng::new(2);
        for _ in 0..2000 {
            let dims = rng.dims(4, 4);
            let (layout, len) = rng.layout(&dims);
            let mut seen = positions(&layout);
            assert!((0..seen.len()).all(|nth| layout.nth_position(nth) == seen[nth]));
            seen.sort_unstable();
            assert!(layout.fits(len) && seen.last().is_none_or(|&last| !layout.fits(last)));
            assert_eq!(layout.may_overlap(), seen.windows(2).any(|pair| pair[0] == pair[1]));
            assert_eq!(layout.is_dense(), seen.windows(2).all(|pair| pair[0] + 1 == pair[1]));
        }
    }
}
