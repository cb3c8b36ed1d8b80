//! Folds the shape arithmetic in front of a `Reshape`, where exporters spend several nodes on each dim.

use super::rewrite::Context;
use crate::file::elements::MAX_RANK;
use crate::graph::{Node, Slots, Value};
use crate::operators::reshaped;
use crate::run::axis;
use railgrad::DType;
use smallvec::{SmallVec, smallvec};

/// The most nodes that one shape is traced through.
const MAX_STEPS: usize = 4 * MAX_RANK;

/// One entry of a shape.
#[derive(Clone, Copy)]
enum Size {
    Known(i64),
    /// A dim of the tensor that is reshaped.
    Own(i64),
    /// An entry of the fused node's input at this position, which is the result of a `Shape`.
    Listed {
        input: usize,
        entry: i64,
    },
    /// All entries of such an input.
    All {
        input: usize,
    },
}

struct Tracer<'a, 'b, 'c> {
    context: &'a Context<'b, 'c>,
    /// The tensor that is reshaped, and then the shapes that are read.
    inputs: Slots,
    sizes: Vec<Size>,
    steps: usize,
}

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    let [x, shape] = node.operands().filter(|_| node.op == "Reshape")?;
    context.producer(shape)?;
    let allows_zero = node.get_or("allowzero", false).ok()?;
    let mut tracer = Tracer { context, inputs: smallvec![Some(x)], sizes: Vec::new(), steps: 0 };
    tracer.trace(shape)?;
    let sizes = tracer.sizes;
    Some(node.fused("fused.Reshape", &tracer.inputs, move |call| {
        let x = call.input(0)?;
        let mut dims = SmallVec::<[i64; 6]>::new();
        for size in &sizes {
            match *size {
                Size::Known(size) => dims.push(size),
                Size::Own(dim) => dims.push(x.dims()[axis(dim, x.rank())?] as i64),
                Size::Listed { input, entry } => {
                    let shape = call.input(input)?;
                    dims.push(shape.try_get_as(&[axis(entry, shape.numel())?])?);
                }
                Size::All { input } => dims.extend(call.input(input)?.iter_values_as::<i64>()),
            }
        }
        reshaped(x, &dims, allows_zero)
    }))
}

impl Tracer<'_, '_, '_> {
    /// Adds the entries of `value` to the sizes.
    fn trace(&mut self, value: Value) -> Option<()> {
        self.steps += 1;
        (self.steps <= MAX_STEPS).then_some(())?;
        if let Some(known) = self.integers(value) {
            self.sizes.extend(known.into_iter().map(Size::Known));
            return Some(());
        }
        let node = self.context.producer(value)?;
        match node.op {
            "Concat" if node.get_or("axis", 0_i64).ok()? == 0 => {
                node.inputs.iter().try_for_each(|&part| self.trace(part?))
            }
            "Unsqueeze" | "Squeeze" | "Reshape" => self.trace(node.input(0)?),
            "Cast" if node.require::<DType>("to").ok()? == DType::I64 => self.trace(node.input(0)?),
            "Gather" => {
                let shape = self.context.made_by(node.input(0)?, "Shape")?;
                let entries = self.integers(node.input(1)?)?;
                entries.into_iter().try_for_each(|entry| self.add_entry(shape, entry))
            }
            "Shape" => {
                self.sizes.push(Size::All { input: self.inputs.len() });
                self.inputs.push(Some(value));
                Some(())
            }
            _ => None,
        }
    }

    fn integers(&self, value: Value) -> Option<Vec<i64>> {
        let constant = self.context.constant(value)?;
        (constant.dtype().is_integer() && constant.numel() <= MAX_RANK).then(|| constant.to_vec())
    }

    /// Another tensor is read through its `Shape`, so that it lives no longer than before.
    fn add_entry(&mut self, shape: &Node, entry: i64) -> Option<()> {
        let is_whole = shape.attributes.is_empty();
        if is_whole && shape.input(0) == self.inputs[0] {
            self.sizes.push(Size::Own(entry));
        } else {
            self.sizes.push(Size::Listed { input: self.inputs.len(), entry });
            self.inputs.push(Some(shape.output(0)?));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    #[test]
    fn sizes_that_are_picked_and_joined_become_one_node() {
        for (measured, left) in [("x", &["fused.Reshape"][..]), ("z", &["Shape", "fused.Reshape"])]
        {
            let mut net = Net::new();
            net.input("x", Tensor::randn([2, 5, 12])).input("z", Tensor::randn([2, 3]));
            net.weight("first", 0_i64).weight("axes", [0_i64]).weight("rest", [-1_i64, 4]);
            net.node(&format!("s = Shape({measured})")).node("b = Gather(s, first)");
            net.node("c = Unsqueeze(b, axes)").node("d = Concat(c, rest)").with("axis", 0);
            net.node("y = Reshape(x, d)");
            assert_eq!(net.check(&["y"]), left);
        }
    }
}
