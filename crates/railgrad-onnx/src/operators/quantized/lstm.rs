//! `DynamicQuantizeLSTM`, as an `LSTM` on the dequantised weights. Its input and its state stay floats,
//! so it is nearer to the network that was quantised than ONNX Runtime, which rounds them at each step.

use super::zero_points;
use crate::failure::ensure;
use crate::operators::recurrent::lstm;
use crate::run::Call;
use railgrad::quant::Affine;
use railgrad::{Result, Tensor};

/// The positions of the codes, the scales and the zero points: for the input, and for the state.
pub(crate) const WEIGHTS: [[usize; 3]; 2] = [[1, 8, 9], [2, 10, 11]];

pub(super) fn dequantized(call: &mut Call) -> Result<Vec<Tensor>> {
    let [of_input, of_state] = WEIGHTS.map(|[codes, scales, zeros]| {
        weight(call.input(codes)?, call.input(scales)?, call.optional(zeros))
    });
    lstm(call, [&of_input?, &of_state?])
}

/// `[directions, gates * hidden, inputs]`. A direction has one scale and zero point, or one for each
/// output.
pub(crate) fn weight(codes: &Tensor, scales: &Tensor, zeros: Option<&Tensor>) -> Result<Tensor> {
    ensure!(codes.rank() == 3, Shape, "its weights must have 3 dims");
    let per_output = |values: &Tensor| match values.rank() {
        0 => Ok(values.clone()),
        _ => values.try_reshape((values.dims()[0], 1, -1)),
    };
    let affine = Affine::try_new(&per_output(scales)?, &per_output(&zero_points(codes, zeros)?)?)?;
    affine.try_dequantize(codes).map(|weight| weight.transpose(1, 2))
}
