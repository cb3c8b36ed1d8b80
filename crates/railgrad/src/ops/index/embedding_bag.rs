//! Sums, means and maxima of bags of a table's rows.

use super::embedding::look_up;
use super::segments::weighted_sums;
use crate::args::wrap;
use crate::backend::dtype::computing;
use crate::backend::sparse::{Segments, largest_rows};
use crate::backend::{DType, Result, copy, ensure, error};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::{Tensor, UniqueOptions};

const NAME: &str = "embedding_bag";

/// From so many rows of a table for each id, sorting the ids costs less than a gradient for each row.
const ROWS_PER_ID: usize = 4;

/// How the rows of a bag are combined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BagMode {
    /// Their sum.
    Sum,
    /// Their mean.
    #[default]
    Mean,
    /// The largest of each feature, or NaN if one is. The first of a tie gets the gradient.
    Max,
}

/// The options of [`Tensor::embedding_bag_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct EmbeddingBagOptions {
    offsets: Option<Tensor>,
    mode: BagMode,
    per_sample_weights: Option<Tensor>,
    include_last_offset: bool,
    padding_idx: Option<i64>,
    sparse: bool,
}

impl EmbeddingBagOptions {
    /// PyTorch's defaults: the mean of each row of 2-d ids, no padding row, and a dense gradient.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where each bag starts in 1-d ids. The first is 0, and none is below the one before.
    pub fn offsets(self, offsets: &Tensor) -> Self {
        Self { offsets: Some(offsets.clone()), ..self }
    }

    /// How the rows of a bag are combined.
    pub fn mode(self, mode: BagMode) -> Self {
        Self { mode, ..self }
    }

    /// A factor for each id's row, in the shape of the ids. It needs [`BagMode::Sum`].
    pub fn per_sample_weights(self, weights: &Tensor) -> Self {
        Self { per_sample_weights: Some(weights.clone()), ..self }
    }

    /// Whether the offsets end with the number of ids, as in CSR.
    pub fn include_last_offset(self, include_last_offset: bool) -> Self {
        Self { include_last_offset, ..self }
    }

    /// A row that is left out of every bag, and of a mean's count. A negative one counts from the end.
    pub fn padding_idx(self, padding_idx: i64) -> Self {
        Self { padding_idx: Some(padding_idx), ..self }
    }

    /// Whether the weight's gradient is [row-sparse](crate::nn::Param::sparse_grad).
    pub fn sparse(self, sparse: bool) -> Self {
        Self { sparse, ..self }
    }

    /// The start of each bag among the flattened `ids`, and then the end of the last.
    #[track_caller]
    fn bounds(&self, ids: &Tensor) -> Result<Tensor> {
        let (len, offsets) = match (ids.dims(), &self.offsets) {
            (&[bags, len], None) => {
                let count = bags.saturating_add(1);
                copy::check_room(&[count], DType::I64)?;
                return Ok(Tensor::arange(0, count, 1) * len as i64);
            }
            (&[len], Some(offsets)) => (len, offsets),
            _ => {
                let shape = ids.shape();
                return Err(error!(
                    Shape,
                    "needs 1-d ids with offsets or 2-d ids without, but their shape is {shape}"
                ));
            }
        };
        let dtype = offsets.dtype();
        ensure!(dtype.is_integer(), DType, "offsets must be integers, but are {dtype}");
        ensure!(
            offsets.rank() == 1,
            Shape,
            "needs 1-d offsets, but their shape is {}",
            offsets.shape()
        );
        let offsets = offsets.to_dtype(DType::I64);
        if self.include_last_offset {
            return Ok(offsets);
        }
        Ok(Tensor::cat(&[offsets, Tensor::from([len as i64])], 0))
    }

    /// The bags of a table of so many rows, and the weights of their entries.
    #[track_caller]
    fn bags(&self, ids: &Tensor, rows: usize) -> Result<(Segments, Option<Tensor>)> {
        ensure!(ids.dtype().is_integer(), DType, "ids must be integers, but are {}", ids.dtype());
        let bounds = self.bounds(ids)?;
        let mut bags =
            Segments::new(bounds.array(), ids.try_reshape([ids.numel()])?.array(), rows)?;
        let mut weights = None;
        if let Some(given) = &self.per_sample_weights {
            check_floats([given])?;
            ensure!(self.mode == BagMode::Sum, Value, "`per_sample_weights` needs `BagMode::Sum`");
            ensure!(
                given.shape() == ids.shape(),
                Shape,
                "weights of shape {} do not fit ids of shape {}",
                given.shape(),
                ids.shape()
            );
            weights = Some(given.flatten());
        }
        if let Some(padding) = self.padding_idx {
            let padding = wrap(padding, rows).ok_or_else(|| {
                error!(Index, "padding row {padding} is out of range for {rows} rows")
            })?;
            let kept;
            (bags, kept) = bags.without(padding)?;
            if let Some(weights) = &mut weights {
                *weights = weights.index_select(0, &Tensor::from_array(kept));
            }
        }
        Ok((bags, weights))
    }
}

/// The number of rows in each bag, as a column.
fn sizes(bags: &Segments) -> Tensor {
    let bounds = Tensor::from_array(bags.offsets().clone());
    (bounds.narrow(0, 1, bags.count()) - bounds.narrow(0, 0, bags.count())).unsqueeze(1)
}

/// The same bags in a table of just the rows that they name, so that its gradient has no others.
#[track_caller]
fn compacted(bags: &Segments, table: &Tensor, is_sparse: bool) -> Result<(Segments, Tensor)> {
    let named = Tensor::from_array(bags.rows().clone());
    let (distinct, places, _) = named.unique_with(UniqueOptions::new());
    let bags = Segments::new(bags.offsets(), places.array(), distinct.numel())?;
    Ok((bags, look_up(NAME, table, distinct.array(), None, is_sparse)?))
}

#[track_caller]
fn embedding_bag(ids: &Tensor, table: &Tensor, options: &EmbeddingBagOptions) -> Result<Tensor> {
    ensure!(table.rank() == 2, Shape, "needs a 2-d weight, but its shape is {}", table.shape());
    check_floats([table])?;
    let (mut bags, weights) = options.bags(ids, table.dims()[0])?;
    let mut table = table.clone();
    let names_few = bags.rows().numel() < bags.row_count() / ROWS_PER_ID;
    if table.is_recorded() && (options.sparse || names_few) {
        (bags, table) = compacted(&bags, &table, options.sparse)?;
    }
    // An empty table has no row to stand in for the largest of an empty bag.
    if options.mode == BagMode::Max && table.numel() > 0 {
        let winners = Tensor::from_array(largest_rows(&bags, table.array())?);
        return Ok(sizes(&bags).gt(0).where_cond(table.try_gather(0, &winners)?, 0));
    }
    let mut sums = weighted_sums(NAME, &bags, weights.as_ref(), &table, computing(table.dtype())?)?;
    if options.mode == BagMode::Mean {
        let counts = sizes(&bags).clamp_min(1).to_dtype(sums.dtype());
        sums /= counts;
    }
    Ok(sums.to_dtype(table.dtype()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// For each row of these 2-d integers, the mean of the rows of the matrix `weight` that it names.
    ///
    /// It is [`embedding`](Self::embedding) and a mean, but stores no row for each id, forward or
    /// backward. An empty bag gives zeros.
    #[track_caller]
    pub fn embedding_bag(&self, weight: &Tensor) -> Tensor {
        self.embedding_bag_with(weight, EmbeddingBagOptions::new())
    }

    /// As [`embedding_bag`](Self::embedding_bag), with options. Offsets cut 1-d ids into bags of any
    /// lengths.
    ///
    /// ```
    /// # use railgrad::{Tensor, nn::{BagMode, EmbeddingBagOptions}};
    /// let table = Tensor::from([[1.0], [10.0], [100.0]]);
    /// let options = EmbeddingBagOptions::new().offsets(&Tensor::from([0, 3])).mode(BagMode::Sum);
    /// assert_eq!(Tensor::from([0, 2, 2, 1]).embedding_bag_with(&table, options).data(), [201.0, 10.0]);
    /// ```
    #[track_caller]
    pub fn embedding_bag_with(&self, weight: &Tensor, options: EmbeddingBagOptions) -> Tensor {
        embedding_bag(self, weight, &options).or_panic_in(NAME)
    }
}
