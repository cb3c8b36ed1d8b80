//! The tensor handle: what it holds, and what it tells about itself.

mod create;
mod print;
mod read;
mod sequence;
mod view;
mod write;

pub use view::{TensorView, TensorViewMut};

use crate::autograd::Edge;
use crate::backend::compact::compact;
use crate::backend::{Array, DType, Device, Layout, Shape};
use std::collections::BTreeMap;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::OnceLock;

/// An n-dimensional array of any [`DType`], which can record how it was computed.
///
/// A tensor is a value. Cloning it, and views such as [`transpose`](Self::transpose) and
/// [`narrow`](Self::narrow), take constant time and share its memory; a write copies first if the
/// memory is shared, so it never shows through another tensor. How the elements lie in memory
/// changes the speed of an op, and never its meaning.
///
/// ```
/// # use railgrad::Tensor;
/// let a = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
/// let mut b = a.t();
/// b += Tensor::from([10.0, 20.0]);
/// assert_eq!(b.data(), [11.0, 23.0, 12.0, 24.0]);
/// assert_eq!(a.data(), [1.0, 2.0, 3.0, 4.0]);
/// ```
#[must_use]
pub struct Tensor {
    array: Array,
    /// Where the gradient goes, if the tensor is tracked.
    edge: Option<Edge>,
    /// The row-major `f32` copy that `data` lends when the array is not one.
    row_major: OnceLock<Box<Array>>,
    source: Source,
}

/// Where a tensor came from, as far as that matters to writes. One to a tensor from a parameter or a
/// buffer would not reach that.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Other,
    /// The cell's value as `get` gave it. It refuses every write.
    Cell,
    /// A view or a `detach` of that, or a gradient that was read from its holder. It may be meant as
    /// a tensor of its own, but not if all of its values are thrown away, so it refuses `fill`.
    ViewOfCell,
    /// A write to a part had to copy the whole, which something else held: as a rule the view that
    /// the part was computed from. So that the next write need not, views of fewer elements than two
    /// to this power are compact copies.
    Rewritten(u8),
}

/// How many times as large as a written part the views may be that it is computed from.
const READ_PER_WRITTEN: usize = 8;

/// Tensors by name: a module's weights, or the contents of a file.
pub type StateDict = BTreeMap<String, Tensor>;

// A panic cannot leave a shared tensor half changed: writes need the only handle.
impl UnwindSafe for Tensor {}
impl RefUnwindSafe for Tensor {}

/// Shares the memory and stays on the graph. Clones of a leaf share its gradient. The twin of
/// PyTorch's `clone` is [`Tensor::copy`].
impl Clone for Tensor {
    #[inline]
    fn clone(&self) -> Self {
        Self::from_parts(self.array.clone(), self.edge.clone())
    }
}

impl Tensor {
    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.array.dtype()
    }

    /// Where the elements live.
    pub fn device(&self) -> Device {
        Device::Cpu
    }

    /// The shape.
    #[inline]
    pub fn shape(&self) -> &Shape {
        self.layout().shape()
    }

    /// The size of each dim.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        self.array.dims()
    }

    /// The number of dims.
    #[doc(alias("dim", "ndim"))]
    #[inline]
    pub fn rank(&self) -> usize {
        self.array.rank()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.array.numel()
    }

    /// The distance in memory, in elements, between neighbours along each dim.
    pub fn strides(&self) -> &[usize] {
        self.layout().strides()
    }

    /// Whether the elements follow each other in memory in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.array.is_contiguous()
    }

    /// An untracked tensor.
    #[inline]
    pub(crate) fn from_array(array: Array) -> Self {
        Self::from_parts(array, None)
    }

    #[inline]
    pub(crate) fn from_parts(array: Array, edge: Option<Edge>) -> Self {
        Self { array, edge, row_major: OnceLock::new(), source: Source::Other }
    }

    /// The same tensor, but one that refuses writes. Its clones take them.
    #[inline]
    pub(crate) fn into_read_only(self) -> Self {
        Self { source: Source::Cell, ..self }
    }

    /// The same tensor, known as a view of `whole`.
    #[inline]
    pub(crate) fn viewing(mut self, whole: &Tensor) -> Self {
        if whole.source != Source::Other {
            self.inherit(whole.source);
        }
        self
    }

    #[inline(never)] // Every view would otherwise hold a copy of this rare case.
    fn inherit(&mut self, source: Source) {
        match source {
            Source::Other => {}
            Source::Cell | Source::ViewOfCell => self.source = Source::ViewOfCell,
            Source::Rewritten(power) if self.numel() >> power > 0 => self.source = source,
            Source::Rewritten(_) => compact(self.array_mut()),
        }
    }

    /// The same tensor, known as a gradient that stays with its holder.
    pub(crate) fn into_lent_grad(self) -> Self {
        Self { source: Source::ViewOfCell, ..self }
    }

    /// Whether a write to a part has to copy the whole, or an earlier one had to.
    #[inline]
    pub(crate) fn is_contended(&self) -> bool {
        matches!(self.source, Source::Rewritten(_)) || !self.array.buffer().is_unique()
    }

    /// Notes a write of so many elements to a tensor that was [contended](Self::is_contended).
    pub(crate) fn note_rewritten(&mut self, written: usize) {
        let largest_view = written.saturating_mul(READ_PER_WRITTEN).min(self.numel() / 2);
        self.source = Source::Rewritten(largest_view.max(1).ilog2() as u8);
    }

    #[inline]
    pub(crate) fn array(&self) -> &Array {
        &self.array
    }

    /// The elements, for a write that the graph does not see.
    #[inline]
    pub(crate) fn array_mut(&mut self) -> &mut Array {
        self.row_major.take();
        &mut self.array
    }

    #[inline(always)]
    pub(crate) fn into_array(self) -> Array {
        self.array
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        self.array.layout()
    }

    #[inline]
    pub(crate) fn edge(&self) -> Option<&Edge> {
        self.edge.as_ref()
    }

    #[inline]
    pub(crate) fn set_edge(&mut self, edge: Option<Edge>) {
        self.edge = edge;
        self.source = Source::Other;
    }

    /// A tensor without elements, to stand where a real one was moved out or is not needed.
    pub(crate) fn placeholder() -> Self {
        thread_local! {
            static EMPTY: Array = {
                let buffer = crate::backend::Buffer::from_vec(Vec::<f32>::new());
                buffer.and_then(|buffer| Array::from_buffer(buffer, &[0])).expect("a few bytes")
            };
        }
        Self::from_array(EMPTY.with(Array::clone))
    }
}
