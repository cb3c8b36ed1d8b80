//! Optimizer steps: one pass over each parameter, and one fork for all of them.

mod rules;

pub use rules::{Adagrad, Adam, Lerp, RmsProp, Rule, Sgd};

use super::copy::{arrange_like, cast, cast_over};
use crate::array::Array;
use crate::dtype::computing;
use crate::number::Float;
use crate::simd::lanewise;
use crate::sparse::SparseRows;
use crate::strided::COSTLY_GRAIN;
use crate::{error::Result, threads, vectorize};
use rules::{Formula, Rms};
use std::ops::Range;
use std::slice::ChunksMut;

/// The running averages of one parameter. What each [`Rule`] keeps where is said there.
pub type State = [Option<Array>; 3];

/// The gradient of a parameter.
#[derive(Clone)]
pub enum Grad {
    /// It has the parameter's shape.
    Whole(Array),
    /// That of a matrix, coalesced. Its zeros are never written to memory, nor read from there.
    Rows(SparseRows),
}

/// A parameter and what its step needs. All the arrays have one shape.
pub struct Update<'a> {
    /// Of a float dtype. If it is dense it keeps its layout, and if not shared its memory too.
    pub param: &'a mut Array,
    /// For a half parameter, the `f32` values that take the step, and that it is then rounded from.
    pub master: Option<&'a mut Array>,
    /// Its gradient.
    pub grad: Grad,
    /// Kept in the parameter's layout, and in the dtype that it computes in.
    pub state: &'a mut State,
    /// Whether the gradient is negated first.
    pub maximize: bool,
    /// The share of the parameter that is then added to the gradient.
    pub weight_decay: f64,
    /// The rule, with this parameter's settings.
    pub rule: Rule,
}

/// Makes a parameter and what is `kept` for it dense, unshared and of one layout, and the latter of the
/// dtype that it computes in. No value changes.
pub fn make_writable<'a>(
    param: &mut Array,
    kept: impl Iterator<Item = &'a mut Array>,
) -> Result<()> {
    let unshare = |array: &mut Array| match array.buffer().is_unique() {
        true => Ok(()),
        false => cast(array, array.dtype()).map(|own| *array = own),
    };
    if !param.layout().is_dense() {
        arrange_like(param, &param.layout().clone(), param.dtype())?;
    }
    for array in kept {
        assert_eq!(array.dims(), param.dims());
        arrange_like(array, param.layout(), computing(param.dtype())?)?;
        unshare(array)?;
    }
    unshare(param)
}

/// Applies all `updates`, or none of them.
pub fn step(updates: &mut [Update]) -> Result<()> {
    // All that allocates comes first, and changes no value.
    for Update { param, master, grad, state, .. } in &mut *updates {
        let dtype = computing(param.dtype())?;
        assert_eq!(master.is_some(), param.dtype() != dtype);
        make_writable(param, state.iter_mut().flatten().chain(master.as_deref_mut()))?;
        if let Grad::Rows(rows) = grad
            && !param.is_contiguous()
        {
            *grad = Grad::Whole(rows.to_dense(param.dims()[0])?);
        }
        match grad {
            Grad::Whole(grad) => {
                assert_eq!(grad.dims(), param.dims());
                arrange_like(grad, param.layout(), dtype)?;
            }
            Grad::Rows(SparseRows { values, .. }) => {
                assert_eq!(values.dims()[1..], param.dims()[1..]);
                arrange_like(values, &values.layout().clone(), dtype)?;
            }
        }
    }
    step_as::<f32>(updates);
    step_as::<f64>(updates);
    for Update { param, master, .. } in updates {
        master.iter().for_each(|master| cast_over(master, param));
    }
    Ok(())
}

/// Applies those of `updates` that compute in `T`.
fn step_as<T: Float>(updates: &mut [Update]) {
    let mut tasks = Vec::new();
    let mut total = 0;
    for Update { param, master, grad, state, maximize, weight_decay, rule } in updates {
        let param = master.as_deref_mut().unwrap_or(param);
        if param.dtype() != T::DTYPE {
            continue;
        }
        total += param.numel();
        let mut state = state.each_mut().map(|array| array.as_mut().map(chunks::<T>));
        for (nth, param) in chunks(param).enumerate() {
            let state = state.each_mut().map(|chunks| chunks.as_mut()?.next());
            let sign = if *maximize { -T::ONE } else { T::ONE };
            let piece = Piece { param, sign, weight_decay: T::of(*weight_decay) };
            tasks.push(Task { piece, state, rule, grad, start: nth * COSTLY_GRAIN });
        }
    }
    let grain = if total < 2 * COSTLY_GRAIN { tasks.len() } else { 1 };
    threads::for_each_chunk(&mut tasks, grain, |_, tasks| tasks.iter_mut().for_each(Task::run));
}

/// One task's share of an update.
struct Task<'a, T> {
    piece: Piece<'a, T>,
    state: [Option<&'a mut [T]>; 3],
    rule: &'a Rule,
    grad: &'a Grad,
    /// The elements of the parameter that lie before the piece.
    start: usize,
}

impl<T: Float> Task<'_, T> {
    fn run(&mut self) {
        match self.grad {
            Grad::Whole(grad) => {
                let memory = grad.buffer().as_slice().expect("of this dtype");
                self.apply(&memory[stretch(grad)][self.start..]);
            }
            Grad::Rows(rows) => self.apply_rows(rows),
        }
    }

    /// Lays out the piece's gradient, zeros and all, in the cache.
    #[inline(never)] // The others need no such stack frame.
    fn apply_rows(&mut self, rows: &SparseRows) {
        let ids: &[i64] = rows.ids.as_slice().expect("coalesced");
        let values: &[T] = rows.values.as_slice().expect("coalesced, and of this dtype");
        let width = rows.values.dims()[1];
        let start = self.start;
        let end = start + self.piece.param.len();
        let before = ids.partition_point(|&id| (id as usize) < start / width);
        let mut grad = [T::ZERO; COSTLY_GRAIN];
        for (&id, row) in ids[before..].iter().zip(values[before * width..].chunks(width)) {
            let first = id as usize * width;
            if first >= end {
                break;
            }
            let from = first.max(start);
            let to = end.min(first + width);
            grad[from - start..to - start].copy_from_slice(&row[from - first..to - first]);
        }
        self.apply(&grad);
    }

    fn apply(&mut self, grad: &[T]) {
        let piece = &mut self.piece;
        match (*self.rule, &mut self.state) {
            (Rule::Sgd(rule), [None, ..]) => piece.sweep(rule, grad, []),
            (Rule::Sgd(rule), [Some(a), ..]) => piece.sweep(rule, grad, [a]),
            (Rule::Adam(rule), [Some(a), Some(b), None]) => piece.sweep(rule, grad, [a, b]),
            (Rule::Adam(rule), [Some(a), Some(b), Some(c)]) => piece.sweep(rule, grad, [a, b, c]),
            (Rule::RmsProp(rule), [Some(a), mean, velocity]) => match (mean, velocity) {
                (None, None) => piece.sweep(Rms::<false>(rule), grad, [a]),
                (None, Some(c)) => piece.sweep(Rms::<false>(rule), grad, [a, c]),
                (Some(b), None) => piece.sweep(Rms::<true>(rule), grad, [a, b]),
                (Some(b), Some(c)) => piece.sweep(Rms::<true>(rule), grad, [a, b, c]),
            },
            (Rule::Adagrad(rule), [Some(a), ..]) => piece.sweep(rule, grad, [a]),
            (Rule::Lerp(rule), _) => piece.sweep(rule, grad, []),
            _ => panic!("the rule lacks its state"),
        }
    }
}

/// A run of a parameter's elements, and what is done to their gradients before any rule.
struct Piece<'a, T> {
    param: &'a mut [T],
    sign: T,
    weight_decay: T,
}

impl<T: Float> Piece<'_, T> {
    fn sweep<const N: usize>(
        &mut self,
        formula: impl Formula<N>,
        grad: &[T],
        state: [&mut [T]; N],
    ) {
        let param = &mut *self.param;
        let sign = self.sign;
        let decay = self.weight_decay;
        vectorize!(isa => {
            let len = param.len();
            let grad = &grad[..len];
            let state = shortened(state, len);
            for i in 0..len {
                let grad = grad[i] * sign;
                // Adding no decay must not turn an infinite weight's gradient into NaN.
                let grad = if decay == T::ZERO { grad } else { param[i].fma(isa, decay, grad) };
                let next;
                (param[i], next) = formula.apply(isa, param[i], grad, lanewise(T::ZERO, |k| state[k][i]));
                for k in 0..N {
                    state[k][i] = next[k];
                }
            }
        });
    }
}

#[inline(always)]
fn shortened<T, const N: usize>(lines: [&mut [T]; N], len: usize) -> [&mut [T]; N] {
    lines.map(|line| &mut line[..len])
}

/// The part of its storage that a dense array fills.
fn stretch(array: &Array) -> Range<usize> {
    match array.numel() {
        0 => 0..0,
        len => array.layout().offset()..array.layout().offset() + len,
    }
}

fn chunks<T: Float>(array: &mut Array) -> ChunksMut<'_, T> {
    let stretch = stretch(array);
    let (memory, _) = array.memory_mut().expect("dense, not shared, and of this dtype");
    memory[stretch].chunks_mut(COSTLY_GRAIN)
}
