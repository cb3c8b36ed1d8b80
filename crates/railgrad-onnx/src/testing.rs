//! Small models for tests, written a node to a line.

use crate::file::proto::*;
use crate::file::types::code_of;
use crate::{LoadOptions, Model};
use prost::Message;
use railgrad::io::raw;
use railgrad::{CloseOptions, Result, StateDict, Tensor};

#[derive(Clone)]
pub(crate) struct Net {
    pub opset: i64,
    pub functions: Vec<FunctionProto>,
    pub proto: GraphProto,
    pub inputs: StateDict,
}

pub(crate) fn tensor_proto(name: &str, tensor: &Tensor) -> TensorProto {
    let mut bytes = Vec::new();
    raw::write(&mut bytes, tensor).unwrap();
    TensorProto {
        name: Some(name.into()),
        dims: tensor.dims().iter().map(|&size| size as i64).collect(),
        data_type: Some(code_of(tensor.dtype())),
        raw_data: Some(bytes.into()),
        ..Default::default()
    }
}

fn named(names: &[&str]) -> Vec<ValueInfoProto> {
    names
        .iter()
        .map(|&name| ValueInfoProto { name: Some(name.into()), ..Default::default() })
        .collect()
}

impl Net {
    pub fn new() -> Self {
        Self {
            opset: 23,
            functions: Vec::new(),
            proto: Default::default(),
            inputs: StateDict::new(),
        }
    }

    pub fn opset(&mut self, opset: i64) -> &mut Self {
        self.opset = opset;
        self
    }

    /// An input of any type and shape, and the value that the tests give it.
    pub fn input(&mut self, name: &str, value: impl Into<Tensor>) -> &mut Self {
        self.proto.input.extend(named(&[name]));
        self.inputs.insert(name.into(), value.into());
        self
    }

    pub fn weight(&mut self, name: &str, value: impl Into<Tensor>) -> &mut Self {
        self.proto.initializer.push(tensor_proto(name, &value.into()));
        self
    }

    /// A node such as `y, mask = Dropout(x, , mode)` or `y = com.microsoft.Gelu(x)`.
    pub fn node(&mut self, text: &str) -> &mut Self {
        let names =
            |list: &str| list.split_terminator(',').map(|name| name.trim().into()).collect();
        let (outputs, call) = text.split_once(" = ").unwrap();
        let (op, inputs) = call.trim_end_matches(')').split_once('(').unwrap();
        let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
        self.proto.node.push(NodeProto {
            input: names(inputs),
            output: names(outputs),
            op_type: Some(op.into()),
            domain: Some(domain.into()),
            ..Default::default()
        });
        self
    }

    /// Gives the last node an attribute.
    pub fn with(&mut self, name: &str, value: impl Into<AttributeProto>) -> &mut Self {
        let attribute = AttributeProto { name: Some(name.into()), ..value.into() };
        self.proto.node.last_mut().unwrap().attribute.push(attribute);
        self
    }

    /// Its nodes and weights as a subgraph.
    pub fn graph(&self, inputs: &[&str], outputs: &[&str]) -> GraphProto {
        GraphProto { input: named(inputs), output: named(outputs), ..self.proto.clone() }
    }

    pub fn bytes(&self, outputs: &[&str]) -> Vec<u8> {
        let model = ModelProto {
            ir_version: Some(10),
            graph: Some(GraphProto { output: named(outputs), ..self.proto.clone() }),
            opset_import: vec![OperatorSetIdProto { domain: None, version: Some(self.opset) }],
            functions: self.functions.clone(),
            ..Default::default()
        };
        model.encode_to_vec()
    }

    pub fn load(&self, outputs: &[&str], options: LoadOptions) -> Result<Model> {
        Model::from_bytes_with(&self.bytes(outputs), options)
    }

    /// The `outputs`, which must be the same with the passes and without.
    #[track_caller]
    pub fn run(&self, outputs: &[&str]) -> Result<StateDict> {
        let run = |passes| self.load(outputs, LoadOptions::new().passes(passes))?.run(&self.inputs);
        let [plain, fast] = [false, true].map(run);
        assert_eq!(
            plain.is_ok(),
            fast.is_ok(),
            "{:?} but {:?}",
            plain.as_ref().err(),
            fast.as_ref().err()
        );
        for (plain, fast) in plain.iter().zip(&fast).flat_map(|(a, b)| a.values().zip(b.values())) {
            assert_near(fast, plain);
        }
        plain
    }

    /// The output `y`.
    #[track_caller]
    pub fn y(&self) -> Tensor {
        self.run(&["y"]).unwrap()["y"].clone()
    }

    /// Why there is no output `y`.
    #[track_caller]
    pub fn refusal(&self) -> String {
        self.run(&["y"]).unwrap_err().to_string()
    }

    /// The operators that the passes leave, sorted, after a check of the outputs and of the gradients
    /// of the float inputs against those without passes.
    #[track_caller]
    pub fn check(&self, outputs: &[&str]) -> Vec<&'static str> {
        self.run(outputs).unwrap();
        let [plain, fast] = [false, true]
            .map(|passes| self.load(outputs, LoadOptions::new().passes(passes)).unwrap());
        for (fast, plain) in self.gradients(&fast).iter().zip(self.gradients(&plain)) {
            // A guard against NaN does not keep it out of the spelled-out gradient.
            assert_near(&plain.isnan().where_cond(0, fast), &plain.nan_to_num());
        }
        let counts = fast.operator_counts().unwrap();
        counts.into_iter().flat_map(|(op, count)| std::iter::repeat_n(op, count)).collect()
    }

    fn gradients(&self, model: &Model) -> Vec<Tensor> {
        let mut inputs = self.inputs.clone();
        inputs.values_mut().for_each(|x| x.set_requires_grad(x.dtype().is_float()));
        let outputs = model.run(&inputs).unwrap();
        let tracked = outputs.values().filter(|output| output.requires_grad());
        let loss = tracked.map(|output| output.sin().sum()).reduce(|a, b| a + b);
        loss.inspect(|loss| loss.backward(None));
        inputs.values().map(|x| x.grad().unwrap_or_else(|| Tensor::zeros(x.shape()))).collect()
    }
}

#[track_caller]
pub(crate) fn assert_near(actual: &Tensor, expected: &Tensor) {
    if actual.dtype().is_float() {
        actual
            .assert_close_with(expected, CloseOptions::new().rtol(1e-3).atol(1e-4).equal_nan(true));
    } else {
        assert_eq!((actual.dtype(), actual.dims()), (expected.dtype(), expected.dims()));
        assert_eq!(actual.to_vec::<i64>(), expected.to_vec::<i64>());
    }
}

macro_rules! attributes {
    ($($(<$size:ident>)? for $type:ty, $kind:literal, |$value:ident| $field:ident: $content:expr;)+) => {$(
        impl$(<const $size: usize>)? From<$type> for AttributeProto {
            fn from($value: $type) -> Self {
                Self { r#type: Some($kind), $field: $content, ..Self::default() }
            }
        }
    )+};
}

attributes! {
    for f32, 1, |number| f: Some(number);
    for i64, 2, |number| i: Some(number);
    for &str, 3, |text| s: Some(text.into());
    for Tensor, 4, |tensor| t: Some(tensor_proto("", &tensor).into());
    for GraphProto, 5, |graph| g: Some(graph.into());
    <N> for [f32; N], 6, |list| floats: list.into();
    <N> for [i64; N], 7, |list| ints: list.into();
    <N> for [&str; N], 8, |list| strings: list.map(Vec::from).into();
}
