//! A model's initializers, as the cells of a module.

use crate::file::File;
use crate::graph::Value;
use crate::graph::lower::Lowered;
use railgrad::Tensor;
use railgrad::nn::{Buffer, Module, Param, Share, Visitor};
use std::collections::{HashMap, HashSet};

pub(crate) struct Weight {
    pub name: String,
    pub value: Value,
    /// Among the tensors of the file.
    pub position: usize,
    cell: Cell,
}

enum Cell {
    Float(Param),
    Other(Buffer),
}

/// Takes the initializers of `file`. A name that several subgraphs use gets `#2`, `#3` and so on.
pub(crate) fn weights(file: &File, lowered: &Lowered) -> Vec<Weight> {
    let settings = settings(lowered);
    let biases = biases(lowered);
    let mut names = HashSet::new();
    let mut repeats = HashMap::<&str, usize>::new();
    let mut weights = Vec::new();
    for &(value, proto) in &lowered.initializers {
        let mut name = proto.name().to_owned();
        while !names.insert(name.clone()) {
            let count = repeats.entry(proto.name()).or_insert(1);
            *count += 1;
            name = format!("{}#{count}", proto.name());
        }
        let tensor = file.tensor(proto).clone();
        let cell = if tensor.dtype().is_float() {
            let is_learned = (tensor.numel() > 1 || tensor.rank() > 0 && biases.contains(&value))
                && !settings.contains(&value);
            let param = Param::new(tensor);
            param.set_requires_grad(is_learned);
            Cell::Float(param)
        } else {
            Cell::Other(Buffer::new(tensor))
        };
        weights.push(Weight { name, value, position: proto.position() as usize, cell });
    }
    weights
}

/// The values that are added to a product. Those are learned even if they are a single number.
fn biases(lowered: &Lowered) -> HashSet<Value> {
    let mut biases = HashSet::new();
    let mut products = HashSet::<Value>::new();
    lowered.graph.each_node(&mut |node| match node.op {
        "Conv" | "ConvTranspose" | "Gemm" => biases.extend(node.input(2)),
        "MatMul" => products.extend(node.output(0)),
        "Add" if node.inputs.iter().flatten().any(|input| products.contains(input)) => {
            biases.extend(node.inputs.iter().flatten());
        }
        _ => {}
    });
    biases
}

/// The values that some node takes as statistics, scales or bounds, which descent would ruin.
fn settings(lowered: &Lowered) -> HashSet<Value> {
    let mut settings = HashSet::new();
    let mut copies = Vec::new();
    let mut dynamic_scales = HashSet::<Value>::new();
    lowered.graph.each_node(&mut |node| {
        let first = match node.op {
            "BatchNormalization" => 3,
            "Clip" | "Dropout" | "Pad" | "Pow" | "Resize" | "Upsample" | "RotaryEmbedding" => 1,
            "Range" => 0,
            "Identity" | "Cast" => return copies.push(node),
            "DynamicQuantizeLinear" => return dynamic_scales.extend(node.output(1)),
            "Mul" if node.inputs.iter().flatten().any(|input| dynamic_scales.contains(input)) => 0,
            op if ["uantize", "QLinear", "NBits", "Integer"]
                .iter()
                .any(|part| op.contains(part)) =>
            {
                1
            }
            _ => return,
        };
        settings.extend(node.inputs.iter().skip(first).flatten());
    });
    // PyTorch's exporter stores equal tensors once and copies them, and models of halves cast them.
    for copy in copies.iter().rev() {
        if copy.output(0).is_some_and(|output| settings.contains(&output)) {
            settings.extend(copy.input(0));
        }
    }
    settings
}

impl Weight {
    pub fn get(&self) -> Tensor {
        match &self.cell {
            Cell::Float(param) => param.get(),
            Cell::Other(buffer) => buffer.get(),
        }
    }

    pub fn version(&self) -> u64 {
        match &self.cell {
            Cell::Float(param) => param.version(),
            Cell::Other(buffer) => buffer.version(),
        }
    }

    /// Whether it may get a gradient, so that no pass can build it in.
    pub fn is_tracked(&self, is_training: bool) -> bool {
        let Cell::Float(param) = &self.cell else { return false };
        is_training && param.requires_grad() || param.is_substituted()
    }
}

impl Module for Weight {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match &self.cell {
            Cell::Float(param) => visitor.child(&self.name, param),
            Cell::Other(buffer) => visitor.child(&self.name, buffer),
        }
    }
}

impl Share for Weight {
    fn share_fields(&self) -> Self {
        let cell = match &self.cell {
            Cell::Float(param) => Cell::Float(param.share()),
            Cell::Other(buffer) => Cell::Other(buffer.share()),
        };
        Self { name: self.name.clone(), cell, ..*self }
    }
}
