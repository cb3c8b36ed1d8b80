//! Lets a `Gather` from a quantised table dequantise only the rows that it takes.

use crate::failure::ensure;
use crate::graph::Node;
use crate::operators::quantized::affine::{Granularity, dequantized};
use crate::passes::rewrite::Context;
use crate::run::axis;
use railgrad::Tensor;

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    (node.op == "Gather" && node.get_or("axis", 0_i64).ok()? == 0).then_some(())?;
    let table = context.made_by_either(node.input(0)?, "DequantizeLinear")?.clone();
    let codes = context.constant_input(&table, 0)?;
    let scale = context.constant_input(&table, 1)?;
    let zero_point = context.optional_constant(&table, 2)?;
    let rows = *codes.dims().first()?;
    let Granularity { axis: given, block_size } = Granularity::of(&table).ok()?;
    let is_along_rows = axis(given, codes.rank()).ok() == Some(0);
    let is_blocked = block_size > 0;
    let has_rows = move |values: &Tensor| values.numel() > 1 && (is_along_rows || is_blocked);
    // A block of several rows has no row of scales of its own.
    let fits = |values: &Tensor| !has_rows(values) || values.dims()[0] == rows;
    (zero_point.iter().chain([&scale]).all(fits) && !(is_along_rows && is_blocked)).then_some(())?;
    Some(node.fused("fused.QuantizedGather", &[Some(node.input(1)?)], move |call| {
        let ids = call.input(0)?;
        let dtype = ids.dtype();
        ensure!(dtype.is_integer(), DType, "its indices must be integers, not {dtype}");
        let list = [ids.flatten()];
        let own = |all: &Tensor| if has_rows(all) { all.try_index(&list) } else { Ok(all.clone()) };
        let zero_point = zero_point.as_ref().map(own).transpose()?;
        dequantized(&table, &codes.try_index(&list)?, &own(&scale)?, zero_point.as_ref())?
            .try_reshape([ids.dims(), &codes.dims()[1..]].concat())
    }))
}

#[cfg(test)]
mod tests {
    use super::super::testing::{codes, scales};
    use crate::testing::Net;
    use railgrad::DType;

    #[test]
    fn rows_are_taken_before_they_are_dequantised() {
        for (dims, axis, block_size) in
            [(&[][..], 1, 0), (&[7], 0, 0), (&[5], 1, 0), (&[7, 3], -1, 2)]
        {
            let mut net = Net::new();
            net.input("ids", [[6_i64, -2], [0, 6]]).weight("w", codes(&[7, 5], DType::I8));
            net.weight("s", scales(dims)).weight("z", codes(dims, DType::I8));
            net.node("table = DequantizeLinear(w, s, z)").with("axis", axis);
            net.with("block_size", block_size).node("y = Gather(table, ids)");
            assert_eq!(net.left(&["y"]), ["fused.QuantizedGather"]);
            assert!(
                net.input("far", [7_i64]).node("z2 = Gather(table, far)").run(&["z2"]).is_err()
            );
        }
    }
}
