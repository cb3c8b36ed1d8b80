//! What a node's operator and attributes mean where it stands: in the model, or in a local function.

use crate::failure::{ensure, error};
use crate::file::proto::{AttributeProto, FunctionProto, NodeProto, OperatorSetIdProto};
use railgrad::Result;
use std::collections::HashMap;

/// The last version of the default domain whose operators are known here.
const LATEST_OPSET: i64 = 29;

/// `""` for the default domain, under either of its names.
pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

/// The local functions, by domain, name and overload.
pub(super) struct Functions<'a>(HashMap<[&'a str; 3], &'a FunctionProto>);

impl<'a> Functions<'a> {
    pub fn new(functions: &'a [FunctionProto]) -> Self {
        let entry =
            |one: &'a FunctionProto| ([domain(one.domain()), one.name(), one.overload()], one);
        Self(functions.iter().map(entry).collect())
    }

    pub fn called_by(&self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&[domain(node.domain()), node.op_type(), node.overload()]).copied()
    }
}

/// The attributes of a node by name, with references resolved.
pub(super) type Arguments<'a> = Vec<(&'a str, &'a AttributeProto)>;

/// The surroundings of a node.
#[derive(Default)]
pub(super) struct Site<'a> {
    opsets: HashMap<&'a str, i64>,
    /// The attributes of the call, for a node in a function.
    arguments: HashMap<&'a str, &'a AttributeProto>,
    pub is_in_function: bool,
}

impl<'a> Site<'a> {
    pub fn new(opsets: &'a [OperatorSetIdProto]) -> Self {
        let opsets = opsets.iter().map(|set| (domain(set.domain()), set.version())).collect();
        Self { opsets, ..Self::default() }
    }

    /// The site of the nodes of a `function` that is called here.
    pub fn enter(&self, function: &'a FunctionProto, arguments: Arguments<'a>) -> Self {
        let mut inner = Self::new(&function.opset_import);
        if let Some(&version) = self.opsets.get("") {
            inner.opsets.entry("").or_insert(version);
        }
        let defaults = function.attribute_proto.iter().map(|default| (default.name(), default));
        Self { arguments: defaults.chain(arguments).collect(), is_in_function: true, ..inner }
    }

    pub fn opset(&self, domain: &str) -> Result<i64> {
        match (self.opsets.get(domain), domain) {
            (Some(&version), "") => {
                ensure!(
                    (1..=LATEST_OPSET).contains(&version),
                    Unsupported,
                    "its opset is {version}, but only 1 to {LATEST_OPSET} are supported"
                );
                Ok(version)
            }
            (None, "") => Err(error!(Format, "the model imports no opset of the default domain")),
            (version, _) => Ok(version.copied().unwrap_or(1)),
        }
    }

    /// The attributes of `node`. One that refers to an attribute which the call lacks is left out.
    pub fn attributes(&self, node: &'a NodeProto) -> Arguments<'a> {
        let resolve = |attribute: &'a AttributeProto| match attribute.ref_attr_name() {
            "" => Some((attribute.name(), attribute)),
            reference => Some((attribute.name(), *self.arguments.get(reference)?)),
        };
        node.attribute.iter().filter_map(resolve).collect()
    }
}
