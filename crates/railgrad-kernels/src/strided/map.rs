//! Element-wise functions of arrays and numbers: broadcasting, the result's layout, buffer reuse.

use super::driver::drive;
use super::group::{Groups, WIDE_GROUP, pad_last_group};
use super::non_temporal::is_streamed;
use super::operand::{MAX_OPERANDS, Operand};
use super::plan::{COSTLY_GRAIN, GRAIN};
use super::run::{Body, MAX_INPUTS, Run};
use crate::array::Array;
use crate::dtype::{AnyElement, DType, refusal};
use crate::element::Element;
use crate::layout::Layout;
use crate::scalar::Scalar;
use crate::shape::{self, Sizes};
use crate::{ensure, error::Result, with_element};
use std::mem::MaybeUninit;

/// An operand of an element-wise kernel.
pub enum Input<'a> {
    /// An array that is only read.
    Borrowed(&'a Array),
    /// An array that the result may overwrite, if nothing else shares it.
    Owned(Array),
    /// The same number everywhere.
    Scalar(Scalar),
    /// What the region that is being written held before.
    Previous,
}

impl Input<'_> {
    /// The same operand, without giving up an owned array.
    pub(crate) fn borrowed(&self) -> Input<'_> {
        match self {
            Self::Borrowed(array) => Input::Borrowed(array),
            Self::Owned(array) => Input::Borrowed(array),
            Self::Scalar(number) => Input::Scalar(*number),
            Self::Previous => Input::Previous,
        }
    }

    /// The dtype of the array, or of the number on its own.
    #[inline]
    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Scalar(number) => Some(number.dtype()),
            _ => self.array().map(Array::dtype),
        }
    }

    /// The array, unless this is something else.
    #[inline]
    pub fn array(&self) -> Option<&Array> {
        match self {
            Self::Borrowed(array) => Some(array),
            Self::Owned(array) => Some(array),
            Self::Scalar(_) | Self::Previous => None,
        }
    }
}

impl<'a> From<&'a Array> for Input<'a> {
    #[inline]
    fn from(array: &'a Array) -> Self {
        Self::Borrowed(array)
    }
}

/// The operands of a `map!`, and where its result goes.
pub(crate) struct Map<'a, const N: usize> {
    inputs: [Input<'a>; N],
    target: Target<'a>,
    grain: usize,
}

enum Target<'a> {
    New(DType),
    Region(Array, &'a Layout),
}

impl<'a, const N: usize> Map<'a, N> {
    /// Gives an array of `dtype`, to which the loop's results are cast.
    #[inline]
    pub fn new(inputs: [Input<'a>; N], dtype: DType) -> Self {
        Self { inputs, target: Target::New(dtype), grain: GRAIN }
    }

    /// Overwrites `region` of the storage of `array`, and gives `array` back.
    ///
    /// # Panics
    /// When it runs, if the storage is shared or the region overlaps itself or leaves it.
    pub fn into_region(inputs: [Input<'a>; N], array: Array, region: &'a Layout) -> Self {
        Self { inputs, target: Target::Region(array, region), grain: GRAIN }
    }

    /// Marks a loop that is bound by arithmetic, so that threads pay off sooner.
    #[inline]
    pub fn costly(self) -> Self {
        Self { grain: COSTLY_GRAIN, ..self }
    }

    /// The typed entry behind `map!`; `body` gets the run and its output as `O`s.
    ///
    /// # Safety
    /// As for [`Map::run`], and `body` goes through [`write_groups`](super::write_groups) with
    /// those `groups`, which are at most [`WIDE_GROUP`] long.
    #[inline]
    pub unsafe fn run_in_groups<O: Element>(
        self,
        read: [DType; N],
        groups: Groups,
        body: impl Fn(&Run, *mut O) + Sync,
    ) -> Result<Array> {
        self.with(&read, O::DTYPE, groups, &|run| body(run, run.out.cast()))
    }

    /// # Safety
    /// `body` reads the run's inputs as `read`, and writes all of its output as `written`.
    #[inline]
    pub unsafe fn run(self, read: [DType; N], written: DType, body: Body) -> Result<Array> {
        self.with(&read, written, Groups::default(), body)
    }

    fn with(
        mut self,
        read: &[DType; N],
        written: DType,
        groups: Groups,
        body: Body,
    ) -> Result<Array> {
        const { assert!(N <= MAX_INPUTS) };
        for (input, &read) in self.inputs.iter().zip(read) {
            if let Some(own) = input.dtype().filter(|own| own.is_complex())
                && !(read.is_complex() || read == DType::Bool)
            {
                return Err(refusal(own));
            }
        }
        // SAFETY: the entries' callers vouch for the loop, and a kernel gives it runs of its types.
        let padded = |run: &Run| unsafe { pad_last_group(run, read, written, body) };
        let body = if groups.are_padded { &padded } else { body };
        let kernel = Kernel { read, written, group: groups.len, grain: self.grain, body };
        match self.target {
            Target::New(dtype) => kernel.produce(&mut self.inputs, dtype),
            Target::Region(array, region) => kernel.overwrite(&self.inputs, array, region),
        }
    }
}

/// An inner loop with its types. Only the unsafe entries of [`Map`] lead to one, and their callers
/// vouch for them.
struct Kernel<'a> {
    read: &'a [DType],
    written: DType,
    /// The length of the groups in which the loop takes its runs, or 0.
    group: usize,
    grain: usize,
    body: Body<'a>,
}

impl Kernel<'_> {
    /// Writes a new array of `dtype`, or else an owned input that can hold the result.
    #[inline(always)]
    fn produce<const N: usize>(&self, inputs: &mut [Input; N], dtype: DType) -> Result<Array> {
        let mut broadcast: Option<Sizes> = None;
        let mut arrays = inputs.iter().filter_map(Input::array);
        let first = arrays.next().map_or(&[][..], Array::dims);
        for array in arrays {
            let dims = broadcast.as_deref().unwrap_or(first);
            if !shape::same(dims, array.dims()) {
                broadcast = Some(shape::broadcast(dims, array.dims())?);
            }
        }
        let is_whole =
            |array: &Array| broadcast.as_deref().is_none_or(|dims| shape::same(array.dims(), dims));

        let is_reusable = |input: &Input| matches!(input, Input::Owned(array) if array.dtype() == dtype && array.is_reusable() && is_whole(array));
        if let Some(reused) = inputs.iter().position(is_reusable) {
            let array = take_owned(&mut inputs[reused]);
            // SAFETY: the array is unique and dense, and the inputs broadcast to its shape.
            unsafe { self.write(inputs, &array, None, false) };
            return Ok(array);
        }

        assert!(!inputs.iter().any(|input| matches!(input, Input::Previous)));
        // As in PyTorch, a result lies in memory like the first input that is not broadcast. So a
        // transposed or channels-last tensor goes through an op without being reordered.
        let leader = inputs.iter().filter_map(Input::array).find(|x| is_whole(x) && !repeats(x));
        let dims = broadcast.as_deref().unwrap_or(first);
        // SAFETY: the new array has the broadcast shape, and `write` fills it without reading it.
        unsafe {
            let array = match leader {
                Some(leader) if leader.is_contiguous() => Array::uninit_like(dtype, leader)?,
                Some(leader) => {
                    let order = leader.layout().memory_order();
                    Array::uninit(dtype, Layout::dense(dims, order.iter().copied())?)?
                }
                None => Array::uninit(dtype, Layout::contiguous(dims)?)?,
            };
            self.write(inputs, &array, None, true);
            Ok(array)
        }
    }

    fn overwrite(&self, inputs: &[Input], array: Array, region: &Layout) -> Result<Array> {
        for dims in inputs.iter().filter_map(Input::array).map(Array::dims) {
            let fits = shape::broadcasts_to(dims, region.dims());
            ensure!(fits, Shape, "Cannot broadcast tensor shape {dims:?} to {}", region.shape());
        }
        assert!(
            array.buffer().is_unique()
                && region.fits(array.buffer().len())
                && !region.may_overlap()
        );
        // SAFETY: checked just above.
        unsafe { self.write(inputs, &array, Some(region), false) };
        Ok(array)
    }

    /// Writes `region` of the storage of `array`, or else the array's own elements. Only an array
    /// that `is_new` may get non-temporal stores, since any other was read just before.
    ///
    /// # Safety
    /// `array` is the only handle of its storage. The region fits that and does not overlap itself,
    /// the inputs broadcast to it, and it has values if one of them is [`Input::Previous`].
    #[inline(always)]
    unsafe fn write(&self, inputs: &[Input], array: &Array, region: Option<&Layout>, is_new: bool) {
        let is_run = region.map_or(array.is_contiguous(), Layout::is_contiguous);
        let len = region.map_or(array.numel(), Layout::numel);
        let region = region.unwrap_or(array.layout());
        let is_small =
            is_run && (1..2 * self.grain).contains(&len) && array.dtype() == self.written;
        // SAFETY: the caller's promise; a region that is not empty starts inside the storage.
        unsafe {
            let first = || array.buffer().start().add(region.offset() * self.written.size());
            if !(is_small && self.write_small(inputs, first(), len)) {
                self.write_planned(inputs, array, region, is_new);
            }
        }
    }

    /// # Safety
    /// As for [`Kernel::write`].
    unsafe fn write_planned(&self, inputs: &[Input], array: &Array, region: &Layout, is_new: bool) {
        let memory = array.buffer().start();
        let dtype = array.dtype();
        let output = Operand::output(memory, region, dtype, self.written);
        let mut operands = [output; MAX_OPERANDS];
        let mut numbers = [MaybeUninit::<AnyElement>::uninit(); MAX_INPUTS];
        for ((input, &read), (operand, number)) in
            inputs.iter().zip(self.read).zip(operands[1..].iter_mut().zip(&mut numbers))
        {
            *operand = match (input, input.array()) {
                (_, Some(array)) => {
                    Operand::input(array.buffer().start(), array.layout(), array.dtype(), read)
                }
                (&Input::Scalar(value), _) => {
                    let number = (&raw mut *number).cast::<u8>();
                    // SAFETY: it has the size and alignment for any element.
                    unsafe { fill(number, 1, value, read) };
                    Operand::single(number, read)
                }
                _ => Operand::input(memory, region, dtype, read),
            };
            operand.group = self.group;
        }
        let streamed = is_new && is_streamed(array.buffer().len() * dtype.size());
        // SAFETY: the caller's promise; no other input can share the unique storage.
        unsafe { drive(&operands[..=inputs.len()], self.grain, streamed, self.body) }
    }

    /// Skips the planning, which would take longer than the loop, if the operands are small and
    /// are one run already. Says whether they were.
    ///
    /// # Safety
    /// As for [`Kernel::write`], and the region is `len` elements of the loop's type from `out`.
    #[inline(always)]
    unsafe fn write_small(&self, inputs: &[Input], out: *mut u8, len: usize) -> bool {
        let mut stages = [MaybeUninit::<[AnyElement; WIDE_GROUP]>::uninit(); MAX_INPUTS];
        let mut run = Run::new(out, len);
        for (i, (input, &read)) in inputs.iter().zip(self.read).enumerate() {
            (run.inputs[i], run.steps[i]) = match (input, input.array()) {
                (_, Some(array))
                    if array.dtype() == read && array.numel() == len && array.is_contiguous() =>
                {
                    (array.as_ptr(), read.size())
                }
                (&Input::Scalar(value), _) if self.group > 0 || len <= WIDE_GROUP => {
                    let stage = stages[i].as_mut_ptr().cast::<u8>();
                    // SAFETY: the stage has room for that many of any element.
                    unsafe {
                        fill(stage, if self.group > 0 { self.group } else { len }, value, read)
                    };
                    (stage.cast_const(), 0)
                }
                (Input::Previous, _) if self.group > 0 && read == self.written => {
                    (out.cast_const(), read.size())
                }
                _ => return false,
            };
        }
        (self.body)(&run);
        true
    }
}

/// The array of an input that gives it up to the result, and from now on reads what that held.
#[inline(always)]
fn take_owned(input: &mut Input) -> Array {
    match std::mem::replace(input, Input::Previous) {
        Input::Owned(array) => array,
        _ => unreachable!("only an owned input is reused"),
    }
}

/// # Safety
/// `to` is aligned and has room for `len` elements of `dtype`.
unsafe fn fill(to: *mut u8, len: usize, value: Scalar, dtype: DType) {
    with_element!(dtype, T => {
        // SAFETY: the caller's promise.
        let room = unsafe { std::slice::from_raw_parts_mut(to.cast::<MaybeUninit<T>>(), len) };
        room.fill(MaybeUninit::new(value.to()));
    });
}

/// Whether some element of the storage stands for several of the array.
#[inline]
pub(super) fn repeats(array: &Array) -> bool {
    !array.is_contiguous() && array.layout().axes().any(|(size, stride)| size > 1 && stride == 0)
}
