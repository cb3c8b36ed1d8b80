//! Putting nodes in an order in which they can run. The standard asks for that, but some tools that
//! edit models leave it undone.

use super::Node;
use crate::failure::error;
use railgrad::Result;
use std::collections::{BTreeSet, HashMap};

/// Kahn's topological sort. It takes the earliest node that is ready, so a sound order stays.
pub(super) fn sorted(nodes: Vec<Node>) -> Result<Vec<Node>> {
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        producers.extend(node.outputs.iter().flatten().map(|&value| (value, position)));
    }
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut awaited = vec![0_usize; nodes.len()];
    for (position, node) in nodes.iter().enumerate() {
        node.each_read(&mut |value| {
            if let Some(&producer) = producers.get(&value) {
                readers[producer].push(position);
                awaited[position] += 1;
            }
        });
    }
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&at| awaited[at] == 0).collect();
    let mut waiting: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut sorted = Vec::with_capacity(waiting.len());
    while let Some(position) = ready.pop_first() {
        sorted.extend(waiting[position].take());
        for &reader in &readers[position] {
            awaited[reader] -= 1;
            if awaited[reader] == 0 {
                ready.insert(reader);
            }
        }
    }
    match waiting.into_iter().flatten().next() {
        Some(node) => Err(error!(Format, "the graph has a cycle, on which {node} waits")),
        None => Ok(sorted),
    }
}
