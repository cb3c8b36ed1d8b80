//! A row-sparse matrix: the gradient of a table of which only some rows were read.

use super::{Segments, weighted_sums};
use crate::array::Array;
use crate::dtype::DType;
use crate::error::Result;
use crate::ops::copy;
use crate::ops::index::{Combine, flat_nonzero, gather, scatter};
use crate::ops::reduce::{Reduction, truth};
use crate::ops::sort::{self, Places};

/// Some rows of a matrix whose others are zero. It is *coalesced* if the ids rise strictly and both
/// arrays are row-major.
#[derive(Clone)]
pub struct SparseRows {
    /// A vector of `i64`. Rows that have the same id add up.
    pub ids: Array,
    /// A matrix with a row for each id.
    pub values: Array,
}

impl SparseRows {
    /// The sum of `terms`, coalesced. There is at least one, and they are floats of one dtype. Rows
    /// that meet are added in their order, halves in `f32`.
    pub fn sum(terms: &[Self]) -> Result<Self> {
        let joined = |part: fn(&Self) -> &Array| match terms {
            [only] => Ok(part(only).clone()),
            _ => copy::cat(&Vec::from_iter(terms.iter().map(part)), 0, part(&terms[0]).dtype()),
        };
        let ids = joined(|term| &term.ids)?;
        let values = joined(|term| &term.values)?;
        let count = ids.numel();
        let order = sort::positions(&ids, 0, Places::Smallest(count))?;
        let sorted = gather(&ids, 0, &order)?;
        let sorted_ids: &[i64] = sorted.as_slice().expect("a new array of i64");
        let is_bound = |at: usize| at == 0 || at == count || sorted_ids[at] != sorted_ids[at - 1];
        let bounds = flat_nonzero(&copy::from_fn(count + 1, DType::Bool, is_bound)?)?;
        let runs = Segments::new(&bounds, &order, count)?;
        let starts = bounds.with_layout(bounds.layout().narrow(0, 0, runs.count()));
        Ok(Self {
            ids: gather(&sorted, 0, &starts)?,
            values: weighted_sums(&runs, None, &values, values.dtype())?,
        })
    }

    /// The rows of `matrix` that are not all zeros.
    pub fn nonzero(matrix: &Array) -> Result<Self> {
        let ids = flat_nonzero(&truth(Reduction::Max, matrix, &[1])?)?;
        let values = gather(matrix, 0, &by_rows(&ids, matrix.dims()[1])?)?;
        Ok(Self { ids, values })
    }

    /// The number of ids.
    pub fn count(&self) -> usize {
        self.ids.numel()
    }

    /// The same rows of another `matrix`.
    pub fn take(&self, matrix: &Array) -> Result<Array> {
        gather(matrix, 0, &self.index()?)
    }

    /// `matrix` with `values` in these rows, in place if it is writable.
    pub fn put(&self, matrix: Array, values: &Array) -> Result<Array> {
        scatter(matrix, 0, &self.index()?, values, Combine::Replace)
    }

    /// `matrix` with this one added, in place if it is writable and no half.
    pub fn add_to(&self, matrix: Array) -> Result<Array> {
        scatter(matrix, 0, &self.index()?, &self.values, Combine::Add)
    }

    /// All of a coalesced matrix that has so many `rows`.
    pub fn to_dense(&self, rows: usize) -> Result<Array> {
        let zeros = copy::full(&[rows, self.values.dims()[1]], 0.into(), self.values.dtype())?;
        self.put(zeros, &self.values)
    }

    fn index(&self) -> Result<Array> {
        by_rows(&self.ids, self.values.dims()[1])
    }
}

/// `ids` repeated along rows of `width`, which gathers and scatters take for whole rows.
fn by_rows(ids: &Array, width: usize) -> Result<Array> {
    let column = ids.layout().unsqueeze(1);
    Ok(ids.with_layout(column.broadcast_to(&[ids.numel(), width])?))
}
