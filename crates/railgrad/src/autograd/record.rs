//! How an op puts itself on the graph.
//!
//! An op names what its backward rule needs with [`Save`]s, and the rule gets those tensors by
//! value, so that it can reuse their memory. A rule is written in tensor ops, which lets it be
//! differentiated again. It captures no tensor: only what is saved is freed by a backward pass, and
//! only that keeps the graph free of cycles. Its results may be broadcast or of another dtype.

use super::anomaly::{self, Watch};
use super::node::INLINE_INPUTS;
use super::saved::{Saved, Store, prepare_to_keep};
use super::{Backward, Call, Edge, Gradient, Inputs, Node, Origin, Signature, is_grad_enabled};
use crate::Tensor;
use crate::args::{Arg, arg};
use crate::backend::dtype::is_differentiable;
use crate::backend::{Array, Result};
use smallvec::{SmallVec, smallvec};
use std::mem::replace;
use std::panic::Location;
use std::sync::Arc;

/// A tensor that a backward rule needs.
#[derive(Clone, Copy)]
pub(crate) enum Save<'a> {
    /// The input of this number. A number arrives as a 0-d tensor.
    Input(usize),
    /// The first input, if the second is tracked. Otherwise the rule gets a placeholder.
    InputFor(usize, usize),
    /// The result.
    Output,
    /// A by-product that has no gradient, such as indices.
    Value(&'a Array),
}

impl Saved {
    #[inline(always)]
    fn new(save: Save, inputs: &[Arg], edges: &Inputs) -> Self {
        match save {
            Save::InputFor(_, user) if edges[user].is_none() => Self::Nothing,
            Save::Input(input) | Save::InputFor(input, _) => match &inputs[input] {
                Arg::Borrowed(tensor) => Self::Input(input, tensor.array().clone()),
                Arg::Owned(tensor) => Self::Input(input, tensor.array().clone()),
                Arg::Number(number) => Self::Number(*number),
            },
            Save::Output => Self::Pending,
            Save::Value(array) => Self::Value(array.clone()),
        }
    }
}

/// The edges of `inputs`, if this thread is recording and one of them is tracked.
#[inline]
pub(crate) fn edges<'a>(
    inputs: impl Iterator<Item = Option<&'a Tensor>> + Clone,
) -> Option<Inputs> {
    let edges = inputs.map(|input| input.and_then(Tensor::graph_edge));
    (edges.clone().any(|edge| edge.is_some()) && is_grad_enabled())
        .then(|| edges.map(|edge| edge.cloned()).collect())
}

/// [`edges`] of a fixed number of inputs, which for a few are built in place.
#[inline(always)]
fn edges_of<const N: usize>(inputs: &[Arg; N]) -> Option<Inputs> {
    if N > INLINE_INPUTS {
        return edges(inputs.iter().map(Arg::tensor));
    }
    let edge = |input: usize| inputs.get(input)?.tensor()?.graph_edge();
    if !((0..N).any(|input| edge(input).is_some()) && is_grad_enabled()) {
        return None;
    }
    Some(Inputs::from_buf_and_len([edge(0).cloned(), edge(1).cloned(), edge(2).cloned()], N))
}

/// The first half of recording an op of `N` inputs. It is taken before the op runs, so that the op
/// may then consume its inputs: those that were saved are shared now, and will not be overwritten.
pub(crate) struct Recording<const N: usize, const K: usize> {
    tracked: Option<(Inputs, [Saved; K])>,
    watch: Watch,
}

impl<const N: usize, const K: usize> Recording<N, K> {
    #[inline(always)]
    pub fn begin(inputs: &[Arg; N], saves: [Save; K]) -> Self {
        let watch = Watch::begin(inputs);
        let Some(edges) = edges_of(inputs) else { return Self { watch, tracked: None } };
        // `map` would move each several times, which shows in a small op.
        let mut saved = [const { Saved::Nothing }; K];
        for (slot, save) in saved.iter_mut().zip(saves) {
            *slot = Saved::new(save, inputs, &edges);
        }
        Self { watch, tracked: Some((edges, saved)) }
    }

    /// Attaches `rule` to `output`. It gets the output's gradient, the saved tensors and which
    /// inputs need a gradient, and gives one for each of those.
    #[inline]
    #[track_caller]
    pub fn finish<G: Into<Gradient>>(
        self,
        name: &'static str,
        output: Array,
        rule: impl Fn(Tensor, [Tensor; K], [bool; N]) -> [Option<G>; N] + Send + Sync + 'static,
    ) -> Tensor {
        match self.prepare(name, output) {
            Prepared::Untracked(output) => output,
            Prepared::Tracked(op) => op.attach(rule),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn prepare(self, name: &'static str, output: Array) -> Prepared<K> {
        let origin = self.watch.finish(name, &output);
        // A pattern, since a call on the whole option would copy it even when it is empty.
        let (inputs, mut saved) = match self.tracked {
            Some(tracked) if is_differentiable(output.dtype()) => tracked,
            _ => return Prepared::Untracked(Tensor::from_array(output)),
        };
        if K > 0 {
            complete(&mut saved, &output);
        }
        Prepared::Tracked(Ruleless { name, origin, inputs, saved, output })
    }
}

/// The result of an op that has run.
enum Prepared<const K: usize> {
    Untracked(Tensor),
    Tracked(Ruleless<K>),
}

/// All of a node but its rule.
struct Ruleless<const K: usize> {
    name: &'static str,
    origin: Origin,
    inputs: Inputs,
    saved: [Saved; K],
    output: Array,
}

type BoxedRule<const N: usize, const K: usize, G> =
    Box<dyn Fn(Tensor, [Tensor; K], [bool; N]) -> [Option<G>; N] + Send + Sync>;

impl<const K: usize> Ruleless<K> {
    #[inline(always)]
    fn attach<const N: usize, G: Into<Gradient>>(
        self,
        rule: impl Fn(Tensor, [Tensor; K], [bool; N]) -> [Option<G>; N] + Send + Sync + 'static,
    ) -> Tensor {
        let Self { name, origin, inputs, saved, output } = self;
        let rule = move |grad, saved, call: Call| {
            let needs = *call.needs.first_chunk().expect("one for each input");
            send_needed(&mut rule(grad, saved, needs), call)
        };
        attach(name, origin, inputs, output, Op { saved: Store::new(saved), rule })
    }

    /// Boxed rules share one type of node, which is compiled once. One that captures nothing is
    /// boxed without an allocation.
    #[inline(never)]
    fn attach_boxed<const N: usize, G: Into<Gradient> + 'static>(
        self,
        rule: BoxedRule<N, K, G>,
    ) -> Tensor {
        self.attach(rule)
    }
}

/// Like [`restore`], it stands apart from the rules, so that it is not compiled again for each.
#[inline(never)]
fn send_needed(grads: &mut [Option<impl Into<Gradient>>], call: Call) -> Result<()> {
    // The first comes last, when the others have let go of what it could overwrite.
    for (input, grad) in grads.iter_mut().enumerate().rev() {
        if call.needs[input]
            && let Some(grad) = grad.take()
        {
            (call.send)(input, grad.into())?;
        }
    }
    Ok(())
}

#[inline(never)]
fn restore<const K: usize>(store: &Store<[Saved; K]>, call: &Call) -> Result<[Tensor; K]> {
    if K == 0 {
        return Ok(std::array::from_fn(|_| unreachable!("nothing is saved")));
    }
    let mut saved = store.take(call)?;
    Ok(std::array::from_fn(|nth| replace(&mut saved[nth], Saved::Nothing).restore(call.node)))
}

fn complete(saved: &mut [Saved], output: &Array) {
    for saved in saved.iter_mut().filter(|saved| matches!(saved, Saved::Pending)) {
        *saved = Saved::Output(0, output.clone());
    }
    prepare_to_keep(saved);
}

#[inline]
fn attach(
    name: &'static str,
    origin: Origin,
    inputs: Inputs,
    output: Array,
    backward: impl Backward + 'static,
) -> Tensor {
    let outputs = SmallVec::from_buf([Signature::of(&output)]);
    let node = Arc::new(Node::new(name, origin, inputs, outputs, backward));
    Tensor::from_parts(output, Some(Edge { node, output: 0 }))
}

/// The floats of `x` as the tracked result of an op of their own, whatever `x` and the mode are.
/// Gradients go on to `x` if it is tracked.
#[track_caller]
pub(super) fn stand_in(name: &'static str, x: &Tensor) -> Tensor {
    let rule = |grad: Tensor, []: [Tensor; 0], call: Call| (call.send)(0, grad.into());
    let op = Op { saved: Store::new([]), rule };
    attach(name, Location::caller(), smallvec![x.graph_edge().cloned()], x.array().clone(), op)
}

/// Records an op of one input. `rule` maps the output's gradient and the saved tensors to the input's.
#[inline]
#[track_caller]
pub(crate) fn record<const K: usize, G: Into<Gradient> + 'static>(
    name: &'static str,
    input: &Tensor,
    output: Array,
    saves: [Save; K],
    rule: impl Fn(Tensor, [Tensor; K]) -> G + Send + Sync + 'static,
) -> Tensor {
    record_many(name, [input], output, saves, move |grad, saved, _| [Some(rule(grad, saved))])
}

/// Records an op of several inputs; see [`Recording::finish`] for the rule.
#[inline]
#[track_caller]
pub(crate) fn record_many<const N: usize, const K: usize, G: Into<Gradient> + 'static>(
    name: &'static str,
    inputs: [&Tensor; N],
    output: Array,
    saves: [Save; K],
    rule: impl Fn(Tensor, [Tensor; K], [bool; N]) -> [Option<G>; N] + Send + Sync + 'static,
) -> Tensor {
    match prepare(name, inputs, output, saves) {
        Prepared::Untracked(output) => output,
        Prepared::Tracked(op) => op.attach_boxed(Box::new(rule)),
    }
}

/// The result of an op of which no input is recorded. Anomaly detection still watches it.
#[inline]
#[track_caller]
pub(crate) fn watched<'a>(
    name: &'static str,
    inputs: impl IntoIterator<Item = &'a Tensor>,
    output: Array,
) -> Tensor {
    if anomaly::is_on() {
        Watch::begin(&Vec::from_iter(inputs.into_iter().map(arg))).finish(name, &output);
    }
    Tensor::from_array(output)
}

#[inline(never)]
#[track_caller]
fn prepare<const N: usize, const K: usize>(
    name: &'static str,
    inputs: [&Tensor; N],
    output: Array,
    saves: [Save; K],
) -> Prepared<K> {
    Recording::begin(&inputs.map(arg), saves).prepare(name, output)
}

/// Records an op that joins any number of inputs, whose [`edges`] are given, and saves nothing.
/// `rule` picks the part of the output's gradient that belongs to the input of the given number.
#[track_caller]
pub(crate) fn record_join(
    name: &'static str,
    inputs: Option<Inputs>,
    output: Array,
    rule: impl Fn(&Tensor, usize) -> Tensor + Send + Sync + 'static,
) -> Tensor {
    let origin = Watch::moving().finish(name, &output);
    let Some(inputs) = inputs else { return Tensor::from_array(output) };
    let rule = move |grad, []: [Tensor; 0], call: Call| {
        let mut needed = (0..call.needs.len()).filter(|&input| call.needs[input]);
        needed.try_for_each(|input| (call.send)(input, rule(&grad, input).into()))
    };
    attach(name, origin, inputs, output, Op { saved: Store::new([]), rule })
}

/// Records an op that cuts `input` into the untracked `pieces`, and saves nothing. `rule` takes the
/// gradients of those, of which at least one is there, and sends on that of the input.
#[track_caller]
pub(crate) fn record_split(
    name: &'static str,
    input: &Tensor,
    pieces: &mut [Tensor],
    rule: impl Fn(Call) -> Result<()> + Send + Sync + 'static,
) {
    let Some(inputs) = edges([Some(input)].into_iter()) else { return };
    let outputs = pieces.iter().map(|piece| Signature::of(piece.array())).collect();
    let node: Arc<Node> =
        Arc::new(Node::new(name, Location::caller(), inputs, outputs, Split(rule)));
    for (output, piece) in pieces.iter_mut().enumerate() {
        piece.set_edge(Some(Edge { node: node.clone(), output }));
    }
}

struct Split<F>(F);

impl<F: Fn(Call) -> Result<()> + Send + Sync> Backward for Split<F> {
    fn run(&self, call: Call) -> Result<()> {
        self.0(call)
    }
}

/// An op of one output.
struct Op<const K: usize, F> {
    saved: Store<[Saved; K]>,
    rule: F,
}

impl<const K: usize, F> Backward for Op<K, F>
where
    F: Fn(Tensor, [Tensor; K], Call) -> Result<()> + Send + Sync,
{
    fn run(&self, call: Call) -> Result<()> {
        let saved = restore(&self.saved, &call)?;
        (self.rule)(call.grads[0].take().expect("the only output has a gradient"), saved, call)
    }

    fn is_freed(&self) -> bool {
        K > 0 && self.saved.is_freed()
    }
}
