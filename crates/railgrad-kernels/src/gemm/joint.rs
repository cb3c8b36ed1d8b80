//! Products of one A with several prepacked matrices, which the threads share as if they were one.

use super::batch::Batch;
use super::partition::{Grid, Task};
use super::plan::Plan;
use super::product::{Format, Product};
use super::store::Store;
use super::{PackedMatrix, check_dtypes, check_epilogue, result_dims, split_k};
use crate::array::Array;
use crate::dtype::DType;
use crate::epilogue::Epilogue;
use crate::error::Result;
use crate::layout::Layout;
use crate::threads::{num_threads, try_for_each};
use smallvec::SmallVec;

/// One for each product.
type Each<T> = SmallVec<[T; 4]>;

/// One product, and where its columns start among those of all.
struct Part {
    product: Product,
    plan: Plan<f32>,
    store: Store<'static>,
    first: usize,
}

/// The results of [`matmul_with`](super::matmul_with) for each of the `products`, to the bit, from one
/// fork. It is `None` unless A is one contiguous matrix of `f32`, each B lies in panels, no K is split
/// and there is no residual.
pub fn matmul_many(
    a: &Array,
    products: &[(&PackedMatrix, Epilogue)],
) -> Result<Option<impl Iterator<Item = Array> + use<>>> {
    if a.dtype() != DType::F32 || !a.is_contiguous() || a.numel() == 0 {
        return Ok(None);
    }
    let mut results = Each::new();
    let mut parts = Each::new();
    let mut columns = 0;
    for (matrix, epilogue) in products {
        check_dtypes(a.dtype(), matrix.dtype())?;
        let dims = result_dims(a.dims(), &[matrix.k(), matrix.n()])?;
        check_epilogue(epilogue, a.dtype(), &dims)?;
        if matrix.format != Format::Panels || epilogue.residual.is_some() {
            return Ok(None);
        }
        // SAFETY: the tasks write all of it, or else it is dropped.
        let c = unsafe { Array::uninit(a.dtype(), Layout::contiguous(&dims)?)? };
        let mut batch = Batch::new(a, &matrix.elements, epilogue.bias, &c);
        matrix.describe(&mut batch.first);
        let product = batch.first;
        let plan = Plan::new(&product);
        if batch.count() > 1 || split_k::parts(&batch, &plan.strategy) > 1 {
            return Ok(None);
        }
        let store = Store::new(&c, None, epilogue.activation);
        parts.push(Part { product, plan, store, first: columns });
        // Cuts are at multiples of NR, so each falls at the start of a panel.
        columns += product.n.next_multiple_of(plan.registers.nr);
        results.push(c);
    }
    let Some(Part { product, plan, .. }) = parts.first() else { return Ok(None) };
    let joined = Product { n: columns, ..*product };
    let axes = plan.axes(&joined);
    let grid = Grid::new(&joined, 1, axes, num_threads());
    try_for_each(grid.tasks(), |nth| {
        let Task { m, n, .. } = grid.task(nth, &joined, 1, axes);
        for Part { product, plan, store, first } in &parts {
            let own = n.start.saturating_sub(*first)..n.end.saturating_sub(*first).min(product.n);
            if !own.is_empty() {
                // SAFETY: a block of a valid product, which no other task has.
                unsafe { plan.multiply_with(&product.block(0..1, m.clone(), own), store)? };
            }
        }
        Ok(())
    })?;
    Ok(Some(results.into_iter()))
}
