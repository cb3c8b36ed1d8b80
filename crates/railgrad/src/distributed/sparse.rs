//! The mean over the ranks of a gradient that is row-sparse.

use super::reduce::{ReduceOp, all_reduce};
use super::world::World;
use crate::Tensor;
use crate::autograd::{Held, RowSum};
use crate::backend::dtype::computing;
use crate::backend::sparse::SparseRows;
use crate::backend::{Result, copy};
use crate::nn::Param;

/// The mean of the gradients of a `table`, weighted by the `samples`. Only rows travel, unless some rank's
/// gradient is dense.
#[track_caller]
pub(super) fn average(world: &World, table: &Param, samples: usize) -> Result<Held> {
    let signature = table.signature();
    let has_grad = samples > 0 && table.with_grad(|grad, _| grad.is_some());
    let rows = table.with_grad(|grad, _| grad.sparse())?.filter(|_| has_grad);
    let is_dense = has_grad && rows.is_none();
    let all =
        world.gather_words("the kind of a table's gradient", [samples as u64, is_dense.into()])?;
    if all.iter().any(|words| words[1] != 0) {
        let own = match table.grad() {
            Some(grad) => copy::contiguous(grad.array(), signature.dtype),
            None => copy::full(&signature.dims, 0.into(), signature.dtype),
        }?;
        let call = "a table's gradient";
        let mean =
            world.progress.run(move |link| all_reduce(link, call, own, ReduceOp::Mean, samples))?;
        return Ok(Held::Whole(Tensor::from_array(mean)));
    }
    let share = samples as f64 / all.iter().map(|words| words[0] as f64).sum::<f64>();
    let wide = computing(signature.dtype)?;
    let own = rows.map(|SparseRows { ids, values }| {
        [Tensor::from_array(ids), Tensor::from_array(values).to_dtype(wide) * share]
    });
    let parts = world.spread("the rows of a table's gradient".into(), own.into_iter().flatten())?;
    let term = |[ids, values]: &[Tensor; 2]| SparseRows {
        ids: ids.array().clone(),
        values: values.array().clone(),
    };
    let terms = Vec::from_iter(parts.as_chunks().0.iter().map(term));
    if terms.is_empty() {
        return Ok(Held::Nothing);
    }
    let mean = RowSum::new(vec![SparseRows::sum(&terms)?], signature.dims[0], true);
    Held::Rows(mean).cast(signature.dtype)
}
