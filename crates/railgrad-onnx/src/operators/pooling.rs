//! Poolings. Windows that PyTorch has too go straight to the library; the others are padded first.

use super::Operator::{Many, One};
use super::window::{Axes, Slide, Window, along, each, padded, per_axis};
use super::{Table, check_steps, root, widened};
use crate::failure::{ensure, error};
use crate::graph::Node;
use crate::run::Call;
use railgrad::SliceItem::Ellipsis;
use railgrad::nn::{AvgPoolOptions, MaxPoolOptions};
use railgrad::{DType, Result, Scalar, Tensor, s};

pub(super) const OPERATORS: Table = &[
    ("AveragePool", One(|call| average(call.node, call.input(0)?))),
    ("GlobalAveragePool", One(|call| global(call, |x, dims| x.mean_dims(dims, true)))),
    ("GlobalLpPool", One(global_norm)),
    ("GlobalMaxPool", One(|call| global(call, |x, dims| x.amax_dims(dims, true)))),
    ("LpPool", One(norm)),
    ("MaxPool", Many(largest)),
    ("MaxUnpool", One(unpool)),
];

/// With windows of no more taps, the size of the result bounds the work well enough.
const MAX_FREE_TAPS: f64 = 1024.0;

fn global(call: &Call, reduce: impl Fn(&Tensor, Vec<usize>) -> Tensor) -> Result<Tensor> {
    let x = call.input(0)?;
    ensure!(x.rank() > 2, Shape, "it needs a batch, channels and a spatial axis");
    Ok(reduce(x, (2..x.rank()).collect()))
}

/// The order of the norm, which is a float in opset 1.
fn order(node: &Node) -> Result<f64> {
    let p = node.get_or("p", 2.0).or_else(|_| node.require::<i64>("p").map(|p| p as f64))?;
    ensure!(p > 0.0, Value, "`p` must be above 0, but is {p}");
    Ok(p)
}

fn global_norm(call: &mut Call) -> Result<Tensor> {
    let p = order(call.node)?;
    global(call, |x, dims| x.vector_norm_dims(p, dims, true))
}

/// The windows of a pooling on `x`, none of which lies wholly in the padding.
fn slides(window: &Window, x: &Tensor) -> Result<Axes<Slide>> {
    let slides = window.over(x.dims())?;
    let touch = slides.iter().all(|slide| slide.before.max(slide.after) < slide.extent());
    ensure!(touch, Value, "its padding must be shorter than its kernel");
    let taps = tap_count(&slides);
    if taps > MAX_FREE_TAPS {
        let sizes = x.dims()[..2].iter().copied().chain(slides.iter().map(|slide| slide.output));
        check_steps(sizes.fold(taps, |steps, size| steps * size as f64), "taps in its windows")?;
    }
    Ok(slides)
}

/// The taps of one window, which may be more than an integer holds.
fn tap_count(slides: &[Slide]) -> f64 {
    slides.iter().map(|slide| slide.taps as f64).product()
}

/// Whether the library takes this padding.
fn is_even(slide: &Slide) -> bool {
    slide.before == slide.after && slide.before <= slide.taps / 2
}

/// The library's average pool, if it takes these windows.
fn plain_average(
    x: &Tensor,
    window: &Window,
    slides: &[Slide],
    options: AvgPoolOptions,
) -> Option<Tensor> {
    slides.iter().all(|slide| is_even(slide) && slide.dilation == 1).then_some(())?;
    let options = per_axis!(window.strides, |strides| options.stride(strides));
    let options = per_axis!(each(slides, |slide| slide.before), |pads| options.padding(pads));
    let options = options.ceil_mode(window.ceil_mode);
    Some(match window.kernel[..] {
        [length] => x.avg_pool1d_with(length, options),
        [rows, columns] => x.avg_pool2d_with([rows, columns], options),
        _ => per_axis!(window.kernel, |kernel| x.avg_pool3d_with(kernel, options)),
    })
}

/// The sum of each window on the last dims of `x`, an axis at a time.
fn sums(x: &Tensor, slides: &[Slide]) -> Tensor {
    let sum = |x: Tensor, (dim, slide): (usize, &Slide)| {
        let windows = x.unfold(dim, slide.extent(), slide.stride);
        windows.slice(s![Ellipsis, ..;slide.dilation]).sum_dims(-1, false)
    };
    (x.rank() - slides.len()..).zip(slides).fold(padded(x, &each(slides, Slide::margins), 0), sum)
}

/// The `AveragePool` that the attributes of `node` describe.
pub(crate) fn average(node: &Node, x: &Tensor) -> Result<Tensor> {
    let window = Window::of_pooling(node)?;
    let slides = slides(&window, x)?;
    let counts_padding = node.get_or("count_include_pad", false)?;
    let options = AvgPoolOptions::new().count_include_pad(counts_padding);
    if let Some(means) = plain_average(x, &window, &slides, options) {
        return Ok(means);
    }
    let mut means = sums(&widened(x), &slides);
    // ONNX's tests count what `ceil_mode` lets a dilated window overhang. PyTorch has no such windows,
    // and the others must keep the meaning that they were exported with.
    if counts_padding && slides.iter().any(|slide| slide.dilation > 1) {
        return Ok((means / tap_count(&slides)).to_dtype(x.dtype()));
    }
    for (dim, mut slide) in (2..).zip(slides) {
        if counts_padding {
            slide = Slide { input: slide.input + slide.before + slide.after, before: 0, ..slide };
        }
        let counts = sums(&Tensor::ones_with([slide.input], means.dtype()), &[slide]);
        means /= along(&counts, dim, x.rank());
    }
    Ok(means.to_dtype(x.dtype()))
}

fn norm(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let p = order(call.node)?;
    let window = Window::of_pooling(call.node)?;
    let slides = slides(&window, x)?;
    let powers = widened(x).abs().pow(p);
    let sums = plain_average(&powers, &window, &slides, AvgPoolOptions::new().divisor_override(1))
        .unwrap_or_else(|| sums(&powers, &slides));
    Ok(root(&sums, p.recip()).to_dtype(x.dtype()))
}

/// What no element of this type is below.
fn lowest(dtype: DType) -> Result<Scalar> {
    match dtype {
        DType::U8 => Ok(0.into()),
        DType::I8 => Ok(i64::from(i8::MIN).into()),
        _ if dtype.is_float() => Ok(f64::NEG_INFINITY.into()),
        _ => Err(error!(DType, "it takes floats or bytes, not {dtype}")),
    }
}

fn largest(call: &mut Call) -> Result<Vec<Tensor>> {
    let input = call.input(0)?;
    let window = Window::of_pooling(call.node)?;
    let slides = slides(&window, input)?;
    let options = per_axis!(window.strides, |strides| MaxPoolOptions::new().stride(strides));
    let options = per_axis!(window.dilations, |dilations| options.dilation(dilations));
    let is_plain = slides.iter().all(is_even);
    let (x, options) = if is_plain {
        let options = per_axis!(each(&slides, |slide| slide.before), |pads| options.padding(pads));
        (input.clone(), options.ceil_mode(window.ceil_mode))
    } else {
        (padded(input, &each(&slides, Slide::margins), lowest(input.dtype())?), options)
    };
    if !call.wants(1) {
        return Ok(vec![match window.kernel[..] {
            [length] => x.max_pool1d_with(length, options),
            [rows, columns] => x.max_pool2d_with([rows, columns], options),
            _ => per_axis!(window.kernel, |kernel| x.max_pool3d_with(kernel, options)),
        }]);
    }
    let (values, mut places) = match window.kernel[..] {
        [length] => x.max_pool1d_with_indices(length, options),
        [rows, columns] => x.max_pool2d_with_indices([rows, columns], options),
        _ => per_axis!(window.kernel, |kernel| x.max_pool3d_with_indices(kernel, options)),
    };
    let mut coordinates = Vec::new();
    for (slide, &size) in slides.iter().zip(&x.dims()[2..]).rev() {
        let at = places.remainder(size as i64) - if is_plain { 0 } else { slide.before as i64 };
        // The padding wins only a tie, which the first tap inside the input has a part in too.
        coordinates.push((at.maximum(at.remainder(slide.dilation as i64)), slide.input as i64));
        places = places.floor_divide(size as i64);
    }
    let is_column_major = call.node.get_or("storage_order", false)?;
    if !is_column_major {
        coordinates.reverse();
    }
    let planes = Tensor::arange_with(0, (x.dims()[0] * x.dims()[1]) as i64, 1, DType::I64);
    let planes = planes.reshape([&x.dims()[..2], &each(&slides, |_| 1)].concat());
    Ok(vec![values, coordinates.into_iter().fold(planes, |index, (at, size)| index * size + at)])
}

/// Puts each element at its index in the whole flat result.
fn unpool(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let indices = call.input(1)?;
    ensure!(indices.dims() == x.dims(), Shape, "it needs an index for each element");
    let window = Window::of_pooling(call.node)?;
    let covered = |(axis, &windows): (usize, &usize)| {
        let [before, after] = window.pads[axis].map(|pad| pad as i128);
        let size = (windows as i128 - 1) * window.strides[axis] as i128 + window.extent(axis)
            - before
            - after;
        usize::try_from(size).map_err(|_| error!(Shape, "its windows cover {size} steps"))
    };
    let sizes = window.spatial(x.dims())?.iter().enumerate().map(covered);
    let dims = match call.optional(2) {
        Some(_) => call.shape(2)?,
        None => x.dims()[..2].iter().copied().map(Ok).chain(sizes).collect::<Result<_>>()?,
    };
    let zeros = Tensor::try_zeros_with(&dims[..], x.dtype())?.flatten();
    zeros.try_scatter(0, &indices.flatten(), x.flatten())?.try_reshape(dims)
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::{DType, Tensor};

    #[test]
    fn an_average_counts_the_padding_if_asked_and_the_overhang_only_if_dilated() {
        let mut net = Net::new();
        net.input("x", [[[3.0, 6.0, 9.0, 12.0, 18.0]]])
            .node("y = AveragePool(x)")
            .with("kernel_shape", [3]);
        net.with("strides", [2]).with("pads", [1, 0]).with("ceil_mode", 1);
        assert_eq!(net.y().data(), [4.5, 9.0, 15.0]);
        assert_eq!(net.with("count_include_pad", 1).y().data(), [3.0, 9.0, 15.0]);
        let mut net = Net::new();
        net.input("x", [[[3.0, 6.0, 9.0, 12.0]]]).node("y = AveragePool(x)");
        net.with("kernel_shape", [2]).with("dilations", [2]).with("strides", [2]);
        assert_eq!(net.with("ceil_mode", 1).y().data(), [6.0, 9.0]);
        assert_eq!(net.with("count_include_pad", 1).y().data(), [6.0, 4.5]);
    }

    #[test]
    fn the_index_of_a_maximum_is_in_the_whole_input_even_if_it_ties_with_the_padding() {
        let x = Tensor::from([[[[0.0, 0.0], [5.0, 0.0]]], [[[0.0, 7.0], [0.0, 0.0]]]]);
        let mut net = Net::new();
        net.input("x", x.to_dtype(DType::U8)).node("largest, y = MaxPool(x)");
        net.with("kernel_shape", [2, 2]).with("pads", [0, 1, 0, 0]);
        assert_eq!(net.y().to_vec::<i64>(), [2, 2, 4, 5]);
        assert_eq!(net.with("storage_order", 1).y().to_vec::<i64>(), [1, 1, 4, 6]);
    }

    #[test]
    fn endless_windows_are_refused() {
        let mut net = Net::new();
        net.weight("x", [[[1.0]]]).node("y = MaxPool(x)").with("kernel_shape", [1_000_000]);
        assert!(net.with("pads", [999_999, 999_999]).refusal().contains("taps"));
    }

    #[test]
    fn unpooling_puts_the_maxima_back() {
        let mut net = Net::new();
        net.input("x", [[[1.0, 2.0], [4.0, 3.0]]])
            .node("m, at = MaxPool(x)")
            .with("kernel_shape", [2]);
        assert_eq!(
            net.node("y = MaxUnpool(m, at)").with("kernel_shape", [2]).y().data(),
            [0.0, 2.0, 4.0, 0.0]
        );
    }
}
