//! Tensors as text, laid out as PyTorch does it.

use crate::backend::dtype::{Kind, kind};
use crate::{Complex, DType, Tensor};
use std::fmt;

const OPENING: &str = "tensor(";
const LINE_WIDTH: usize = 80;
const DEFAULT_PRECISION: usize = 4;

/// A tensor of more elements than this is summarised.
const THRESHOLD: usize = 1000;

/// The steps that a summary shows at each end of a dim.
const EDGE: usize = 3;

/// The most elements of a summary: six whole dims' worth. Only this bounds one of many short dims.
const MOST_SHOWN: usize = (2 * EDGE).pow(6);

/// The values, aligned, and summarised if there are over 1,000; then the dtype, unless it is `f32`,
/// `i64` or `bool`, and the tracking. A precision sets the decimals of floats.
///
/// ```
/// # use railgrad::Tensor;
/// let x = Tensor::from([1.5, -20.0]);
/// assert_eq!(format!("{x}"), "tensor([  1.5000, -20.0000])");
/// assert_eq!(format!("{x:.1}"), "tensor([  1.5, -20.0])");
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dtype, is_empty) = (self.dtype(), self.numel() == 0);
        let is_evident =
            dtype == DType::F32 || !is_empty && matches!(dtype, DType::I64 | DType::Bool);
        let notes = [
            (is_empty && self.rank() != 1).then(|| format!("shape={:?}", self.dims())),
            (!is_evident).then(|| format!("dtype={dtype}")),
            self.requires_grad().then(|| tracking(self)),
        ];
        print(self, notes.into_iter().flatten(), f)
    }
}

/// As `Display`, but always with the shape, the dtype and the tracking.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dims, dtype) = (self.dims(), self.dtype());
        print(self, [format!("shape={dims:?}"), format!("dtype={dtype}"), tracking(self)], f)
    }
}

fn tracking(tensor: &Tensor) -> String {
    match tensor.edge() {
        Some(edge) if !tensor.is_leaf() => format!("grad_fn=<{}>", edge.node.name),
        edge => format!("requires_grad={}", edge.is_some()),
    }
}

fn print(
    tensor: &Tensor,
    notes: impl IntoIterator<Item = String>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let mut text = String::from(OPENING);
    if tensor.numel() == 0 {
        text += "[]";
    } else {
        let axes = shown_axes(tensor);
        let (cells, width) = cells(tensor, &positions(tensor, &axes), f.precision());
        nest(&mut text, &axes, &mut cells.iter(), width, OPENING.len());
    }
    // PyTorch counts the last line of the values two longer than it is.
    let mut column = text.len() - text.rfind('\n').map_or(0, |end| end + 1) + 2;
    for note in notes {
        column += 2 + note.len();
        if column > LINE_WIDTH {
            separate(&mut text, 1, OPENING.len());
            column = OPENING.len() + note.len();
        } else {
            text += ", ";
        }
        text += &note;
    }
    write!(f, "{text})")
}

/// The steps along one dim that are shown, with `None` for the ellipsis.
type Axis = Vec<Option<usize>>;

fn shown_axes(tensor: &Tensor) -> Vec<Axis> {
    let mut shown = 1;
    let axis = |&size: &usize| {
        let (mut head, mut tail) = (size, 0);
        if tensor.numel() > THRESHOLD && size > 2 * EDGE {
            (head, tail) = (EDGE, EDGE);
        }
        if shown * (head + tail) > MOST_SHOWN {
            (head, tail) = (1, 0);
        }
        shown *= head + tail;
        let gap = (head + tail < size).then_some(None);
        (0..head).map(Some).chain(gap).chain((size - tail..size).map(Some)).collect()
    };
    let mut axes: Vec<Axis> = tensor.dims().iter().rev().map(axis).collect();
    axes.reverse();
    axes
}

/// Where the shown elements lie in the storage, in row-major order.
fn positions(tensor: &Tensor, axes: &[Axis]) -> Vec<usize> {
    axes.iter().zip(tensor.strides()).fold(
        vec![tensor.layout().offset()],
        |starts, (axis, stride)| {
            let line = |start| axis.iter().flatten().map(move |step| start + step * stride);
            starts.into_iter().flat_map(line).collect()
        },
    )
}

/// The text of each element, and the width to align them to.
fn cells(tensor: &Tensor, positions: &[usize], precision: Option<usize>) -> (Vec<String>, usize) {
    let (array, positions) = (tensor.array(), positions.iter());
    let cells: Vec<String> = match kind(tensor.dtype()) {
        Kind::Float(_) => {
            return float_cells(&Vec::from_iter(positions.map(|&at| array.read(at))), precision);
        }
        Kind::Complex(_) => {
            return complex_cells(&Vec::from_iter(positions.map(|&at| array.read(at))), precision);
        }
        Kind::Bool => {
            positions.map(|&at| if array.read(at) { "True" } else { "False" }.to_owned()).collect()
        }
        Kind::Unsigned => positions.map(|&at| array.read::<u64>(at).to_string()).collect(),
        Kind::Signed => positions.map(|&at| array.read::<i64>(at).to_string()).collect(),
    };
    let width = cells.iter().map(String::len).max().unwrap_or(1);
    (cells, width)
}

/// Zeros, infinities and NaN have no say in the notation or the width.
fn float_cells(values: &[f64], precision: Option<usize>) -> (Vec<String>, usize) {
    let has_say = |x: &f64| x.is_finite() && *x != 0.0;
    let sizes = || values.iter().copied().filter(has_say).map(f64::abs);
    let (least, most) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let is_scientific = most / least > 1e3 || most > 1e8 || least < 1e-4;
    let is_whole = precision.is_none() && sizes().all(|x| x.fract() == 0.0);
    let decimals = precision.unwrap_or(DEFAULT_PRECISION);
    let cell = |x: &f64| match x {
        _ if x.is_nan() => "nan".to_owned(),
        _ if x.is_infinite() => x.to_string(),
        _ if is_scientific => scientific(*x, decimals),
        _ if is_whole => format!("{x:.0}."),
        _ => format!("{x:.decimals$}"),
    };
    let cells: Vec<String> = values.iter().map(cell).collect();
    let widths = values.iter().zip(&cells).filter(|(x, _)| has_say(x)).map(|(_, cell)| cell.len());
    let width = widths.max().unwrap_or(1);
    (cells, width)
}

/// Each part has a notation of its own, and only the real ones are aligned.
fn complex_cells(values: &[Complex<f64>], precision: Option<usize>) -> (Vec<String>, usize) {
    let (real, width) = float_cells(&Vec::from_iter(values.iter().map(|z| z.re)), precision);
    let (imaginary, _) = float_cells(&Vec::from_iter(values.iter().map(|z| z.im)), precision);
    let cell = |(re, im): (&String, &String)| {
        format!("{re:>width$}{}{im}j", if im.starts_with('-') { "" } else { "+" })
    };
    let cells: Vec<String> = real.iter().zip(&imaginary).map(cell).collect();
    let width = cells.iter().map(String::len).min().unwrap_or(1);
    (cells, width)
}

/// With a signed exponent of at least two digits, so that a column of them lines up.
fn scientific(x: f64, decimals: usize) -> String {
    let text = format!("{x:.decimals$e}");
    let (digits, exponent) = text.split_once('e').expect("a finite number has an exponent");
    format!("{digits}e{:+03}", exponent.parse::<i32>().expect("an exponent is an integer"))
}

/// Writes the next cells in brackets nested as `axes`, the first of which is at column `indent`.
fn nest(
    text: &mut String,
    axes: &[Axis],
    cells: &mut std::slice::Iter<String>,
    width: usize,
    indent: usize,
) {
    let Some((axis, inner)) = axes.split_first() else {
        let cell = cells.next().expect("a cell for each shown element");
        text.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.len())));
        return text.push_str(cell);
    };
    let in_line = (LINE_WIDTH.saturating_sub(indent) / (width + 2)).max(1);
    text.push('[');
    for (i, step) in axis.iter().enumerate() {
        match i {
            0 => {}
            _ if inner.is_empty() && i % in_line != 0 => text.push_str(", "),
            _ => separate(text, inner.len().max(1), indent + 1),
        }
        match step {
            Some(_) => nest(text, inner, cells, width, indent + 1),
            None => text.push_str(if inner.is_empty() { " ..." } else { "..." }),
        }
    }
    text.push(']');
}

fn separate(text: &mut String, line_breaks: usize, indent: usize) {
    text.push(',');
    text.extend(std::iter::repeat_n('\n', line_breaks).chain(std::iter::repeat_n(' ', indent)));
}
