//! The executor: it runs the nodes of a graph in order, on one table of values.

mod call;
pub(crate) mod product;

pub(crate) use call::{Call, axis, number};

use crate::LoadOptions;
use crate::failure::{ensure, error};
use crate::file::bytes_of;
use crate::file::elements::MAX_RANK;
use crate::graph::{Graph, Kernel, Node, Value};
use crate::operators::Operator;
use railgrad::{DType, Error, ErrorKind, Result, Shape, Tensor, memory, try_ops};
use smallvec::{SmallVec, smallvec};

/// One run of a model.
pub(crate) struct Run<'a> {
    /// One entry for each value.
    pub values: Vec<Option<Tensor>>,
    pub options: &'a LoadOptions,
    trips: u64,
}

type Outputs = SmallVec<[Tensor; 2]>;

/// The dtypes and shapes of a node's inputs, which an error tells when the inputs are gone.
type Signatures = SmallVec<[Option<(DType, Shape)>; 4]>;

impl<'a> Run<'a> {
    pub fn new(values: Vec<Option<Tensor>>, options: &'a LoadOptions) -> Self {
        Self { values, options, trips: 0 }
    }

    /// Runs a subgraph.
    pub fn graph(&mut self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let taken = graph.inputs.len();
        let given = inputs.len();
        ensure!(taken == given, Format, "its subgraph takes {taken} inputs, but gets {given}");
        for (value, input) in graph.inputs.iter().zip(inputs) {
            self.values[value.0] = Some(input);
        }
        self.outputs_of(graph)
    }

    /// Runs a graph whose inputs are in place.
    pub fn outputs_of(&mut self, graph: &Graph) -> Result<Vec<Tensor>> {
        let limit = self.options.max_tensor_bytes;
        for node in &graph.nodes {
            self.node(node, limit).map_err(|cause| match cause.kind() {
                ErrorKind::Memory if node.graphs.is_empty() => {
                    error!(Memory, "{cause}; the limit `max_tensor_bytes` is {limit}")
                }
                _ => cause,
            })?;
        }
        graph.outputs.iter().map(|&value| self.value(value)).collect()
    }

    fn value(&self, value: Value) -> Result<Tensor> {
        self.values[value.0]
            .clone()
            .ok_or_else(|| error!(Format, "a value is read but never given"))
    }

    /// Runs a node, which may make no tensor of over `limit` bytes.
    pub fn node(&mut self, node: &Node, limit: usize) -> Result<()> {
        let inputs = node.inputs.iter().map(|slot| slot.map(|value| self.value(value)).transpose());
        let mut call = Call { node, inputs: inputs.collect::<Result<_>>()? };
        let signature = |input: &Tensor| (input.dtype(), input.shape().clone());
        let signatures = call.inputs.iter().map(|input| input.as_ref().map(signature)).collect();
        if node.graphs.is_empty() {
            self.release(node);
        }
        let outputs = memory::with_size_limit(limit, || try_ops(|| self.compute(&mut call)));
        let stored = outputs.flatten().and_then(|outputs| self.store(node, outputs, limit));
        stored.map_err(|cause| failed(node, signatures, cause))?;
        if !node.graphs.is_empty() {
            self.release(node);
        }
        Ok(())
    }

    fn release(&mut self, node: &Node) {
        node.last_uses.iter().for_each(|value| self.values[value.0] = None);
    }

    fn compute(&mut self, call: &mut Call) -> Result<Outputs> {
        Ok(match &call.node.kernel {
            Kernel::Operator(Operator::Map(map)) => smallvec![map(call.input(0)?)],
            Kernel::Operator(Operator::One(run)) => smallvec![run(call)?],
            Kernel::Operator(Operator::Many(run) | Operator::Random(run)) => run(call)?.into(),
            Kernel::Operator(Operator::Control(_, run)) => run(call, self)?.into(),
            Kernel::Fused(run) => smallvec![run(call)?],
            Kernel::Product(product) => smallvec![product.run(call)?],
        })
    }

    fn store(&mut self, node: &Node, outputs: Outputs, limit: usize) -> Result<()> {
        let count = outputs.len();
        let is_whole = node.outputs.iter().skip(count).all(Option::is_none);
        ensure!(is_whole, Format, "it gives {count} outputs, not {}", node.outputs.len());
        for (slot, output) in node.outputs.iter().zip(outputs) {
            let Some(value) = slot else { continue };
            // A view allocates nothing, but the next node would have to read all of it.
            let shape = output.shape();
            ensure!(output.rank() <= MAX_RANK, Unsupported, "its result has over {MAX_RANK} dims");
            ensure!(bytes_of(&output) <= limit, Memory, "its result of shape {shape} is too large");
            self.values[value.0] = Some(output);
        }
        Ok(())
    }

    /// Refuses a loop at its start, if so many further trips would be over the limit.
    pub fn check_trips(&self, trips: u64) -> Result<()> {
        let limit = self.options.max_loop_trips;
        ensure!(
            trips <= limit - self.trips,
            Unsupported,
            "the loops make over {limit} trips, which is the limit `max_loop_trips`"
        );
        Ok(())
    }

    pub fn count_trip(&mut self) -> Result<()> {
        self.check_trips(1)?;
        self.trips += 1;
        Ok(())
    }
}

#[cold]
fn failed(node: &Node, signatures: Signatures, cause: Error) -> Error {
    let text = |input: &Option<(DType, Shape)>| match input {
        Some((dtype, shape)) => format!("{dtype} {shape}"),
        None => "none".into(),
    };
    let inputs = Vec::from_iter(signatures.iter().map(text)).join(", ");
    match inputs.is_empty() {
        true => cause.context(format_args!("{node} fails")),
        false => cause.context(format_args!("{node} fails on {inputs}")),
    }
}
