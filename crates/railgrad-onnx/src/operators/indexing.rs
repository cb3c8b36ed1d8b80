//! Operators that read and write at indices.

use super::Operator::One;
use super::Table;
use super::dtypes::{cast, check_alike, from_keys, keys, signed};
use super::shape::{PerDim, count, matrix};
use crate::failure::{ensure, error};
use crate::run::{Call, axis};
use railgrad::{DType, Result, ScatterReduction, Tensor};
use smallvec::smallvec;

pub(super) const OPERATORS: Table = &[
    ("Gather", One(gather)),
    ("GatherElements", One(gather_elements)),
    ("GatherND", One(gather_nd)),
    ("Scatter", One(scatter_elements)),
    ("ScatterElements", One(scatter_elements)),
    ("ScatterND", One(scatter_nd)),
    ("TensorScatter", One(write_to_cache)),
    ("ReverseSequence", One(reverse_sequences)),
    ("OneHot", One(one_hot)),
];

/// An input of integers, as `i64`s.
fn indices(call: &mut Call, position: usize) -> Result<Tensor> {
    let index = call.take(position)?;
    ensure!(index.dtype().is_integer(), DType, "its input {position} must hold integers");
    Ok(cast(index, DType::I64))
}

/// Counts negative indices from the end. One that is out of range stays, for the error to name it.
fn wrapped(index: Tensor, size: usize) -> Tensor {
    if index.as_slice::<i64>().is_some_and(|steps| steps.iter().all(|&step| step >= 0)) {
        return index;
    }
    let size = size as i64;
    (index.lt(0) & index.ge(-size)).where_cond(&index + size, index)
}

/// `0..size` along `dim` of a shape with `rank` dims.
fn steps_along(dim: usize, size: usize, rank: usize) -> Tensor {
    let mut dims: PerDim<usize> = smallvec![1; rank];
    dims[dim] = size;
    Tensor::arange(0, size, 1).reshape(&dims[..])
}

fn gather(call: &mut Call) -> Result<Tensor> {
    let index = indices(call, 1)?;
    let x = call.input(0)?;
    let dim = axis(call.node.get_or("axis", 0)?, x.rank())?;
    if index.rank() == 0 {
        return x.try_select(dim, index.item::<i64>());
    }
    let mut dims = PerDim::from(&x.dims()[..dim]);
    dims.extend(index.dims().iter().chain(&x.dims()[dim + 1..]).copied());
    let picked = match index.numel() {
        1 => x.try_select(dim, index.item::<i64>())?,
        _ => x.try_index_select(dim, &wrapped(index.flatten(), x.dims()[dim]))?,
    };
    picked.try_reshape(&dims[..])
}

/// The dim of the `axis`, and the steps along it in the second input.
fn dim_and_steps(call: &mut Call) -> Result<(usize, Tensor)> {
    let index = indices(call, 1)?;
    let x = call.input(0)?;
    ensure!(index.rank() == x.rank(), Shape, "its indices must have as many dims as its data");
    let dim = axis(call.node.get_or("axis", 0)?, x.rank())?;
    Ok((dim, wrapped(index, x.dims()[dim])))
}

fn gather_elements(call: &mut Call) -> Result<Tensor> {
    let (dim, steps) = dim_and_steps(call)?;
    call.input(0)?.try_gather(dim, &steps)
}

/// The coordinates in the last dim of `index`, as an index for each of the leading dims of
/// `x.unsqueeze(0)`. That added dim lets a list of no coordinates address all of `x`.
fn coordinates(x: &Tensor, index: &Tensor, batch_dims: usize) -> Result<Vec<Tensor>> {
    let (&length, picks) =
        index.dims().split_last().ok_or_else(|| error!(Shape, "its indices have no dim"))?;
    let batch = picks.get(..batch_dims).filter(|batch| x.dims().starts_with(batch));
    let batch =
        batch.ok_or_else(|| error!(Shape, "its inputs share no {batch_dims} batch dims"))?;
    ensure!(length <= x.rank() - batch_dims, Shape, "it has too many coordinates for its data");
    let mut list = vec![Tensor::try_zeros_with(picks, DType::I64)?];
    list.extend(batch.iter().enumerate().map(|(dim, &size)| steps_along(dim, size, picks.len())));
    list.extend(index.unbind(-1));
    Ok(list)
}

fn gather_nd(call: &mut Call) -> Result<Tensor> {
    let index = indices(call, 1)?;
    let x = call.input(0)?;
    x.unsqueeze(0).try_index(&coordinates(x, &index, call.node.get_or("batch_dims", 0)?)?)
}

/// How an update meets the element in its place, unless it replaces it.
fn reduction(call: &Call) -> Result<Option<ScatterReduction>> {
    Ok(Some(match call.node.get_or("reduction", "none")? {
        "none" => return Ok(None),
        "add" => ScatterReduction::Sum,
        "mean" => ScatterReduction::Mean,
        "mul" => ScatterReduction::Prod,
        "max" => ScatterReduction::Amax,
        "min" => ScatterReduction::Amin,
        other => return Err(error!(Unsupported, "the reduction `{other}` is not supported")),
    }))
}

fn reduced(
    x: Tensor,
    dim: usize,
    steps: &Tensor,
    updates: Tensor,
    how: ScatterReduction,
) -> Tensor {
    let dtype = x.dtype();
    if matches!(how, ScatterReduction::Amax | ScatterReduction::Amin) {
        return from_keys(keys(x).scatter_reduce(dim, steps, &keys(updates), how), dtype);
    }
    cast(signed(x).scatter_reduce(dim, steps, &signed(updates), how), dtype)
}

/// The input at `position`, which must have the shape `dims`, in the dtype of `x`.
fn updates(call: &mut Call, position: usize, x: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let updates = call.take(position)?;
    check_alike(x, &updates)?;
    ensure!(updates.dims() == dims, Shape, "its updates must have the shape {dims:?}");
    Ok(cast(updates, x.dtype()))
}

fn scatter_elements(call: &mut Call) -> Result<Tensor> {
    let (dim, steps) = dim_and_steps(call)?;
    let x = call.take(0)?;
    let updates = updates(call, 2, &x, steps.dims())?;
    match reduction(call)? {
        Some(how) => Ok(reduced(x, dim, &steps, updates, how)),
        None => x.try_scatter(dim, &steps, updates),
    }
}

fn scatter_nd(call: &mut Call) -> Result<Tensor> {
    let index = indices(call, 1)?;
    let x = call.take(0)?;
    let list = coordinates(&x, &index, 0)?;
    let (addressed, rest) = x.dims().split_at(list.len() - 1);
    let updates = updates(call, 2, &x, &[list[0].dims(), rest].concat())?;
    let Some(how) = reduction(call)? else {
        return Ok(x.unsqueeze(0).try_index_put(&list, updates, false)?.squeeze_dims(0));
    };
    let numbers = Tensor::arange(0, count(addressed), 1).reshape(addressed);
    let rows = numbers.unsqueeze(0).try_index(&list)?.flatten();
    let updates = matrix(&updates, list[0].rank())?;
    let steps = rows.unsqueeze(1).expand(updates.shape());
    reduced(matrix(&x, addressed.len())?, 0, &steps, updates, how).try_reshape(x.shape())
}

/// Writes each sample's new steps into a cache of keys or values, from that sample's own position.
fn write_to_cache(call: &mut Call) -> Result<Tensor> {
    let cache = call.take(0)?;
    let rank = cache.rank();
    let dim = axis(call.node.get_or("axis", -2)?, rank)?;
    ensure!(dim > 0, Index, "its axis is the batch dim");
    let mut dims = cache.dims().to_vec();
    let capacity = dims[dim];
    dims[dim] = call.input(1)?.dims().get(dim).map_or(0, |&length| capacity.min(length));
    let updates = updates(call, 1, &cache, &dims)?;
    let mut steps = steps_along(dim, dims[dim], rank);
    if call.optional(2).is_some() {
        let mut per_sample = vec![1; rank];
        per_sample[0] = dims[0];
        steps = indices(call, 2)?.try_reshape(per_sample)? + steps;
    }
    let steps = match call.node.get_or("mode", "linear")? {
        "linear" => steps,
        "circular" => steps % capacity.max(1),
        other => return Err(error!(Unsupported, "the mode `{other}` is not supported")),
    };
    cache.try_scatter(dim, &steps.expand(dims), updates)
}

fn reverse_sequences(call: &mut Call) -> Result<Tensor> {
    let lengths = indices(call, 1)?;
    let x = call.input(0)?;
    let batch = axis(call.node.get_or("batch_axis", 1)?, x.rank())?;
    let time = axis(call.node.get_or("time_axis", 0)?, x.rank())?;
    ensure!(batch != time, Index, "its batch axis is its time axis");
    let longest = x.dims()[time];
    let fit = (lengths.ge(0) & lengths.le(longest)).all().item();
    ensure!(fit, Value, "its lengths must lie between 0 and {longest}");
    let mut per_sample = vec![1; x.rank()];
    per_sample[batch] = x.dims()[batch];
    let lengths = lengths.try_reshape(per_sample)?;
    let steps = steps_along(time, longest, x.rank());
    let sources = steps.lt(&lengths).where_cond(lengths - 1 - &steps, steps);
    x.try_gather(time, &sources.expand(x.shape()))
}

fn one_hot(call: &mut Call) -> Result<Tensor> {
    let mut index = cast(call.take(0)?, DType::I64);
    let [depth] = call.shape(1)?[..] else { return Err(error!(Shape, "it needs one depth")) };
    let values = call.input(2)?;
    ensure!(values.dims() == [2], Shape, "it needs two values");
    let rank = index.rank() + 1;
    let dim = axis(call.node.get_or("axis", -1)?, rank)?;
    if call.opset() >= 11 {
        index = wrapped(index, depth);
    }
    let is_on = index.unsqueeze(dim).eq(steps_along(dim, depth, rank));
    Ok(is_on.where_cond(values.select(0, 1), values.select(0, 0)))
}
