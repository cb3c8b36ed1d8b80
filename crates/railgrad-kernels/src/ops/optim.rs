//! Optimizer steps: one pass over each parameter, and one fork for all of them.

use super::copy::{contiguous, into_dtype, make_exclusive};
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::number::Float;
use crate::simd::Isa;
use crate::strided::COSTLY_GRAIN;
use crate::{error::Result, threads, vectorize};

/// How one element of a parameter and its `N` elements of state change.
pub trait Rule<const N: usize>: Copy + Send + Sync {
    /// The new parameter and state.
    fn apply<T: Float>(self, isa: impl Isa, param: T, grad: T, state: [T; N]) -> (T, [T; N]);
}

/// One step of Adam, with the bias corrections already folded in.
#[derive(Clone, Copy)]
pub struct Adam {
    /// What the parameter is multiplied by first: decoupled weight decay.
    pub shrink: f64,
    /// The decay of the mean and of the mean square of the gradient.
    pub betas: (f64, f64),
    /// The learning rate over the first bias correction.
    pub step_size: f64,
    /// One over the root of the second bias correction.
    pub root_scale: f64,
    /// Added to the denominator.
    pub eps: f64,
}

impl Rule<2> for Adam {
    #[inline(always)]
    fn apply<T: Float>(
        self,
        isa: impl Isa,
        param: T,
        grad: T,
        [mean, square]: [T; 2],
    ) -> (T, [T; 2]) {
        let (beta1, beta2) = self.betas;
        let mean = flushed((grad - mean).fma(isa, T::of(1.0 - beta1), mean));
        let square = flushed((grad * T::of(1.0 - beta2)).fma(isa, grad, square * T::of(beta2)));
        let denominator = square.sqrt().fma(isa, T::of(self.root_scale), T::of(self.eps));
        let step =
            (mean / denominator).fma(isa, T::of(-self.step_size), param * T::of(self.shrink));
        (step, [mean, square])
    }
}

/// Zero for a subnormal. The state of a dead unit decays into that range and would stay there,
/// where each operation takes a hundred times as long.
#[inline(always)]
fn flushed<T: Float>(x: T) -> T {
    let least = if T::DTYPE == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    if x.abs() < T::of(least) { T::ZERO } else { x }
}

/// A parameter and what its step needs. All the arrays have one shape.
pub struct Update<'a, R, const N: usize> {
    /// Of a float dtype. It is updated in place if it is contiguous and not shared.
    pub param: &'a mut Array,
    /// Its gradient.
    pub grad: Array,
    /// Kept in the dtype that the parameter computes in.
    pub state: &'a mut [Array; N],
    /// The rule, with this parameter's settings.
    pub rule: R,
}

/// Applies all `updates`.
pub fn step<R: Rule<N>, const N: usize>(updates: &mut [Update<R, N>]) -> Result<()> {
    // Half parameters take the step in a wide copy.
    let mut widened = Vec::with_capacity(updates.len());
    for Update { param, grad, state, .. } in &mut *updates {
        let dtype = computing(param.dtype())?;
        assert!(state.iter().chain([&*grad]).all(|array| array.dims() == param.dims()));
        widened.push((param.dtype() != dtype).then(|| contiguous(param, dtype)).transpose()?);
        for array in state.iter_mut().chain([&mut *grad]) {
            if array.dtype() != dtype || !array.layout().is_contiguous() {
                *array = contiguous(array, dtype)?;
            }
        }
        state.iter_mut().chain([&mut **param]).try_for_each(make_exclusive)?;
    }
    step_as::<f32, R, N>(updates, &mut widened);
    step_as::<f64, R, N>(updates, &mut widened);
    for (update, wide) in updates.iter_mut().zip(widened) {
        if let Some(wide) = wide {
            *update.param = into_dtype(wide, update.param.dtype())?;
        }
    }
    Ok(())
}

/// Applies those of `updates` that compute in `T`.
fn step_as<T: Float, R: Rule<N>, const N: usize>(
    updates: &mut [Update<R, N>],
    widened: &mut [Option<Array>],
) {
    let (mut pieces, mut total) = (Vec::new(), 0);
    for (Update { param, grad, state, rule }, wide) in updates.iter_mut().zip(widened) {
        let Some(grad) = grad.as_slice::<T>() else { continue };
        let mut params = chunks(wide.as_mut().unwrap_or(param));
        let mut state = state.each_mut().map(chunks);
        for (param, grad) in params.by_ref().zip(grad.chunks(COSTLY_GRAIN)) {
            let state = state.each_mut().map(|chunks| chunks.next().expect("equal shapes"));
            pieces.push((*rule, param, grad, state));
        }
        total += grad.len();
    }
    let per_task = if total < 2 * COSTLY_GRAIN { pieces.len() } else { 1 };
    threads::for_each_chunk(&mut pieces, per_task, |_, pieces| {
        for (rule, param, grad, state) in pieces {
            let (rule, len) = (*rule, param.len());
            vectorize!(isa => {
                let (param, grad) = (&mut param[..len], &grad[..len]);
                let mut state = state.each_mut().map(|state| &mut state[..len]);
                for i in 0..len {
                    let next;
                    (param[i], next) = rule.apply(isa, param[i], grad[i], std::array::from_fn(|k| state[k][i]));
                    state.iter_mut().zip(next).for_each(|(state, next)| state[i] = next);
                }
            });
        }
    });
}

fn chunks<T: Float>(array: &mut Array) -> std::slice::ChunksMut<'_, T> {
    array.as_mut_slice().expect("made exclusive, of this dtype").chunks_mut(COSTLY_GRAIN)
}
