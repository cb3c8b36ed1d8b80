//! The backward pass: finds the graph behind some tensors, and runs its nodes in order.
//!
//! Nothing here recurses, so a graph may be as deep as memory allows.

use super::flow::{accumulate_unrounded, settle};
use super::mode::with_grad_mode;
use super::precision::no_autocast;
use super::saved::freed;
use super::{Call, Edge, Gradient, Leaf, Node, RowSum, accumulate, anomaly};
use crate::Tensor;
use crate::backend::{Result, ensure};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;
use std::sync::Arc;

/// The most gradients of small parts of one tensor that wait; see [`Graph::execute`]. More would
/// hold on to the gradient of each slice of a tensor that is only sliced.
const MOST_WAITING: usize = 8;

/// The most gradients of a half that are added in its own dtype, which spares two casts. The input of
/// a transformer's layer gets so many.
const FEW_TERMS: usize = 4;

/// What a backward pass accepts, and leaves behind.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct BackwardOptions {
    retain_graph: Option<bool>,
    pub(super) create_graph: bool,
    allow_unused: bool,
}

impl BackwardOptions {
    /// The pass frees the tensors that the graph saved, and gives untracked gradients.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the saved tensors, so that the graph can be run again. It follows `create_graph`
    /// unless it is set.
    pub fn retain_graph(self, retain: bool) -> Self {
        Self { retain_graph: Some(retain), ..self }
    }

    /// Records the pass itself, so that the gradients can be differentiated in turn.
    pub fn create_graph(self, create: bool) -> Self {
        Self { create_graph: create, ..self }
    }

    /// Makes [`grad_with`](super::grad_with) give zeros for an input that the output was not
    /// computed from. By default that is refused, since it mostly is a view that was taken afterwards.
    ///
    /// ```
    /// # use railgrad::{Tensor, autograd::{self, BackwardOptions}};
    /// let [used, unused] = [1.0, 2.0].map(|x| Tensor::from([x]).with_requires_grad());
    /// let options = BackwardOptions::new().allow_unused(true);
    /// let grads = autograd::grad_with(&used.square(), &[&used, &unused], options);
    /// assert_eq!([grads[0].value(), grads[1].value()], [2.0, 0.0]);
    /// ```
    #[doc(alias("materialize_grads"))]
    pub fn allow_unused(self, allow: bool) -> Self {
        Self { allow_unused: allow, ..self }
    }
}

/// Sends each seed back from its edge. With `wanted` it gives the gradients of those edges, and
/// runs only the nodes that lead to them. Without, gradients accumulate on the leaves.
pub(super) fn run(
    seeds: Vec<(&Edge, Tensor)>,
    wanted: Option<&[&Edge]>,
    options: BackwardOptions,
) -> Result<Vec<Option<Tensor>>> {
    let mut graph = Graph::default();
    let roots: Vec<usize> = seeds.iter().map(|(edge, _)| graph.task_of(&edge.node)).collect();
    graph.explore(wanted.and_then(|edges| edges.iter().map(|edge| edge.node.stamp).min()));
    let order = graph.order();
    let targets: Vec<_> =
        wanted.unwrap_or_default().iter().map(|edge| graph.find(&edge.node)).collect();
    if let Some(wanted) = wanted {
        if !options.allow_unused {
            graph.check_used(seeds.iter().map(|(edge, _)| *edge), wanted)?;
        }
        graph.prune(&order, targets.iter().flatten().copied());
    }
    // Failing now leaves every gradient as it was.
    if let Some(task) = graph.tasks.iter().find(|task| task.runs && task.node.backward.is_freed()) {
        return Err(freed(task.node));
    }

    let mut grads: Vec<Option<Tensor>> =
        std::iter::repeat_with(|| None).take(graph.slots).collect();
    with_grad_mode(options.create_graph, || {
        for ((edge, seed), root) in seeds.into_iter().zip(roots) {
            let seed =
                if options.create_graph { seed } else { Tensor::from_array(seed.into_array()) };
            accumulate(&mut grads[graph.slot(root, edge)], seed.into(), edge.signature())?;
        }
        let retain = options.retain_graph.unwrap_or(options.create_graph);
        // Each rule has the precision of its forward pass.
        no_autocast(|| graph.execute(&order, &mut grads, retain, wanted.is_none()))
    })?;
    let wanted = wanted.unwrap_or_default().iter().zip(targets);
    Ok(wanted.map(|(edge, task)| grads[graph.slot(task?, edge)].clone()).collect())
}

/// A node's part in one pass.
struct Task<'a> {
    node: &'a Arc<Node>,
    /// Its inputs' places in `Graph::inputs`.
    inputs: Range<usize>,
    /// The place of its first output's gradient.
    first_slot: usize,
    /// The edges that lead to it.
    users: usize,
    /// Whether those are more than [`FEW_TERMS`] for each output.
    has_many_users: bool,
    /// Whether its backward rule is called.
    runs: bool,
    /// Whether the caller asked for the gradient of one of its outputs.
    is_target: bool,
}

#[derive(Default)]
struct Graph<'a> {
    tasks: Vec<Task<'a>>,
    /// The task of each input of each task; `None` where no gradient is needed.
    inputs: Vec<Option<usize>>,
    known: Table<usize>,
    slots: usize,
}

impl<'a> Graph<'a> {
    fn add(&mut self, node: &'a Arc<Node>) -> usize {
        let first_slot = self.slots;
        self.slots += node.outputs.len();
        self.tasks.push(Task {
            node,
            inputs: 0..0,
            first_slot,
            users: 0,
            has_many_users: false,
            runs: true,
            is_target: false,
        });
        self.tasks.len() - 1
    }

    fn find(&self, node: &Arc<Node>) -> Option<usize> {
        self.known.get(&Arc::as_ptr(node).addr()).copied()
    }

    fn task_of(&mut self, node: &'a Arc<Node>) -> usize {
        self.find(node).unwrap_or_else(|| {
            self.known.insert(Arc::as_ptr(node).addr(), self.tasks.len());
            self.add(node)
        })
    }

    fn slot(&self, task: usize, edge: &Edge) -> usize {
        self.tasks[task].first_slot + edge.output
    }

    /// Adds every node behind those that are known, but none with a stamp before the `earliest`.
    fn explore(&mut self, earliest: Option<u64>) {
        let earliest = earliest.unwrap_or(0);
        let mut next = 0;
        while let Some(&Task { node, .. }) = self.tasks.get(next) {
            let first = self.inputs.len();
            for input in &node.inputs {
                let input = input.as_ref().filter(|edge| edge.node.stamp >= earliest);
                let task = input.map(|Edge { node, .. }| {
                    // A node that only this edge holds cannot be met, or asked for, again.
                    let task = if Arc::strong_count(node) == 1 {
                        self.add(node)
                    } else {
                        self.task_of(node)
                    };
                    self.tasks[task].users += 1;
                    task
                });
                self.inputs.push(task);
            }
            self.tasks[next].inputs = first..self.inputs.len();
            next += 1;
        }
    }

    /// Refuses any of `wanted` that is neither among the `roots` nor an input of a task. Finding
    /// its node is not enough, since that may have other outputs.
    fn check_used(&self, roots: impl Iterator<Item = &'a Edge>, wanted: &[&Edge]) -> Result<()> {
        let slot_of = |edge: &Edge| Some(self.slot(self.find(&edge.node)?, edge));
        let edges = self.tasks.iter().flat_map(|task| &task.node.inputs).zip(&self.inputs);
        let inputs = edges.filter_map(|(edge, &task)| Some(self.slot(task?, edge.as_ref()?)));
        let mut is_used = vec![false; self.slots];
        roots.filter_map(slot_of).chain(inputs).for_each(|slot| is_used[slot] = true);
        for (nth, edge) in wanted.iter().enumerate() {
            ensure!(
                slot_of(edge).is_some_and(|slot| is_used[slot]),
                Autograd,
                "the output was not computed from input {nth}, which is {}. Pass the very tensor \
                 that was used, not a view or a cast of it; or, for zeros, give `grad_with` \
                 `BackwardOptions::new().allow_unused(true)`",
                edge.node
            );
        }
        Ok(())
    }

    /// The tasks, each after all its users. An op's last inputs come first, which are its weights:
    /// their gradients are done with as early as can be.
    fn order(&mut self) -> Vec<usize> {
        for task in &mut self.tasks {
            task.has_many_users = task.users > FEW_TERMS * task.node.outputs.len();
        }
        let mut ready: Vec<usize> =
            (0..self.tasks.len()).filter(|&task| self.tasks[task].users == 0).collect();
        let mut order = Vec::with_capacity(self.tasks.len());
        while let Some(task) = ready.pop() {
            order.push(task);
            for &input in self.inputs[self.tasks[task].inputs.clone()].iter().flatten() {
                self.tasks[input].users -= 1;
                if self.tasks[input].users == 0 {
                    ready.push(input);
                }
            }
        }
        order
    }

    /// Keeps only what leads to `targets`.
    fn prune(&mut self, order: &[usize], targets: impl Iterator<Item = usize>) {
        targets.for_each(|target| self.tasks[target].is_target = true);
        for &task in order.iter().rev() {
            let inputs = &mut self.inputs[self.tasks[task].inputs.clone()];
            for input in &mut *inputs {
                *input =
                    input.filter(|&input| self.tasks[input].runs || self.tasks[input].is_target);
            }
            self.tasks[task].runs = inputs.iter().any(Option::is_some);
        }
    }

    /// The gradient of a small part waits while its tensor has no other. A buffer that is written
    /// step by step gets a whole one from the next write, and needs no zeros of its size at each step.
    fn execute(
        &self,
        order: &[usize],
        grads: &mut [Option<Tensor>],
        retain: bool,
        accumulates: bool,
    ) -> Result<()> {
        let is_checked = anomaly::is_on();
        let (mut arrived, mut needs) = (Vec::new(), Vec::new());
        let mut waiting = Table::<Vec<Gradient>>::default();
        for task in order.iter().map(|&task| &self.tasks[task]) {
            let (node, inputs) = (task.node, &self.inputs[task.inputs.clone()]);
            let slots = &mut grads[task.first_slot..][..node.outputs.len()];
            if accumulates
                && !waiting.is_empty()
                && slots[0].is_none()
                && let Some(leaf) = node.backward.destination()
                && let Some(rows) = take_rows(&mut waiting, task)
            {
                deliver_rows(rows, node, &leaf.backward)?;
                continue;
            }
            for (output, (total, of)) in slots.iter_mut().zip(&node.outputs).enumerate() {
                if !waiting.is_empty() {
                    for part in waiting.remove(&(task.first_slot + output)).unwrap_or_default() {
                        accumulate_unrounded(total, part, of, task.has_many_users)?;
                    }
                }
                settle(total, of)?;
            }
            if let Some(hooks) = node.hooks.get() {
                hooks.run(node, slots, accumulates)?;
            }
            if !task.runs {
                continue;
            }
            arrived.clear();
            for slot in slots {
                arrived.push(if task.is_target { slot.clone() } else { slot.take() });
            }
            if arrived.iter().all(Option::is_none) {
                continue;
            }
            needs.clear();
            needs.extend(inputs.iter().map(Option::is_some));
            let send = &mut |input: usize, gradient: Gradient| {
                let (Some(task), Some(edge)) = (inputs[input], &node.inputs[input]) else {
                    return Ok(());
                };
                let slot = self.slot(task, edge);
                if (gradient.is_sparse() || gradient.is_small_part(edge.signature()))
                    && grads[slot].is_none()
                    && let parts = waiting.entry(slot).or_default()
                    && (gradient.is_sparse() || parts.len() < MOST_WAITING)
                {
                    parts.push(gradient);
                    return Ok(());
                }
                let many = self.tasks[task].has_many_users;
                accumulate_unrounded(&mut grads[slot], gradient, edge.signature(), many)
            };
            crate::trace::backward_span!(node, &arrived);
            let call = Call { node, grads: &mut arrived, needs: &needs, retain, send };
            if is_checked { anomaly::run_checked(call) } else { node.backward.run(call) }?;
        }
        Ok(())
    }
}

/// The sum of what waits for a task of one output, if all of that is rows.
fn take_rows(waiting: &mut Table<Vec<Gradient>>, task: &Task) -> Option<RowSum> {
    let parts = waiting.get(&task.first_slot)?;
    let rows_of = |part: &Gradient| match part {
        Gradient::Rows { rows, .. } => Some((**rows).clone()),
        _ => None,
    };
    let terms = parts.iter().map(rows_of).collect::<Option<_>>()?;
    let is_sparse = parts.iter().all(Gradient::is_sparse);
    waiting.remove(&task.first_slot);
    Some(RowSum::new(terms, task.node.outputs[0].dims[0], is_sparse))
}

/// Takes the place of a `sink`'s own rule. Its hooks see every element.
fn deliver_rows(mut rows: RowSum, sink: &Node, leaf: &Leaf) -> Result<()> {
    if let Some(hooks) = sink.hooks.get().filter(|hooks| !hooks.is_empty()) {
        let mut grads = [Some(rows.dense()?)];
        hooks.run(sink, &mut grads, true)?;
        let [Some(grad)] = grads else { unreachable!("a hook can only replace a gradient") };
        if !rows.is_sparse {
            return leaf.grad().add_whole(grad, &sink.outputs[0]);
        }
        rows = rows.replaced(&grad)?;
    }
    leaf.grad().add_rows(rows)
}

type Table<T> = HashMap<usize, T, BuildHasherDefault<AddressHasher>>;

/// Addresses and slots do not come from outside, so one multiplication mixes them enough.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn write_usize(&mut self, address: usize) {
        self.0 = (self.0 ^ address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
