//! Typed, aligned, reference-counted storage, on which tensors are copy-on-write.

use crate::dtype::{DType, complex_of, real_of};
use crate::element::Element;
use crate::layout::Placed;
use crate::memory::{self, ALIGN, Allocation, CACHED_FROM, USAGE, sanitizer, small};
use crate::{error, error::Result};
use std::ptr::NonNull;
use std::sync::atomic::{self, AtomicUsize, Ordering};

/// The allowance of a new buffer is its length over this. More would slow the many tensors that are
/// sliced and never written.
const FIRST_ALLOWANCE: usize = 64;

/// A write to a part makes more such writes likely, and allows what it left over this.
const RENEWED_ALLOWANCE: usize = 2;

/// The bit of a handle's address that says that it sees complex elements as pairs of floats, or pairs
/// of floats as complex elements.
const REINTERPRETED: usize = 1;

/// Kernels move a `Complex<f32>` as one word, so it must lie as one.
const COMPLEX_ALIGN: usize = align_of::<f64>();

/// Reference-counted elements of one dtype. Writing needs the only handle, so there are no locks.
///
/// A small buffer is one allocation, with the elements behind the header.
pub struct Buffer(NonNull<Header>);

struct Header {
    handles: AtomicUsize,
    start: NonNull<u8>,
    len: usize,
    dtype: DType,
    /// The elements that [`compact`](crate::ops::compact) may still copy out.
    allowance: AtomicUsize,
    /// `None` if the elements follow the header.
    separate: Option<Allocation>,
    /// The layout of the array that the buffer was made for, which so needs no memory of its own.
    home: Placed,
}

// SAFETY: the elements are plain data, shared handles only read them, and the count is atomic.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// `len` elements that have no values yet.
    ///
    /// # Safety
    /// The caller writes every element before any is read, or drops the buffer.
    #[inline]
    pub(crate) unsafe fn uninit(dtype: DType, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(dtype.size());
        let buffer = if bytes < CACHED_FROM && memory::user_allocator().is_none() {
            Self::with_header(dtype, len, None)
        } else {
            Allocation::new(bytes).and_then(|memory| Self::with_header(dtype, len, Some(memory)))
        };
        buffer.ok_or_else(|| error!(Memory, "cannot allocate {len} elements of {dtype}"))
    }

    /// Adopts the memory of `values`.
    pub fn from_vec<T: Element>(values: Vec<T>) -> Result<Self> {
        if T::DTYPE.is_complex() && !values.as_ptr().addr().is_multiple_of(COMPLEX_ALIGN) {
            return Self::from_slice(&values);
        }
        Self::with_header(T::DTYPE, values.len(), Some(Allocation::from_vec(values)))
            .ok_or_else(|| error!(Memory, "out of memory"))
    }

    /// A copy of `values`.
    pub fn from_slice<T: Element>(values: &[T]) -> Result<Self> {
        // SAFETY: the copy fills the new buffer, which has the length and type of `values`.
        unsafe {
            let buffer = Self::uninit(T::DTYPE, values.len())?;
            buffer.start().cast::<T>().copy_from_nonoverlapping(values.as_ptr(), values.len());
            Ok(buffer)
        }
    }

    #[inline]
    fn with_header(dtype: DType, len: usize, separate: Option<Allocation>) -> Option<Self> {
        let bytes = len * dtype.size();
        // SAFETY: the block holds at least a header. Where the elements follow it, there is room
        // for them and for the padding up to the next aligned address.
        unsafe {
            let header = small::take(block_size(bytes, &separate))?;
            let start = separate.as_ref().map(|memory| memory.start).unwrap_or_else(|| {
                let end = header.add(size_of::<Header>());
                let padding = end.addr().get().wrapping_neg() % ALIGN;
                sanitizer::confine(end.as_ptr(), ALIGN + bytes, padding..padding + bytes);
                end.add(padding)
            });
            let header = header.cast();
            let handles = AtomicUsize::new(1);
            let allowance = AtomicUsize::new(len / FIRST_ALLOWANCE);
            let home = Placed::default();
            header.write(Header { handles, start, len, dtype, allowance, separate, home });
            USAGE.count_allocated(bytes);
            Some(Self(header))
        }
    }

    /// The same memory, with complex elements as pairs of floats, or pairs of `f32` or `f64` as complex
    /// elements. It stays one buffer, whose handles are counted together. The buffer comes back as the
    /// error if it is of another dtype, or is not aligned for that.
    pub(crate) fn reinterpret(self) -> Result<Self, Self> {
        let is_pairable = matches!(self.dtype(), DType::F32 | DType::F64)
            && self.start().addr().is_multiple_of(COMPLEX_ALIGN);
        if !(is_pairable || self.dtype().is_complex()) {
            return Err(self);
        }
        let address = self.0.as_ptr().map_addr(|address| address ^ REINTERPRETED);
        std::mem::forget(self);
        Ok(Self(NonNull::new(address).expect("a header's address has higher bits")))
    }

    #[inline(always)]
    fn is_reinterpreted(&self) -> bool {
        self.0.addr().get() & REINTERPRETED != 0
    }

    #[inline(always)]
    fn header_ptr(&self) -> *mut Header {
        self.0.as_ptr().map_addr(|address| address & !REINTERPRETED)
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header lives as long as any handle.
        unsafe { &*self.header_ptr() }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        match self.header().dtype {
            made if !self.is_reinterpreted() => made,
            made if made.is_complex() => real_of(made),
            made => complex_of(made),
        }
    }

    /// The number of elements.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "nothing asks")]
    pub fn len(&self) -> usize {
        match self.header().len {
            made if !self.is_reinterpreted() => made,
            made if self.header().dtype.is_complex() => made * 2,
            made => made / 2,
        }
    }

    /// Whether this is the only handle.
    #[inline]
    pub fn is_unique(&self) -> bool {
        self.header().handles.load(Ordering::Acquire) == 1
    }

    /// Renews the allowance for [`compact`](crate::ops::compact) copies, after a write to so many
    /// elements. If that is all, the buffer is as new.
    #[inline]
    pub fn note_write(&self, written: usize) {
        let renewed = self.len().saturating_sub(written) / RENEWED_ALLOWANCE;
        self.header().allowance.store(renewed.max(self.len() / FIRST_ALLOWANCE), Ordering::Relaxed);
    }

    /// Takes `len` elements from the allowance, unless that has fewer.
    pub(crate) fn spend_allowance(&self, len: usize) -> bool {
        let spend = |left: usize| left.checked_sub(len);
        self.header().allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok()
    }

    #[inline]
    pub(crate) fn home(&self) -> &Placed {
        &self.header().home
    }

    /// The home layout, if this is the only handle, so that no array is using it.
    #[inline]
    pub(crate) fn home_mut(&mut self) -> Option<&mut Placed> {
        // SAFETY: the only handle is borrowed.
        if self.is_unique() { Some(unsafe { &mut (*self.header_ptr()).home }) } else { None }
    }

    /// The address of the first element. Only the only handle may write through it.
    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.header().start.as_ptr()
    }

    /// The elements, if they are `T`s.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        // SAFETY: the buffer holds `len` initialised `T`s, and nobody writes while it is borrowed.
        let slice = || unsafe { std::slice::from_raw_parts(self.start().cast(), self.len()) };
        (self.dtype() == T::DTYPE).then(slice)
    }

    /// The elements, if they are `T`s and this is the only handle.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Option<&mut [T]> {
        // SAFETY: the buffer holds `len` initialised `T`s, and its only handle is borrowed.
        let slice = || unsafe { std::slice::from_raw_parts_mut(self.start().cast(), self.len()) };
        (self.dtype() == T::DTYPE && self.is_unique()).then(slice)
    }

    /// The adopted `Vec` back, if this is its only handle and its elements are `T`s.
    pub fn try_into_vec<T: Element>(self) -> Result<Vec<T>, Self> {
        if self.dtype() != T::DTYPE || !self.is_unique() || self.is_reinterpreted() {
            return Err(self);
        }
        // SAFETY: this is the only handle, and it is dropped unread once the memory is taken.
        let taken = unsafe {
            let Header { separate, len, .. } = &mut *self.header_ptr();
            separate.as_mut().and_then(|memory| memory.take_vec(*len))
        };
        taken.ok_or(self)
    }
}

/// Aligning by hand is several times quicker than asking the system allocator for it.
#[inline]
fn block_size(bytes: usize, separate: &Option<Allocation>) -> usize {
    const { assert!(align_of::<Header>() <= small::ALIGN) };
    size_of::<Header>() + if separate.is_some() { 0 } else { ALIGN + bytes }
}

impl Clone for Buffer {
    #[inline]
    fn clone(&self) -> Self {
        // Only leaked handles can get the count this high; wrapping would free memory in use.
        if self.header().handles.fetch_add(1, Ordering::Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl Drop for Buffer {
    #[inline(never)] // Or every path that unwinds past an array would hold a copy.
    fn drop(&mut self) {
        if !self.is_unique() {
            if self.header().handles.fetch_sub(1, Ordering::Release) != 1 {
                return;
            }
            atomic::fence(Ordering::Acquire);
        }
        // SAFETY: this was the last handle, and the size is the one of `with_header`.
        unsafe {
            let Header { len, dtype, separate, .. } = self.header();
            let bytes = len * dtype.size();
            let size = block_size(bytes, separate);
            USAGE.count_freed(bytes);
            self.header_ptr().drop_in_place();
            small::give(NonNull::new_unchecked(self.header_ptr().cast()), size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_of_every_size_are_aligned() {
        for len in [0, 1, 17, CACHED_FROM - 1, CACHED_FROM, 3 << 20] {
            let buffer = Buffer::from_slice(&vec![7u8; len]).unwrap();
            assert_eq!(buffer.start().addr() % ALIGN, 0);
            assert!(buffer.as_slice::<u8>().unwrap().iter().all(|&x| x == 7));
        }
    }

    #[test]
    fn only_the_only_handle_writes() {
        let mut buffer = Buffer::from_slice(&[1.0f32]).unwrap();
        let other = buffer.clone();
        assert!(buffer.as_mut_slice::<f32>().is_none());
        drop(other);
        assert!(buffer.as_mut_slice::<i32>().is_none() && buffer.as_mut_slice::<f32>().is_some());
    }

    #[test]
    fn an_adopted_vec_comes_back_as_it_was() {
        let mut values = Vec::with_capacity(10);
        values.extend([1i16, 2, 3]);
        let address = values.as_ptr();
        let back = Buffer::from_vec(values).unwrap().try_into_vec::<i16>().ok().unwrap();
        assert_eq!(back.as_ptr(), address);
        assert_eq!(back.capacity(), 10);
        assert_eq!(back, [1, 2, 3]);
        assert!(Buffer::from_slice(&[1i16]).unwrap().try_into_vec::<i16>().is_err());
    }

    #[test]
    #[cfg(address_sanitizer)]
    fn the_byte_after_a_buffer_is_out_of_bounds() {
        use sanitizer::is_open;
        // Lengths that shrink get reused memory that is longer than they are.
        for len in [3 << 20, CACHED_FROM + 9, CACHED_FROM + 1, CACHED_FROM - 1, 64, 13, 1] {
            let buffer = Buffer::from_slice(&vec![0u8; len]).unwrap();
            let start = buffer.start();
            assert!(is_open(start, 0) && is_open(start, len - 1) && !is_open(start, len));
        }
    }

    #[test]
    #[cfg(address_sanitizer)]
    fn memory_that_is_kept_for_reuse_is_out_of_bounds() {
        // Of a size class that no other test asks for, so that none takes it meanwhile.
        let start = Buffer::from_slice(&vec![0u8; 200 << 20]).unwrap().start();
        assert!(!sanitizer::is_open(start, 0));
    }
}
