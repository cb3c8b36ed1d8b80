//! From the messages of a file to a graph: names become values, and local functions are inlined.

use super::attribute::Attribute;
use super::functions::{Arguments, Functions, Site, domain};
use super::order::sorted;
use super::{Graph, Kernel, Node, Slots, Value};
use crate::Port;
use crate::failure::{ensure, error};
use crate::file::File;
use crate::file::proto::{FunctionProto, GraphProto, NodeProto, TensorProto};
use crate::file::types::{Storage, storage_of, unsupported};
use crate::operators::{self, Operator};
use crate::options::MAX_NESTING;
use prost::Message;
use railgrad::Result;
use std::collections::{BTreeSet, HashMap};

/// What the inlined functions may take in all. A few that call each other twice would fill any memory.
const MAX_INLINED_BYTES: usize = 64 << 20;

/// What a node counts for, beside its message.
const BYTES_PER_NODE: usize = size_of::<Node>();

pub(crate) struct Lowered<'a> {
    /// Its inputs are the file's, also those that have an initializer.
    pub graph: Graph,
    pub value_count: usize,
    /// Those of the subgraphs too.
    pub initializers: Vec<(Value, &'a TensorProto)>,
}

pub(crate) fn lower<'a>(file: &'a File, graph: &'a GraphProto) -> Result<Lowered<'a>> {
    let mut lowering = Lowering {
        file,
        functions: Functions::new(&file.proto.functions),
        value_count: 0,
        initializers: Vec::new(),
        stored: HashMap::new(),
        nibbles: HashMap::new(),
        unsupported: BTreeSet::new(),
        inlined_bytes: 0,
    };
    let graph = lowering.graph(graph, None, &Site::new(&file.proto.opset_import), 0)?;
    let missing = Vec::from_iter(lowering.unsupported);
    ensure!(
        missing.is_empty(),
        Unsupported,
        "it uses operators that are not supported: {}",
        missing.join(", ")
    );
    Ok(Lowered { graph, value_count: lowering.value_count, initializers: lowering.initializers })
}

/// The names of a graph or a function. An optional input that a call leaves out is `None`.
struct Scope<'a, 'outer> {
    values: HashMap<&'a str, Option<Value>>,
    outer: Option<&'outer Scope<'a, 'outer>>,
}

impl Scope<'_, '_> {
    fn slot(&self, name: &str) -> Result<Option<Value>> {
        match (self.values.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(&slot), _) => Ok(slot),
            (None, Some(outer)) => outer.slot(name),
            (None, None) => Err(error!(Format, "nothing gives the value `{name}`")),
        }
    }

    fn slots(&self, names: &[String]) -> Result<Slots> {
        names.iter().map(|name| self.slot(name)).collect()
    }

    fn value(&self, name: &str) -> Result<Value> {
        self.slot(name)?.ok_or_else(|| error!(Format, "the value `{name}` is left out"))
    }
}

struct Lowering<'a> {
    file: &'a File,
    functions: Functions<'a>,
    value_count: usize,
    initializers: Vec<(Value, &'a TensorProto)>,
    /// The value of each initializer, by its position. All calls of a function share it.
    stored: HashMap<u64, Value>,
    /// The initializers of four bits, with their types. A tensor holds them in eight.
    nibbles: HashMap<Value, i64>,
    unsupported: BTreeSet<String>,
    inlined_bytes: usize,
}

impl<'a> Lowering<'a> {
    fn new_value(&mut self) -> Value {
        self.value_count += 1;
        Value(self.value_count - 1)
    }

    fn initializer(&mut self, tensor: &'a TensorProto) -> Value {
        if let Some(&value) = self.stored.get(&tensor.position()) {
            return value;
        }
        let value = self.new_value();
        self.stored.insert(tensor.position(), value);
        self.initializers.push((value, tensor));
        let code = tensor.data_type().into();
        if let Storage::Nibbles(_) = storage_of(code) {
            self.nibbles.insert(value, code);
        }
        value
    }

    fn declare(&mut self, name: &'a str, scope: &mut Scope<'a, '_>) -> Result<Value> {
        let value = self.new_value();
        let is_new = scope.values.insert(name, Some(value)).is_none();
        ensure!(is_new, Format, "the value `{name}` is given twice");
        Ok(value)
    }

    fn graph(
        &mut self,
        proto: &'a GraphProto,
        outer: Option<&Scope<'a, '_>>,
        site: &Site<'a>,
        depth: usize,
    ) -> Result<Graph> {
        let is_dense = proto.sparse_initializer.is_empty();
        ensure!(is_dense, Unsupported, "sparse initializers are not supported");
        // Of several with one name the last counts, as in ONNX Runtime.
        let mut initialized: HashMap<_, _> =
            proto.initializer.iter().map(|one| (one.name(), self.initializer(one))).collect();
        let values = initialized.iter().map(|(&name, &value)| (name, Some(value))).collect();
        let mut scope = Scope { values, outer };
        let mut inputs = Vec::new();
        for input in &proto.input {
            match initialized.remove(input.name()) {
                // Before version 4 of the format, every initializer had to be listed as an input.
                Some(_) if outer.is_some() => {}
                Some(value) => inputs.push(value),
                None => inputs.push(self.declare(input.name(), &mut scope)?),
            }
        }
        let mut nodes = Vec::new();
        self.nodes(&proto.node, &mut scope, site, depth, &mut nodes)?;
        let outputs = proto.output.iter().map(|output| scope.value(output.name()));
        let outputs = outputs.collect::<Result<_>>()?;
        let declared = proto.output.iter().map(|output| Port::new(output).ok()).collect();
        Ok(Graph { inputs, outputs, nodes: sorted(nodes)?, declared })
    }

    fn nodes(
        &mut self,
        protos: &'a [NodeProto],
        scope: &mut Scope<'a, '_>,
        site: &Site<'a>,
        depth: usize,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        ensure!(
            depth <= MAX_NESTING,
            Unsupported,
            "its subgraphs and functions nest deeper than the limit of {MAX_NESTING}"
        );
        for name in protos.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty()) {
            self.declare(name, scope)?;
        }
        for proto in protos {
            let lowered = self.node(proto, scope, site, depth, nodes);
            let context = || format!("the node `{}` ({})", name_of(proto), proto.op_type());
            lowered.map_err(|cause| if depth > 1 { cause } else { cause.context(context()) })?;
        }
        Ok(())
    }

    fn node(
        &mut self,
        proto: &'a NodeProto,
        scope: &Scope<'a, '_>,
        site: &Site<'a>,
        depth: usize,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let attributes = site.attributes(proto);
        if site.is_in_function {
            let of_attributes = attributes.iter().map(|(_, attribute)| attribute.encoded_len());
            self.count_inlined(BYTES_PER_NODE + of_attributes.sum::<usize>())?;
        }
        let inputs = scope.slots(&proto.input)?;
        let outputs = scope.slots(&proto.output)?;
        let domain = domain(proto.domain());
        let op = match domain {
            "" => proto.op_type().to_owned(),
            _ => format!("{domain}.{}", proto.op_type()),
        };
        let Some((op, operator)) = operators::find(&op) else {
            if let Some(function) = self.functions.called_by(proto) {
                let site = site.enter(function, attributes);
                return self.inline(function, &inputs, &outputs, &site, depth + 1, nodes);
            }
            self.unsupported.insert(op);
            // Its subgraphs may have more to report.
            let mut graphs = attributes.iter().flat_map(|(_, attribute)| &attribute.g);
            return graphs.try_for_each(|g| self.graph(g, Some(scope), site, depth + 1).map(drop));
        };
        if let Some(&code) = inputs.iter().flatten().find_map(|value| self.nibbles.get(value)) {
            let context = "only a dequantising operator takes four bits";
            ensure!(operators::takes_nibbles(op), Unsupported, "{context}; {}", unsupported(code));
        }
        let mut graphs = Vec::new();
        for &name in operator.subgraphs() {
            let found = proto.attribute.iter().find(|attribute| attribute.name() == name);
            let graph = found.and_then(|attribute| attribute.g.as_ref());
            let graph =
                graph.ok_or_else(|| error!(Format, "it has no graph `{name}` of its own"))?;
            graphs.push(self.graph(graph, Some(scope), site, depth + 1)?);
        }
        nodes.push(Node {
            name: name_of(proto).into(),
            op,
            opset: site.opset(domain)?,
            inputs,
            outputs,
            attributes: self.attributes(attributes, operator)?.into(),
            kernel: Kernel::Operator(operator),
            graphs,
            last_uses: Default::default(),
        });
        Ok(())
    }

    fn attributes(&self, given: Arguments, operator: Operator) -> Result<Vec<(String, Attribute)>> {
        let plain = given.into_iter().filter(|(name, _)| !operator.subgraphs().contains(name));
        plain.map(|(name, proto)| Ok((name.into(), Attribute::new(proto, self.file)?))).collect()
    }

    fn inline(
        &mut self,
        function: &'a FunctionProto,
        inputs: &Slots,
        outputs: &Slots,
        site: &Site<'a>,
        depth: usize,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        self.count_inlined(function.encoded_len())?;
        let fits = inputs.len() <= function.input.len() && outputs.len() <= function.output.len();
        ensure!(fits, Format, "it has more inputs or outputs than its function");
        let given = inputs.iter().copied().chain(std::iter::repeat(None));
        let values = function.input.iter().map(String::as_str).zip(given).collect();
        let mut scope = Scope { values, outer: None };
        self.nodes(&function.node, &mut scope, site, depth, nodes)?;
        for (name, output) in function.output.iter().zip(outputs) {
            if let Some(output) = *output {
                self.count_inlined(BYTES_PER_NODE)?;
                nodes.push(Node::identity(name.as_str().into(), scope.value(name)?, output));
            }
        }
        Ok(())
    }

    fn count_inlined(&mut self, bytes: usize) -> Result<()> {
        self.inlined_bytes += bytes;
        ensure!(
            self.inlined_bytes <= MAX_INLINED_BYTES,
            Unsupported,
            "its functions expand past the limit of {} MiB of nodes",
            MAX_INLINED_BYTES >> 20
        );
        Ok(())
    }
}

fn name_of(node: &NodeProto) -> &str {
    match node.name() {
        "" => node.output.first().map_or("", String::as_str),
        name => name,
    }
}
