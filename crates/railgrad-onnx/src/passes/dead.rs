//! Drops the nodes, outputs and constants that no output of the model depends on.

use crate::graph::{Graph, Program};

pub(super) fn run(program: &mut Program) {
    let mut is_live = vec![false; program.constants.len()];
    prune(&mut program.graph, &mut is_live);
    for (constant, is_live) in program.constants.iter_mut().zip(is_live) {
        constant.take_if(|_| !is_live);
    }
}

fn prune(graph: &mut Graph, is_live: &mut [bool]) {
    graph.outputs.iter().for_each(|value| is_live[value.0] = true);
    for node in graph.nodes.iter_mut().rev() {
        for slot in &mut node.outputs {
            slot.take_if(|value| !is_live[value.0]);
        }
        if node.outputs.iter().any(Option::is_some) {
            node.inputs.iter().flatten().for_each(|value| is_live[value.0] = true);
            node.graphs.iter_mut().for_each(|graph| prune(graph, is_live));
        }
    }
    graph.nodes.retain(|node| node.outputs.iter().any(Option::is_some));
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    #[test]
    fn a_chain_that_leads_nowhere_is_dropped() {
        let mut net = Net::new();
        net.input("x", Tensor::randn([3]));
        net.node("a = Exp(x)").node("b = Sin(a)").node("y = Neg(x)");
        assert_eq!(net.check(&["y"]), ["Neg"]);
    }
}
