//! A buffer seen through a layout: what every kernel takes and gives.

use crate::buffer::Buffer;
use crate::dtype::DType;
use crate::element::{Cast, Element};
use crate::layout::{Layout, Placed};
use crate::memory::small::SmallBox;
use crate::{ensure, error, error::Result, with_element};

/// Shared storage and a layout that stays inside it.
///
/// It is two words, since moving arrays about is much of what a small op does. The layout of a new
/// array lies in its buffer's header, and that of a view in an allocation of its own.
#[derive(Clone)]
pub struct Array {
    buffer: Buffer,
    view: Option<SmallBox<Placed>>,
}

impl Array {
    /// All of `buffer`, in row-major order under the shape `dims`.
    pub fn from_buffer(buffer: Buffer, dims: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(dims)?;
        let given = buffer.len();
        let needed = layout.numel();
        ensure!(given == needed, Shape, "shape {dims:?} holds {needed} elements, but got {given}");
        Ok(Self::place(buffer, Placed::new(layout)))
    }

    /// An array of the dense `layout` whose elements have no values yet.
    ///
    /// # Safety
    /// The caller writes every element before any is read, or drops the array.
    #[inline]
    pub(crate) unsafe fn uninit(dtype: DType, layout: Layout) -> Result<Self> {
        debug_assert!(layout.is_dense() && layout.offset() == 0);
        // SAFETY: the caller's promise.
        unsafe { Self::allocate(dtype, Placed::new(layout)) }
    }

    /// As [`Array::uninit`], with the shape of the contiguous `model`.
    ///
    /// # Safety
    /// As for that.
    #[inline]
    pub(crate) unsafe fn uninit_like(dtype: DType, model: &Self) -> Result<Self> {
        debug_assert!(model.is_contiguous());
        // SAFETY: the caller's promise.
        unsafe {
            match model.layout().offset() {
                0 => Self::allocate(dtype, model.placed().clone()),
                _ => Self::uninit(dtype, Layout::contiguous(model.dims())?),
            }
        }
    }

    /// # Safety
    /// As for [`Array::uninit`].
    #[inline(always)]
    unsafe fn allocate(dtype: DType, placed: Placed) -> Result<Self> {
        // SAFETY: a dense layout covers the buffer, so the caller's promise does too.
        match unsafe { Buffer::uninit(dtype, placed.numel) } {
            Ok(buffer) => Ok(Self::place(buffer, placed)),
            Err(_) => Err(unallocated(dtype, placed.layout.dims())),
        }
    }

    /// The same storage through another layout.
    ///
    /// # Panics
    /// If the layout leaves the storage.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self::new(self.buffer.clone(), layout)
    }

    /// `buffer` through `layout`.
    ///
    /// # Panics
    /// If the layout leaves the buffer.
    pub fn new(buffer: Buffer, layout: Layout) -> Self {
        assert!(layout.fits(buffer.len()), "{layout:?} leaves its buffer");
        Self::place(buffer, Placed::new(layout))
    }

    #[inline]
    fn place(mut buffer: Buffer, placed: Placed) -> Self {
        match buffer.home_mut() {
            Some(home) => *home = placed,
            None => return Self { buffer, view: Some(SmallBox::new(placed)) },
        }
        Self { buffer, view: None }
    }

    #[inline]
    fn placed(&self) -> &Placed {
        self.view.as_deref().unwrap_or(self.buffer.home())
    }

    /// The storage and the layout.
    pub fn into_parts(self) -> (Buffer, Layout) {
        let layout = self.layout().clone();
        (self.buffer, layout)
    }

    /// The storage, which may hold more than this array's elements.
    #[inline]
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// Where the elements lie in the storage.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.placed().layout
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.buffer.dtype()
    }

    /// The size of each dim.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        self.layout().dims()
    }

    /// The number of dims.
    #[inline]
    pub fn rank(&self) -> usize {
        self.layout().rank()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.placed().numel
    }

    /// Whether the elements follow each other in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.placed().is_contiguous
    }

    /// Whether the elements are all of a storage that nothing else has, so that a result may take
    /// their place without keeping more alive than it needs.
    #[inline(always)]
    pub fn is_reusable(&self) -> bool {
        self.buffer.is_unique()
            && self.numel() == self.buffer.len()
            && (self.is_contiguous() || self.layout().is_dense())
    }

    /// Whether a write changes one element of this array and nothing else.
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.buffer.is_unique() && !self.layout().may_overlap()
    }

    /// The address of the first element. It may dangle if there is none.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.first().cast_const()
    }

    /// As [`Array::as_ptr`]. Only an array that [`is_writable`](Self::is_writable) may be written.
    #[inline]
    pub(crate) fn first(&self) -> *mut u8 {
        self.buffer.start().wrapping_add(self.layout().offset().wrapping_mul(self.dtype().size()))
    }

    /// The elements, if they are `T`s and contiguous.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        Some(&self.buffer.as_slice()?[self.contiguous_range()?])
    }

    /// The elements, if they are `T`s, contiguous and not shared.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Option<&mut [T]> {
        let range = self.contiguous_range()?;
        Some(&mut self.buffer.as_mut_slice()?[range])
    }

    /// The whole storage and the layout, if it holds `T`s and the array is writable.
    pub fn memory_mut<T: Element>(&mut self) -> Option<(&mut [T], &Layout)> {
        let memory: *mut [T] = self.buffer.as_mut_slice()?;
        // SAFETY: the elements are exclusively borrowed with `self`, and lie apart from the layout.
        (!self.layout().may_overlap()).then_some((unsafe { &mut *memory }, self.layout()))
    }

    #[inline]
    fn contiguous_range(&self) -> Option<std::ops::Range<usize>> {
        let len = self.numel();
        let start = if len == 0 { 0 } else { self.layout().offset() };
        self.is_contiguous().then_some(start..start + len)
    }

    /// The element at `position` of the storage, cast to `T`.
    pub fn read<T: Element>(&self, position: usize) -> T {
        with_element!(self.dtype(), S => {
            self.buffer.as_slice::<S>().expect("the array's own dtype")[position].cast()
        })
    }
}

#[cold]
fn unallocated(dtype: DType, dims: &[usize]) -> error::Error {
    let bytes = dims.iter().product::<usize>() as u128 * dtype.size() as u128;
    error!(Memory, "cannot allocate {bytes} bytes for shape {dims:?} of {dtype}")
}
