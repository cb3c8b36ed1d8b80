//! What element-wise ops share: promotion, lending owned operands to the kernel, and recording.

use crate::Tensor;
use crate::args::{Arg, arg, common_dtype, is_past_f32};
use crate::autograd::{Gradient, Recording, Save};
use crate::backend::{Array, DType, Input, Result};
use crate::failure::Outcome;
use std::mem::replace;

/// Runs `kernel` on the operands and their common dtype, and records `rule` for it. Beside a number
/// that `f32` cannot hold they run in `f64`, since the result may fit all the same.
#[inline]
#[track_caller]
pub(crate) fn elementwise<'a, const N: usize, const K: usize, G: Into<Gradient>>(
    name: &'static str,
    mut operands: [Arg<'a>; N],
    kernel: impl FnOnce([Input<'a>; N], DType) -> Result<Array>,
    saves: [Save; K],
    rule: impl Fn(Tensor, [Tensor; K], [bool; N]) -> [Option<G>; N] + Send + Sync + 'static,
) -> Result<Tensor> {
    let dtype = common_dtype(&operands).in_op(name)?;
    let is_lifted =
        operands.iter().any(|operand| matches!(*operand, Arg::Number(x) if is_past_f32(x)));
    if is_lifted {
        lift_to_f64(&mut operands);
    }
    let recording = Recording::begin(&operands, saves);
    // `map` would move each operand several times, which shows in a small op.
    let mut inputs = [const { Input::Previous }; N];
    for (input, operand) in inputs.iter_mut().zip(&mut operands) {
        *input = replace(operand, Arg::Number(false.into())).into_input();
    }
    let output = kernel(inputs, if is_lifted { in_f64(dtype) } else { dtype }).in_op(name)?;
    let result = recording.finish(name, output, rule);
    Ok(if is_lifted { result.to_dtype(dtype) } else { result })
}

/// `f64`, or complex numbers of it.
fn in_f64(dtype: DType) -> DType {
    if dtype.is_complex() { DType::C128 } else { DType::F64 }
}

#[cold]
#[track_caller]
fn lift_to_f64(operands: &mut [Arg]) {
    for operand in operands {
        if let Some(tensor) = operand.tensor() {
            *operand = arg(tensor.to_dtype(in_f64(tensor.dtype())));
        }
    }
}

/// The gradients of two inputs, each computed only if it is needed. The first may use up `grad`.
#[inline]
pub(crate) fn each<G>(
    grad: Tensor,
    needs: [bool; 2],
    first: impl FnOnce(Tensor) -> G,
    second: impl FnOnce(&Tensor) -> G,
) -> [Option<G>; 2] {
    let second = needs[1].then(|| second(&grad));
    [needs[0].then(|| first(grad)), second]
}
