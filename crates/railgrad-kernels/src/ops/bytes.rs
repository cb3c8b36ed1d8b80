//! Elements as the bytes that files hold.

use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::{DType, Kind, kind, real_of};
use crate::error::Result;
use std::io::Read;

/// Bytes that are cleared, read and put right at a time: few enough to stay in the cache between
/// those steps, and enough to hide the cost of a system call. A multiple of every element's size.
const STEP: usize = 256 << 10;

/// The order of the bytes of an element.
#[derive(Clone, Copy, PartialEq)]
pub enum ByteOrder {
    /// The least significant byte is first.
    Little,
    /// The most significant byte is first.
    Big,
}

/// Reads `len` elements straight into a new buffer. Any byte but 0 is a true `bool`.
pub fn read(reader: &mut dyn Read, dtype: DType, len: usize, order: ByteOrder) -> Result<Buffer> {
    // SAFETY: the loop writes every byte and leaves only valid elements, or the buffer is dropped.
    let buffer = unsafe { Buffer::uninit(dtype, len)? };
    let total = len * dtype.size();
    for start in (0..total).step_by(STEP) {
        let count = STEP.min(total - start);
        // SAFETY: the range lies in the buffer, which nobody else holds, and is initialised first.
        let bytes = unsafe {
            let first = buffer.start().add(start);
            first.write_bytes(0, count);
            std::slice::from_raw_parts_mut(first, count)
        };
        reader.read_exact(bytes)?;
        match kind(dtype) {
            Kind::Bool => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
            Kind::Unsigned | Kind::Signed | Kind::Float(_) | Kind::Complex(_) => {
                if (order == ByteOrder::Big) != cfg!(target_endian = "big") {
                    bytes.chunks_exact_mut(real_of(dtype).size()).for_each(<[u8]>::reverse);
                }
            }
        }
    }
    Ok(buffer)
}

/// The elements' memory, if they are contiguous.
pub fn of(array: &Array) -> Option<&[u8]> {
    let len = array.numel().checked_mul(array.dtype().size())?;
    if len == 0 {
        return Some(&[]);
    }
    // SAFETY: a contiguous array's elements are `len` initialised bytes of its buffer, and nobody
    // writes them while it is borrowed.
    array
        .layout()
        .is_contiguous()
        .then(|| unsafe { std::slice::from_raw_parts(array.as_ptr(), len) })
}
