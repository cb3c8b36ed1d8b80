//! `Resize` and `Upsample`: their attributes in every opset, and the modes that the library has too.

mod filter;

use super::Operator::One;
use super::Table;
use super::window::{Axes, per_axis};
use crate::failure::{ensure, error};
use crate::run::{Call, axis};
use filter::{Coordinates, Filter, Mode, Rounding, Stretch};
use railgrad::nn::{InterpolateOptions, Interpolation};
use railgrad::{DType, Result, Tensor};

pub(super) const OPERATORS: Table = &[("Resize", One(resize)), ("Upsample", One(resize))];

/// Whether it has only `mode` and the scales.
fn is_early(call: &Call) -> bool {
    call.node.op == "Upsample" || call.opset() < 11
}

fn resize(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let filter = filter(call)?;
    let stretches = stretches(call, x, &filter)?;
    let dims = Vec::from_iter(stretches.iter().map(|stretch| stretch.output));
    if dims.contains(&0) {
        return Tensor::try_zeros_with(dims, x.dtype());
    }
    ensure!(x.numel() > 0, Shape, "an empty input cannot be resized to {dims:?}");
    Ok(match interpolation(x, &filter, &stretches) {
        Some(options) => x.interpolate_with(options),
        None => filter.apply(x, &stretches),
    })
}

fn filter(call: &Call) -> Result<Filter> {
    let node = call.node;
    let unknown = |name, value| error!(Unsupported, "`{name}` is `{value}`");
    let rounding = match node.get_or("nearest_mode", "round_prefer_floor")? {
        _ if is_early(call) => Rounding::Inwards,
        "round_prefer_floor" => Rounding::HalfDown,
        "round_prefer_ceil" => Rounding::HalfUp,
        "floor" => Rounding::Down,
        "ceil" => Rounding::Up,
        other => return Err(unknown("nearest_mode", other)),
    };
    let mode = match node.get_or("mode", "nearest")? {
        "nearest" => Mode::Nearest(rounding),
        "linear" | "bilinear" => Mode::Linear,
        "cubic" => Mode::Cubic(node.get_or("cubic_coeff_a", -0.75)?),
        other => return Err(unknown("mode", other)),
    };
    let coordinates = match node.get_or("coordinate_transformation_mode", "half_pixel")? {
        _ if is_early(call) => Coordinates::Asymmetric,
        "half_pixel" => Coordinates::HalfPixel,
        "half_pixel_symmetric" => Coordinates::HalfPixelSymmetric,
        "pytorch_half_pixel" => Coordinates::PytorchHalfPixel,
        "align_corners" => Coordinates::AlignCorners,
        "asymmetric" => Coordinates::Asymmetric,
        "tf_half_pixel_for_nn" => Coordinates::HalfPixelForNearest,
        "tf_crop_and_resize" => Coordinates::Crop,
        other => return Err(unknown("coordinate_transformation_mode", other)),
    };
    Ok(Filter {
        mode,
        coordinates,
        antialias: node.get_or("antialias", false)?,
        excludes_outside: node.get_or("exclude_outside", false)?,
        extrapolation: node.get_or("extrapolation_value", 0.0)?,
    })
}

/// The scales, or none if the sizes are given.
fn scales(call: &Call) -> Result<Vec<f64>> {
    let node = call.node;
    if let Some(list) = node.get::<&[f32]>("scales")? {
        return Ok(list.iter().map(|&scale| scale.into()).collect());
    }
    if let Some(width) = node.get("width_scale")? {
        return Ok(vec![1.0, 1.0, node.require("height_scale")?, width]);
    }
    Ok(call.list(if is_early(call) { 1 } else { 2 })?.unwrap_or_default())
}

/// What happens to each dim of `x`.
fn stretches(call: &Call, x: &Tensor, filter: &Filter) -> Result<Vec<Stretch>> {
    let dims = match call.node.get::<&[i64]>("axes")? {
        Some(axes) => axes.iter().map(|&named| axis(named, x.rank())).collect::<Result<_>>()?,
        None => Vec::from_iter(0..x.rank()),
    };
    let are_distinct = dims.iter().enumerate().all(|(nth, dim)| !dims[..nth].contains(dim));
    ensure!(are_distinct, Value, "`axes` names an axis twice");
    let count = dims.len();
    let scales = scales(call)?;
    let sizes = if call.optional(3).is_some() { call.shape(3)? } else { Vec::new() };
    let fit =
        [scales.len(), sizes.len()] == [count, 0] || [scales.len(), sizes.len()] == [0, count];
    ensure!(fit, Shape, "it needs {count} scales or {count} sizes, not {scales:?} and {sizes:?}");
    let are_positive = scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
    ensure!(are_positive, Value, "the scales must be above 0, but are {scales:?}");

    let ratios = dims.iter().zip(&sizes).map(|(&dim, &size)| size as f64 / x.dims()[dim] as f64);
    let common = match call.node.get_or("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => None,
        "not_larger" => ratios.reduce(f64::min),
        "not_smaller" => ratios.reduce(f64::max),
        other => return Err(error!(Unsupported, "`keep_aspect_ratio_policy` is `{other}`")),
    };
    let roi = match filter.coordinates {
        Coordinates::Crop => call.list::<f64>(1)?.filter(|roi| !roi.is_empty()),
        _ => None,
    };
    let fits = roi.as_ref().is_none_or(|roi| roi.len() == 2 * count);
    ensure!(fits, Shape, "`roi` must have {count} starts and {count} ends");

    let mut stretches = Vec::from_iter(x.dims().iter().map(|&size| Stretch::none(size)));
    for (nth, &dim) in dims.iter().enumerate() {
        let input = x.dims()[dim];
        let (scale, output) = match (scales.get(nth), common) {
            (Some(&scale), _) => (scale, scaled(input, scale)),
            (None, Some(scale)) => (scale, (input as f64 * scale + 0.5) as usize),
            (None, None) => (sizes[nth] as f64 / input as f64, sizes[nth]),
        };
        let roi = roi.as_ref().map_or([0.0, 1.0], |roi| [roi[nth], roi[count + nth]]);
        stretches[dim] = Stretch { input, output, scale, roi };
    }
    Ok(stretches)
}

/// The product is rounded as an `f32` where that holds every size, so that 10 × 0.7 is 7.
fn scaled(size: usize, scale: f64) -> usize {
    let exact = size as f64 * scale;
    if exact < f64::from(1 << f32::MANTISSA_DIGITS) {
        exact as f32 as usize
    } else {
        exact as usize
    }
}

/// The library's options that mean the same, if there are any.
fn interpolation(x: &Tensor, filter: &Filter, stretches: &[Stretch]) -> Option<InterpolateOptions> {
    use Coordinates::*;
    let (outer, spatial) = stretches.split_at_checked(2)?;
    let is_taken = x.dtype().is_float() || x.dtype() == DType::U8;
    let is_image = (1..=3).contains(&spatial.len()) && outer.iter().all(Stretch::is_none);
    (is_taken && is_image && !filter.antialias).then_some(())?;
    let is_centred = filter.coordinates == HalfPixel
        || filter.coordinates == PytorchHalfPixel
            && spatial.iter().all(|it| it.output > 1 || it.is_none());
    let align_corners = filter.coordinates == AlignCorners;
    let grows = spatial.iter().all(|stretch| stretch.scale >= 1.0);
    let mode = match (filter.mode, filter.coordinates) {
        (Mode::Nearest(Rounding::Down), Asymmetric) => Interpolation::Nearest,
        (Mode::Nearest(Rounding::Inwards), Asymmetric) if grows => Interpolation::Nearest,
        (Mode::Nearest(Rounding::HalfUp), _) if is_centred => Interpolation::NearestExact,
        (Mode::Linear, _) if is_centred || align_corners => {
            [Interpolation::Linear, Interpolation::Bilinear, Interpolation::Trilinear]
                [spatial.len() - 1]
        }
        (Mode::Cubic(-0.75), _) if is_centred || align_corners => {
            (spatial.len() == 2 && !filter.excludes_outside).then_some(Interpolation::Bicubic)?
        }
        _ => return None,
    };
    let options = InterpolateOptions::new().mode(mode).align_corners(align_corners);
    if align_corners || spatial.iter().all(|it| it.scale == it.output as f64 / it.input as f64) {
        let sizes: Axes<_> = spatial.iter().map(|stretch| stretch.output).collect();
        return Some(per_axis!(sizes, |sizes| options.size(sizes)));
    }
    // The library ignores a scale that leaves the size as it is.
    let agrees = |it: &Stretch| {
        (it.input as f64 * it.scale) as usize == it.output
            && (it.output != it.input || it.is_none())
    };
    let scales: Axes<_> = spatial.iter().map(|stretch| stretch.scale).collect();
    spatial.iter().all(agrees).then(|| per_axis!(scales, |scales| options.scale_factor(scales)))
}

#[cfg(test)]
mod tests {
    use crate::testing::{Net, assert_near};
    use railgrad::Tensor;

    fn net(x: impl Into<Tensor>, scales: impl Into<Tensor>) -> Net {
        Net::new().input("x", x).weight("scales", scales).node("y = Resize(x, , scales)").clone()
    }

    #[test]
    fn the_general_filter_agrees_with_the_librarys_modes_and_keeps_nhwc() {
        let x = Tensor::randn([2, 5, 7, 3]).movedim(-1, 1);
        for mode in ["nearest", "linear", "cubic"] {
            for coordinates in ["half_pixel", "align_corners"] {
                // Six dims are too many for the library.
                let deep = net(x.unsqueeze(2).unsqueeze(2), [1.0, 1.0, 1.0, 1.0, 2.5, 0.6]);
                let [plain, deep] = [net(x.clone(), [1.0, 1.0, 2.5, 0.6]), deep].map(|mut net| {
                    net.with("mode", mode).with("nearest_mode", "round_prefer_ceil");
                    net.with("coordinate_transformation_mode", coordinates).y()
                });
                assert_eq!([plain.strides()[1], deep.strides()[1]], [1, 1]);
                assert_near(&deep.squeeze(), &plain);
            }
        }
    }

    #[test]
    fn antialiasing_widens_the_filter() {
        let y = net([0.0, 8.0, 0.0, 16.0], [0.5]).with("mode", "linear").with("antialias", 1).y();
        assert_near(&y, &Tensor::from([3.0, 9.0]));
    }

    #[test]
    fn a_crop_is_extrapolated_outside_the_input() {
        let mut net = Net::new();
        net.input("x", [0.0, 2.0, 4.0]).weight("roi", [0.25, 1.25]).weight("sizes", [3_i64]);
        net.node("y = Resize(x, roi, , sizes)")
            .with("mode", "linear")
            .with("extrapolation_value", 9.0);
        assert_eq!(
            net.with("coordinate_transformation_mode", "tf_crop_and_resize").y().data(),
            [1.0, 3.0, 9.0]
        );
    }

    #[test]
    fn scales_that_do_not_fit_are_refused() {
        assert!(net([1.0], [0.0]).refusal().contains("must be above 0"));
        assert!(net([1.0], [1.0, 1.0]).refusal().contains("needs 1 scales"));
        net([1.0], [1e30]).refusal();
    }
}
