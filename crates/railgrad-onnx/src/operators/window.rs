//! The sliding window of a convolution or a pooling: its attributes, and where it lies on an input.

use crate::failure::{ensure, error};
use crate::graph::Node;
use railgrad::{PadOptions, Result, Scalar, Tensor};
use smallvec::{SmallVec, smallvec};

/// One value for each spatial axis.
pub(crate) type Axes<T> = SmallVec<[T; 3]>;

/// The largest kernel size, stride, dilation or padding. Products of two fit an `i64`.
const MAX_SETTING: usize = i32::MAX as usize;

/// The attribute `auto_pad`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AutoPad {
    /// `pads` counts. For `VALID` it is zeros.
    Explicit,
    /// One window for each stride of the input. An odd padding has its extra step at the end.
    SameUpper,
    /// The same, with the extra step at the start.
    SameLower,
}

/// The attributes of a node over one to three spatial axes, with their defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    pub kernel: Axes<usize>,
    pub strides: Axes<usize>,
    pub dilations: Axes<usize>,
    /// Before and after each axis.
    pub pads: Axes<[usize; 2]>,
    pub auto_pad: AutoPad,
    pub groups: usize,
    pub ceil_mode: bool,
}

/// The windows along one axis of an input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slide {
    pub input: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    /// With `ceil_mode`, the last window may reach further than this padding.
    pub after: usize,
    pub output: usize,
}

/// An attribute with `count` sizes, each of which is `least` by default, and never less.
pub(super) fn settings(node: &Node, name: &str, count: usize, least: usize) -> Result<Axes<usize>> {
    let list = node.get_or::<&[i64]>(name, &[])?;
    if list.is_empty() {
        return Ok(smallvec![least; count]);
    }
    ensure!(list.len() == count, Format, "`{name}` must have {count} numbers, but is {list:?}");
    let are_sizes = list.iter().all(|size| (least as i64..=MAX_SETTING as i64).contains(size));
    ensure!(are_sizes, Value, "`{name}` must be from {least} to {MAX_SETTING}, but is {list:?}");
    Ok(list.iter().map(|&size| size as usize).collect())
}

impl Window {
    /// That of a pooling, which must have `kernel_shape`.
    pub fn of_pooling(node: &Node) -> Result<Self> {
        Self::new(node, &node.require::<Vec<usize>>("kernel_shape")?)
    }

    /// That of a convolution with a weight of these dims.
    pub fn of_filters(node: &Node, weight: &[usize]) -> Result<Self> {
        let kernel = weight.get(2..).unwrap_or_default();
        let stated = node.get_or::<&[i64]>("kernel_shape", &[])?;
        let fits =
            stated.is_empty() || kernel.iter().map(|&size| size as i64).eq(stated.iter().copied());
        ensure!(
            fits,
            Shape,
            "`kernel_shape` is {stated:?}, but the weight has the shape {weight:?}"
        );
        Self::new(node, kernel)
    }

    /// The other attributes, for a kernel of these sizes.
    pub fn new(node: &Node, kernel: &[usize]) -> Result<Self> {
        let axes = kernel.len();
        ensure!((1..=3).contains(&axes), Unsupported, "it takes 1 to 3 spatial axes, not {axes}");
        let is_kernel = kernel.iter().all(|size| (1..=MAX_SETTING).contains(size));
        ensure!(is_kernel, Value, "no kernel has the sizes {kernel:?}");
        let (auto_pad, pads) = match node.get_or("auto_pad", "NOTSET")? {
            "NOTSET" | "" => (AutoPad::Explicit, Some(settings(node, "pads", 2 * axes, 0)?)),
            "VALID" => (AutoPad::Explicit, None),
            "SAME_UPPER" => (AutoPad::SameUpper, None),
            "SAME_LOWER" => (AutoPad::SameLower, None),
            other => return Err(error!(Unsupported, "`auto_pad` is `{other}`")),
        };
        let ends = |axis| pads.as_ref().map_or([0; 2], |pads| [pads[axis], pads[axes + axis]]);
        let groups = node.get_or("group", 1)?;
        ensure!((1..=MAX_SETTING).contains(&groups), Value, "there cannot be {groups} groups");
        Ok(Self {
            kernel: kernel.into(),
            strides: settings(node, "strides", axes, 1)?,
            dilations: settings(node, "dilations", axes, 1)?,
            pads: (0..axes).map(ends).collect(),
            auto_pad,
            groups,
            ceil_mode: node.get_or("ceil_mode", false)?,
        })
    }

    /// The steps from the first tap to the last along an axis, with both.
    pub fn extent(&self, axis: usize) -> i128 {
        (self.kernel[axis] as i128 - 1) * self.dilations[axis] as i128 + 1
    }

    /// The spatial sizes of an input of `[batch, channels, ...]`.
    pub fn spatial<'a>(&self, dims: &'a [usize]) -> Result<&'a [usize]> {
        let rank = self.kernel.len() + 2;
        ensure!(
            dims.len() == rank,
            Shape,
            "its kernel needs an input of {rank} dims, not {dims:?}"
        );
        Ok(&dims[2..])
    }

    /// The windows on an input of `[batch, channels, ...]`.
    pub fn over(&self, dims: &[usize]) -> Result<Axes<Slide>> {
        self.spatial(dims)?.iter().enumerate().map(|(axis, &size)| self.slide(axis, size)).collect()
    }

    fn slide(&self, axis: usize, input: usize) -> Result<Slide> {
        let size = input as i128;
        let stride = self.strides[axis] as i128;
        let extent = self.extent(axis);
        let same = ((size - 1).div_euclid(stride) * stride + extent - size).max(0);
        let [before, after] = match self.auto_pad {
            AutoPad::Explicit => self.pads[axis].map(|pad| pad as i128),
            AutoPad::SameUpper => [same / 2, same - same / 2],
            AutoPad::SameLower => [same - same / 2, same / 2],
        };
        let room = size + before + after - extent;
        let mut last = (room + if self.ceil_mode { stride - 1 } else { 0 }).div_euclid(stride);
        // A window that `ceil_mode` adds must start before the input ends.
        if self.ceil_mode && last * stride >= size + before {
            last -= 1;
        }
        let fits = last >= 0 && size + before + after + stride <= isize::MAX as i128;
        ensure!(
            fits,
            Shape,
            "a window of {extent} does not fit {size}, padded by {before} and {after}"
        );
        Ok(Slide {
            input,
            taps: self.kernel[axis],
            stride: self.strides[axis],
            dilation: self.dilations[axis],
            before: before as usize,
            after: after as usize,
            output: last as usize + 1,
        })
    }
}

impl Slide {
    /// The steps from the first tap to the last, with both.
    pub fn extent(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// The padding with which the windows end exactly at the end. It crops if it is negative.
    pub fn margins(&self) -> [i64; 2] {
        let covered = (self.output - 1) * self.stride + self.extent();
        [self.before as i64, covered as i64 - (self.before + self.input) as i64]
    }
}

/// Evaluates `$body` with `$list`, a slice of one to three values, as an array, which is what the
/// library's options take.
macro_rules! per_axis {
    ($list:expr, |$array:ident| $body:expr) => {
        match $list[..] {
            [a] => {
                let $array = [a];
                $body
            }
            [a, b] => {
                let $array = [a, b];
                $body
            }
            [a, b, c] => {
                let $array = [a, b, c];
                $body
            }
            _ => unreachable!("there are one to three spatial axes"),
        }
    };
}

pub(crate) use per_axis;

/// One field of each slide.
pub(crate) fn each<T>(slides: &[Slide], field: impl Fn(&Slide) -> T) -> Axes<T> {
    slides.iter().map(field).collect()
}

pub(crate) fn is_channels_last(x: &Tensor) -> bool {
    x.rank() > 2 && x.dims()[1] > 1 && x.strides()[1] == 1
}

/// `x` with `value` before and after each spatial axis; a negative margin crops. NHWC stays NHWC.
pub(crate) fn padded(x: &Tensor, margins: &[[i64; 2]], value: impl Into<Scalar>) -> Tensor {
    let options = PadOptions::new().value(value);
    let mut list: Vec<i64> = margins.iter().rev().flatten().copied().collect();
    if !is_channels_last(x) {
        return x.pad_with(list, options);
    }
    list.splice(..0, [0, 0]);
    x.movedim(1, -1).pad_with(list, options).movedim(-1, 1)
}

/// A vector in the shape that broadcasts along `dim` of a tensor of `rank` dims.
pub(crate) fn along(vector: &Tensor, dim: usize, rank: usize) -> Tensor {
    let mut dims = vec![1; rank - dim];
    dims[0] = vector.numel();
    vector.reshape(dims)
}
