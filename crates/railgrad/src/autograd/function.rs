//! Ops whose derivative the user writes.

use super::anomaly::Watch;
use super::saved::{Saved, Store, prepare_to_keep};
use super::unnest::Unnested;
use super::unrecorded::unrecorded;
use super::{Backward, Call, Edge, Node, Signature, edges, is_grad_enabled, no_grad};
use crate::Tensor;
use crate::args::arg;
use crate::backend::dtype::is_differentiable;
use crate::backend::{Result, copy, ensure, shape};
use std::sync::Arc;

const SAVED_INTERMEDIATE: &str = "has no second derivative, since it saved a tensor that is \
    neither an input nor an output. Compute that in `backward` from saved inputs; or, if its \
    derivative is zero, keep it with `save_constant`";

/// An op with a derivative of its own. Settings go in the implementing type's fields.
///
/// ```
/// use railgrad::Tensor;
/// use railgrad::autograd::{Context, Function};
///
/// /// Gives each element's sign, but lets gradients through where it is within a limit.
/// struct Binarize(f64);
///
/// impl Function for Binarize {
///     fn forward(&self, context: &mut Context, inputs: &[Tensor]) -> Vec<Tensor> {
///         context.save(&inputs[0]);
///         vec![inputs[0].sign()]
///     }
///
///     fn backward(&self, context: &Context, grads: &[Tensor]) -> Vec<Option<Tensor>> {
///         vec![Some(context.saved()[0].abs().le(self.0).where_cond(&grads[0], 0))]
///     }
/// }
///
/// let x = Tensor::from([0.5, -3.0]).with_requires_grad();
/// Binarize(1.0).apply(&[&x])[0].backward(None);
/// assert_eq!(x.grad().unwrap().data(), [1.0, 0.0]);
/// ```
pub trait Function: Send + Sync + 'static {
    /// Computes the outputs. It gets untracked inputs, and runs under no-grad.
    fn forward(&self, context: &mut Context, inputs: &[Tensor]) -> Vec<Tensor>;

    /// Maps a gradient for each output to one for each input, or to `None` for zero or for one that
    /// is [not needed](Context::needs_grad). It may have a shape that its input broadcasts to.
    ///
    /// An output that was not used, or is not a float, has a gradient of zeros. If this is written
    /// in ops on saved inputs and outputs, it can be differentiated in turn.
    fn backward(&self, context: &Context, grads: &[Tensor]) -> Vec<Option<Tensor>>;

    /// Runs [`forward`](Self::forward). If an input is tracked, so are the float outputs.
    #[track_caller]
    fn apply(self, inputs: &[&Tensor]) -> Vec<Tensor>
    where
        Self: Sized,
    {
        let path = std::any::type_name::<Self>();
        let name = path.split('<').next().and_then(|path| path.rsplit("::").next());
        apply(name.unwrap_or(path), Box::new(self), inputs)
    }
}

/// What the two halves of one call of a [`Function`] share.
#[derive(Debug)]
pub struct Context {
    saved: Vec<Tensor>,
    /// Where each saved tensor lay, which tells apart inputs that share their memory.
    addresses: Vec<usize>,
    /// Whether each was saved as a constant.
    constants: Vec<bool>,
    needs: Vec<bool>,
}

impl Context {
    fn new(saved: Vec<Tensor>, needs: Vec<bool>) -> Self {
        Self { saved, addresses: Vec::new(), constants: Vec::new(), needs }
    }

    /// Keeps `tensor` for the backward pass.
    ///
    /// Second derivatives flow through a saved input or output. One that meets any other saved float
    /// is refused, since how that follows from the inputs was not recorded.
    pub fn save(&mut self, tensor: &Tensor) {
        self.keep(tensor, false);
    }

    /// As [`save`](Self::save), for an intermediate result whose derivative is zero, such as a mask
    /// or noise. Second derivatives may meet it.
    pub fn save_constant(&mut self, tensor: &Tensor) {
        self.keep(tensor, true);
    }

    fn keep(&mut self, tensor: &Tensor, is_constant: bool) {
        self.saved.push(tensor.detach());
        self.addresses.push(address(tensor));
        self.constants.push(is_constant);
    }

    /// The saved tensors, in the order in which they were saved.
    pub fn saved(&self) -> &[Tensor] {
        &self.saved
    }

    /// Whether the input of this number needs a gradient: in `forward`, whether it is tracked, and
    /// in `backward`, whether this pass wants it.
    ///
    /// # Panics
    /// If there is no such input.
    #[track_caller]
    pub fn needs_grad(&self, input: usize) -> bool {
        let count = self.needs.len();
        assert!(input < count, "needs_grad: there is no input {input} among {count}");
        self.needs[input]
    }

    /// The saved tensors, each with its place among the inputs and outputs, and whether it is an
    /// intermediate result: a float that is neither of those, nor a constant.
    fn into_saved(self, inputs: &[Tensor], outputs: &[Tensor]) -> (Vec<Saved>, Vec<bool>) {
        let place = |((tensor, from), is_constant): ((Tensor, usize), bool)| {
            if is_constant || !is_differentiable(tensor.dtype()) {
                return (Saved::Value(tensor.into_array()), false);
            }
            let is_same = |other: &Tensor| {
                (other.as_ptr(), other.dtype(), other.dims(), other.strides())
                    == (tensor.as_ptr(), tensor.dtype(), tensor.dims(), tensor.strides())
            };
            let input = inputs.iter().position(|input| address(input) == from);
            match (
                input.or_else(|| inputs.iter().position(is_same)),
                outputs.iter().position(is_same),
            ) {
                (Some(input), _) => (Saved::Input(input, tensor.into_array()), false),
                (_, Some(output)) => (Saved::Output(output, tensor.into_array()), false),
                _ => (Saved::Value(tensor.into_array()), true),
            }
        };
        self.saved.into_iter().zip(self.addresses).zip(self.constants).map(place).unzip()
    }
}

fn address(tensor: &Tensor) -> usize {
    std::ptr::from_ref(tensor).addr()
}

#[track_caller]
fn apply(name: &'static str, function: Box<dyn Function>, inputs: &[&Tensor]) -> Vec<Tensor> {
    let watch = Watch::begin(&inputs.iter().copied().map(arg).collect::<Vec<_>>());
    let edges = edges(inputs.iter().copied().map(Some));
    let needs = inputs.iter().map(|input| input.requires_grad() && is_grad_enabled()).collect();
    let mut context = Context::new(Vec::new(), needs);
    let inputs: Vec<Tensor> = inputs.iter().map(|input| input.detach()).collect();
    let mut outputs = no_grad(|| function.forward(&mut context, &inputs));

    let mut origin = None;
    for output in &mut outputs {
        origin = Some(watch.finish(name, output.array()));
        output.set_edge(None);
    }
    let (Some(edges), Some(origin)) = (edges, origin) else { return outputs };
    let (mut saved, intermediates) = context.into_saved(&inputs, &outputs);
    prepare_to_keep(&mut saved);
    let signatures = outputs.iter().map(|output| Signature::of(output.array())).collect();
    let applied =
        Applied { function: Unnested::new(function), saved: Store::new(saved), intermediates };
    let node: Arc<Node> = Arc::new(Node::new(name, origin, edges, signatures, applied));
    for (output, tensor) in outputs.iter_mut().enumerate() {
        tensor.set_edge(
            is_differentiable(tensor.dtype()).then(|| Edge { node: node.clone(), output }),
        );
    }
    outputs
}

/// One call of a [`Function`].
struct Applied {
    function: Unnested<Box<dyn Function>>,
    saved: Store<Vec<Saved>>,
    /// Whether each saved tensor is an intermediate result.
    intermediates: Vec<bool>,
}

impl Backward for Applied {
    fn run(&self, call: Call) -> Result<()> {
        let node = call.node;
        let restore = |(saved, &is_intermediate): (Saved, &bool)| {
            let tensor = saved.restore(node);
            let is_refused = is_intermediate && is_grad_enabled();
            if is_refused { unrecorded(tensor, node, SAVED_INTERMEDIATE) } else { tensor }
        };
        let saved = self.saved.take(&call)?.into_iter().zip(&self.intermediates).map(restore);
        let context = Context::new(saved.collect(), call.needs.to_vec());
        let or_zeros = |(grad, of): (&mut Option<Tensor>, &Signature)| match grad.take() {
            Some(grad) => Ok(grad),
            None => copy::full(&of.dims, 0.into(), of.dtype).map(Tensor::from_array),
        };
        let grads: Result<Vec<_>> =
            call.grads.iter_mut().zip(&node.outputs).map(or_zeros).collect();
        let results = self.function.backward(&context, &{ grads? });
        drop(context);

        let (given, inputs) = (results.len(), node.inputs.len());
        ensure!(given == inputs, Autograd, "{node} gave {given} gradients for {inputs} inputs");
        for (input, (grad, edge)) in results.into_iter().zip(&node.inputs).enumerate() {
            let (Some(grad), Some(edge), true) = (grad, edge, call.needs[input]) else { continue };
            let (given, expected) = (Signature::of(grad.array()), edge.signature());
            ensure!(
                is_differentiable(given.dtype) && shape::broadcasts_to(&expected.dims, &given.dims),
                Autograd,
                "{node} gave a gradient of {given} for input {input}, which is of {expected}"
            );
            (call.send)(input, if is_grad_enabled() { grad } else { grad.detach() }.into())?;
        }
        Ok(())
    }

    fn is_freed(&self) -> bool {
        self.saved.is_freed()
    }
}
