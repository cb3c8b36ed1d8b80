//! Marks each value's last use, where the executor hands it on so that its memory is reused.

use crate::graph::{Graph, Value};
use std::collections::HashSet;

pub(super) fn run(graph: &mut Graph) {
    // A value of an outer graph must outlast every trip of a loop.
    let mut unread: HashSet<Value> = graph.inputs.iter().copied().collect();
    unread.extend(graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten()));
    graph.outputs.iter().for_each(|value| _ = unread.remove(value));
    for node in graph.nodes.iter_mut().rev() {
        let mut last_uses = std::mem::take(&mut node.last_uses);
        node.each_read(&mut |value| last_uses.extend(unread.take(&value)));
        node.last_uses = last_uses;
        node.graphs.iter_mut().for_each(run);
    }
}

#[cfg(test)]
mod tests {
    use crate::LoadOptions;
    use crate::testing::Net;
    use railgrad::Tensor;

    #[test]
    fn a_value_lends_its_memory_at_its_last_use_and_not_before() {
        let mut net = Net::new();
        net.input("x", Tensor::zeros([1]));
        net.node("a = Add(x, x)").node("b = Add(a, a)").node("y = Add(a, b)");
        let x = Tensor::full([1], 1.0);
        let outputs = net.load(&["y"], LoadOptions::new()).unwrap().run([("x", &x)]).unwrap();
        assert_eq!(outputs["y"].data(), [6.0]);
        assert_eq!(x.data(), [1.0]);
    }
}
