//! A flat array that grows by whole arrays, each copied once, straight to its place.

use super::copy::copy_to;
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::{DType, promote};
use crate::error::Result;
use crate::layout::Layout;

/// The elements that have been pushed so far, in their common dtype.
pub struct Appender {
    /// Only the first `len` elements have values. It comes with the first push, which tells the dtype.
    buffer: Option<Buffer>,
    len: usize,
    expected: usize,
}

impl Appender {
    /// Nothing is copied twice if exactly `expected` elements of one dtype follow.
    pub fn new(expected: usize) -> Self {
        Self { buffer: None, len: 0, expected }
    }

    /// The number of elements so far.
    pub fn count(&self) -> usize {
        self.len
    }

    /// Appends the elements of `array` in row-major order.
    pub fn push(&mut self, array: &Array) -> Result<()> {
        let needed = self.len.saturating_add(array.numel());
        let (dtype, room) = match &self.buffer {
            Some(buffer) => (promote(buffer.dtype(), array.dtype())?, buffer.len()),
            None => (array.dtype(), self.expected),
        };
        let room = if needed > room { needed.max(room.saturating_mul(2)) } else { room };
        let region = Layout::contiguous(array.dims())?.shifted(self.len);
        let memory = self.resize(dtype, room)?.start();
        // SAFETY: the region lies below `room`, in a buffer that nothing else has.
        unsafe { copy_to(array, memory, dtype, &region, false) };
        self.len = needed;
        Ok(())
    }

    /// The elements in one dim; `f32` if nothing was pushed.
    pub fn finish(mut self) -> Result<Array> {
        let dtype = self.buffer.as_ref().map_or(DType::F32, Buffer::dtype);
        let len = self.len;
        Array::from_buffer(self.resize(dtype, len)?.clone(), &[len])
    }

    /// Moves the elements to a buffer of `room`, which is at least `len`, unless they are in one.
    fn resize(&mut self, dtype: DType, room: usize) -> Result<&Buffer> {
        if self.buffer.as_ref().is_none_or(|buffer| (buffer.dtype(), buffer.len()) != (dtype, room))
        {
            let filled = Layout::contiguous(&[self.len])?;
            // SAFETY: the first `len` elements are copied over, and no others are ever read: the
            // buffer leaves this type only once it is exactly that long.
            unsafe {
                let buffer = Buffer::uninit(dtype, room)?;
                if let Some(old) = self.buffer.take() {
                    copy_to(
                        &Array::new(old, filled.clone()),
                        buffer.start(),
                        dtype,
                        &filled,
                        false,
                    );
                }
                self.buffer = Some(buffer);
            }
        }
        Ok(self.buffer.as_ref().expect("set above"))
    }
}
