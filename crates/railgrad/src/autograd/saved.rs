//! The tensors that a node keeps for its backward rule, and how they return to the graph.

use super::replay::{Ticket, intercept};
use super::{Call, Edge, Node, is_grad_enabled, lock};
use crate::Tensor;
use crate::backend::compact::compact;
use crate::backend::dtype::{complex_of, real_of};
use crate::backend::{Array, Error, Result, Scalar, copy, error};
use crate::failure::Outcome;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// A saved tensor. It is detached, and knows where it belongs on the graph.
#[derive(Clone)]
pub(super) enum Saved {
    Input(usize, Array),
    Output(usize, Array),
    /// Stands for the output until the op has run.
    Pending,
    Value(Array),
    Number(Scalar),
    /// One that a checkpoint computes again.
    Dropped(Ticket),
    Nothing,
}

impl Saved {
    pub fn array(&self) -> Option<&Array> {
        match self {
            Self::Input(_, array) | Self::Output(_, array) | Self::Value(array) => Some(array),
            _ => None,
        }
    }

    /// The tensor again; back on the graph, if the backward pass is being recorded.
    #[inline]
    pub fn restore(self, node: &Arc<Node>) -> Tensor {
        let attached = is_grad_enabled();
        match self {
            Self::Input(input, array) => {
                Tensor::from_parts(array, attached.then(|| node.inputs[input].clone()).flatten())
            }
            Self::Output(output, array) => {
                Tensor::from_parts(array, attached.then(|| Edge { node: node.clone(), output }))
            }
            Self::Value(array) => Tensor::from_array(array),
            Self::Number(number) => {
                let wide = complex_of(node.outputs[0].dtype);
                let dtype = if number.dtype().is_complex() { wide } else { real_of(wide) };
                Tensor::from_array(copy::full(&[], number, dtype).or_panic_in(node.name))
            }
            Self::Dropped(ticket) => ticket.redeem().restore(node),
            Self::Pending | Self::Nothing => Tensor::placeholder(),
        }
    }
}

/// Lets go of what `saved` need not hold: the rest of a small view's buffer, and all that an
/// enclosing checkpoint can compute again.
pub(super) fn prepare_to_keep(saved: &mut [Saved]) {
    for saved in &mut *saved {
        if let Saved::Input(_, array) | Saved::Output(_, array) | Saved::Value(array) = saved {
            compact(array);
        }
    }
    intercept(saved);
}

/// A node's list of saved tensors, until a backward pass frees it.
pub(super) struct Store<S> {
    saved: Mutex<Option<S>>,
    /// Whether that is `None`. Each pass asks every node, and spares itself the locks.
    is_freed: AtomicBool,
}

impl<S: AsRef<[Saved]> + Clone> Store<S> {
    #[inline]
    pub fn new(saved: S) -> Self {
        Self { saved: Mutex::new(Some(saved)), is_freed: AtomicBool::new(false) }
    }

    /// The list, which stays here too if the pass retains the graph.
    #[inline]
    pub fn take(&self, call: &Call) -> Result<S> {
        let mut slot = lock(&self.saved);
        // A node that holds no tensor has nothing to free, and can be run again.
        let holds_none = |saved: &S| {
            saved.as_ref().iter().all(|saved| matches!(saved, Saved::Number(_) | Saved::Nothing))
        };
        let stays = call.retain || slot.as_ref().is_some_and(holds_none);
        if !stays {
            self.is_freed.store(true, Relaxed);
        }
        if stays { slot.clone() } else { slot.take() }.ok_or_else(|| freed(call.node))
    }

    pub fn is_freed(&self) -> bool {
        self.is_freed.load(Relaxed)
    }
}

pub(super) fn freed(node: &Node) -> Error {
    error!(
        Autograd,
        "an earlier backward pass freed the tensors that {node} saved. If a tensor was carried \
         over from the last step, such as a hidden state or a running loss, `detach` it; to go \
         through a graph twice on purpose, give the first pass \
         `BackwardOptions::new().retain_graph(true)`"
    )
}
