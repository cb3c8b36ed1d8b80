//! The step of just those rows of a table that have a gradient.

use super::slot::History;
use crate::Tensor;
use crate::backend::optim::make_writable;
use crate::backend::sparse::SparseRows;
use crate::backend::{Array, Result};
use crate::failure::Outcome;

/// Copies of those rows and of their history. They take an ordinary step, and are then put back.
pub(super) struct Excerpt {
    pub grad: SparseRows,
    pub value: Tensor,
    pub history: History,
}

impl Excerpt {
    /// It also makes `table` and its `history` writable, so that putting the rows back copies nothing.
    #[track_caller]
    pub fn take(grad: SparseRows, table: &mut Tensor, history: &mut History) -> Result<Self> {
        make_writable(table.array_mut(), history.arrays_mut())?;
        let value = Tensor::from_array(grad.take(table.array())?);
        let mut history = history.clone();
        for array in history.arrays_mut() {
            *array = grad.take(array)?;
        }
        if !history.has_current_master(&value) {
            history.master = history.current_master(&value)?;
        }
        Ok(Self { grad, value, history })
    }

    pub fn put_back(mut self, table: &mut Tensor, history: &mut History) {
        let put = |whole: &mut Array, rows: &Array| {
            let target = std::mem::replace(whole, rows.clone());
            *whole = self.grad.put(target, rows).or_panic();
        };
        put(table.array_mut(), self.value.array());
        for (whole, rows) in history.arrays_mut().zip(self.history.arrays_mut()) {
            put(whole, rows);
        }
    }
}
