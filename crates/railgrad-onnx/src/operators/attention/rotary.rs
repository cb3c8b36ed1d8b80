//! Rotary position embeddings, ONNX's and ONNX Runtime's.

use super::scores::positions;
use super::{join_heads, refuse, split_heads};
use crate::failure::ensure;
use crate::run::Call;
use railgrad::nn::RotaryOptions;
use railgrad::{Result, Tensor};

/// The cosines and the sines at `positions`, from tables with a row for each position.
pub(super) fn angles_at(tables: [&Tensor; 2], positions: &Tensor) -> [Tensor; 2] {
    tables.map(|table| table.index(&[positions]))
}

/// Turns the first features of `[batch, heads, tokens, size]` by angles of `[batch, tokens, pairs]`.
pub(super) fn rotate(x: &Tensor, angles: &[Tensor; 2], is_interleaved: bool) -> Result<Tensor> {
    let fit = x.rank() == 4 && angles.iter().all(|angles| angles.rank() == 3);
    ensure!(fit, Shape, "it needs heads of 4 dims, and angles for each sample and token");
    let [cos, sin] = angles.each_ref().map(|angles| angles.unsqueeze(1));
    let size = x.dims()[3];
    let turned = cos.dims()[3].saturating_mul(2);
    let options = RotaryOptions::new().interleaved(is_interleaved);
    let y = x.try_narrow(3, 0, turned)?.rotary_with(&cos, &sin, options);
    Ok(if turned == size { y } else { Tensor::cat(&[y, x.narrow(3, turned, size - turned)], 3) })
}

/// The node's input rotated. It has so many `heads` if those are joined.
fn embed(call: &Call, heads: usize, angles: [Tensor; 2]) -> Result<Tensor> {
    let input = call.input(0)?;
    let x = if input.rank() == 3 { split_heads(input, heads)? } else { input.clone() };
    let stated: usize = call.node.get_or("rotary_embedding_dim", 0)?;
    let pairs = if stated == 0 { x.dim_size(-1) } else { stated } / 2;
    ensure!(angles[0].dim_size(-1) == pairs, Shape, "it needs {pairs} angles for each position");
    let y = rotate(&x, &angles, call.node.get_or("interleaved", false)?)?;
    Ok(if input.rank() == 3 { join_heads(&y) } else { y })
}

pub(super) fn standard(call: &mut Call) -> Result<Tensor> {
    let tables = [call.input(1)?, call.input(2)?];
    let angles =
        call.optional(3).map_or_else(|| tables.map(Tensor::clone), |own| angles_at(tables, own));
    embed(call, call.node.get_or("num_heads", 0)?, angles)
}

pub(super) fn microsoft(call: &mut Call) -> Result<Tensor> {
    refuse(call, &[], &["is_packed_batching"])?;
    let x = call.input(0)?;
    let tables = [call.input(2)?, call.input(3)?];
    let own = match call.number::<i64>(1) {
        Ok(Some(start)) => positions(&[start], x.dim_size(-2))?,
        _ => call.input(1)?.clone(),
    };
    let heads = match call.node.get_or("num_heads", 0)? {
        0 => x.dim_size(-1) / tables[0].dim_size(-1).max(1) / 2,
        stated => stated,
    };
    embed(call, heads, angles_at(tables, &own))
}
