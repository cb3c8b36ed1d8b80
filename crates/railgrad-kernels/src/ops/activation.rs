//! Activation functions and their derivatives, each in one pass. They take floats only.

use crate::array::Array;
use crate::element::Cast;
use crate::math::{gelu_gate, mish_gate, ramp};
use crate::number::{Float, Number, Real};
use crate::simd::Isa;
use crate::strided::{Formula, Input, Map, formulas, map};
use crate::{error::Result, math, with_float};
use std::hint::select_unpredictable;

pub use crate::math::GELU_CUBIC;

/// Beyond this the slope of the `tanh` form is exactly 0 or 1, and its cubic could only overflow.
pub const GELU_FLAT_FROM: f64 = 30.0;

/// A sixth. PyTorch rounds it to `f32` for gradients of every dtype.
const HARDSIGMOID_SLOPE: f32 = 1.0 / 6.0;

/// An activation whose derivative has a kernel too.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Activation {
    Gelu,
    GeluTanh,
    Silu,
    Mish,
    Hardswish,
    Hardsigmoid,
    LeakyRelu {
        slope: f64,
    },
    Elu {
        alpha: f64,
        scale: f64,
    },
    Softplus {
        beta: f64,
        threshold: f64,
    },
    Celu {
        alpha: f64,
    },
    Softsign,
    Hardtanh {
        low: f64,
        high: f64,
    },
    Threshold {
        threshold: f64,
        value: f64,
    },
    /// 0 up to a size of `lambd`, and else `by` nearer to 0: `hardshrink` and `softshrink`.
    Shrink {
        lambd: f64,
        by: f64,
    },
}

formulas! {
    GeluTanh: 1 => |isa, [x]| x * gelu_gate(isa, x);
    GeluBackward: 2 => |isa, [grad, x]| grad * math::gelu_slope(isa, x);
    Silu: 1 => |isa, [x]| x * math::sigmoid(isa, x);
    Gated: 2 => |isa, [x, gate]| x * math::sigmoid(isa, gate);
}

/// Only the far negative tail needs the long form.
#[derive(Clone, Copy)]
pub(crate) struct Gelu;

impl<T: Real> Formula<T, 1> for Gelu {
    #[inline(always)]
    fn of(self, isa: impl Isa, [x]: [T; 1]) -> T {
        math::gelu_near(isa, x)
    }

    #[inline(always)]
    fn is_ordinary(self, isa: impl Isa, [x]: [T; 1]) -> bool {
        math::is_gelu_near(isa, x)
    }

    #[inline(always)]
    fn of_any(self, isa: impl Isa, [x]: [T; 1]) -> T {
        math::gelu(isa, x)
    }
}

/// Positive elements need no exponential.
#[derive(Clone, Copy)]
struct Elu<T> {
    alpha: T,
    scale: T,
}

impl<T: Float> Formula<T, 1> for Elu<T> {
    #[inline(always)]
    fn of(self, _: impl Isa, [x]: [T; 1]) -> T {
        self.scale * x
    }

    #[inline(always)]
    fn is_ordinary(self, _: impl Isa, [x]: [T; 1]) -> bool {
        x > T::ZERO
    }

    #[inline(always)]
    fn of_any(self, isa: impl Isa, [x]: [T; 1]) -> T {
        self.scale * T::ZERO.if_below(x, x, math::exp_m1(isa, x) * self.alpha)
    }
}

/// Applies `op` to each element.
pub fn activate(op: Activation, x: &Array) -> Result<Array> {
    let map = Map::new([x.into()], x.dtype()).costly();
    with_float!(x.dtype(), T => match op {
        Activation::Gelu => map.apply_in_lockstep::<T>(Gelu),
        Activation::GeluTanh => map.apply_in_lockstep::<T>(GeluTanh),
        Activation::Silu => map.apply_in_lockstep::<T>(Silu),
        Activation::Mish => map!(map, isa, |x: T| x * mish_gate(isa, x)),
        // PyTorch's order, with a product that no `f32` overflows.
        Activation::Hardswish => {
            map!(map, |x: T| (x.cast::<f64>() * ramp(x).cast::<f64>() * (1.0 / 6.0)).cast::<T>())
        }
        Activation::Hardsigmoid => map!(map, |x: T| ramp(x) * (1.0 / 6.0)),
        Activation::LeakyRelu { slope } => {
            map!(map, |x: T| x * if x > 0.0 { 1.0 } else { slope as T })
        }
        Activation::Elu { alpha, scale } => map.apply(Elu { alpha: alpha as T, scale: scale as T }),
        Activation::Softplus { beta, threshold } => map!(map, isa, |x: T| {
            let z = x * beta as T;
            let soft = (Number::maximum(z, 0.0) + math::ln_1p(isa, math::exp(isa, -z.abs()))) / beta as T;
            if z > threshold as T { x } else { soft }
        }),
        Activation::Celu { alpha } => map!(map, isa, |x: T| {
            let below = math::exp_m1(isa, x / alpha as T) * alpha as T;
            if x > 0.0 { x } else { below }
        }),
        Activation::Softsign => map!(map, |x: T| x / (1.0 + x.abs())),
        Activation::Hardtanh { low, high } => {
            map!(map, |x: T| x.at_least(low as T).at_most(high as T))
        }
        Activation::Threshold { threshold, value } => {
            map!(map, |x: T| select_unpredictable(x <= threshold as T, value as T, x))
        }
        Activation::Shrink { lambd, by } => map!(map, |x: T| {
            select_unpredictable(x.abs() <= lambd as T, 0.0, x - (by as T).copysign(x))
        }),
    })
}

/// `grad` times the derivative of `op` at `x`. The result may overwrite either.
pub fn activate_backward(op: Activation, grad: Array, x: Array) -> Result<Array> {
    let dtype = x.dtype();
    let map = Map::new([Input::Owned(grad), Input::Owned(x)], dtype).costly();
    with_float!(dtype, T => match op {
        Activation::Gelu => map.apply_in_lockstep::<T>(GeluBackward),
        Activation::GeluTanh => map!(map, isa, |g: T, x: T| {
            let x = x.at_most(GELU_FLAT_FROM as T).at_least(-GELU_FLAT_FROM as T);
            let gate = gelu_gate(isa, x);
            let [a, b] = GELU_CUBIC;
            g * (gate + gate * (1.0 - gate) * x * (a as T + (3.0 * b) as T * x * x))
        }),
        Activation::Silu => map!(map, isa, |g: T, x: T| {
            let gate = math::sigmoid(isa, x);
            g * gate * (1.0 + x * (1.0 - gate))
        }),
        Activation::Mish => map!(map, isa, |g: T, x: T| {
            let gate = mish_gate(isa, x);
            g * (gate + x * math::sigmoid(isa, x) * (1.0 - gate * gate))
        }),
        Activation::Hardswish => map!(map, |g: T, x: T| {
            let slope = select_unpredictable(x >= 3.0, 1.0, x * (1.0 / 3.0) + 0.5);
            select_unpredictable(x <= -3.0, 0.0, g * slope)
        }),
        Activation::Hardsigmoid => {
            map!(map, |g: T, x: T| if x.abs() < 3.0 { g * T::from(HARDSIGMOID_SLOPE) } else { 0.0 })
        }
        Activation::LeakyRelu { slope } => {
            map!(map, |g: T, x: T| g * if x > 0.0 { 1.0 } else { slope as T })
        }
        Activation::Elu { alpha, scale } => map!(map, isa, |g: T, x: T| {
            let below = math::exp(isa, x) * alpha as T;
            g * scale as T * if x > 0.0 { 1.0 } else { below }
        }),
        Activation::Softplus { beta, threshold } => map!(map, isa, |g: T, x: T| {
            let z = x * beta as T;
            let slope = math::sigmoid(isa, x * beta as T);
            g * if z > threshold as T { 1.0 } else { slope }
        }),
        Activation::Celu { alpha } => map!(map, isa, |g: T, x: T| {
            let below = math::exp(isa, x / alpha as T);
            g * if x > 0.0 { 1.0 } else { below }
        }),
        Activation::Softsign => map!(map, |g: T, x: T| g / (1.0 + x.abs()) / (1.0 + x.abs())),
        Activation::Hardtanh { low, high } => map!(map, |g: T, x: T| {
            select_unpredictable((x <= low as T) | (x >= high as T), 0.0, g)
        }),
        Activation::Threshold { threshold, .. } => {
            map!(map, |g: T, x: T| select_unpredictable(x <= threshold as T, 0.0, g))
        }
        Activation::Shrink { lambd, .. } => {
            map!(map, |g: T, x: T| select_unpredictable(x.abs() <= lambd as T, 0.0, g))
        }
    })
}

/// `values`, times `slope` where `x` is not positive: PReLU if they are `x`, and its derivative if
/// they are a gradient.
pub fn leak(values: Input, x: &Array, slope: &Array) -> Result<Array> {
    let map = Map::new([values, x.into(), slope.into()], x.dtype());
    with_float!(x.dtype(), T => {
        map!(map, |value: T, x: T, slope: T| value * select_unpredictable(x > 0.0, 1.0, slope))
    })
}

/// `x * sigmoid(gate)`
pub fn gated(x: &Array, gate: &Array) -> Result<Array> {
    let map = Map::new([x.into(), gate.into()], x.dtype()).costly();
    with_float!(x.dtype(), T => map.apply_in_lockstep::<T>(Gated))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::Buffer;
    use crate::ops::unary::{Elementary, elementary};
    use crate::testing::{Rng, at_every_level, values};

    /// Long runs go in lockstep where the level has that, and single elements never do.
    #[test]
    fn an_element_gets_the_same_bits_alone_as_in_a_long_run() {
        let kernels: [fn(&Array) -> Result<Array>; 8] = [
            |x| activate(Activation::Gelu, x),
            |x| activate(Activation::GeluTanh, x),
            |x| activate(Activation::Silu, x),
            |x| activate_backward(Activation::Gelu, x.clone(), x.clone()),
            |x| activate(Activation::Elu { alpha: 1.5, scale: 1.1 }, x),
            |x| gated(x, x),
            |x| elementary(Elementary::Exp, x.into()),
            |x| elementary(Elementary::Sigmoid, x.into()),
        ];
        let mut rng = Rng::new(40);
        let mut run = Vec::from_iter((0..1000).map(|i| rng.float() as f32 * [5.5, 110.0][i / 500]));
        run[200..206].copy_from_slice(&[0.0, -0.0, 1e-42, -1e-42, f32::MAX, f32::INFINITY]);
        run[700..703].copy_from_slice(&[f32::NAN, f32::MIN, f32::NEG_INFINITY]);
        at_every_level(|| {
            for (nth, kernel) in kernels.iter().enumerate() {
                let bits = |x: &[f32]| {
                    let x = Array::from_buffer(Buffer::from_slice(x).unwrap(), &[x.len()]).unwrap();
                    let results = values::<f32>(&kernel(&x).unwrap()).into_iter();
                    results.map(|y| (!y.is_nan()).then(|| y.to_bits()))
                };
                assert!(bits(&run).eq(run.chunks(1).flat_map(bits)), "kernel {nth}");
            }
        });
    }
}
