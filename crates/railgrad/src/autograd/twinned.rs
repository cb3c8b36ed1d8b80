//! Ops of many inputs and outputs whose gradient is a kernel, and whose second comes from a composed twin.

use super::anomaly::Watch;
use super::record::stand_in;
use super::saved::{Saved, Store, prepare_to_keep};
use super::{Backward, BackwardOptions, Call, Edge, Node, Signature};
use super::{edges, engine, is_grad_enabled};
use crate::Tensor;
use crate::args::arg;
use crate::backend::{Array, Result};
use std::sync::Arc;

/// The two ways to differentiate such an op.
pub(crate) trait Twinned: Send + Sync + 'static {
    /// The gradients of the inputs, of at least those that are `needed`, from those of the outputs.
    /// `None` stands for zeros.
    fn gradients(
        &self,
        inputs: &[Array],
        kept: Vec<Array>,
        grads: &[Option<Array>],
        needed: &[bool],
    ) -> Result<Vec<Option<Array>>>;

    /// The outputs again, in tensor ops. It runs under `create_graph`.
    fn composed(&self, inputs: &[Tensor]) -> Vec<Tensor>;
}

/// Records `op` as one node, which saves the inputs and the by-products that were `kept`.
#[track_caller]
pub(crate) fn record_twinned(
    name: &'static str,
    op: impl Twinned,
    inputs: &[Tensor],
    outputs: Vec<Array>,
    kept: Vec<Array>,
) -> Vec<Tensor> {
    let watch = Watch::begin(&Vec::from_iter(inputs.iter().map(arg)));
    let mut origin = None;
    for output in &outputs {
        origin = Some(watch.finish(name, output));
    }
    let (Some(edges), Some(origin)) = (edges(inputs.iter().map(Some)), origin) else {
        return outputs.into_iter().map(Tensor::from_array).collect();
    };
    let inputs = inputs.iter().enumerate().map(|(nth, x)| Saved::Input(nth, x.array().clone()));
    let mut saved = Vec::from_iter(inputs.chain(kept.into_iter().map(Saved::Value)));
    prepare_to_keep(&mut saved);
    let signatures = outputs.iter().map(Signature::of).collect();
    let recorded = Recorded { op, saved: Store::new(saved) };
    let node: Arc<Node> = Arc::new(Node::new(name, origin, edges, signatures, recorded));
    let track =
        |(output, array)| Tensor::from_parts(array, Some(Edge { node: node.clone(), output }));
    outputs.into_iter().enumerate().map(track).collect()
}

struct Recorded<T> {
    op: T,
    saved: Store<Vec<Saved>>,
}

impl<T: Twinned> Backward for Recorded<T> {
    fn run(&self, mut call: Call) -> Result<()> {
        let saved = self.saved.take(&call)?.into_iter().map(|saved| saved.restore(call.node));
        let mut inputs = Vec::from_iter(saved);
        let kept = inputs.split_off(call.needs.len());
        let results = if is_grad_enabled() {
            through_twin(&self.op, inputs, &mut call)?
        } else {
            let arrays =
                |list: Vec<Tensor>| Vec::from_iter(list.into_iter().map(Tensor::into_array));
            let grads = call.grads.iter_mut().map(|grad| grad.take().map(Tensor::into_array));
            let grads = Vec::from_iter(grads);
            let results = self.op.gradients(&arrays(inputs), arrays(kept), &grads, call.needs)?;
            results.into_iter().map(|grad| grad.map(Tensor::from_array)).collect()
        };
        for (input, grad) in results.into_iter().enumerate() {
            if let Some(grad) = grad.filter(|_| call.needs[input]) {
                (call.send)(input, grad.into())?;
            }
        }
        Ok(())
    }

    fn is_freed(&self) -> bool {
        self.saved.is_freed()
    }
}

/// The gradients from a recorded pass over the composed twin.
fn through_twin(
    op: &dyn Twinned,
    mut inputs: Vec<Tensor>,
    call: &mut Call,
) -> Result<Vec<Option<Tensor>>> {
    // One input may follow from another, as a state does from the weights. The pass stops at these
    // stand-ins, and leaves such paths to the outer one.
    let needed = Vec::from_iter((0..inputs.len()).filter(|&input| call.needs[input]));
    for &input in &needed {
        inputs[input] = stand_in(call.node.name, &inputs[input]);
    }
    let outputs = op.composed(&inputs);
    let seeds = outputs.iter().zip(&mut *call.grads);
    let seeds = seeds.filter_map(|(output, grad)| output.graph_edge().zip(grad.take()));
    let wanted = Vec::from_iter(needed.iter().filter_map(|&input| inputs[input].graph_edge()));
    let options = BackwardOptions::new().create_graph(true).allow_unused(true);
    let mut results = vec![None; inputs.len()];
    for (&input, grad) in needed.iter().zip(engine::run(seeds.collect(), Some(&wanted), options)?) {
        results[input] = Some(grad.unwrap_or_else(|| inputs[input].zeros_like()));
    }
    Ok(results)
}
