//! Operators that sample an input at given points, or add to it there.

use super::Operator::One;
use super::window::{Slide, Window, along, each, padded};
use super::{Table, widened};
use crate::failure::{ensure, error};
use crate::run::Call;
use railgrad::nn::{GridOptions, GridPadding, Interpolation};
use railgrad::{DType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("AffineGrid", One(affine_grid)),
    ("Col2Im", One(fold)),
    ("DeformConv", One(deformable)),
    ("GridSample", One(grid_sample)),
];

fn affine_grid(call: &mut Call) -> Result<Tensor> {
    let options = GridOptions::new().align_corners(call.node.get_or("align_corners", false)?);
    Ok(call.input(0)?.affine_grid_with(call.shape(1)?, options))
}

/// The library's sampling, and that of signals, which are images of one row.
fn sample(x: &Tensor, grid: &Tensor, options: GridOptions) -> Tensor {
    match x.rank() {
        3 => {
            x.unsqueeze(2).grid_sample_with(&grid.pad([0, 1]).unsqueeze(1), options).squeeze_dims(2)
        }
        _ => x.grid_sample_with(grid, options),
    }
}

fn grid_sample(call: &mut Call) -> Result<Tensor> {
    let mode = match call.node.get_or("mode", "linear")? {
        "linear" | "bilinear" => Interpolation::Bilinear,
        "cubic" | "bicubic" => Interpolation::Bicubic,
        "nearest" => Interpolation::Nearest,
        other => return Err(error!(Unsupported, "`mode` is `{other}`")),
    };
    let padding = match call.node.get_or("padding_mode", "zeros")? {
        "zeros" => GridPadding::Zeros,
        "border" => GridPadding::Border,
        "reflection" => GridPadding::Reflection,
        other => return Err(error!(Unsupported, "`padding_mode` is `{other}`")),
    };
    let align_corners = call.node.get_or("align_corners", false)?;
    let options = GridOptions::new().mode(mode).padding_mode(padding).align_corners(align_corners);
    let x = call.input(0)?;
    let floats = if x.dtype().is_float() { x.clone() } else { x.to_dtype(DType::F64) };
    Ok(sample(&floats, call.input(1)?, options).to_dtype(x.dtype()))
}

/// For each axis, `[taps, windows]`: where each tap of each window lies on the input.
fn coordinates(slides: &[Slide]) -> Vec<Tensor> {
    let axes = slides.len();
    let dims = [each(slides, |slide| slide.taps), each(slides, |slide| slide.output)].concat();
    let steps = |count: usize, step: usize, dim: usize| {
        along(&(Tensor::arange_with(0, count, 1, DType::I64) * step as i64), dim, 2 * axes)
    };
    let of_axis = |(axis, slide): (usize, &Slide)| {
        let taps = steps(slide.taps, slide.dilation, axis) - slide.before as i64;
        let all = (taps + steps(slide.output, slide.stride, axes + axis)).expand(&dims);
        all.flatten_dims(axes, -1).flatten_dims(0, axes - 1)
    };
    slides.iter().enumerate().map(of_axis).collect()
}

/// Adds each column to its window of an image.
fn fold(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let sizes = call.shape(1)?;
    let slides = Window::new(call.node, &call.shape(2)?)?.over(&[&[1, 1], &sizes[..]].concat())?;
    let coordinates = coordinates(&slides);
    let &[taps, windows] = coordinates[0].dims() else { unreachable!("they are matrices") };
    let fits =
        matches!(*x.dims(), [_, rows, columns] if rows.is_multiple_of(taps) && columns == windows);
    ensure!(fits, Shape, "it needs [batch, channels * {taps}, {windows}]");
    let outer = [x.dims()[0], x.dims()[1] / taps];
    let pixels = sizes.iter().fold(1, |pixels: usize, &size| pixels.saturating_mul(size));
    let columns = widened(x).reshape([outer[0], outer[1], taps * windows]);
    // One more pixel takes all that falls on the padding.
    let zeros =
        Tensor::try_zeros_with([outer[0], outer[1], pixels.saturating_add(1)], columns.dtype())?;
    let mut places = Tensor::from(0_i64);
    let mut is_outside = Tensor::from(false);
    for (at, &size) in coordinates.iter().zip(&sizes) {
        places = places * size as i64 + at;
        is_outside = is_outside | at.lt(0) | at.ge(size as i64);
    }
    let places = places.masked_fill(&is_outside, pixels as i64).flatten();
    let image = zeros.try_index_add(2, &places, &columns)?.narrow(2, 0, pixels);
    Ok(image.unflatten(2, sizes).to_dtype(x.dtype()))
}

/// A convolution as a product with columns that are sampled where the offsets move each tap.
fn deformable(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let weight = widened(call.input(1)?);
    let window = Window::of_filters(call.node, weight.dims())?;
    let slides = window.over(x.dims())?;
    let axes = slides.len();
    let batch = x.dims()[0];
    let fields: usize = call.node.get_or("offset_group", 1)?;
    let fits = weight.dims()[1].checked_mul(window.groups) == Some(x.dims()[1]);
    ensure!(fits, Shape, "its weight does not fit the channels in {} group(s)", window.groups);
    let coordinates = coordinates(&slides);
    let &[taps, windows] = coordinates[0].dims() else { unreachable!("they are matrices") };
    let outputs = each(&slides, |slide| slide.output);
    // A field of offsets moves its own channels, so each is a sample of its own.
    let by_field = |given: &Tensor, parts: usize| {
        ensure!(given.dims().get(2..) == Some(&outputs[..]), Shape, "its windows are {outputs:?}");
        Ok(widened(given).try_reshape([batch, fields, taps, parts, windows])?.flatten_dims(0, 1))
    };
    let offsets = by_field(call.input(2)?, axes)?;
    // On sides that are powers of two, the grid's coordinates are exact, so a whole offset gives a pixel.
    let sides = each(&slides, |slide| slide.input.next_power_of_two());
    let normalized = |axis: usize| {
        (offsets.select(2, axis) + &coordinates[axis] + 0.5) * (2.0 / sides[axis] as f64) - 1.0
    };
    let grid = Tensor::stack(&Vec::from_iter((0..axes).rev().map(normalized)), -1);
    let grid = (1..axes).fold(grid.flatten_dims(1, 2), |grid, _| grid.unsqueeze(1));
    let margins = Vec::from_iter(
        slides.iter().zip(&sides).map(|(slide, side)| [0, (side - slide.input) as i64]),
    );
    let planes = padded(&widened(x), &margins, 0).unflatten(1, (fields, -1)).flatten_dims(0, 1);
    let mut columns = sample(&planes, &grid, GridOptions::new())
        .flatten_dims(2, -1)
        .unflatten(2, [taps, windows]);
    if let Some(mask) = call.optional(4) {
        columns *= by_field(mask, 1)?.transpose(1, 2);
    }
    let filters = weight.flatten_dims(1, -1).unflatten(0, (window.groups, -1));
    let columns = columns.reshape([batch, window.groups, filters.dims()[2], windows]);
    let y = filters.matmul(&columns).flatten_dims(1, 2);
    let y = call
        .optional(3)
        .into_iter()
        .fold(y, |y, bias| y + along(&bias.expand(weight.dims()[0]), 1, 3));
    Ok(y.unflatten(2, &outputs[..]).to_dtype(x.dtype()))
}

#[cfg(test)]
mod tests {
    use crate::testing::{Net, assert_near};
    use railgrad::Tensor;

    #[test]
    fn a_deformable_convolution_without_offsets_is_a_plain_one() {
        let mut net = Net::new();
        net.input("x", Tensor::randn([2, 4, 5, 4])).weight("w", Tensor::randn([6, 2, 3, 2]));
        net.input("offsets", Tensor::zeros([2, 24, 4, 3])).weight("b", Tensor::randn([6]));
        let [plain, deformed] =
            ["y = Conv(x, w, b)", "y = DeformConv(x, w, offsets, b)"].map(|node| {
                net.clone()
                    .node(node)
                    .with("group", 2)
                    .with("offset_group", 2)
                    .with("pads", [1, 0, 0, 0])
                    .y()
            });
        assert_near(&deformed, &plain);
    }

    #[test]
    fn an_offset_moves_its_tap() {
        let mut net = Net::new();
        net.input("x", [[[2.0, 4.0]]]).weight("w", [[[1.0]]]).input("offsets", [[[0.5, 0.25]]]);
        assert_near(&net.node("y = DeformConv(x, w, offsets)").y(), &Tensor::from([[[3.0, 3.0]]]));
    }

    #[test]
    fn columns_add_up_and_what_falls_on_the_padding_is_lost() {
        let mut net = Net::new();
        net.input("x", [[[1.0, 2.0], [10.0, 20.0]]]).weight("two", [2_i64]);
        assert_eq!(
            net.node("y = Col2Im(x, two, two)").with("pads", [1, 0]).y().data(),
            [12.0, 20.0]
        );
    }
}
