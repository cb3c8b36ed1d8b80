//! One layer over all steps, in one or both directions: its checks, and its products over all rows.

use super::recurrence::{Recurrence, Trace};
use super::{Cell, Steps};
use crate::array::Array;
use crate::dtype::{DType, is_half};
use crate::gemm::matmul;
use crate::layout::Layout;
use crate::ops::binary::{Binary, binary};
use crate::ops::copy;
use crate::ops::reduce::{Reduction, reduce};
use crate::{ensure, error::Result, with_float};
use std::sync::Arc;

/// All of a layer's call that is not an array.
///
/// Its inputs and their gradients are lists in the order of [`Operands`]. All are `f32` or all are
/// `f64`, except that weight matrices may be halves beside `f32`.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// What a step computes.
    pub cell: Cell,
    /// Which row is which step.
    pub steps: Arc<Steps>,
    /// 1, or 2 if the layer also runs backwards in time.
    pub directions: usize,
}

/// The inputs of a sweep, or something for each of them.
pub struct Operands<'a, T> {
    /// `[rows, features]`
    pub x: &'a T,
    /// Each part of the first state: `[directions, batch, units]`.
    pub start: &'a [T],
    /// For each direction.
    pub weights: Vec<Weights<'a, T>>,
}

/// The parameters of one direction.
pub struct Weights<'a, T> {
    /// `[gates * units, features]`
    pub input: &'a T,
    /// `[gates * units, units]`
    pub hidden: &'a T,
    /// None, or `[gates * units]` for each of the two.
    pub biases: &'a [T],
}

/// What the forward pass gives.
pub struct Swept {
    /// `[rows, directions * units]`, and then each part of the last state.
    pub outputs: Vec<Array>,
    /// What [`Sweep::backward`] needs.
    pub kept: Vec<Array>,
}

impl Sweep {
    /// Names the items of a list.
    ///
    /// # Panics
    /// If it has too few.
    pub fn operands<'a, T>(&self, list: &'a [T]) -> Operands<'a, T> {
        let (start, weights) = list[1..].split_at(self.cell.states());
        let of_direction =
            |own: &'a [T]| Weights { input: &own[0], hidden: &own[1], biases: &own[2..] };
        let weights = weights.chunks(weights.len() / self.directions).map(of_direction).collect();
        Operands { x: &list[0], start, weights }
    }

    /// Runs the layer.
    pub fn forward(&self, inputs: &[Array]) -> Result<Swept> {
        let operands = self.operands(inputs);
        let units = self.check(&operands)?;
        let Operands { x, start, weights } = operands;
        let dtype = x.dtype();
        // SAFETY: the recurrence writes every row of the arrays that come from here, or fails.
        let rows_of = |width| unsafe {
            Array::uninit(dtype, Layout::contiguous(&[self.steps.rows(), width])?)
        };
        let [_, _, extra_width] = self.widths(units);
        let mut traces = Vec::with_capacity(self.directions);
        let mut biases = Vec::new();
        for own in &weights {
            let bias = match (own.biases, self.cell) {
                ([input, hidden], Cell::Gru) => {
                    biases.push(with_contiguous_rows(hidden)?);
                    Some(input.clone())
                }
                ([input, hidden], _) => {
                    Some(binary(Binary::Add, input.into(), hidden.into(), dtype)?)
                }
                _ => None,
            };
            let gates = matmul(x, &transposed(own.input), bias.as_ref())?;
            traces.push(Trace { gates, hidden: rows_of(units)?, extra: rows_of(extra_width)? });
        }
        let mut outputs = vec![rows_of(self.directions * units)?];
        for part in start {
            outputs.push(copy::contiguous(part, dtype)?);
        }
        let recurrence = Recurrence {
            cell: self.cell,
            steps: &self.steps,
            units,
            traces: &traces,
            weights: &Vec::from_iter(weights.iter().map(|own| own.hidden)),
            output: &outputs[0],
            state: &outputs[1..],
        };
        // SAFETY: the operands were checked, and all that is written is new and of those sizes.
        with_float!(dtype, T => unsafe { recurrence.forward::<T>(&biases) })?;
        let kept = traces.into_iter().flat_map(|own| [own.gates, own.hidden, own.extra]).collect();
        Ok(Swept { outputs, kept })
    }

    /// The gradients of the inputs, of at least those that are `needed`, from those of the outputs.
    /// `None` stands for zeros. It overwrites what was `kept`, unless that is shared.
    pub fn backward(
        &self,
        inputs: &[Array],
        kept: Vec<Array>,
        grads: &[Option<Array>],
        needed: &[bool],
    ) -> Result<Vec<Option<Array>>> {
        let operands = self.operands(inputs);
        let units = self.check(&operands)?;
        let Operands { x, start, weights } = operands;
        let dtype = x.dtype();
        let traces = self.traces(kept, units, dtype)?;
        let dims = [self.steps.rows(), self.directions * units];
        let output = match &grads[0] {
            Some(grad) => with_contiguous_rows(grad)?,
            None => {
                let zeros = copy::full(&dims[1..], 0.into(), dtype)?;
                zeros.with_layout(zeros.layout().broadcast_to(&dims)?)
            }
        };
        check_array("the output's gradient", &output, &dims, dtype)?;
        let mut state = Vec::with_capacity(start.len());
        for (nth, part) in start.iter().enumerate() {
            state.push(match &grads[1 + nth] {
                Some(grad) => copy::contiguous(grad, dtype)?,
                None => copy::full(part.dims(), 0.into(), dtype)?,
            });
            check_array("the state's gradient", &state[nth], part.dims(), dtype)?;
        }
        let recurrence = Recurrence {
            cell: self.cell,
            steps: &self.steps,
            units,
            traces: &traces,
            weights: &Vec::from_iter(weights.iter().map(|own| own.hidden)),
            output: &output,
            state: &state,
        };
        // SAFETY: all was checked, and what is written is not shared.
        with_float!(dtype, T => unsafe { recurrence.backward::<T>() })?;

        let needed = self.operands(needed);
        let mut results = vec![None];
        results.extend(state.into_iter().map(Some));
        for ((trace, own), needs) in traces.into_iter().zip(weights).zip(needed.weights) {
            if *needed.x {
                results[0] = Some(matmul(&trace.gates, own.input, results[0].as_ref())?);
            }
            results.extend(self.weight_gradients(x, &trace, &needs)?);
        }
        Ok(results)
    }

    /// Those of one direction, from a trace that holds the gradients of the sums.
    fn weight_gradients(
        &self,
        x: &Array,
        trace: &Trace,
        needs: &Weights<bool>,
    ) -> Result<Vec<Option<Array>>> {
        let is_gru = self.cell == Cell::Gru;
        let recurrent = if is_gru { &trace.extra } else { &trace.gates };
        let outer = |sums, operand| matmul(&transposed(sums), operand, None);
        let mut grads = vec![
            needs.input.then(|| outer(&trace.gates, x)).transpose()?,
            needs.hidden.then(|| outer(recurrent, &trace.hidden)).transpose()?,
        ];
        if needs.biases.contains(&true) {
            let total = |sums: &Array| reduce(Reduction::Sum, sums, &[0], sums.dtype());
            let input = total(&trace.gates)?;
            let hidden = if is_gru { total(recurrent)? } else { input.clone() };
            grads.extend([Some(input), Some(hidden)]);
        }
        grads.resize(2 + needs.biases.len(), None);
        Ok(grads)
    }

    /// The columns of the three matrices of a [`Trace`].
    fn widths(&self, units: usize) -> [usize; 3] {
        [self.cell.gates(), 1, self.cell.extras()].map(|count| count * units)
    }

    /// What the forward pass kept, checked, and copied where it cannot be overwritten.
    fn traces(&self, kept: Vec<Array>, units: usize, dtype: DType) -> Result<Vec<Trace>> {
        let mut kept = kept.into_iter();
        let mut next = |width| {
            let array = kept.next().expect("three for each direction");
            check_array("what was kept", &array, &[self.steps.rows(), width], dtype)?;
            let is_own = array.is_contiguous() && array.is_writable();
            if is_own { Ok(array) } else { copy::contiguous(&array, dtype) }
        };
        let [gates, hidden, extra] = self.widths(units);
        let trace =
            |_| Ok(Trace { gates: next(gates)?, hidden: next(hidden)?, extra: next(extra)? });
        (0..self.directions).map(trace).collect()
    }

    /// The number of hidden units, if all operands fit.
    fn check(&self, Operands { x, start, weights }: &Operands<Array>) -> Result<usize> {
        assert!(matches!(self.directions, 1 | 2) && weights.len() == self.directions);
        let dtype = x.dtype();
        ensure!(matches!(dtype, DType::F32 | DType::F64), DType, "needs floats, but got {dtype}");
        let last = |array: &Array| array.dims().last().copied().unwrap_or(0);
        let features = last(x);
        let units = last(&start[0]);
        ensure!(units > 0, Shape, "needs at least one unit");
        let sums = self.cell.gates().saturating_mul(units);
        check_array("the input", x, &[self.steps.rows(), features], dtype)?;
        for part in *start {
            check_array("the state", part, &[self.directions, self.steps.batch(), units], dtype)?;
        }
        for own in weights {
            for (name, weight, cols) in
                [("weight_ih", own.input, features), ("weight_hh", own.hidden, units)]
            {
                let is_widened = dtype == DType::F32 && is_half(weight.dtype());
                let dtype = if is_widened { weight.dtype() } else { dtype };
                check_array(name, weight, &[sums, cols], dtype)?;
            }
            assert!(matches!(own.biases.len(), 0 | 2));
            own.biases.iter().try_for_each(|bias| check_array("a bias", bias, &[sums], dtype))?;
        }
        Ok(units)
    }
}

fn check_array(name: &str, array: &Array, dims: &[usize], dtype: DType) -> Result<()> {
    ensure!(
        array.dims() == dims && array.dtype() == dtype,
        Shape,
        "{name} should be {dtype} {dims:?}, but is {} {:?}",
        array.dtype(),
        array.dims()
    );
    Ok(())
}

fn with_contiguous_rows(array: &Array) -> Result<Array> {
    match array.layout().strides() {
        [.., 1] => Ok(array.clone()),
        _ => copy::contiguous(array, array.dtype()),
    }
}

fn transposed(matrix: &Array) -> Array {
    matrix.with_layout(matrix.layout().transpose(0, 1))
}
