//! Sets up one pass of a program: its outputs, the partial sums of the broadcast ones, and its tasks.

use super::program::{Program, Stage};
use super::streams::{Flow, PerAxis, Stream, Tiling, merge_axes};
use super::task::Pass;
use crate::array::Array;
use crate::dtype::{DType, check_cast};
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::copy::{assign, full};
use crate::ops::reduce::{Reduction, reduce};
use crate::shape::{self, Sizes};
use crate::strided::map::repeats;
use crate::strided::plan::Extent;
use crate::strided::tile::Transfer;
use crate::strided::{COSTLY_GRAIN, GROUP, Input};
use crate::{ensure, error::Result, threads, with_float};
use smallvec::{SmallVec, smallvec};

/// The bytes that the tiles of all slots take together. More spread the cost of a call over more
/// elements, and fewer leave room in L1 for what is prefetched.
const TILE_BYTES: usize = 20 << 10;

/// The fewest and the most elements in a tile.
const TILE: std::ops::RangeInclusive<usize> = 256..=1024;

/// Tasks grow beyond their least size only while there are this many, and up to that factor.
const TASKS: usize = 64;
const TASK_GROWTH: usize = 8;

/// Partial sums are of `f64`, and pay only if each stands for this many elements.
const LEAST_TERMS: usize = 8;

/// An array that a pass is to give.
#[derive(Clone, Copy, PartialEq)]
pub struct Wanted<'a> {
    /// Which output of the program it holds.
    pub output: usize,
    /// Its shape, which broadcasts to that of the pass. The output is summed to it.
    pub dims: &'a [usize],
    /// What the values are rounded to.
    pub dtype: DType,
}

impl Program {
    /// Runs the stages that the `wanted` arrays need, in the type that `dtype` computes in. The inputs
    /// that those read must broadcast to `dims`.
    pub fn run(
        &self,
        inputs: &[Input],
        dims: &[usize],
        dtype: DType,
        wanted: &[Wanted],
    ) -> Result<Vec<Array>> {
        assert!(inputs.len() == self.inputs);
        assert!(wanted.iter().all(|wanted| shape::broadcasts_to(wanted.dims, dims)));
        if shape::count(dims)? == 0 || wanted.is_empty() {
            return wanted.iter().map(|wanted| full(wanted.dims, 0.into(), wanted.dtype)).collect();
        }
        with_float!(dtype, T => self.run_in::<T>(inputs, dims, wanted))
    }

    fn run_in<T: Float>(
        &self,
        inputs: &[Input],
        dims: &[usize],
        wanted: &[Wanted],
    ) -> Result<Vec<Array>> {
        let numel: usize = dims.iter().product();
        let order = memory_order(inputs, dims);
        let mut outputs = Vec::with_capacity(wanted.len());
        for wanted in wanted {
            let added = dims.len() - wanted.dims.len();
            let order = order.iter().filter_map(|dim| dim.checked_sub(added));
            // SAFETY: the pass fills it, since a program writes each of its outputs.
            outputs
                .push(unsafe { Array::uninit(wanted.dtype, Layout::dense(wanted.dims, order)?) }?);
        }
        let (stages, is_used) = self.needed_for(wanted);

        let given = inputs.iter().map(|input| match *input {
            Input::Scalar(number) => number.to(),
            _ => T::ZERO,
        });
        let numbers: SmallVec<[T; 64]> =
            given.chain(self.constants.iter().map(|&x| T::of(x))).collect();
        let mut streams = Vec::with_capacity(numbers.len() + outputs.len());
        let mut layouts = SmallVec::<[Option<&Layout>; 32]>::new();
        for (slot, number) in numbers.iter().enumerate().filter(|&(slot, _)| is_used[slot]) {
            let array = inputs.get(slot).and_then(Input::array);
            let own = array.map_or(&[][..], Array::dims);
            ensure!(shape::broadcasts_to(own, dims), Shape, "cannot broadcast {own:?} to {dims:?}");
            let dtype = array.map_or(T::DTYPE, Array::dtype);
            check_cast(dtype, T::DTYPE)?;
            let flow = Flow::Read(Transfer::between(dtype, T::DTYPE));
            let start = array.map_or(std::ptr::from_ref(number).cast(), Array::as_ptr);
            streams.push(Stream::new(slot, flow, start, dtype.size()));
            layouts.push(array.map(Array::layout));
        }
        let first_output = streams.len();
        for (wanted, array) in wanted.iter().zip(&outputs) {
            let flow = Flow::Write(Transfer::between(T::DTYPE, wanted.dtype));
            let slot = self.slot_of_output(wanted.output);
            streams.push(Stream::new(slot, flow, array.first(), wanted.dtype.size()));
            layouts.push(Some(array.layout()));
        }
        let sizes = merge_axes(dims, &order, &mut streams, &layouts);
        drop(layouts);

        // A single loop keeps nothing in the cache for a later one.
        let tiles =
            if stages.len() == 1 { 1 } else { is_used.iter().filter(|&&used| used).count() };
        let room = (TILE_BYTES / size_of::<T>() / tiles).clamp(*TILE.start(), *TILE.end());
        let grain = (numel / TASKS).clamp(COSTLY_GRAIN, TASK_GROWTH * COSTLY_GRAIN);
        let tiling = Tiling::new(sizes, &mut streams, 1 << room.ilog2(), grain);
        let mut partials = SmallVec::<[Option<Partials>; 4]>::new();
        for (stream, array) in streams[first_output..].iter_mut().zip(&outputs) {
            let is_summed = array.numel() < numel;
            partials.push(is_summed.then(|| Partials::new::<T>(stream, &tiling)).transpose()?);
        }
        for nth in 0..streams.len() {
            // An output that is wanted twice lies in one place, and is copied to the other.
            let is_taken = |other: &Stream| other.is_direct && other.slot == streams[nth].slot;
            streams[nth].is_direct = tiling.is_run(&streams[nth])
                && !streams[first_output.min(nth)..nth].iter().any(is_taken);
        }
        streams.sort_by_key(|stream| !stream.is_direct);

        let Extent { rows, cols } = tiling.grid();
        let spans = rows * cols * tiling.sizes[2..].iter().product::<usize>();
        let per_task =
            if numel < 2 * grain { spans } else { grain.div_ceil(numel.div_ceil(spans)) };
        let room = (tiling.tile.rows * tiling.tile.cols).next_multiple_of(GROUP);
        let pass =
            Pass { stages: &stages, streams: &streams, tiling: &tiling, slots: self.slots, room };
        threads::try_for_each(spans.div_ceil(per_task), |task| {
            // SAFETY: the streams are valid for the tiling, and hold every input that the stages
            // read. The outputs are new, and different tasks get different spans.
            unsafe { pass.run::<T>(task * per_task..spans.min((task + 1) * per_task)) }
        })?;

        let finish = |(output, partials): (Array, Option<Partials>)| match partials {
            Some(partials) => partials.sum_into(output),
            None => Ok(output),
        };
        outputs.into_iter().zip(partials).map(finish).collect()
    }

    /// The stages that those arrays need, and whether each slot takes part in them.
    fn needed_for(&self, wanted: &[Wanted]) -> (SmallVec<[&Stage; 16]>, SmallVec<[bool; 128]>) {
        assert!(wanted.iter().all(|wanted| wanted.output < self.outputs));
        let outputs = wanted.iter().fold(0, |bits, wanted| bits | 1u64 << wanted.output);
        let stages: SmallVec<[&Stage; 16]> =
            self.stages.iter().filter(|stage| stage.serves & outputs != 0).collect();
        let mut is_used: SmallVec<[bool; 128]> = smallvec![false; self.slots];
        for &slot in stages.iter().flat_map(|stage| stage.reads.iter().chain(stage.writes)) {
            is_used[usize::from(slot)] = true;
        }
        (stages, is_used)
    }
}

/// As for any element-wise op, that of the first input that is not broadcast.
fn memory_order(inputs: &[Input], dims: &[usize]) -> Sizes {
    let mut arrays = inputs.iter().filter_map(Input::array);
    match arrays.find(|array| shape::same(array.dims(), dims) && !repeats(array)) {
        Some(leader) if !leader.is_contiguous() => leader.layout().memory_order(),
        _ => (0..dims.len()).collect(),
    }
}

/// What a pass leaves of an output that is summed. Its dims are the axes, innermost first.
struct Partials {
    sums: Array,
    /// The output's own strides, which are 0 along the axes to sum.
    strides: PerAxis,
}

impl Partials {
    /// Diverts `stream` to a sum for each span, or else to all of its terms.
    fn new<T: Float>(stream: &mut Stream, tiling: &Tiling) -> Result<Self> {
        let Tiling { sizes, span, .. } = tiling;
        let sums_cols = stream.sums(0, sizes);
        let sums_rows = stream.sums(1, sizes);
        let terms = if sums_cols { span.cols } else { 1 } * if sums_rows { span.rows } else { 1 };
        let is_added = terms >= LEAST_TERMS;
        let mut dims = sizes.clone();
        if is_added && sums_cols {
            dims[0] = tiling.grid().cols;
        }
        if is_added && sums_rows {
            dims[1] = tiling.grid().rows;
        }
        let layout = Layout::dense(&dims, (0..dims.len()).rev())?;
        let strides = std::mem::replace(&mut stream.strides, layout.strides().into());
        let sums = if is_added {
            stream.flow = Flow::Add;
            if sums_cols {
                stream.span_strides.cols = std::mem::take(&mut stream.strides[0]);
            }
            if sums_rows {
                stream.span_strides.rows = std::mem::take(&mut stream.strides[1]);
            }
            Array::new(full(&dims, 0.into(), DType::F64)?.into_parts().0, layout)
        } else {
            stream.flow = Flow::Write(Transfer::Numbers);
            // SAFETY: the pass fills it.
            unsafe { Array::uninit(T::DTYPE, layout) }?
        };
        stream.start = sums.first();
        stream.size = sums.dtype().size();
        Ok(Self { sums, strides })
    }

    /// Fills `output`, which is dense and has no values yet.
    fn sum_into(self, output: Array) -> Result<Array> {
        let summed: Sizes =
            (0..self.strides.len()).filter(|&axis| self.strides[axis] == 0).collect();
        let total = reduce(Reduction::Sum, &self.sums, &summed, self.sums.dtype())?;
        let strides = self.strides.iter().copied().filter(|&stride| stride > 0);
        let region = Layout::new(total.dims().into(), strides.collect(), 0)?;
        assign(output, &region, (&total).into())
    }
}
