//! What each optimizer does to one element of a parameter.

use crate::dtype::DType;
use crate::number::Float;
use crate::simd::Isa;

/// How a parameter changes.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Rule {
    Sgd(Sgd),
    Adam(Adam),
    RmsProp(RmsProp),
    Adagrad(Adagrad),
    Lerp(Lerp),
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
/// square of the gradient, and for AMSGrad the largest mean square so far.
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

/// One step of Adagrad. Its state is the sum of the gradient's squares.
#[derive(Clone, Copy)]
pub struct Adagrad {
    /// The learning rate.
    pub lr: f64,
    /// Added to the denominator.
    pub eps: f64,
}

/// One step of a moving average, whose "gradient" is the value that it follows. It has no state.
#[derive(Clone, Copy)]
pub struct Lerp {
    /// The share of the way that it goes.
    pub weight: f64,
}

/// A rule for one element of a parameter and `N` elements of state.
pub(super) trait Formula<const N: usize>: Copy {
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

impl<const N: usize> Formula<N> for Adam {
    #[inline(always)]
    fn apply<T: Float>(self, isa: impl Isa, param: T, grad: T, mut state: [T; N]) -> (T, [T; N]) {
        let grad = squarable(grad);
        let ([mean, square], rest) = state.split_first_chunk_mut().expect("two moments");
        *mean = running_mean(isa, *mean, grad, self.betas.0);
        *square = running_square(isa, *square, grad, self.betas.1, self.eps);
        let mut variance = *square;
        if let [largest] = rest {
            variance = if *largest > variance { *largest } else { variance };
            *largest = variance;
        }
        let denominator = variance.sqrt().fma(isa, T::of(self.root_scale), T::of(self.eps));
        let shrunk = param * T::of(self.shrink);
        (quotient(*mean, denominator).fma(isa, T::of(-self.step_size), shrunk), state)
    }
}

impl Formula<1> for Adagrad {
    #[inline(always)]
    fn apply<T: Float>(self, isa: impl Isa, param: T, grad: T, [sum]: [T; 1]) -> (T, [T; 1]) {
        let grad = squarable(grad);
        let sum = grad.fma(isa, grad, sum);
        (quotient(grad, sum.sqrt() + T::of(self.eps)).fma(isa, T::of(-self.lr), param), [sum])
    }
}

impl Formula<0> for Lerp {
    #[inline(always)]
    fn apply<T: Float>(self, isa: impl Isa, average: T, value: T, []: [T; 0]) -> (T, [T; 0]) {
        // From the nearer end, so that both ends are exact.
        let from = if self.weight < 0.5 { average } else { value };
        let weight = if self.weight < 0.5 { self.weight } else { self.weight - 1.0 };
        let moved = (value - average).fma(isa, T::of(weight), from);
        // An infinity that stays, as in a mask, has no distance from itself.
        (if value == average { average } else { flushed(moved) }, [])
    }
}

/// With `CENTERED`, the second element of state is the mean. One more after that is the velocity.
#[derive(Clone, Copy)]
pub(super) struct Rms<const CENTERED: bool>(pub RmsProp);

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
