//! Optimizer steps: one pass over each parameter, and one fork for all of them.

use super::copy::{arrange_like, cast, cast_over};
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::number::Float;
use crate::simd::{Isa, lanewise};
use crate::strided::COSTLY_GRAIN;
use crate::{error::Result, threads, vectorize};
use std::ops::Range;
use std::slice::ChunksMut;

/// The running averages of one parameter. What each [`Rule`] keeps where is said there.
pub type State = [Option<Array>; 3];

/// How a parameter changes.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Rule {
    Sgd(Sgd),
    Adam(Adam),
    RmsProp(RmsProp),
}

/// One step of gradient descent. Its state is the velocity, or nothing.
#[derive(Clone, Copy)]
pub struct Sgd {
    /// The learning rate.
    pub lr: f64,
    /// What is kept of the velocity.
    pub momentum: f64,
    /// The share of the gradient that is added to the velocity.
    pub intake: f64,
    /// Whether the step looks ahead along the velocity.
    pub nesterov: bool,
}

/// One step of Adam, with the bias corrections already folded in. Its state is the mean and the mean
/// square of the gradient.
#[derive(Clone, Copy)]
pub struct Adam {
    /// What the parameter is multiplied by first: decoupled weight decay.
    pub shrink: f64,
    /// The decay of the mean and of the mean square.
    pub betas: (f64, f64),
    /// The learning rate over the first bias correction.
    pub step_size: f64,
    /// One over the root of the second bias correction.
    pub root_scale: f64,
    /// Added to the denominator.
    pub eps: f64,
}

/// One step of RMSprop. Its state is the mean square of the gradient, its mean if the step is
/// centered, and the velocity if it has momentum.
#[derive(Clone, Copy)]
pub struct RmsProp {
    /// The learning rate.
    pub lr: f64,
    /// The decay of the mean and of the mean square.
    pub alpha: f64,
    /// Added to the denominator.
    pub eps: f64,
    /// What is kept of the velocity.
    pub momentum: f64,
}

/// A rule for one element of a parameter and `N` elements of state.
trait Formula<const N: usize>: Copy {
    /// The new parameter and state.
    fn apply<T: Float>(self, isa: impl Isa, param: T, grad: T, state: [T; N]) -> (T, [T; N]);
}

impl Formula<0> for Sgd {
    #[inline(always)]
    fn apply<T: Float>(self, isa: impl Isa, param: T, grad: T, []: [T; 0]) -> (T, [T; 0]) {
        (grad.fma(isa, T::of(-self.lr), param), [])
    }
}

impl Formula<1> for Sgd {
    #[inline(always)]
    fn apply<T: Float>(self, isa: impl Isa, param: T, grad: T, [old]: [T; 1]) -> (T, [T; 1]) {
        let momentum = T::of(self.momentum);
        let velocity = flushed(grad.fma(isa, T::of(self.intake), old * momentum));
        let direction = if self.nesterov { velocity.fma(isa, momentum, grad) } else { velocity };
        (direction.fma(isa, T::of(-self.lr), param), [velocity])
    }
}

impl Formula<2> for Adam {
    #[inline(always)]
    fn apply<T: Float>(self, isa: impl Isa, param: T, grad: T, state: [T; 2]) -> (T, [T; 2]) {
        let grad = squarable(grad);
        let mean = running_mean(isa, state[0], grad, self.betas.0);
        let square = running_square(isa, state[1], grad, self.betas.1, self.eps);
        let denominator = square.sqrt().fma(isa, T::of(self.root_scale), T::of(self.eps));
        let shrunk = param * T::of(self.shrink);
        (quotient(mean, denominator).fma(isa, T::of(-self.step_size), shrunk), [mean, square])
    }
}

/// With `CENTERED`, the second element of state is the mean. One more after that is the velocity.
#[derive(Clone, Copy)]
struct Rms<const CENTERED: bool>(RmsProp);

impl<const CENTERED: bool, const N: usize> Formula<N> for Rms<CENTERED> {
    #[inline(always)]
    fn apply<T: Float>(self, isa: impl Isa, param: T, grad: T, mut state: [T; N]) -> (T, [T; N]) {
        let RmsProp { lr, alpha, eps, momentum } = self.0;
        let grad = squarable(grad);
        let (square, mut rest) = state.split_first_mut().expect("a mean square");
        *square = running_square(isa, *square, grad, alpha, eps);
        let mut variance = *square;
        if CENTERED && let Some(mean) = rest.split_off_first_mut() {
            *mean = running_mean(isa, *mean, grad, alpha);
            // Under a steady gradient the difference is all rounding error, and may be negative.
            let noise = *square
                * T::of(if T::DTYPE == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON });
            variance = mean.fma(isa, -*mean, variance);
            variance = if variance < noise { noise } else { variance };
        }
        let mut direction = quotient(grad, variance.sqrt() + T::of(eps));
        if let [velocity] = rest {
            *velocity = flushed(velocity.fma(isa, T::of(momentum), direction));
            direction = *velocity;
        }
        (direction.fma(isa, T::of(-lr), param), state)
    }
}

/// A finite gradient, cut down until its square is finite too. An infinite mean square would never
/// decay, and would hold its element still for good. The step hardly depends on the scale.
#[inline(always)]
fn squarable<T: Float>(grad: T) -> T {
    let most = T::of(if T::DTYPE == DType::F32 { 1e19 } else { 1e154 });
    let size = grad.abs();
    if size > most && size < T::of(f64::INFINITY) { most.copysign(grad) } else { grad }
}

#[inline(always)]
fn running_mean<T: Float>(isa: impl Isa, mean: T, x: T, decay: f64) -> T {
    flushed((x - mean).fma(isa, T::of(1.0 - decay), mean))
}

#[inline(always)]
fn running_square<T: Float>(isa: impl Isa, square: T, x: T, decay: f64, eps: f64) -> T {
    let square = (x * T::of(1.0 - decay)).fma(isa, x, square * T::of(decay));
    if eps < LEAST_HIDING_EPS { square } else { flushed(square) }
}

/// An `eps` from here on hides the root of a subnormal mean square.
const LEAST_HIDING_EPS: f64 = 1e-12;

/// With an `eps` of 0, a gradient that is 0 or whose square underflows gives no step.
#[inline(always)]
fn quotient<T: Float>(x: T, denominator: T) -> T {
    if denominator == T::ZERO { T::ZERO } else { x / denominator }
}

/// Zero for a subnormal. The state of a dead unit decays into that range and would stay there,
/// where each operation takes a hundred times as long.
#[inline(always)]
fn flushed<T: Float>(x: T) -> T {
    let least = if T::DTYPE == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    if x.abs() < T::of(least) { T::ZERO } else { x }
}

/// A parameter and what its step needs. All the arrays have one shape.
pub struct Update<'a> {
    /// Of a float dtype. If it is dense it keeps its layout, and if not shared its memory too.
    pub param: &'a mut Array,
    /// For a half parameter, the `f32` values that take the step, and that it is then rounded from.
    pub master: Option<&'a mut Array>,
    /// Its gradient.
    pub grad: Array,
    /// Kept in the parameter's layout, and in the dtype that it computes in.
    pub state: &'a mut State,
    /// The share of the parameter that is added to the gradient first.
    pub weight_decay: f64,
    /// The rule, with this parameter's settings.
    pub rule: Rule,
}

/// Applies all `updates`, or none of them.
pub fn step(updates: &mut [Update]) -> Result<()> {
    // All that allocates comes first, and changes no value.
    for Update { param, master, grad, state, .. } in &mut *updates {
        let dtype = computing(param.dtype())?;
        assert_eq!(master.is_some(), param.dtype() != dtype);
        if !param.layout().is_dense() {
            arrange_like(param, &param.layout().clone(), param.dtype())?;
        }
        for array in state.iter_mut().flatten().chain(master.as_deref_mut()).chain([grad]) {
            assert_eq!(array.dims(), param.dims());
            arrange_like(array, param.layout(), dtype)?;
        }
        for array in state.iter_mut().flatten().chain(master.as_deref_mut()).chain([&mut **param]) {
            if !array.buffer().is_unique() {
                *array = cast(array, array.dtype())?;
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
    let mut pieces = Vec::new();
    let mut total = 0;
    for Update { param, master, grad, state, weight_decay, rule } in updates {
        let Some(memory) = grad.buffer().as_slice::<T>() else { continue };
        let grads = memory[stretch(grad)].chunks(COSTLY_GRAIN);
        let mut state = state.each_mut().map(|array| array.as_mut().map(chunks));
        for (param, grad) in chunks(master.as_deref_mut().unwrap_or(param)).zip(grads) {
            let state = state.each_mut().map(|chunks| chunks.as_mut()?.next());
            pieces.push((&*rule, Piece { param, grad, weight_decay: *weight_decay }, state));
        }
        total += grad.numel();
    }
    let per_task = if total < 2 * COSTLY_GRAIN { pieces.len() } else { 1 };
    threads::for_each_chunk(&mut pieces, per_task, |_, pieces| {
        for (rule, piece, state) in pieces {
            match (**rule, state) {
                (Rule::Sgd(rule), [None, ..]) => piece.sweep(rule, []),
                (Rule::Sgd(rule), [Some(a), ..]) => piece.sweep(rule, [a]),
                (Rule::Adam(rule), [Some(a), Some(b), _]) => piece.sweep(rule, [a, b]),
                (Rule::RmsProp(rule), [Some(a), mean, velocity]) => match (mean, velocity) {
                    (None, None) => piece.sweep(Rms::<false>(rule), [a]),
                    (None, Some(c)) => piece.sweep(Rms::<false>(rule), [a, c]),
                    (Some(b), None) => piece.sweep(Rms::<true>(rule), [a, b]),
                    (Some(b), Some(c)) => piece.sweep(Rms::<true>(rule), [a, b, c]),
                },
                _ => panic!("the rule lacks its state"),
            }
        }
    });
}

/// One task's share of a parameter.
struct Piece<'a, T> {
    param: &'a mut [T],
    grad: &'a [T],
    weight_decay: f64,
}

impl<T: Float> Piece<'_, T> {
    fn sweep<const N: usize>(&mut self, formula: impl Formula<N>, state: [&mut [T]; N]) {
        let param = &mut *self.param;
        let grad = self.grad;
        let decay = T::of(self.weight_decay);
        vectorize!(isa => {
            let len = param.len();
            let grad = &grad[..len];
            let state = shortened(state, len);
            for i in 0..len {
                // Adding no decay must not turn an infinite weight's gradient into NaN.
                let grad = if decay == T::ZERO { grad[i] } else { param[i].fma(isa, decay, grad[i]) };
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
