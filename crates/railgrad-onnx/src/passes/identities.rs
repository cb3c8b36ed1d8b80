//! Lets the readers of a node that changes nothing read its input.

use crate::graph::{Graph, Node, Program, Value};
use crate::run::number;
use railgrad::Tensor;

pub(super) fn run(program: &mut Program) {
    let mut sources: Vec<_> = (0..program.constants.len()).map(Value).collect();
    bypass(&mut program.graph, &program.constants, &mut sources);
}

fn bypass(graph: &mut Graph, constants: &[Option<Tensor>], sources: &mut [Value]) {
    for node in &mut graph.nodes {
        node.inputs.iter_mut().flatten().for_each(|value| *value = sources[value.0]);
        node.graphs.iter_mut().for_each(|graph| bypass(graph, constants, sources));
        if let (Some(input), Some(output)) = (node.input(0), node.only_output())
            && changes_nothing(node, constants)
        {
            sources[output.0] = input;
        }
    }
    graph.outputs.iter_mut().for_each(|value| *value = sources[value.0]);
}

fn changes_nothing(node: &Node, constants: &[Option<Tensor>]) -> bool {
    let is_off = |mode: Value| matches!(constants[mode.0].as_ref().map(number), Some(Ok(false)));
    match node.op {
        "Identity" => true,
        "Dropout" => node.opset >= 7 && node.input(2).is_none_or(is_off),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    #[test]
    fn identities_and_idle_dropout_are_bypassed() {
        let mut net = Net::new();
        net.input("x", Tensor::randn([4])).weight("rate", 0.5).weight("no", false);
        net.node("a = Identity(x)").node("b = Dropout(a, rate, no)").node("c = Exp(b)");
        net.node("y = Identity(c)");
        assert_eq!(net.check(&["y", "a"]), ["Exp"]);
    }
}
