//! Operators that pick elements by their values.

use super::Operator::{Many, One};
use super::Table;
use super::dtypes::{from_keys, keys, signed};
use crate::failure::{ensure, error};
use crate::run::{Call, axis};
use railgrad::{Result, ScatterReduction, Tensor, TopkOptions, UniqueOptions};

pub(super) const OPERATORS: Table = &[
    ("TopK", Many(top_k)),
    ("Unique", Many(unique)),
    ("NonZero", One(|call| Ok(signed(call.take(0)?).nonzero().t()))),
    ("Compress", One(compress)),
];

/// The results are always sorted, which `sorted = 0` allows too.
fn top_k(call: &mut Call) -> Result<Vec<Tensor>> {
    let x = call.take(0)?;
    let dtype = x.dtype();
    let count: i64 = call.number(1)?.map_or_else(|| call.node.require("k"), Ok)?;
    let count = count.try_into().map_err(|_| error!(Value, "it cannot pick {count} elements"))?;
    let options = TopkOptions::new()
        .dim(axis(call.node.get_or("axis", -1)?, x.rank())?)
        .largest(call.node.get_or("largest", true)?);
    let (values, indices) = keys(x).topk_with(count, options);
    Ok(vec![from_keys(values, dtype), indices])
}

/// The input and the dim along which it is read: without an `axis`, it is flattened.
fn input_and_dim(call: &mut Call) -> Result<(Tensor, usize)> {
    let x = call.take(0)?;
    Ok(match call.node.get("axis")? {
        Some(named) => axis(named, x.rank()).map(|dim| (x, dim))?,
        None => (x.flatten(), 0),
    })
}

fn unique(call: &mut Call) -> Result<Vec<Tensor>> {
    let (x, dim) = input_and_dim(call)?;
    let length = x.dims()[dim];
    let (_, mut inverse, mut counts) = keys(x.detach()).unique_with(UniqueOptions::new().dim(dim));
    let positions = Tensor::arange(0, length, 1);
    let mut firsts =
        counts.full_like(length).scatter_reduce(0, &inverse, &positions, ScatterReduction::Amin);
    if !call.node.get_or("sorted", true)? {
        let order;
        (firsts, order) = firsts.sort();
        inverse = order.argsort().index_select(0, &inverse);
        counts = counts.index_select(0, &order);
    }
    Ok(vec![x.index_select(dim, &firsts), firsts, inverse, counts])
}

fn compress(call: &mut Call) -> Result<Tensor> {
    let (x, dim) = input_and_dim(call)?;
    let condition = call.input(1)?;
    ensure!(condition.rank() == 1, Shape, "its condition must be a vector");
    x.try_index_select(dim, &condition.nonzero().flatten())
}
