//! Constant folding: runs the nodes whose inputs are all known, and picks the branch of a known `If`.

use super::Budget;
use crate::LoadOptions;
use crate::file::bytes_of;
use crate::graph::{Graph, Kernel, Node, Program};
use crate::run::{Run, number};
use railgrad::{ErrorKind, Result};

/// Parts of the names of the operators whose work grows faster than their tensors. They are left to
/// the run, so that a load is quick.
const COSTLY: &str = "Attention Conv Det GRU LRN LSTM MatMul NonMax Pool RNN RoiAlign TfIdf";

/// A `Gemm` or an `Einsum` with no larger input is quick enough.
const MAX_FACTOR_BYTES: usize = 256 << 10;

/// A `MatMul` with no longer sums than this is quick enough, since the budget bounds its result.
const MAX_SUMMED: usize = 1024;

/// Nodes of the operator `kept`, in any domain, are not folded.
pub(super) fn run(
    program: &mut Program,
    options: &LoadOptions,
    budget: &Budget,
    kept: Option<&str>,
) -> Result<()> {
    let run = Run::new(std::mem::take(&mut program.constants), options);
    let mut folder = Folder { run, budget, largest: options.max_tensor_bytes, kept };
    folder.graph(&mut program.graph)?;
    program.constants = folder.run.values;
    Ok(())
}

struct Folder<'a> {
    run: Run<'a>,
    budget: &'a Budget,
    largest: usize,
    kept: Option<&'a str>,
}

impl Folder<'_> {
    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        for node in std::mem::take(&mut graph.nodes) {
            self.node(node, &mut graph.nodes)?;
        }
        Ok(())
    }

    /// Adds what remains of `node` to `left`.
    fn node(&mut self, mut node: Node, left: &mut Vec<Node>) -> Result<()> {
        if let Some(taken) = self.known_branch(&node) {
            let branch = node.graphs.swap_remove(taken);
            let copies = node.outputs.iter().zip(branch.outputs).filter_map(|(&output, input)| {
                Some(Node::identity(node.name.clone(), input, output?))
            });
            return branch
                .nodes
                .into_iter()
                .chain(copies)
                .try_for_each(|node| self.node(node, left));
        }
        if !self.folds(&node)? {
            node.graphs.iter_mut().try_for_each(|graph| self.graph(graph))?;
            left.push(node);
        }
        Ok(())
    }

    fn known_branch(&self, node: &Node) -> Option<usize> {
        let condition = self.run.values[node.input(0).filter(|_| node.op == "If")?.0].as_ref()?;
        let taken = usize::from(!number::<bool>(condition).ok()?);
        let branch = &node.graphs[taken];
        (branch.inputs.is_empty() && branch.outputs.len() >= node.outputs.len()).then_some(taken)
    }

    /// For a node whose inputs are known.
    fn is_costly(&self, node: &Node) -> bool {
        let mut inputs = node.inputs.iter().flatten().flat_map(|value| &self.run.values[value.0]);
        match node.op {
            "MatMul" => inputs.next().and_then(|left| left.dims().last()) > Some(&MAX_SUMMED),
            "Einsum" | "Gemm" => inputs.any(|input| bytes_of(input) > MAX_FACTOR_BYTES),
            op => COSTLY.split(' ').any(|part| op.contains(part)),
        }
    }

    fn folds(&mut self, node: &Node) -> Result<bool> {
        let is_pure = matches!(node.kernel, Kernel::Operator(operator) if operator.is_pure());
        let is_known = node.inputs.iter().flatten().all(|value| self.run.values[value.0].is_some());
        if !is_pure || !is_known || self.kept.is_some_and(|kept| node.op.ends_with(kept)) {
            return Ok(false);
        }
        if self.is_costly(node) {
            return Ok(false);
        }
        // These make nothing new.
        let is_free = matches!(node.op, "Constant" | "Identity");
        let left = self.budget.0.get();
        match self.run.node(node, if is_free { usize::MAX } else { left.min(self.largest) }) {
            Err(cause) if cause.kind() == ErrorKind::Memory => {
                let limit =
                    if left < self.largest { "max_folded_bytes" } else { "max_tensor_bytes" };
                return Err(
                    cause.context(format_args!("constant folding is over the limit `{limit}`"))
                );
            }
            // It may be in a branch that is never taken.
            Err(_) => return Ok(false),
            Ok(()) if is_free => {}
            Ok(()) => {
                let outputs =
                    node.outputs.iter().flatten().flat_map(|value| &self.run.values[value.0]);
                self.budget.0.set(outputs.map(bytes_of).fold(left, usize::saturating_sub));
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use crate::LoadOptions;
    use crate::testing::Net;
    use railgrad::Tensor;

    #[test]
    fn constants_and_a_known_branch_are_folded() {
        let mut net = Net::new();
        net.input("x", Tensor::randn([2])).weight("w", Tensor::randn([2])).weight("no", false);
        let then = Net::new().node("a = Sin(x)").graph(&[], &["a"]);
        let otherwise = Net::new().node("e = Exp(w)").node("b = Mul(x, e)").graph(&[], &["b"]);
        net.node("y = If(no)").with("then_branch", then).with("else_branch", otherwise);
        assert_eq!(net.check(&["y"]), ["Mul"]);
    }

    #[test]
    fn a_large_product_of_constants_is_folded_unless_its_sums_are_long() {
        for (summed, left) in [(512, &["Add"][..]), (2048, &["fused.Linear"])] {
            let mut net = Net::new();
            net.input("x", Tensor::randn([2, 200])).weight("a", Tensor::rand([2, summed]));
            net.weight("b", Tensor::rand([summed, 200]) / summed as f64);
            assert_eq!(net.node("p = MatMul(a, b)").node("y = Add(x, p)").check(&["y"]), left);
        }
    }

    #[test]
    fn a_vast_constant_is_refused_before_it_is_made() {
        for maker in ["ConstantOfShape(shape)", "Expand(one, shape)", "Tile(one, shape)"] {
            let mut net = Net::new();
            net.weight("shape", [1_i64 << 15, 1 << 15]).weight("one", [[1.0]]);
            net.node(&format!("a = {maker}")).node("y = Exp(a)");
            let refusal = net.load(&["y"], LoadOptions::new()).unwrap_err().to_string();
            assert!(refusal.contains("max_folded_bytes") && refusal.contains("`a`"), "{refusal}");
        }
    }
}
