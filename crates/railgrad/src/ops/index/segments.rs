//! Weighted sums of a table's rows by segments, on the graph.
//!
//! Those sums and the dot products of [`row_products`] are each other's derivatives, so no derivative
//! of any order stores a row for each entry.

use crate::Tensor;
use crate::autograd::Save::{InputFor, Value};
use crate::autograd::record_many;
use crate::backend::sparse::{self, Segments};
use crate::backend::{DType, Result};
use crate::failure::Outcome;

/// For each segment, the sum of its rows of `table`, each times its entry's weight if there are any.
#[track_caller]
pub(crate) fn weighted_sums(
    name: &'static str,
    segments: &Segments,
    weights: Option<&Tensor>,
    table: &Tensor,
    dtype: DType,
) -> Result<Tensor> {
    let sums = sparse::weighted_sums(segments, weights.map(Tensor::array), table.array(), dtype)?;
    let row_count = segments.row_count();
    let is_weighted = weights.is_some();
    let table_dtype = table.dtype();
    let absent = Tensor::placeholder();
    let inputs = [weights.unwrap_or(&absent), table];
    let saves = [InputFor(0, 1), InputFor(1, 0), Value(segments.offsets()), Value(segments.rows())];
    Ok(record_many(
        name,
        inputs,
        sums,
        saves,
        move |grad, [weights, table, offsets, rows], needs| {
            let segments =
                Segments::new(offsets.array(), rows.array(), row_count).or_panic_in(name);
            let weights = is_weighted.then_some(&weights);
            let of_weights = needs[0].then(|| row_products(name, &segments, &grad, &table));
            let of_table = needs[1].then(|| spread(name, &segments, weights, &grad, table_dtype));
            [of_weights, of_table].map(|grad| grad.transpose().or_panic_in(name))
        },
    ))
}

/// The transpose of [`weighted_sums`]: each row gets the weighted `sums` of the segments that name it.
fn spread(
    name: &'static str,
    segments: &Segments,
    weights: Option<&Tensor>,
    sums: &Tensor,
    dtype: DType,
) -> Result<Tensor> {
    let (transposed, origins) = segments.transposed()?;
    let weights = weights.map(|weights| weights.index_select(0, &Tensor::from_array(origins)));
    weighted_sums(name, &transposed, weights.as_ref(), sums, dtype)
}

/// For each entry, the dot product of its row of `table` with its segment's row of `left`.
pub(crate) fn row_products(
    name: &'static str,
    segments: &Segments,
    left: &Tensor,
    table: &Tensor,
) -> Result<Tensor> {
    let dtype = left.dtype();
    let products = sparse::row_products(segments, left.array(), table.array(), dtype)?;
    let row_count = segments.row_count();
    let saves = [InputFor(0, 1), InputFor(1, 0), Value(segments.offsets()), Value(segments.rows())];
    Ok(record_many(
        name,
        [left, table],
        products,
        saves,
        move |grad, [left, table, offsets, rows], needs| {
            let segments =
                Segments::new(offsets.array(), rows.array(), row_count).or_panic_in(name);
            let of_left =
                needs[0].then(|| weighted_sums(name, &segments, Some(&grad), &table, dtype));
            let of_table = needs[1].then(|| spread(name, &segments, Some(&grad), &left, dtype));
            [of_left, of_table].map(|grad| grad.transpose().or_panic_in(name))
        },
    ))
}
