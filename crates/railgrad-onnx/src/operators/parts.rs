//! Operators that join tensors, cut them and pad them.

use super::Operator::{Many, One};
use super::Table;
use super::dtypes::check_alike;
use super::shape::{PerDim, distinct_dims, required};
use super::window::is_channels_last;
use crate::failure::{ensure, error};
use crate::run::{Call, axis, number};
use railgrad::{DType, PadMode, PadOptions, Result, Scalar, SliceItem, SliceRange, Tensor};
use smallvec::smallvec;

pub(super) const OPERATORS: Table = &[
    ("Concat", One(concat)),
    ("Split", Many(split)),
    ("Slice", One(slice)),
    ("Pad", One(pad)),
    ("CenterCropPad", One(center_crop_pad)),
    ("Trilu", One(triangle)),
];

fn concat(call: &mut Call) -> Result<Tensor> {
    let named = match call.opset() {
        ..4 => call.node.get_or("axis", 1)?,
        _ => call.node.require("axis")?,
    };
    let dim = axis(named, call.input(0)?.rank())?;
    let mut parts = call.take_from(0)?;
    parts.iter().try_for_each(|part| check_alike(&parts[0], part))?;
    if parts.len() == 1 { Ok(parts.remove(0)) } else { Tensor::try_cat(&parts, dim) }
}

fn split(call: &mut Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let dim = axis(call.node.get_or("axis", 0)?, x.rank())?;
    let length = x.dims()[dim];
    let count = call.node.outputs.len();
    let sizes: Vec<usize> = match call.integers(1, "split")?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => {
            let unsigned: Option<_> = sizes.iter().map(|&size| size.try_into().ok()).collect();
            unsigned.ok_or_else(|| error!(Value, "a part has a negative size"))?
        }
        None => {
            let size = length.div_ceil(count.max(1));
            (0..count).map(|part| size.min(length.saturating_sub(part * size))).collect()
        }
    };
    let parts = call.node.get_or("num_outputs", sizes.len())?;
    ensure!(parts == count, Format, "it has {count} outputs for {parts} parts");
    Ok(x.split_with_sizes(&sizes, dim))
}

/// The dims that `axes` name, or else the first `count`.
fn dims_or_first(axes: Option<Vec<i64>>, count: usize, rank: usize) -> Result<PerDim<usize>> {
    let dims = match axes {
        Some(axes) => distinct_dims(&axes, rank)?,
        None => (0..count.min(rank)).collect(),
    };
    ensure!(dims.len() == count, Shape, "it has settings for {count} axes, not {}", dims.len());
    Ok(dims)
}

fn slice(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let starts = required(call, 1, "starts")?;
    let ends = required(call, 2, "ends")?;
    let dims = dims_or_first(call.integers(3, "axes")?, starts.len(), x.rank())?;
    let steps = call.list::<i64>(4)?;
    let agree = ends.len() == dims.len() && steps.iter().all(|steps| steps.len() == dims.len());
    ensure!(agree, Shape, "its starts, ends and steps differ in number");
    let mut items: PerDim<SliceItem> = smallvec![(..).into(); x.rank()];
    for (entry, dim) in dims.into_iter().enumerate() {
        let step = steps.as_ref().map_or(1, |steps| steps[entry]);
        // Backwards from before the first element, ONNX takes that one, and NumPy none.
        let start = starts[entry].max(-(x.dims()[dim] as i64));
        items[dim] = SliceRange::from(start..ends[entry]).step(step).into();
    }
    x.try_slice(&items[..])
}

/// What is added before and after a dim. A negative margin is cut off.
type Margins = [i64; 2];

/// `x` without its negative margins, and the margins that are left to add.
fn cropped(mut x: Tensor, mut margins: Vec<Margins>) -> Result<(Tensor, Vec<Margins>)> {
    for (dim, margin) in margins.iter_mut().enumerate() {
        let size = x.dims()[dim] as i128;
        let [before, after] = margin.map(i128::from);
        let total = before + size + after;
        let fits = (0..=i64::MAX.into()).contains(&total);
        ensure!(fits, Shape, "dim {dim} cannot be padded by {margin:?}");
        let start = (-before).clamp(0, size);
        let kept = (size + after).clamp(start, size) - start;
        if kept < size {
            x = x.try_narrow(dim, start as usize, kept as usize)?;
        }
        let before = before.clamp(0, total);
        *margin = [before as i64, (total - before - kept) as i64];
    }
    Ok((x, margins))
}

/// The library lists margins from the last dim on.
fn last_first(margins: &[Margins]) -> Vec<i64> {
    margins.iter().rev().flatten().copied().collect()
}

fn pad(call: &mut Call) -> Result<Tensor> {
    let x = call.take(0)?;
    let pads = required(call, 1, if call.opset() < 2 { "paddings" } else { "pads" })?;
    let axes = call.list(3)?;
    let count = axes.as_ref().map_or(x.rank(), Vec::len);
    ensure!(pads.len() == 2 * count, Shape, "it has {} pads for {count} axes", pads.len());
    let mut margins = vec![[0; 2]; x.rank()];
    for (entry, dim) in dims_or_first(axes, count, x.rank())?.into_iter().enumerate() {
        margins[dim] = [pads[entry], pads[count + entry]];
    }
    let (x, mut margins) = cropped(x, margins)?;
    match call.node.get_or("mode", "constant")? {
        // A padded tensor is row-major, so channels that lie last are named last meanwhile.
        "constant" if is_channels_last(&x) => {
            margins[1..].rotate_left(1);
            Ok(filled(call, &x.movedim(1, -1), &last_first(&margins))?.movedim(-1, 1))
        }
        "constant" => filled(call, &x, &last_first(&margins)),
        "reflect" => extended(x, &margins, PadMode::Reflect),
        "edge" => extended(x, &margins, PadMode::Replicate),
        "wrap" => extended(x, &margins, PadMode::Circular),
        other => Err(error!(Unsupported, "the mode `{other}` is not supported")),
    }
}

fn filled(call: &Call, x: &Tensor, pads: &[i64]) -> Result<Tensor> {
    let value: Scalar = match call.optional(2).filter(|value| value.numel() > 0) {
        None => call.node.get_or("value", 0.0)?.into(),
        Some(value) if value.requires_grad() => {
            let is_inside = Tensor::ones_with(x.shape(), DType::Bool).pad(pads);
            return Ok(is_inside.where_cond(x.pad(pads), value.try_reshape(())?));
        }
        Some(value) if value.dtype().is_float() => number::<f64>(value)?.into(),
        Some(value) if value.dtype() == DType::U64 => number::<u64>(value)?.into(),
        Some(value) => number::<i64>(value)?.into(),
    };
    Ok(x.pad_with(pads, PadOptions::new().value(value)))
}

/// `x` with margins of its own elements.
fn extended(mut x: Tensor, margins: &[Margins], mode: PadMode) -> Result<Tensor> {
    let is_narrow = |(margin, &size): (&Margins, &usize)| margin[0].max(margin[1]) < size as i64;
    if let [[0, 0], [0, 0], spatial @ ..] = margins
        && (1..=3).contains(&spatial.len())
        && margins.iter().zip(x.dims()).all(is_narrow)
    {
        return Ok(x.pad_with(last_first(spatial), PadOptions::new().mode(mode)));
    }
    // The library pads only as a convolution does. ONNX pads any dim, and by more than its size.
    for (dim, &[before, after]) in margins.iter().enumerate().filter(|entry| entry.1 != &[0, 0]) {
        let size = x.dims()[dim] as i64;
        ensure!(size > 0, Shape, "dim {dim} has no element to pad with");
        let steps = Tensor::arange(-before, size + after, 1);
        let last = size - 1;
        let sources = match mode {
            PadMode::Circular => steps % size,
            PadMode::Reflect if last > 0 => last - (steps % (2 * last) - last).abs(),
            _ => steps.clamp(0, last),
        };
        x = x.try_index_select(dim, &sources)?;
    }
    Ok(x)
}

/// An odd element is cut or added at the end.
fn center_crop_pad(call: &mut Call) -> Result<Tensor> {
    let x = call.take(0)?;
    let sizes = call.shape(1)?;
    let axes = call.node.get::<&[i64]>("axes")?.map(<[i64]>::to_vec);
    let mut margins = vec![[0; 2]; x.rank()];
    for (dim, size) in dims_or_first(axes, sizes.len(), x.rank())?.into_iter().zip(sizes) {
        let growth = size as i64 - x.dims()[dim] as i64;
        margins[dim] = [growth / 2, growth - growth / 2];
    }
    let (x, margins) = cropped(x, margins)?;
    Ok(x.pad(last_first(&margins)))
}

fn triangle(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let diagonal: i64 = call.number(1)?.unwrap_or(0);
    Ok(if call.node.get_or("upper", true)? { x.triu(diagonal) } else { x.tril(diagonal) })
}
