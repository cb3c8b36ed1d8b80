//! The memory of one operand of the driver, and the type as which the inner loop sees it.

use super::run::MAX_INPUTS;
use super::tile::Transfer;
use crate::dtype::DType;
use crate::layout::Layout;

/// The output and the inputs.
pub(super) const MAX_OPERANDS: usize = MAX_INPUTS + 1;

/// The memory of the output or of an input, and how the inner loop sees it.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(super) start: *mut u8,
    pub(super) dims: &'a [usize],
    pub(super) strides: &'a [usize],
    /// The bytes of an element in memory, and in the inner loop.
    pub(super) size: usize,
    pub(super) loop_size: usize,
    pub(super) transfer: Transfer,
    /// Whether the inner loop reads it, as it does every input.
    pub(super) is_read: bool,
    /// The length of the groups that it does so in, through [`write_groups`](super::write_groups).
    /// It is 0 for a loop that takes whole runs.
    pub(super) group: usize,
}

// SAFETY: inputs are only read, and threads write different tiles of the output.
unsafe impl Sync for Operand<'_> {}

impl<'a> Operand<'a> {
    /// Elements of any `Copy` type of `size` bytes in `memory`. As the output, they reach the loop
    /// with the values that they had, unless they are [`write_only`](Self::write_only).
    #[inline]
    pub fn opaque(memory: *const u8, layout: &'a Layout, size: usize) -> Self {
        Self {
            start: memory.cast_mut().wrapping_add(layout.offset().wrapping_mul(size)),
            dims: layout.dims(),
            strides: layout.strides(),
            size,
            loop_size: size,
            transfer: Transfer::Opaque,
            is_read: true,
            group: 0,
        }
    }

    /// An output whose earlier values the loop has no use for.
    #[inline]
    pub fn write_only(self) -> Self {
        Self { is_read: false, ..self }
    }

    /// The size of each dim.
    pub fn dims(&self) -> &'a [usize] {
        self.dims
    }

    /// The bytes of an element in memory.
    pub fn size(&self) -> usize {
        self.size
    }

    /// An input of `dtype` in `memory`, which the loop reads as `wanted`.
    #[inline]
    pub fn input(memory: *const u8, layout: &'a Layout, dtype: DType, wanted: DType) -> Self {
        let transfer = Transfer::between(dtype, wanted);
        Self { loop_size: wanted.size(), transfer, ..Self::opaque(memory, layout, dtype.size()) }
    }

    /// An output of `dtype` in `memory`, which the loop writes as `written`.
    #[inline]
    pub fn output(memory: *mut u8, layout: &'a Layout, dtype: DType, written: DType) -> Self {
        let loop_size = written.size();
        let transfer = Transfer::between(written, dtype);
        Self { loop_size, transfer, ..Self::opaque(memory, layout, dtype.size()).write_only() }
    }

    /// One element of the loop's own type.
    #[inline]
    pub fn single(element: *const u8, dtype: DType) -> Self {
        Self {
            start: element.cast_mut(),
            dims: &[],
            strides: &[],
            size: dtype.size(),
            loop_size: dtype.size(),
            transfer: Transfer::Numbers,
            is_read: true,
            group: 0,
        }
    }
}
