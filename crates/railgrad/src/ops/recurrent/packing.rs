//! Between a padded batch and the rows of a sweep, which leave the padding out.

use crate::Tensor;
use crate::backend::rnn::Steps;
use crate::backend::{Result, copy, ensure};
use std::cmp::Reverse;
use std::sync::Arc;

/// How one batch is packed. Padding is never read, so nothing in it can reach a result or a gradient.
pub(crate) struct Packing {
    pub steps: Arc<Steps>,
    /// The first two dims of the padded batch.
    dims: [usize; 2],
    /// Which of those counts the steps.
    time: usize,
    /// `None` if there is no padding.
    order: Option<Order>,
}

struct Order {
    /// For each packed row, its position among the padded ones.
    rows: Tensor,
    /// The sequences, from the longest to the shortest.
    sorted: Tensor,
    /// The inverse of that.
    ranks: Tensor,
}

impl Packing {
    /// For a batch whose first two `dims` are the steps, at `time`, and the sequences.
    pub fn new(dims: [usize; 2], time: usize, lengths: Option<&Tensor>) -> Result<Self> {
        let count = dims[time];
        let batch = dims[1 - time];
        let lengths = match lengths {
            Some(lengths) => checked_lengths(lengths, count, batch)?,
            None => vec![count; batch],
        };
        if lengths.iter().all(|&length| length == count) {
            return Ok(Self { steps: Arc::new(Steps::new(lengths)), dims, time, order: None });
        }
        let mut sorted = Vec::from_iter(0..batch);
        sorted.sort_by_key(|&sequence| Reverse(lengths[sequence]));
        let mut ranks = vec![0; batch];
        sorted.iter().enumerate().for_each(|(rank, &sequence)| ranks[sequence] = rank);
        let steps = Steps::new(sorted.iter().map(|&sequence| lengths[sequence]).collect());
        let position = |step: usize, sequence: usize| match time {
            0 => step * batch + sequence,
            _ => sequence * count + step,
        };
        let rows = (0..steps.count()).flat_map(|step| {
            sorted[..steps.at(step).len()].iter().map(move |&sequence| position(step, sequence))
        });
        let order =
            Order { rows: indices(rows)?, sorted: indices(sorted)?, ranks: indices(ranks)? };
        Ok(Self { steps: Arc::new(steps), dims, time, order: Some(order) })
    }

    /// The rows of the batch `x`, which has three dims.
    #[track_caller]
    pub fn pack(&self, x: &Tensor) -> Tensor {
        let flat = [self.dims[0] * self.dims[1], x.dim_size(2)];
        match &self.order {
            Some(order) => x.reshape(flat).index_select(0, &order.rows),
            None if self.time == 0 => x.reshape(flat),
            None => x.transpose(0, 1).reshape(flat),
        }
    }

    /// A contiguous batch with these `rows`, and zeros for padding.
    #[track_caller]
    pub fn unpack(&self, rows: &Tensor) -> Tensor {
        let [outer, inner] = self.dims;
        let width = rows.dim_size(1);
        match &self.order {
            Some(order) => {
                let zeros = Tensor::zeros_with([], rows.dtype()).expand([outer * inner, width]);
                zeros.index_add(0, &order.rows, rows).reshape([outer, inner, width])
            }
            None if self.time == 0 => rows.reshape([outer, inner, width]),
            None => rows.reshape([inner, outer, width]).transpose(0, 1).contiguous(),
        }
    }

    /// A state whose sequences, along dim 1, are in the order of the rows.
    #[track_caller]
    pub fn sort(&self, state: Tensor) -> Tensor {
        let Some(order) = &self.order else { return state };
        state.index_select(1, &order.sorted)
    }

    /// The inverse of [`sort`](Self::sort).
    #[track_caller]
    pub fn unsort(&self, state: Tensor) -> Tensor {
        let Some(order) = &self.order else { return state };
        state.index_select(1, &order.ranks)
    }
}

fn checked_lengths(lengths: &Tensor, steps: usize, batch: usize) -> Result<Vec<usize>> {
    ensure!(
        lengths.dtype().is_integer() && lengths.rank() <= 1 && lengths.numel() == batch,
        Shape,
        "needs an integer length for each of {batch} sequences, but got {} {}",
        lengths.dtype(),
        lengths.shape()
    );
    let check = |(sequence, length): (usize, i64)| {
        let fits = usize::try_from(length).is_ok_and(|length| length <= steps);
        ensure!(fits, Value, "sequence {sequence} has the length {length}, not 0 to {steps}");
        Ok(length as usize)
    };
    copy::to_vec(lengths.array())?.into_iter().enumerate().map(check).collect()
}

fn indices(positions: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    let positions = Vec::from_iter(positions.into_iter().map(|position| position as i64));
    let len = positions.len();
    Tensor::from_vec(positions, [len])
}
