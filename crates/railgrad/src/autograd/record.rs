//! How an op puts itself on the graph.
//!
//! An op names what its backward rule needs with [`Save`]s, and the rule gets those tensors by
//! value, so that it can reuse their memory. A rule is written in tensor ops, which lets it be
//! differentiated again. It captures no tensor: only what is saved is freed by a backward pass, and
//! only that keeps the graph free of cycles. Its results may be broadcast or of another dtype.

use super::{Backward, Call, Edge, Gradient, Inputs, Node, Signature, is_grad_enabled};
use crate::Tensor;
use crate::args::{Arg, arg};
use crate::backend::{Array, DType, Error, Result, Scalar, copy, error};
use crate::failure::Outcome;
use smallvec::smallvec;
use std::sync::{Arc, Mutex, PoisonError};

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

/// A saved tensor. It is detached, and knows where it belongs on the graph.
#[derive(Clone)]
enum Saved {
    Input(usize, Array),
    Number(Scalar),
    /// The array is filled in once the op has run.
    Output(Option<Array>),
    Value(Array),
    Nothing,
}

impl Saved {
    #[inline]
    fn new(save: Save, inputs: &[Arg], edges: &Inputs) -> Self {
        match save {
            Save::InputFor(_, user) if edges[user].is_none() => Self::Nothing,
            Save::Input(input) | Save::InputFor(input, _) => match &inputs[input] {
                Arg::Borrowed(tensor) => Self::Input(input, tensor.array().clone()),
                Arg::Owned(tensor) => Self::Input(input, tensor.array().clone()),
                Arg::Number(number) => Self::Number(*number),
            },
            Save::Output => Self::Output(None),
            Save::Value(array) => Self::Value(array.clone()),
        }
    }

    /// The tensor again; back on the graph, if the backward pass is being recorded.
    #[inline]
    fn restore(self, node: &Arc<Node>) -> Tensor {
        let attached = is_grad_enabled();
        match self {
            Self::Input(input, array) => {
                Tensor::from_parts(array, attached.then(|| node.inputs[input].clone()).flatten())
            }
            Self::Output(Some(array)) => {
                Tensor::from_parts(array, attached.then(|| Edge { node: node.clone(), output: 0 }))
            }
            Self::Value(array) => Tensor::from_array(array),
            Self::Number(number) => {
                let dtype =
                    if node.outputs[0].dtype == DType::F64 { DType::F64 } else { DType::F32 };
                Tensor::from_array(copy::full(&[], number, dtype).or_panic_in(node.name))
            }
            Self::Output(None) | Self::Nothing => Tensor::placeholder(),
        }
    }
}

/// The edges of `inputs`, if this thread is recording and one of them is tracked.
#[inline]
pub(crate) fn edges<'a>(
    inputs: impl Iterator<Item = Option<&'a Tensor>> + Clone,
) -> Option<Inputs> {
    let edges = inputs.map(|input| input.and_then(Tensor::edge));
    (edges.clone().any(|edge| edge.is_some()) && is_grad_enabled())
        .then(|| edges.map(|edge| edge.cloned()).collect())
}

/// The first half of recording an op of `N` inputs. It is taken before the op runs, so that the op
/// may then consume its inputs: those that were saved are shared now, and will not be overwritten.
pub(crate) struct Recording<const N: usize, const K: usize>(Option<(Inputs, [Saved; K])>);

impl<const N: usize, const K: usize> Recording<N, K> {
    #[inline]
    pub fn begin(inputs: &[Arg; N], saves: [Save; K]) -> Self {
        Self(edges(inputs.iter().map(Arg::tensor)).map(|edges| {
            let saved = saves.map(|save| Saved::new(save, inputs, &edges));
            (edges, saved)
        }))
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
        let Some((inputs, mut saved)) = self.0.filter(|_| output.dtype().is_float()) else {
            return Tensor::from_array(output);
        };
        for saved in &mut saved {
            if let Saved::Output(array) = saved {
                *array = Some(output.clone());
            }
        }
        let rule = move |grad, saved, call: Call| {
            let grads = rule(grad, saved, std::array::from_fn(|input| call.needs[input]));
            let needed = grads.into_iter().enumerate().filter(|&(input, _)| call.needs[input]);
            needed
                .filter_map(|(input, grad)| Some((input, grad?)))
                .try_for_each(|(input, grad)| (call.send)(input, grad.into()))
        };
        attach(name, inputs, output, Op { saved: Mutex::new(Some(saved)), rule })
    }
}

#[inline]
#[track_caller]
fn attach(
    name: &'static str,
    inputs: Inputs,
    output: Array,
    backward: impl Backward + 'static,
) -> Tensor {
    let node =
        Arc::new(Node { name, inputs, outputs: smallvec![Signature::of(&output)], backward });
    Tensor::from_parts(output, Some(Edge { node, output: 0 }))
}

/// Records an op of one input. `rule` maps the output's gradient and the saved tensors to the input's.
#[inline]
#[track_caller]
pub(crate) fn record<const K: usize, G: Into<Gradient>>(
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
pub(crate) fn record_many<const N: usize, const K: usize, G: Into<Gradient>>(
    name: &'static str,
    inputs: [&Tensor; N],
    output: Array,
    saves: [Save; K],
    rule: impl Fn(Tensor, [Tensor; K], [bool; N]) -> [Option<G>; N] + Send + Sync + 'static,
) -> Tensor {
    Recording::begin(&inputs.map(arg), saves).finish(name, output, rule)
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
    let Some(inputs) = inputs else { return Tensor::from_array(output) };
    let rule = move |grad, []: [Tensor; 0], call: Call| {
        let mut needed = (0..call.needs.len()).filter(|&input| call.needs[input]);
        needed.try_for_each(|input| (call.send)(input, rule(&grad, input).into()))
    };
    attach(name, inputs, output, Op { saved: Mutex::new(Some([])), rule })
}

/// An op of one output.
struct Op<const K: usize, F> {
    saved: Mutex<Option<[Saved; K]>>,
    rule: F,
}

impl<const K: usize, F> Backward for Op<K, F>
where
    F: Fn(Tensor, [Tensor; K], Call) -> Result<()> + Send + Sync,
{
    fn run(&self, call: Call) -> Result<()> {
        let mut slot = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        // An op that holds no tensor has nothing to free, and can be run again.
        let holds_none =
            slot.iter().flatten().all(|saved| matches!(saved, Saved::Number(_) | Saved::Nothing));
        let saved = if call.retain || holds_none { slot.clone() } else { slot.take() };
        drop(slot);
        let saved = saved.ok_or_else(|| freed(call.node))?.map(|saved| saved.restore(call.node));
        (self.rule)(call.grads[0].take().expect("the only output has a gradient"), saved, call)
    }

    fn is_freed(&self) -> bool {
        K > 0 && self.saved.lock().unwrap_or_else(PoisonError::into_inner).is_none()
    }
}

pub(crate) fn freed(node: &Node) -> Error {
    error!(
        Autograd,
        "an earlier backward pass freed the tensors that `{}` saved; to go through a graph a second \
         time, give the first pass `BackwardOptions::new().retain_graph(true)`",
        node.name
    )
}
