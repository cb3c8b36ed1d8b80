//! Reading and writing NumPy-style slices.

use super::rearrange::flip;
use super::split::step_of;
use super::view::reshape;
use crate::args::{Arg, arg};
use crate::autograd::{Recording, expand, part, record};
use crate::backend::{Layout, Result, Sizes, copy, ensure};
use crate::failure::Outcome;
use crate::{Operand, SliceItem, Tensor};
use smallvec::SmallVec;

/// What an item does to its dim.
#[derive(Clone, Copy)]
enum Cut {
    Select(usize),
    Range { start: usize, span: usize, step: usize },
    NewAxis,
}

/// A slice, checked against a shape. Strides are never negative, so a range that runs backwards is
/// the same steps forwards, and then a flip.
#[derive(Clone, Default)]
struct Slice {
    /// Each with its dim in the layout that the cuts before it leave.
    cuts: SmallVec<[(usize, Cut); 4]>,
    /// The dims of the result that run backwards.
    flipped: Sizes,
}

impl Slice {
    fn new(items: &[SliceItem], dims: &[usize]) -> Result<Self> {
        let count = |kind: SliceItem| items.iter().filter(|&&item| item == kind).count();
        let ellipses = count(SliceItem::Ellipsis);
        let named = items.len() - ellipses - count(SliceItem::NewAxis);
        ensure!(ellipses <= 1, Index, "a slice can have one `Ellipsis`, but this has {ellipses}");
        ensure!(named <= dims.len(), Index, "{named} indices are too many for shape {dims:?}");

        let mut slice = Self::default();
        let mut dim = 0;
        let mut place = 0;
        for &item in items {
            let (cut, used, made) = match item {
                SliceItem::Index(index) => (Some(Cut::Select(step_of(index, dim, dims)?)), 1, 0),
                SliceItem::Range(range) => {
                    ensure!(
                        range.step != 0,
                        Value,
                        "the step for dim {dim} of shape {dims:?} is 0"
                    );
                    if range.step < 0 {
                        slice.flipped = slice.flipped.iter().copied().chain([place]).collect();
                    }
                    let (start, span) = range.span(dims[dim]);
                    let step = range.step.unsigned_abs().try_into().unwrap_or(usize::MAX);
                    (Some(Cut::Range { start, span, step }), 1, 1)
                }
                SliceItem::NewAxis => (Some(Cut::NewAxis), 0, 1),
                SliceItem::Ellipsis => (None, dims.len() - named, dims.len() - named),
            };
            slice.cuts.extend(cut.map(|cut| (place, cut)));
            dim += used;
            place += made;
        }
        Ok(slice)
    }

    /// The elements of the slice in `whole`, before any flip.
    fn region(&self, whole: &Layout) -> Layout {
        self.cuts.iter().fold(whole.clone(), |layout, &(dim, cut)| match cut {
            Cut::Select(step) => layout.select(dim, step),
            Cut::Range { start, span, step } => layout.narrow(dim, start, span).stepped(dim, step),
            Cut::NewAxis => layout.unsqueeze(dim),
        })
    }
}

#[track_caller]
fn slice(x: &Tensor, items: &[SliceItem]) -> Result<Tensor> {
    let slice = Slice::new(items, x.dims())?;
    let view = part("slice", x, |whole| slice.region(whole));
    if slice.flipped.is_empty() { Ok(view) } else { flip("slice", &view, slice.flipped) }
}

/// The same values in memory of their own, so that they do not keep a larger tensor shared.
#[track_caller]
fn copied(name: &'static str, x: &Tensor) -> Result<Tensor> {
    Ok(record(name, x, copy::contiguous(x.array(), x.dtype())?, [], |grad, []| grad))
}

/// `value`, checked for writing into `dims` of `target`. As in NumPy it may have leading ones beyond
/// those.
#[track_caller]
pub(crate) fn assignable<'a>(
    name: &'static str,
    target: &Tensor,
    dims: &[usize],
    mut value: Arg<'a>,
) -> Result<Arg<'a>> {
    let (extra, own) = value.dims().split_at(value.dims().len().saturating_sub(dims.len()));
    let has_leading_ones = !extra.is_empty() && extra.iter().all(|&size| size == 1);
    if let Some(tensor) = value.tensor().filter(|_| has_leading_ones) {
        value = arg(reshape(name, tensor, own)?);
    }
    target.check_assignment(dims, &value, target.dtype())?;
    value.admit(target.dtype())?;
    // It may be a view of the target, all of which would be copied for its sake.
    if let Arg::Owned(tensor) = &value
        && !target.array().is_writable()
        && tensor.numel() < target.numel()
    {
        value = arg(copied(name, tensor)?);
    }
    Ok(value)
}

/// `target` with `value` in the region of `slice`. A `target` that nothing shares is written in
/// place, and so is its gradient: a chain of assignments costs what they write, in both directions.
#[track_caller]
fn overwrite(target: Tensor, slice: Slice, value: Arg) -> Result<Tensor> {
    const NAME: &str = "slice_assign";
    let recording = Recording::begin(&[arg(&target), value.borrow()], []);
    let mut array = target.into_array();
    if !array.is_writable() {
        array = copy::contiguous(&array, array.dtype())?;
    }
    let region = slice.region(array.layout());
    let output = copy::assign(array, &region, value.into_input())?;
    output.buffer().note_write(region.numel());
    Ok(recording.finish(NAME, output, move |grad, [], needs| {
        let written = || copied(NAME, &part(NAME, &grad, |whole| slice.region(whole)));
        let written = needs[1].then(|| written().or_panic_in(NAME));
        [needs[0].then(|| overwrite(grad, slice.clone(), arg(0)).or_panic_in(NAME)), written]
    }))
}

#[track_caller]
fn slice_assign(x: &mut Tensor, items: &[SliceItem], value: Arg) -> Result<()> {
    let slice = Slice::new(items, x.dims())?;
    let region = slice.region(x.layout());
    let mut value = assignable("slice_assign", x, region.dims(), value)?;
    if let Some(tensor) = value.tensor().filter(|_| !slice.flipped.is_empty()) {
        value = arg(flip("slice_assign", &expand(tensor, region.dims())?, slice.flipped.clone())?);
    }
    let is_contended = x.is_contended();
    let result = overwrite(x.lend(), slice, value)?;
    x.take_back(result);
    if is_contended {
        x.note_rewritten(region.numel());
    }
    Ok(())
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// NumPy's `self[items]`; see [`s!`](crate::s). It is a view, unless a step is negative.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let x = Tensor::from([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    /// assert_eq!(x.slice(s![-1, ..;2]).data(), [4.0, 6.0]);
    /// ```
    #[track_caller]
    pub fn slice(&self, items: impl AsRef<[SliceItem]>) -> Tensor {
        self.try_slice(items).or_panic()
    }

    /// As [`slice`](Self::slice), but items that do not fit the shape are an `Err`.
    #[track_caller]
    pub fn try_slice(&self, items: impl AsRef<[SliceItem]>) -> Result<Tensor> {
        slice(self, items.as_ref()).in_op("slice")
    }

    /// NumPy's `self[items] = value`, which is broadcast and cast to this tensor's dtype.
    ///
    /// It writes in place if nothing shares the memory, and copies the tensor first otherwise. After
    /// that, views of about the written size are copies, so that holding one across the next write
    /// costs nothing. It is differentiable in both the old elements and `value`.
    ///
    /// # Panics
    /// If the items or `value` do not fit, or this is a tracked leaf outside `no_grad`. The tensor
    /// then stays as it was.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let mut x = Tensor::zeros([2, 2]);
    /// x.slice_assign(s![.., 1], Tensor::from([1.0, 2.0]));
    /// assert_eq!(x.data(), [0.0, 1.0, 0.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn slice_assign(&mut self, items: impl AsRef<[SliceItem]>, value: impl Operand) {
        self.try_slice_assign(items, value).or_panic();
    }

    /// As [`slice_assign`](Self::slice_assign), but gives an `Err` where that panics.
    #[track_caller]
    pub fn try_slice_assign(
        &mut self,
        items: impl AsRef<[SliceItem]>,
        value: impl Operand,
    ) -> Result<()> {
        slice_assign(self, items.as_ref(), arg(value)).in_op("slice_assign")
    }
}
