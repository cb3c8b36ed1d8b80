//! Values that depend on tracked tensors in a way that no graph holds.
//!
//! Left untracked, such a value would pass for a constant, and give a wrong derivative unseen.

use super::{Backward, Call, Edge, Node, Signature};
use crate::Tensor;
use crate::backend::{Result, error};
use smallvec::smallvec;
use std::sync::Arc;

/// `value`, as if computed from the inputs of `op` by a node that refuses each backward pass.
/// `cause` ends a sentence that starts with the op.
pub(super) fn unrecorded(value: Tensor, op: &Node, cause: &'static str) -> Tensor {
    let outputs = smallvec![Signature::of(value.array())];
    let node = Arc::new(Node::new(op.name, op.origin, op.inputs.clone(), outputs, Refusal(cause)));
    Tensor::from_parts(value.into_array(), Some(Edge { node, output: 0 }))
}

struct Refusal(&'static str);

impl Backward for Refusal {
    fn run(&self, call: Call) -> Result<()> {
        Err(error!(Autograd, "{} {}", call.node, self.0))
    }
}
