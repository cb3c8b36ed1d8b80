//! Operators that tell a shape, or give the same elements another one.

use super::Operator::{Map, One};
use super::Table;
use crate::failure::{ensure, error};
use crate::file::elements::MAX_RANK;
use crate::run::{Call, axis};
use railgrad::{Result, Tensor};
use smallvec::{SmallVec, smallvec};

pub(super) const OPERATORS: Table = &[
    ("Identity", One(|call| call.take(0))),
    ("Shape", One(shape)),
    ("Size", Map(|x| Tensor::from(x.numel() as i64))),
    ("Reshape", One(reshape)),
    ("Flatten", One(flatten)),
    ("Squeeze", One(squeeze)),
    ("Unsqueeze", One(unsqueeze)),
    ("Transpose", One(transpose)),
    ("Expand", One(expand)),
    ("Tile", One(tile)),
    ("DepthToSpace", One(depth_to_space)),
    ("SpaceToDepth", One(space_to_depth)),
];

/// One entry for each dim. Few tensors have so many that it allocates.
pub(super) type PerDim<T> = SmallVec<[T; 6]>;

/// Integers that are an input in later opsets and an attribute in earlier ones, and must be given.
pub(super) fn required(call: &Call, position: usize, name: &str) -> Result<Vec<i64>> {
    call.integers(position, name)?.ok_or_else(|| error!(Format, "its `{name}` is missing"))
}

/// The dims that `axes` name, each at most once.
pub(super) fn distinct_dims(axes: &[i64], rank: usize) -> Result<PerDim<usize>> {
    let mut dims = PerDim::new();
    for &named in axes {
        let dim = axis(named, rank)?;
        ensure!(!dims.contains(&dim), Index, "the axis {named} is named twice");
        dims.push(dim);
    }
    Ok(dims)
}

/// `x` in the shape `sizes`, where -1 is inferred and 0 copies a size of `x`, unless it is allowed.
pub(crate) fn reshaped(x: &Tensor, sizes: &[i64], allows_zero: bool) -> Result<Tensor> {
    ensure!(sizes.len() <= MAX_RANK, Unsupported, "a shape has over {MAX_RANK} dims");
    let size = |(dim, &size): (usize, &i64)| match size {
        0 if !allows_zero => x.dims().get(dim).map(|&own| own as i64),
        _ => Some(size),
    };
    let dims: Option<PerDim<i64>> = sizes.iter().enumerate().map(size).collect();
    x.try_reshape(
        &dims.ok_or_else(|| error!(Shape, "{sizes:?} copies a dim that the input lacks"))?[..],
    )
}

/// The number of elements in `dims`. Beside a 0, the library refuses one that saturates.
pub(super) fn count(dims: &[usize]) -> usize {
    dims.iter().copied().fold(1, usize::saturating_mul)
}

/// `x` with the dims before `dim` as rows, and the others as columns.
pub(super) fn matrix(x: &Tensor, dim: usize) -> Result<Tensor> {
    let (rows, columns) = x.dims().split_at(dim);
    x.try_reshape([count(rows), count(columns)])
}

fn shape(call: &mut Call) -> Result<Tensor> {
    let dims = call.input(0)?.dims();
    let rank = dims.len() as i64;
    let bound = |name, default| -> Result<usize> {
        let bound: i64 = call.node.get_or(name, default)?;
        Ok((if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize)
    };
    let dims = dims.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    let sizes: PerDim<i64> = dims.iter().map(|&size| size as i64).collect();
    Tensor::from_slice(&sizes, [sizes.len()])
}

fn reshape(call: &mut Call) -> Result<Tensor> {
    let allows_zero = call.node.get_or("allowzero", false)?;
    match call.optional(1).and_then(Tensor::as_slice) {
        Some(sizes) => reshaped(call.input(0)?, sizes, allows_zero),
        None => reshaped(call.input(0)?, &required(call, 1, "shape")?, allows_zero),
    }
}

fn flatten(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let named = call.node.get_or("axis", 1)?;
    matrix(x, if named == x.rank() as i64 { x.rank() } else { axis(named, x.rank())? })
}

fn squeeze(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let dims = distinct_dims(&call.integers(1, "axes")?.unwrap_or_default(), x.rank())?;
    ensure!(
        dims.iter().all(|&dim| x.dims()[dim] == 1),
        Shape,
        "the dims {dims:?} must have size 1"
    );
    Ok(if dims.is_empty() { x.squeeze() } else { x.squeeze_dims(&dims[..]) })
}

fn unsqueeze(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = required(call, 1, "axes")?;
    let rank = x.rank() + axes.len();
    ensure!(rank <= MAX_RANK, Unsupported, "its result has over {MAX_RANK} dims");
    let mut added = distinct_dims(&axes, rank)?;
    added.sort_unstable();
    let mut dims = PerDim::from(x.dims());
    added.into_iter().for_each(|dim| dims.insert(dim, 1));
    x.try_reshape(&dims[..])
}

fn transpose(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(match call.node.get::<&[i64]>("perm")? {
        Some(order) => x.permute(order),
        None => x.permute(Vec::from_iter((0..x.rank()).rev())),
    })
}

/// The shape broadcasts too: where it has 1, the input keeps its size.
fn expand(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let sizes = call.shape(1)?;
    let mut dims: PerDim<usize> = smallvec![1; x.rank().saturating_sub(sizes.len())];
    dims.extend(sizes);
    for (size, &own) in dims.iter_mut().rev().zip(x.dims().iter().rev()) {
        if *size == 1 {
            *size = own;
        }
    }
    Ok(x.expand(&dims[..]))
}

/// Before opset 6 it repeats along one axis.
fn tile(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let mut repeats = call.shape(1)?;
    if let (Some(named), &[times]) = (call.number(2)?, &repeats[..]) {
        repeats = vec![1; x.rank()];
        repeats[axis(named, x.rank())?] = times;
    }
    ensure!(repeats.len() == x.rank(), Shape, "it needs a count for each dim, but has {repeats:?}");
    Ok(x.repeat(repeats))
}

/// How square blocks of pixels lie among the channels.
struct Blocks {
    side: usize,
    /// Whether the pixels of a block are the fastest part of a channel's number (`CRD`), or the
    /// slowest (`DCR`).
    are_inner: bool,
}

impl Blocks {
    fn new(call: &Call) -> Result<Self> {
        let side = call.node.require("blocksize")?;
        ensure!(side > 0, Value, "its `blocksize` is 0");
        let mode = call.node.get_or("mode", "DCR")?;
        ensure!(matches!(mode, "DCR" | "CRD"), Unsupported, "the mode `{mode}` is not supported");
        Ok(Self { side, are_inner: mode == "CRD" })
    }
}

fn image_dims(x: &Tensor) -> Result<[usize; 4]> {
    x.dims().try_into().map_err(|_| error!(Shape, "its input must have four dims"))
}

fn depth_to_space(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let Blocks { side, are_inner } = Blocks::new(call)?;
    let [batch, depth, height, width] = image_dims(x)?;
    let channels = depth / side / side;
    let blocks = match are_inner {
        true => x.unflatten(1, [channels, side, side]).permute([0, 1, 4, 2, 5, 3]),
        false => x.unflatten(1, [side, side, channels]).permute([0, 3, 4, 1, 5, 2]),
    };
    blocks.try_reshape([batch, channels, count(&[height, side]), count(&[width, side])])
}

fn space_to_depth(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let Blocks { side, are_inner } = Blocks::new(call)?;
    let [batch, channels, height, width] = image_dims(x)?;
    let blocks = x.unflatten(3, [width / side, side]).unflatten(2, [height / side, side]);
    let order = if are_inner { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let depth = count(&[channels, side, side]);
    blocks.permute(order).try_reshape([batch, depth, height / side, width / side])
}
