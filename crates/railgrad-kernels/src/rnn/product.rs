//! The product by the recurrent weights: planned and packed once, and then run on a block of each step.

use crate::buffer::Buffer;
use crate::error::Result;
use crate::gemm::kernels;
use crate::gemm::plan::Plan;
use crate::gemm::product::{Extent, Format, Matrix, Product};
use crate::number::Float;
use crate::threads::for_each_range;
use std::ops::Range;

/// The weights that are worth a task of packing.
const PACKED_PER_TASK: usize = 1 << 14;

/// One plan serves every block of every step, so no sum depends on how the work is cut.
pub(super) struct StepProduct<T: 'static> {
    plan: Plan<T>,
    /// That of a step which every sequence has, at the first row of each matrix.
    whole: Product,
    /// What B points into, if it is packed.
    _panels: Option<Buffer>,
}

impl<T: Float> StepProduct<T> {
    /// # Safety
    /// No size is 0. B is strided, can be read, and holds `T` or, for `f32`, halves.
    pub(super) unsafe fn new(mut whole: Product, packs: bool) -> Result<Self> {
        // SAFETY: the caller's promise.
        let panels = packs.then(|| unsafe { pack::<T>(&mut whole) }).transpose()?;
        Ok(Self { plan: Plan::new(&whole), whole, _panels: panels })
    }

    /// Multiplies `rows` of A into some `units` of the rows of C from `first` on.
    ///
    /// # Safety
    /// Those are no more rows than were planned for, and make a product that suits
    /// [`Plan::multiply`]. The units start at a panel.
    pub(super) unsafe fn multiply(
        &self,
        rows: Range<usize>,
        first: usize,
        units: Range<usize>,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let block = self.whole.block(0..self.whole.batch, first..first + rows.len(), units);
        let a = self.whole.a.starting_at(0, rows.start, 0);
        // SAFETY: the caller's promise.
        unsafe { self.plan.multiply(&Product { a, ..block }) }
    }
}

/// Copies B into panels of `T`, and makes the product read those.
///
/// # Safety
/// As for [`StepProduct::new`].
unsafe fn pack<T: Float>(product: &mut Product) -> Result<Buffer> {
    let Product { batch, n, k, b, .. } = *product;
    let kernels = kernels::current::<T>();
    let nr = kernels.registers().nr;
    let per_matrix = n.div_ceil(nr);
    // SAFETY: every panel is written below.
    let buffer = unsafe { Buffer::uninit(T::DTYPE, batch * per_matrix * k * nr)? };
    let panels = Matrix::panels(buffer.start().cast::<T>(), k, n, nr);
    for_each_range(batch * per_matrix, PACKED_PER_TASK / (k * nr), |range| {
        for panel in range {
            let nth = panel / per_matrix;
            let col = panel % per_matrix * nr;
            let extent = Extent { batch: 1, rows: k, cols: nr.min(n - col) };
            let to = panels.starting_at(nth, 0, col);
            // SAFETY: those columns are in B, and the panel is this task's.
            unsafe {
                // GEMV reads whole panels.
                if extent.cols < nr {
                    to.start.cast::<T>().write_bytes(0, k * nr);
                }
                kernels.pack(extent, &b.starting_at(nth, 0, col), &to);
            }
        }
    });
    product.b = panels;
    product.b_format = Format::Panels;
    Ok(buffer)
}
