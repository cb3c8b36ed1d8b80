//! Reading elements at indices.

use super::cell::with_copy;
use super::indexed::{Indexing, Owned, check_shape};
use super::nest::{Nest, Offsets};
use crate::array::Array;
use crate::error::Result;
use crate::layout::Layout;

/// For each `i64` in `index`, the element of `source` at the same place but for that step of `dim`.
/// The result is row-major. Where `index` is broadcast along the last dims, whole rows are copied.
pub fn gather(source: &Array, dim: usize, index: &Array) -> Result<Array> {
    check_shape(source, dim, index)?;
    // SAFETY: the nest covers it. A run is left unfinished only if `finish` fails, which drops it.
    let gathered = unsafe { Array::uninit(source.dtype(), Layout::contiguous(index.dims())?) }?;
    if gathered.numel() > 0 {
        let size = source.dtype().size();
        let indexing = Indexing::new(source, dim, index, &gathered);
        let nest = Nest::new((0..index.rank()).rev().map(|dim| indexing.axis(dim)), size);
        // SAFETY: the shapes are checked, and each cell of the new array lies in one run.
        with_copy!(nest.cell * size, copy => nest.in_parallel(&unsafe {
            indexing.mover::<true, _>(&nest, Offsets::default(), Owned::ALL, copy)
        }));
        indexing.finish()?;
    }
    Ok(gathered)
}
