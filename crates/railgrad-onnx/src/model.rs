//! A loaded model: what it takes and gives, running it, and saving it.

use crate::failure::{ensure, error};
use crate::file::external::{Locate, beside};
use crate::file::proto::EntryProto;
use crate::file::{self, File, bytes_of};
use crate::graph::lower::lower;
use crate::graph::{Graph, Program, Value};
use crate::run::Run;
use crate::weights::{Weight, weights};
use crate::{LoadOptions, Port, passes};
use prost::bytes::Bytes;
use railgrad::nn::{Mode, Module, Share, Visitor};
use railgrad::{Result, StateDict, Tensor, memory, no_grad, try_ops};
use railgrad_hub::Source;
use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// An ONNX model. Any number of threads may [`run`](Self::run) it at once.
///
/// It is a [`Module`] whose parameters are the float initializers, under their ONNX names. It loads in
/// evaluation mode, where those are constants: they are folded and packed, and gradients flow only to
/// the inputs. After [`train`](Module::train) they get gradients too.
///
/// ```no_run
/// use railgrad::prelude::*;
/// use railgrad_onnx::Model;
///
/// # let (images, labels) = (Tensor::randn([8, 3, 224, 224]), Tensor::randint(0, 10, [8]));
/// let mut model = Model::load("classifier.onnx")?;
/// model.train();
/// let mut optimizer = optim::Adam::new(model.parameters(), 1e-4);
/// model.run([("image", &images)])?["logits"].cross_entropy(&labels).backward(None);
/// optimizer.step();
/// model.save("tuned.onnx")?;
/// # Ok::<(), railgrad::Error>(())
/// ```
///
/// Some parameters start frozen, since descent would ruin them: single numbers such as an epsilon, the
/// statistics of batch norms, and the bounds and scales of `Clip`, `Resize` and quantised operators.
pub struct Model {
    definition: Arc<Definition>,
    weights: Vec<Weight>,
    mode: Mode,
    plan: Mutex<Option<Arc<Plan>>>,
}

/// What never changes after the load.
struct Definition {
    file: File,
    graph: Graph,
    value_count: usize,
    /// The inputs that have no initializer.
    inputs: Vec<Port>,
    /// All inputs, by name.
    accepted: HashMap<String, (Port, Value)>,
    outputs: Vec<Port>,
    stored_bytes: usize,
    options: LoadOptions,
}

/// The graph after the passes.
struct Plan {
    /// For each weight, the version that is built in, or `None` if each run gives it.
    versions: Vec<Option<u64>>,
    program: Program,
}

impl Model {
    /// Loads a file, with the external data beside it.
    ///
    /// If there is no such file, `path` is taken as one on Hugging Face: `owner/name/path/to/model.onnx`,
    /// which may end in `@revision`. That needs the default feature `hub`, and uses Python's cache.
    ///
    /// # Errors
    /// If it cannot be read, is damaged, or is over a limit. One error lists all unsupported operators.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, LoadOptions::new())
    }

    /// As [`load`](Self::load), with options.
    pub fn load_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<Self> {
        Source::load(path.as_ref(), |source| {
            let path = source.named_file()?;
            let locate = |name: &str| match source.is_local() {
                true => beside(&path, name),
                false => source.file(name),
            };
            Self::new(file::read(&path)?, &locate, options)
        })
    }

    /// As [`load`](Self::load), for the bytes of a file that has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_with(bytes, LoadOptions::new())
    }

    /// As [`from_bytes`](Self::from_bytes), with options.
    pub fn from_bytes_with(bytes: &[u8], options: LoadOptions) -> Result<Self> {
        let nowhere = |_: &str| Err(error!(Io, "bytes have no folder; load the model by its path"));
        let loaded = Self::new(Bytes::copy_from_slice(bytes), &nowhere, options);
        loaded.map_err(|cause| cause.context("cannot load the model"))
    }

    fn new(bytes: Bytes, locate: Locate, options: LoadOptions) -> Result<Self> {
        let mut file = File::parse(bytes, locate)?;
        let proto = file.proto.graph.as_ref().expect("`parse` checks for it");
        let lowered = lower(&file, proto)?;
        let weights = weights(&file, &lowered);
        let initialized: HashSet<Value> = weights.iter().map(|weight| weight.value).collect();
        let mut inputs = Vec::new();
        let mut accepted = HashMap::new();
        for (info, &value) in proto.input.iter().zip(&lowered.graph.inputs) {
            let port = Port::new(info)?;
            if !initialized.contains(&value) {
                inputs.push(port.clone());
            }
            accepted.insert(port.name.clone(), (port, value));
        }
        let outputs = proto.output.iter().map(Port::new).collect::<Result<_>>()?;
        let value_count = lowered.value_count;
        let graph = lowered.graph;
        let stored_bytes = file.tensors.iter().map(bytes_of).sum();
        // A second handle would keep the first values alive through training.
        weights.iter().for_each(|weight| file.tensors[weight.position] = Tensor::zeros([0]));
        let definition = Definition {
            file,
            graph,
            value_count,
            inputs,
            accepted,
            outputs,
            stored_bytes,
            options,
        };
        let mut model = Self {
            definition: Arc::new(definition),
            weights,
            mode: Mode::new(),
            plan: Mutex::default(),
        };
        model.eval();
        model.plan(&HashMap::new())?;
        Ok(model)
    }

    /// The inputs that each run needs, in the file's order.
    pub fn inputs(&self) -> &[Port] {
        &self.definition.inputs
    }

    /// The outputs, in the file's order.
    pub fn outputs(&self) -> &[Port] {
        &self.definition.outputs
    }

    /// The file's `metadata_props`, where exporters put such things as the names of classes.
    pub fn metadata(&self) -> BTreeMap<String, String> {
        self.definition.file.proto.metadata_props.iter().map(EntryProto::text).collect()
    }

    /// How often each operator occurs in the graph as it runs now. A name that starts with `fused.` is
    /// one that a pass made.
    pub fn operator_counts(&self) -> Result<BTreeMap<&'static str, usize>> {
        let mut counts = BTreeMap::new();
        let plan = self.plan(&HashMap::new())?;
        plan.program.graph.each_node(&mut |node| *counts.entry(node.op).or_default() += 1);
        Ok(counts)
    }

    /// All outputs by name, for the `inputs` by name. An input that has an initializer may be left out.
    ///
    /// # Errors
    /// If an input is missing, unknown or of another dtype or shape than the model declares; if a node
    /// fails, which the error names with its operator and the shapes; or if a limit is passed.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
    ) -> Result<StateDict> {
        let mut given = HashMap::new();
        for (name, input) in inputs {
            self.accept(name.as_ref(), input.borrow(), &mut given)?;
        }
        self.run_given(given)
    }

    fn accept(&self, name: &str, input: &Tensor, given: &mut HashMap<Value, Tensor>) -> Result<()> {
        let (port, value) = self.definition.accepted.get(name).ok_or_else(|| {
            let known = Vec::from_iter(self.inputs().iter().map(Port::to_string)).join("; ");
            error!(Value, "the model has no input `{name}`; it takes {known}")
        })?;
        port.check(input)?;
        let is_new = given.insert(*value, input.clone()).is_none();
        ensure!(is_new, Value, "the input `{name}` is given twice");
        Ok(())
    }

    fn run_given(&self, given: HashMap<Value, Tensor>) -> Result<StateDict> {
        let Definition { inputs, accepted, outputs, options, .. } = &*self.definition;
        for port in inputs {
            let name = &port.name;
            let is_given = given.contains_key(&accepted[name].1);
            ensure!(is_given, Value, "the input `{name}` is missing; the model takes {port}");
        }
        let plan = self.plan(&given)?;
        let mut run = Run::new(plan.program.constants.clone(), options);
        for (weight, version) in self.weights.iter().zip(&plan.versions) {
            if version.is_none() {
                run.values[weight.value.0] = Some(weight.get());
            }
        }
        given.into_iter().for_each(|(value, input)| run.values[value.0] = Some(input));
        let results = run.outputs_of(&plan.program.graph)?;
        let declared = |(port, result): (&Port, Tensor)| {
            let cast = || try_ops(|| result.to_dtype(port.dtype.unwrap_or(result.dtype())));
            let cast = memory::with_size_limit(options.max_tensor_bytes, cast);
            let name = port.name.clone();
            let cast = cast.map_err(|cause| cause.context(format_args!("the output `{name}`")))?;
            Ok((name, cast))
        };
        outputs.iter().zip(results).map(declared).collect()
    }

    /// The plan for the present mode and weights, which is made anew if one that it holds has changed.
    fn plan(&self, given: &HashMap<Value, Tensor>) -> Result<Arc<Plan>> {
        let is_training = self.mode.is_training();
        let built_in = |weight: &Weight| {
            let varies = given.contains_key(&weight.value) || weight.is_tracked(is_training);
            (!varies).then(|| weight.version())
        };
        let versions: Vec<_> = self.weights.iter().map(built_in).collect();
        let mut kept = self.plan.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plan) = kept.take().filter(|plan| plan.versions == versions) {
            return Ok(kept.insert(plan).clone());
        }
        let Definition { graph, value_count, stored_bytes, options, .. } = &*self.definition;
        let mut program = Program { graph: graph.clone(), constants: vec![None; *value_count] };
        for (weight, _) in self.weights.iter().zip(&versions).filter(|pair| pair.1.is_some()) {
            program.constants[weight.value.0] = Some(weight.get().detach());
        }
        no_grad(|| passes::prepare(&mut program, options, *stored_bytes))?;
        Ok(kept.insert(Arc::new(Plan { versions, program })).clone())
    }

    /// Writes the ONNX file again with the present weights, in place of whatever file is at `path`.
    /// The graph is the one that was loaded, and each weight has the type that it had there.
    ///
    /// A model of over 1.9 GB gets its tensors in a new file beside it, which is `PATH.data` or, if that
    /// exists, `PATH.2.data` and so on. A `path` that ends in `.safetensors` or `.npz` gets the
    /// weights alone, as from [`Module::save`].
    ///
    /// # Errors
    /// If a weight has changed its shape, or the file cannot be written. The old file is whole then.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let state = self.state_dict();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension == "safetensors" || extension == "npz" {
            return railgrad::io::save(path, &state);
        }
        let mut tensors = self.definition.file.tensors.clone();
        self.weights
            .iter()
            .for_each(|weight| tensors[weight.position] = state[&weight.name].clone());
        self.definition.file.save(path, &tensors)
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.weights.iter().for_each(|weight| weight.visit(visitor));
        self.mode.visit(visitor);
    }
}

impl Share for Model {
    fn share_fields(&self) -> Self {
        Self {
            definition: self.definition.clone(),
            weights: self.weights.share_fields(),
            mode: self.mode.share(),
            plan: self.plan.lock().map_or(None, |plan| plan.clone()).into(),
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
