//! Element-wise functions of arrays and numbers: broadcasting, the result's layout, buffer reuse.

use super::driver::{self, Body, MAX_INPUTS, MAX_OPERANDS, Operand, Run};
use super::{COSTLY_GRAIN, GRAIN};
use crate::array::Array;
use crate::dtype::DType;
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
    /// As for [`Map::run`].
    #[inline]
    pub unsafe fn run_as<O: Element>(
        self,
        read: [DType; N],
        body: impl Fn(&Run, *mut O) + Sync,
    ) -> Result<Array> {
        // SAFETY: the caller's promise.
        unsafe { self.run(read, O::DTYPE, &|run| body(run, run.out.cast())) }
    }

    /// # Safety
    /// `body` reads the run's inputs as `read`, and writes all of its output as `written`.
    #[inline]
    pub unsafe fn run(mut self, read: [DType; N], written: DType, body: Body) -> Result<Array> {
        const { assert!(N <= MAX_INPUTS) };
        let kernel = Kernel { read: &read, written, grain: self.grain, body };
        match self.target {
            Target::New(dtype) => kernel.produce(&mut self.inputs, dtype),
            Target::Region(array, region) => kernel.overwrite(&self.inputs, array, region),
        }
    }
}

/// An inner loop with its types. Only [`Map::run`] makes one, whose caller vouches for them.
struct Kernel<'a> {
    read: &'a [DType],
    written: DType,
    grain: usize,
    body: Body<'a>,
}

impl Kernel<'_> {
    fn produce(&self, inputs: &mut [Input], dtype: DType) -> Result<Array> {
        let mut broadcast: Option<Sizes> = None;
        let first = inputs.iter().find_map(Input::array).map_or(&[][..], Array::dims);
        for array in inputs.iter().filter_map(Input::array) {
            let dims = broadcast.as_deref().unwrap_or(first);
            if !shape::same(dims, array.dims()) {
                broadcast = Some(shape::broadcast(dims, array.dims())?);
            }
        }
        let dims = broadcast.as_deref().unwrap_or(first);

        let lends = |input: &Input| matches!(input, Input::Owned(array) if array.dtype() == dtype && array.is_reusable() && shape::same(array.dims(), dims));
        if let Some(lender) = inputs.iter().position(lends) {
            let Input::Owned(array) = std::mem::replace(&mut inputs[lender], Input::Previous)
            else {
                unreachable!("only an owned input lends")
            };
            // SAFETY: the array is unique and dense, and the inputs broadcast to its shape.
            unsafe { self.write(inputs, &array, None, false) };
            return Ok(array);
        }

        assert!(!inputs.iter().any(|input| matches!(input, Input::Previous)));
        // SAFETY: the new array has the broadcast shape, and `write` fills it without reading it.
        unsafe {
            let array = Array::uninit(dtype, result_layout(inputs, dims)?)?;
            let streamed = driver::is_streamed(array.buffer().len() * dtype.size());
            self.write(inputs, &array, None, streamed);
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

    /// Writes `region` of the storage of `array`, or else the array's own elements.
    ///
    /// # Safety
    /// `array` is the only handle of its storage. The region fits that and does not overlap itself,
    /// the inputs broadcast to it, and it has values if one of them is [`Input::Previous`].
    #[inline]
    unsafe fn write(
        &self,
        inputs: &[Input],
        array: &Array,
        region: Option<&Layout>,
        streamed: bool,
    ) {
        let (is_run, len) = match region {
            Some(region) => (region.is_contiguous(), region.numel()),
            None => (array.is_contiguous(), array.numel()),
        };
        let region = region.unwrap_or(array.layout());
        let is_small =
            is_run && (1..2 * self.grain).contains(&len) && array.dtype() == self.written;
        // SAFETY: the caller's promise; a region that is not empty starts inside the storage.
        unsafe {
            let first = || array.buffer().start().add(region.offset() * self.written.size());
            if !(is_small && self.write_small(inputs, first(), len)) {
                self.write_planned(inputs, array, region, streamed);
            }
        }
    }

    /// # Safety
    /// As for [`Kernel::write`].
    unsafe fn write_planned(
        &self,
        inputs: &[Input],
        array: &Array,
        region: &Layout,
        streamed: bool,
    ) {
        let (memory, dtype) = (array.buffer().start(), array.dtype());
        let output = Operand::output(memory, region, dtype, self.written);
        let mut operands = [output; MAX_OPERANDS];
        let mut numbers = [0u64; MAX_INPUTS];
        for ((input, &read), (operand, number)) in
            inputs.iter().zip(self.read).zip(operands[1..].iter_mut().zip(&mut numbers))
        {
            *operand = match (input, input.array()) {
                (_, Some(array)) => {
                    Operand::input(array.buffer().start(), array.layout(), array.dtype(), read)
                }
                (&Input::Scalar(value), _) => {
                    let number = (&raw mut *number).cast::<u8>();
                    // SAFETY: a `u64` has the size and alignment for any element.
                    unsafe { fill(number, 1, value, read) };
                    Operand::single(number, read)
                }
                _ => Operand::input(memory, region, dtype, read),
            };
        }
        // SAFETY: the caller's promise; no other input can share the unique storage.
        unsafe { driver::drive(&operands[..=inputs.len()], self.grain, streamed, self.body) }
    }

    /// Skips the planning, which would take longer than the loop, if the operands are small and
    /// are one run already. Says whether they were.
    ///
    /// # Safety
    /// As for [`Kernel::write`], and the region is `len` elements of the loop's type from `out`.
    #[inline]
    unsafe fn write_small(&self, inputs: &[Input], out: *mut u8, len: usize) -> bool {
        /// The most elements that a number or an overwritten input is spelled out to.
        const SPELLED_OUT: usize = 128;

        let mut stages = [MaybeUninit::<[u64; SPELLED_OUT]>::uninit(); MAX_INPUTS];
        let mut run = Run { out, inputs: [std::ptr::null(); MAX_INPUTS], len };
        for ((input, &read), (start, stage)) in
            inputs.iter().zip(self.read).zip(run.inputs.iter_mut().zip(&mut stages))
        {
            let stage = stage.as_mut_ptr().cast::<u8>();
            *start = stage;
            match (input, input.array()) {
                (_, Some(array))
                    if array.dtype() == read && array.numel() == len && array.is_contiguous() =>
                {
                    *start = array.as_ptr();
                }
                // SAFETY: the stage has room for `len` of any element.
                (&Input::Scalar(value), _) if len <= SPELLED_OUT => unsafe {
                    fill(stage, len, value, read)
                },
                // SAFETY: likewise, and the region has `len` values.
                (Input::Previous, _) if len <= SPELLED_OUT && read == self.written => unsafe {
                    stage.copy_from_nonoverlapping(out, len * read.size());
                },
                _ => return false,
            }
        }
        (self.body)(&run);
        true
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

/// As in PyTorch, a result lies in memory like the first input that is not broadcast. So a
/// transposed or channels-last tensor goes through an op without being reordered.
#[inline]
fn result_layout(inputs: &[Input], dims: &[usize]) -> Result<Layout> {
    let is_whole = |array: &&Array| {
        let repeats = || array.layout().axes().any(|(size, stride)| size > 1 && stride == 0);
        shape::same(array.dims(), dims) && (array.is_contiguous() || !repeats())
    };
    match inputs.iter().filter_map(Input::array).find(is_whole) {
        Some(leader) if !leader.is_contiguous() => {
            Layout::dense(dims, leader.layout().memory_order().iter().copied())
        }
        Some(leader) if leader.layout().offset() == 0 => Ok(leader.layout().clone()),
        _ => Layout::contiguous(dims),
    }
}

/// Runs a [`Map`] with a function of one element of each input, vectorised for the running CPU.
/// Inputs are cast to the types that the closure names. A name before it is bound to the `Isa`.
macro_rules! map {
    ($map:expr, |$($x:ident: $type:ty),+| $body:expr) => {
        $crate::strided::map!($map, _isa, |$($x: $type),+| $body)
    };
    ($map:expr, $isa:ident, |$($x:ident: $type:ty),+| $body:expr) => {{
        let map = $map;
        let body = move |run: &$crate::strided::Run, out: *mut _| {
            let ([$($x,)+ ..], len) = (run.inputs, run.len);
            $crate::vectorize!($isa => for i in 0..len {
                // SAFETY: a run has `len` elements of each of the types that are named below.
                let ($($x,)+) = unsafe { ($($x.cast::<$type>().add(i).read(),)+) };
                let result = $body;
                // SAFETY: and room for `len` results.
                unsafe { $crate::strided::write_at(out, i, result) };
            })
        };
        // SAFETY: the loop above reads these types, and writes every result.
        unsafe { map.run_as([$(<$type as $crate::element::Element>::DTYPE),+], body) }
    }};
}

pub(crate) use map;

/// `out.add(i).write(value)`, in a form that lets `map!` infer the type from the value.
///
/// # Safety
/// As for those two.
#[inline(always)]
pub(crate) unsafe fn write_at<O>(out: *mut O, i: usize, value: O) {
    // SAFETY: the caller's promise.
    unsafe { out.add(i).write(value) }
}
