//! How gradients are fitted to their tensors and added up.
//!
//! The few ops that this takes record themselves and are each other's derivatives, so a backward
//! pass can be differentiated without the engine calling up into `ops`.

use super::{Recording, Signature, anomaly, is_grad_enabled, record};
use crate::Tensor;
use crate::args::Arg;
use crate::backend::binary::{self, Binary};
use crate::backend::complex::{self, Part};
use crate::backend::dtype::is_half;
use crate::backend::index::{self, Combine};
use crate::backend::reduce::{self, Reduction};
use crate::backend::sparse::SparseRows;
use crate::backend::{Array, DType, Input, Layout, Result, Sizes, copy, ensure, shape, ternary};
use crate::failure::Outcome;

/// The elements outside a part that cost as much to zero as it costs to set that part aside.
const WORTH_SPARING: usize = 1024;

/// What a backward rule gives for an input.
pub(crate) enum Gradient {
    /// The gradient of every element. It may be broadcast, and of another dtype. A real input takes
    /// the real part of a complex one.
    Whole(Tensor),
    /// The gradient of the elements that the layout picks from the input's row-major order; that of
    /// all others is zero. So n slices of a tensor cost O(n), not O(n²).
    Part(Tensor, Box<Layout>),
    /// The untracked gradient of the elements that an index names along a dim; that of all others is
    /// zero. So n lookups in a table cost what they read, and not n tables.
    Taken(Tensor, Box<(usize, Array)>),
    /// The untracked gradient of some rows of a table of floats. It reaches a leaf as it is, unless
    /// that gets another kind too, or the lookup is not sparse and the rows are many.
    Rows { rows: Box<SparseRows>, is_sparse: bool },
    /// The product of two arrays of one dtype, the second of which broadcasts to the first. It is
    /// added to the total in the same pass.
    Product([Array; 2]),
}

impl Gradient {
    /// `a * b`, which has the shape of `a`. It is left to the engine, unless the product must be
    /// recorded, checked or promoted.
    #[inline(always)]
    pub fn product(a: Tensor, b: Tensor, multiply: fn(Tensor, Tensor) -> Tensor) -> Self {
        match is_plain(&a) && is_plain(&b) && a.dtype() == b.dtype() {
            true => Self::Product([a.into_array(), b.into_array()]),
            false => Self::Whole(multiply(a, b)),
        }
    }

    /// That of the elements that `index` names along `dim`. It is left to the engine, unless it must
    /// be recorded or checked: then `scatter` makes the whole.
    pub fn taken(
        grad: Tensor,
        dim: usize,
        index: &Array,
        scatter: impl FnOnce(Tensor) -> Tensor,
    ) -> Self {
        match is_grad_enabled() || anomaly::is_on() {
            true => Self::Whole(scatter(grad)),
            false => Self::Taken(grad, Box::new((dim, index.clone()))),
        }
    }

    /// Whether it is that of a part, and zeros for the rest of the `whole` would be most of its cost.
    #[inline]
    pub fn is_small_part(&self, whole: &Signature) -> bool {
        let part = match self {
            Self::Part(grad, _) | Self::Taken(grad, _) => grad.numel(),
            Self::Rows { rows, .. } => rows.values.numel(),
            Self::Whole(_) | Self::Product(_) => return false,
        };
        whole.dims.iter().product::<usize>().saturating_sub(part) >= part.max(WORTH_SPARING)
    }

    /// Whether it is that of a lookup that asked for a sparse gradient.
    #[inline]
    pub fn is_sparse(&self) -> bool {
        matches!(self, Self::Rows { is_sparse: true, .. })
    }
}

/// Whether an op on `x` is nothing but its kernel.
#[inline]
fn is_plain(x: &Tensor) -> bool {
    !(x.requires_grad() || anomaly::is_on())
}

impl From<Tensor> for Gradient {
    #[inline]
    fn from(grad: Tensor) -> Self {
        Self::Whole(grad)
    }
}

/// Adds `gradient` to `total`, the gradient so far of a tensor of the given signature.
#[inline]
pub(crate) fn accumulate(
    total: &mut Option<Tensor>,
    gradient: Gradient,
    of: &Signature,
) -> Result<()> {
    let zeros = || copy::full(&of.dims, 0.into(), of.dtype).map(Tensor::from_array);
    let mut grad = match gradient {
        Gradient::Whole(grad) => grad,
        Gradient::Part(grad, region) => {
            *total = Some(add_part(total.take().map_or_else(zeros, Ok)?, grad, *region)?);
            return Ok(());
        }
        Gradient::Taken(grad, place) => {
            let (dim, index) = *place;
            let sum = total.take().map_or_else(zeros, Ok)?.into_array();
            let sum = index::scatter(sum, dim, &index, grad.array(), Combine::Add)?;
            *total = Some(Tensor::from_array(sum));
            return Ok(());
        }
        Gradient::Rows { rows, .. } => {
            let sum = total.take().map_or_else(zeros, Ok)?.into_array();
            *total = Some(Tensor::from_array(rows.add_to(sum)?));
            return Ok(());
        }
        Gradient::Product([a, b]) => {
            let (dtype, fits) = (a.dtype(), of.dims == a.dims());
            let (a, b) = (Input::Owned(a), Input::Owned(b));
            if let Some(sum) = total.take_if(|sum| fits && dtype == of.dtype && is_plain(sum)) {
                let sum =
                    ternary::add_product([Input::Owned(sum.into_array()), a, b], 1.into(), dtype)?;
                *total = Some(Tensor::from_array(sum));
                return Ok(());
            }
            // Terms may leave the narrow range of `f16` although their sum or a wider input does not.
            let is_final = fits && dtype == of.dtype;
            let wide = if dtype == DType::F16 && !is_final { DType::F32 } else { dtype };
            Tensor::from_array(binary::binary(Binary::Mul, a, b, wide)?)
        }
    };
    if grad.dtype().is_complex() && !of.dtype.is_complex() {
        grad = real_part(&grad)?;
    }
    if !shape::same(grad.dims(), &of.dims) {
        grad = sum_to(&grad, &of.dims)?;
    }
    if grad.dtype() != of.dtype {
        grad = cast(&grad, of.dtype)?;
    }
    *total = Some(match total.take() {
        Some(total) => add(total, grad)?,
        None => grad,
    });
    Ok(())
}

/// As [`accumulate`], but the total for a half may be in `f32` until [`settle`] rounds it. In `bf16`, a
/// sum of equal terms would stall after 256. It is widened where elements may get `many` terms.
#[inline]
pub(super) fn accumulate_unrounded(
    total: &mut Option<Tensor>,
    gradient: Gradient,
    of: &Signature,
    many: bool,
) -> Result<()> {
    if !is_half(of.dtype) {
        return accumulate(total, gradient, of);
    }
    // Only a gradient that passes over the whole in any case pays for the casts.
    let widens = match &gradient {
        Gradient::Whole(_) | Gradient::Product(_) => many && total.is_some(),
        Gradient::Part(_, region) => region.may_overlap() || many && total.is_none(),
        Gradient::Taken(..) | Gradient::Rows { .. } => true,
    };
    let wide = Signature { dims: of.dims.clone(), dtype: DType::F32 };
    if widens {
        settle(total, &wide)?;
    }
    let is_wide = total.as_ref().map_or(widens, |total| total.dtype() == wide.dtype);
    accumulate(total, gradient, if is_wide { &wide } else { of })
}

/// Gives `total` the dtype of its tensor.
#[inline]
pub(super) fn settle(total: &mut Option<Tensor>, of: &Signature) -> Result<()> {
    if let Some(sum) = total.as_mut().filter(|sum| sum.dtype() != of.dtype) {
        *sum = cast(sum, of.dtype)?;
    }
    Ok(())
}

fn add(a: Tensor, b: Tensor) -> Result<Tensor> {
    let dtype = a.dtype();
    if is_plain(&a) && is_plain(&b) {
        let (a, b) = (Input::Owned(a.into_array()), Input::Owned(b.into_array()));
        return binary::binary(Binary::Add, a, b, dtype).map(Tensor::from_array);
    }
    let inputs = [Arg::Owned(a), Arg::Owned(b)];
    let recording = Recording::begin(&inputs, []);
    let [a, b] = inputs.map(Arg::into_input);
    Ok(recording.finish("add", binary::binary(Binary::Add, a, b, dtype)?, to_both))
}

/// The backward rule of a sum of two.
#[inline]
pub(crate) fn to_both(grad: Tensor, []: [Tensor; 0], needs: [bool; 2]) -> [Option<Tensor>; 2] {
    match needs {
        [true, true] => [Some(grad.clone()), Some(grad)],
        [true, false] => [Some(grad), None],
        _ => [None, Some(grad)],
    }
}

/// `x` cast to another dtype.
#[track_caller]
pub(crate) fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    Ok(record("to_dtype", x, copy::cast(x.array(), dtype)?, [], |grad, []| grad))
}

/// The real parts of the complex `z`, in memory of their own.
fn real_part(z: &Tensor) -> Result<Tensor> {
    let part = complex::part(z.array(), Part::Real)?;
    Ok(record("real", z, copy::cast(&part, part.dtype())?, [], |grad, []| grad))
}

/// A view of `x` that repeats it to the shape `dims`.
#[track_caller]
pub(crate) fn expand(x: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let output = x.array().with_layout(x.layout().broadcast_to(dims)?);
    Ok(record("expand", x, output, [], |grad, []| grad))
}

/// The sum over whatever a tensor of the shape `dims` was broadcast along to reach that of `x`.
fn sum_to(x: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let from = Sizes::from(x.dims());
    ensure!(
        shape::broadcasts_to(dims, &from),
        Shape,
        "a gradient of shape {from:?} does not fit shape {dims:?}"
    );
    let added = from.len() - dims.len();
    let summed: Sizes =
        (0..from.len()).filter(|&dim| dim < added || dims[dim - added] != from[dim]).collect();
    let (buffer, layout) =
        reduce::reduce(Reduction::Sum, x.array(), &summed, x.dtype())?.into_parts();
    let output = Array::new(buffer, layout.reshape(dims).expect("only dims of size 1 are added"));
    Ok(record("sum", x, output, [], move |grad, []| expand(&grad, &from).or_panic()))
}

/// A view of some of the elements of `x`. `pick` derives its layout from any layout of `x`'s shape.
#[inline]
#[track_caller]
pub(crate) fn part(name: &'static str, x: &Tensor, pick: impl Fn(&Layout) -> Layout) -> Tensor {
    let output = x.array().with_layout(pick(x.layout()));
    if !x.requires_grad() {
        return Tensor::from_array(output).viewing(x);
    }
    let region = pick(&Layout::contiguous(x.dims()).expect("a tensor's shape can be counted"));
    record(name, x, output, [], move |grad, []| Gradient::Part(grad, Box::new(region.clone())))
        .viewing(x)
}

/// The elements that `region` picks from the row-major order of `x`.
pub(crate) fn take_part(x: &Tensor, region: &Layout) -> Result<Tensor> {
    let (mut array, region) = (x.array().clone(), region.clone());
    if !array.layout().is_contiguous() {
        array = copy::contiguous(&array, array.dtype())?;
    }
    let output = array.with_layout(region.shifted(array.layout().offset()));
    Ok(record("slice", x, output, [], move |grad, []| {
        Gradient::Part(grad, Box::new(region.clone()))
    }))
}

/// `total` with `grad` added to the elements that `region` picks from its row-major order.
fn add_part(total: Tensor, grad: Tensor, region: Layout) -> Result<Tensor> {
    let recording = Recording::begin(&[Arg::Borrowed(&total), Arg::Borrowed(&grad)], []);
    let mut sum = total.into_array();
    copy::make_exclusive(&mut sum)?;
    let target = region.shifted(sum.layout().offset());
    let sum = copy::add_into(sum, &target, grad.array())?;
    Ok(recording.finish("slice_add", sum, move |grad, [], needs| {
        let part = needs[1].then(|| take_part(&grad, &region).or_panic());
        [Some(grad), part]
    }))
}
