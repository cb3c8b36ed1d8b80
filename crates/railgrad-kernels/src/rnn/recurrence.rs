//! The part of a sweep that goes step by step, and backpropagation through time.
//!
//! A step reads the state from its own rows, and writes the next state into the rows of the next
//! step. So the states that the weights met end up as one matrix, which gives their gradient in one
//! product.

use super::gates::{self, Block};
use super::product::StepProduct;
use super::schedule::{Schedule, Task};
use super::{Cell, Steps};
use crate::array::Array;
use crate::error::Result;
use crate::gemm::product::{Format, Matrix, Product};
use crate::number::Float;
use crate::threads::num_threads;
use std::ops::Range;

/// What one direction keeps for its gradient: contiguous matrices with a row for each step of each
/// sequence. [`Block`] says what they hold.
pub(super) struct Trace {
    pub(super) gates: Array,
    pub(super) hidden: Array,
    pub(super) extra: Array,
}

/// The recurrences of a layer, for `T`s in which the traces are.
///
/// It is *valid* if there is a trace for each direction with the sizes that the others imply, which
/// shares its memory with nothing.
pub(super) struct Recurrence<'a> {
    pub(super) cell: Cell,
    pub(super) steps: &'a Steps,
    /// Not 0.
    pub(super) units: usize,
    pub(super) traces: &'a [Trace],
    /// For each direction, `[gates * units, units]` of `T` or, for `f32`, halves.
    pub(super) weights: &'a [&'a Array],
    /// The output or its gradient: `[rows, directions * units]`, with contiguous rows.
    pub(super) output: &'a Array,
    /// Each part of the last state or of its gradient: `[directions, batch, units]`, contiguous and
    /// shared with nothing.
    pub(super) state: &'a [Array],
}

impl Recurrence<'_> {
    /// Replaces the first state by the last, and fills the output and the traces.
    ///
    /// # Safety
    /// It is valid, and the output is shared with nothing. The gates hold the projected inputs.
    /// A GRU's `biases`, if it has any, are contiguous `[gates * units]` for each direction.
    pub(super) unsafe fn forward<T: Float>(&self, biases: &[Array]) -> Result<()> {
        let Self { cell, steps, units, .. } = *self;
        if steps.rows() == 0 {
            return Ok(());
        }
        let schedule = self.schedule::<T>();
        let mut directions = Vec::with_capacity(self.traces.len());
        for direction in 0..self.traces.len() {
            let all = self.all_of(direction);
            // A GRU's reset gate needs the two halves of a sum apart.
            let (addend, c) = match cell {
                Cell::Gru => (biases.get(direction).map(|bias| self.matrix(bias, 0)), all.extra),
                Cell::Lstm | Cell::Tanh | Cell::Relu => (Some(all.gates), all.gates),
            };
            let whole = Product {
                batch: cell.gates(),
                m: steps.batch(),
                n: units,
                k: units,
                a: Matrix { batch_stride: 0, ..all.hidden },
                b: self.weight(direction).transposed(),
                b_format: Format::Strided,
                addend,
                c,
            };
            // SAFETY: the weights have those sizes, and nothing else is using the matrices yet.
            unsafe {
                self.enter::<T>(direction, &all);
                directions.push((all, StepProduct::<T>::new(whole, schedule.packs())?));
            }
        }
        schedule.run(schedule.split(num_threads()), steps.count(), &|task| {
            let (all, product) = &directions[task.direction];
            let now = steps.taken(task.direction, task.turn);
            let next = steps.taken(task.direction, task.turn + 1);
            let running = task.among(0..now.len());
            let rows = now.start + running.start..now.start + running.end;
            let part = |state, sequences| {
                Block { state, ..*all }.part(now.start, task.among(sequences), &task.units)
            };
            let onward = [all.hidden, all.extra].map(|part| part.starting_at(0, next.start, 0));
            let ahead = next.start.wrapping_sub(now.start);
            let going_on = Block { ahead, ..part(onward, 0..now.len().min(next.len())) };
            let ending = part(all.state, next.len()..now.len());
            // SAFETY: the turn before, or `enter`, wrote all units of these rows' state. Only this
            // task touches its units of the rest, and of the rows that the next state goes to.
            unsafe {
                product.multiply(rows.clone(), rows.start, task.units.clone())?;
                for block in [going_on, ending].iter().filter(|block| block.rows > 0) {
                    gates::forward::<T>(cell, block);
                }
            }
            Ok(())
        })
    }

    /// Replaces the gradient of the last state by that of the first, and the traces' sums by their
    /// gradients.
    ///
    /// # Safety
    /// It is valid, and all has values.
    pub(super) unsafe fn backward<T: Float>(&self) -> Result<()> {
        let Self { cell, steps, units, .. } = *self;
        if steps.rows() == 0 {
            return Ok(());
        }
        let schedule = self.schedule::<T>();
        let mut directions = Vec::with_capacity(self.traces.len());
        for direction in 0..self.traces.len() {
            let all = self.all_of(direction);
            let [carried, _] = all.state;
            let (a, addend) = match cell {
                Cell::Gru => (all.extra, Some(carried)),
                Cell::Lstm | Cell::Tanh | Cell::Relu => (all.gates, None),
            };
            let whole = Product {
                batch: 1,
                m: steps.batch(),
                n: units,
                k: cell.gates() * units,
                a,
                b: self.weight(direction),
                b_format: Format::Strided,
                addend,
                c: carried,
            };
            // SAFETY: the weights have those sizes.
            directions.push((all, unsafe { StepProduct::<T>::new(whole, schedule.packs())? }));
        }
        // A product needs the gates of all units, so each turn opens with that of the turn before.
        schedule.run(schedule.split(num_threads()), steps.count() + 1, &|task| {
            let (all, product) = &directions[task.direction];
            let undone = |turn| steps.taken(1 - task.direction, turn);
            let before = task.turn.checked_sub(1).map_or(0..0, undone);
            let now = undone(task.turn);
            let ran = task.among(0..before.len());
            let ahead = undone(task.turn + 1).start.wrapping_sub(now.start);
            let block =
                Block { ahead, ..all.part(now.start, task.among(0..now.len()), &task.units) };
            // SAFETY: the turn before wrote all units of its rows. Only this task touches its units
            // of this turn's rows and of the carried gradients.
            unsafe {
                let rows = before.start + ran.start..before.start + ran.end;
                product.multiply(rows, ran.start, task.units.clone())?;
                gates::backward::<T>(cell, &block);
            }
            Ok(())
        })
    }

    /// Copies the first state of each sequence to the row where a direction enters it.
    ///
    /// # Safety
    /// It is valid, `all` is that direction's, and no task is running.
    unsafe fn enter<T>(&self, direction: usize, all: &Block) {
        for (from, to) in all.state.iter().zip([all.hidden, all.extra]).take(self.cell.states()) {
            for sequence in 0..self.steps.batch() {
                if let Some(row) = self.steps.entry(direction, sequence) {
                    let from = from.at::<T>(0, sequence, 0);
                    // SAFETY: a row each of two matrices of that width.
                    unsafe { to.at::<T>(0, row, 0).copy_from_nonoverlapping(from, self.units) };
                }
            }
        }
    }

    fn schedule<T>(&self) -> Schedule<'_> {
        Schedule {
            steps: self.steps,
            directions: self.traces.len(),
            gates: self.cell.gates(),
            units: self.units,
            element_bytes: size_of::<T>(),
        }
    }

    /// All rows and units of a direction.
    fn all_of(&self, direction: usize) -> Block {
        let Trace { gates, hidden, extra } = &self.traces[direction];
        let dense = |array: &Array| self.matrix(array, array.dims()[array.rank() - 1]);
        let state = |part: &Array| dense(part).starting_at(0, direction * self.steps.batch(), 0);
        let output = self.matrix(self.output, self.output.layout().strides()[0]);
        Block {
            rows: self.steps.rows(),
            units: self.units,
            gates: dense(gates),
            hidden: dense(hidden),
            extra: dense(extra),
            output: output.starting_at(direction, 0, 0),
            state: [state(&self.state[0]), state(&self.state[self.state.len() - 1])],
            ahead: 0,
        }
    }

    /// An array with contiguous rows, as a batch of matrices that lie side by side.
    fn matrix(&self, array: &Array, row_stride: usize) -> Matrix {
        let start = array.first();
        Matrix { start, dtype: array.dtype(), batch_stride: self.units, row_stride, col_stride: 1 }
    }

    /// The weights of a direction, as a batch of one square for each gate.
    fn weight(&self, direction: usize) -> Matrix {
        let weight = self.weights[direction];
        let strides = weight.layout().strides();
        Matrix {
            batch_stride: self.units * strides[0],
            col_stride: strides[1],
            ..self.matrix(weight, strides[0])
        }
    }
}

impl Task {
    /// Those of its sequences that are among these.
    fn among(&self, sequences: Range<usize>) -> Range<usize> {
        let start = self.sequences.start.max(sequences.start);
        start..self.sequences.end.min(sequences.end).max(start)
    }
}

impl Block {
    /// Some `sequences` and `units` of the step that starts at the row `first`.
    fn part(&self, first: usize, sequences: Range<usize>, units: &Range<usize>) -> Self {
        let of_step = |all: Matrix| all.starting_at(0, first + sequences.start, units.start);
        Self {
            rows: sequences.len(),
            units: units.len(),
            gates: of_step(self.gates),
            hidden: of_step(self.hidden),
            extra: of_step(self.extra),
            output: of_step(self.output),
            state: self.state.map(|part| part.starting_at(0, sequences.start, units.start)),
            ahead: self.ahead,
        }
    }
}
