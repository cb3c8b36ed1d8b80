//! The gradient that a leaf holds: all of it, or the rows of a table that lookups have read.
//!
//! Rows are held for a dense lookup too, while they are few, which spares an optimizer the table of
//! zeros around them. Only `SparseAdam` and `Param::sparse_grad` tell the two kinds apart.

use super::{Gradient, Signature, accumulate};
use crate::Tensor;
use crate::backend::sparse::SparseRows;
use crate::backend::{DType, Result, copy};

/// What backward passes have left on a leaf.
#[derive(Default)]
pub(crate) enum Held {
    #[default]
    Nothing,
    Whole(Tensor),
    Rows(RowSum),
}

/// A sum of row-sparse terms. It is coalesced when it is read, or has doubled.
pub(crate) struct RowSum {
    /// At least one.
    terms: Vec<SparseRows>,
    is_coalesced: bool,
    /// The ids in all terms.
    count: usize,
    /// The rows of the table.
    height: usize,
    /// Whether every lookup asked for a sparse gradient.
    pub is_sparse: bool,
    /// The whole of it, once that has been read. Reading must not change how it is stepped.
    dense: Option<Tensor>,
}

impl RowSum {
    /// The sum of `terms`, of which there is at least one, in a table of `height` rows.
    pub fn new(terms: Vec<SparseRows>, height: usize, is_sparse: bool) -> Self {
        let count = terms.iter().map(SparseRows::count).sum();
        Self { terms, is_coalesced: false, count, height, is_sparse, dense: None }
    }

    pub fn coalesced(&mut self) -> Result<&SparseRows> {
        if !self.is_coalesced {
            self.terms = vec![SparseRows::sum(&self.terms)?];
            self.count = self.terms[0].count();
            self.is_coalesced = true;
        }
        Ok(&self.terms[0])
    }

    pub fn dense(&mut self) -> Result<Tensor> {
        if let Some(dense) = &self.dense {
            return Ok(dense.clone());
        }
        let height = self.height;
        let dense = Tensor::from_array(self.coalesced()?.to_dense(height)?);
        Ok(self.dense.insert(dense).clone())
    }

    /// What a hook has made of this gradient: its own rows, and any other of `dense` that is not zero.
    pub(super) fn replaced(mut self, dense: &Tensor) -> Result<Self> {
        if dense.numel() == 0 {
            return Ok(self);
        }
        let SparseRows { ids, values } = self.coalesced()?.clone();
        let values = copy::full(values.dims(), 0.into(), values.dtype())?;
        let terms = vec![SparseRows { ids, values }, SparseRows::nonzero(dense.array())?];
        Ok(Self::new(terms, self.height, self.is_sparse))
    }

    fn add(&mut self, other: Self) -> Result<()> {
        self.terms.extend(other.terms);
        self.count += other.count;
        self.is_sparse &= other.is_sparse;
        self.is_coalesced = false;
        self.dense = None;
        // So any number of passes takes time by their ids, and memory by the distinct ones.
        if self.count > 2 * self.terms[0].count() {
            self.coalesced()?;
        }
        Ok(())
    }
}

impl Held {
    pub fn is_some(&self) -> bool {
        !matches!(self, Self::Nothing)
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self, Self::Rows(rows) if rows.is_sparse)
    }

    /// The gradient of every element.
    pub fn dense(&mut self) -> Result<Option<Tensor>> {
        match self {
            Self::Nothing => Ok(None),
            Self::Whole(grad) => Ok(Some(grad.clone())),
            Self::Rows(rows) => rows.dense().map(Some),
        }
    }

    /// The coalesced rows, if the gradient is sparse.
    pub fn sparse(&mut self) -> Result<Option<SparseRows>> {
        match self {
            Self::Rows(rows) if rows.is_sparse => rows.coalesced().cloned().map(Some),
            _ => Ok(None),
        }
    }

    /// The elements that are stored, each once. All others are zero.
    pub fn stored(&mut self) -> Result<Option<Tensor>> {
        match self {
            Self::Rows(rows) => Ok(Some(Tensor::from_array(rows.coalesced()?.values.clone()))),
            _ => self.dense(),
        }
    }

    /// Changes those elements. `change` keeps their shape, and would leave a zero as it is.
    pub fn change_stored(&mut self, change: impl FnOnce(&mut Tensor)) -> Result<()> {
        match self {
            Self::Nothing => {}
            Self::Whole(grad) => change(grad),
            Self::Rows(rows) => {
                let mut values = Tensor::from_array(rows.coalesced()?.values.clone());
                change(&mut values);
                rows.terms[0].values = values.into_array();
                rows.dense = None;
            }
        }
        Ok(())
    }

    /// The same gradient in another float dtype.
    pub fn cast(mut self, dtype: DType) -> Result<Self> {
        match &mut self {
            Self::Nothing => {}
            Self::Whole(grad) => *grad = super::cast(grad, dtype)?,
            Self::Rows(rows) => {
                for term in &mut rows.terms {
                    term.values = copy::cast(&term.values, dtype)?;
                }
                rows.dense = None;
            }
        }
        Ok(self)
    }

    /// Adds the gradient of every element of a leaf with the signature `of`.
    pub(super) fn add_whole(&mut self, grad: Tensor, of: &Signature) -> Result<()> {
        let mut total = match std::mem::take(self) {
            Self::Nothing => None,
            Self::Whole(total) => Some(total),
            Self::Rows(mut rows) => Some(rows.dense()?),
        };
        accumulate(&mut total, Gradient::Whole(grad), of)?;
        *self = total.into();
        Ok(())
    }

    pub(super) fn add_rows(&mut self, mut rows: RowSum) -> Result<()> {
        *self = match std::mem::take(self) {
            Self::Nothing => Self::Rows(rows),
            Self::Whole(total) => {
                Self::Whole(Tensor::from_array(rows.coalesced()?.add_to(total.into_array())?))
            }
            Self::Rows(mut total) => {
                total.add(rows)?;
                let is_crowded = !total.is_sparse && total.count > total.height / 2;
                if is_crowded { Self::Whole(total.dense()?) } else { Self::Rows(total) }
            }
        };
        Ok(())
    }
}

impl From<Option<Tensor>> for Held {
    fn from(grad: Option<Tensor>) -> Self {
        grad.map_or(Self::Nothing, Self::Whole)
    }
}
