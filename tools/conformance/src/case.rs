//! One recorded call, and typed access to its arguments.
//!
//! An argument that is missing or of another type panics here, which fails the case.

use crate::placement::Placement;
use railgrad::nn::{Reduction, StateDict};
use railgrad::{DType, Scalar, Tensor};
use serde_json::Value;
use std::collections::HashMap;
use std::rc::Rc;

pub struct Case {
    pub json: Value,
    tensors: Rc<StateDict>,
}

impl Case {
    pub fn parse(line: &str, tensors: Rc<StateDict>) -> Result<Self, String> {
        let json: Value = serde_json::from_str(line).map_err(|error| error.to_string())?;
        match ["id", "op", "group"].into_iter().find(|&field| !json[field].is_string()) {
            Some(field) => Err(format!("the case has no `{field}`")),
            None => Ok(Self { json, tensors }),
        }
    }

    pub fn id(&self) -> &str {
        text(&self.json["id"])
    }

    pub fn op(&self) -> &str {
        text(&self.json["op"])
    }

    pub fn group(&self) -> &str {
        text(&self.json["group"])
    }

    /// The tensor that `{"tensor": key}` names.
    pub fn tensor(&self, reference: &Value) -> &Tensor {
        &self.tensors[text(&reference["tensor"])]
    }

    /// The arguments, with each tensor placed as asked and tracked if its gradient is recorded.
    pub fn arguments(&self, placement: Placement) -> Arguments<'_> {
        let mut tensors = HashMap::new();
        let mut load = |name: String, value: &Value| {
            if value.get("tensor").is_some() {
                let mut tensor = placement.of(self.tensor(value));
                tensor.set_requires_grad(self.json["grads"].get(&name).is_some());
                tensors.insert(name, tensor);
            }
        };
        for (name, value) in
            ["args", "kwargs"].iter().filter_map(|part| self.json[part].as_object()).flatten()
        {
            load(name.clone(), value);
            for (position, item) in value.as_array().into_iter().flatten().enumerate() {
                load(format!("{name}.{position}"), item);
            }
        }
        Arguments { json: &self.json, tensors }
    }
}

pub struct Arguments<'a> {
    json: &'a Value,
    tensors: HashMap<String, Tensor>,
}

/// A tensor or a number.
#[derive(Clone, Copy)]
pub enum Either<'a> {
    Tensor(&'a Tensor),
    Number(Scalar),
}

/// Evaluates an expression with a name bound to whichever an [`Either`] is.
macro_rules! either {
    ($operand:expr, $name:ident => $body:expr) => {
        match $operand {
            $crate::case::Either::Tensor($name) => $body,
            $crate::case::Either::Number($name) => $body,
        }
    };
}

pub(crate) use either;

impl Arguments<'_> {
    pub fn raw(&self, name: &str) -> &Value {
        let value = self.json["args"].get(name).or(self.json["kwargs"].get(name));
        value.unwrap_or_else(|| panic!("the case has no argument `{name}`"))
    }

    /// Whether the op's signature in this case's corpus has the argument.
    pub fn has(&self, name: &str) -> bool {
        ["args", "kwargs"].iter().any(|part| self.json[part].get(name).is_some())
    }

    /// What `read` gives for an argument, unless that is null.
    pub fn optional<'s, T>(&'s self, name: &str, read: fn(&'s Self, &str) -> T) -> Option<T> {
        (!self.raw(name).is_null()).then(|| read(self, name))
    }

    pub fn tensor(&self, name: &str) -> &Tensor {
        &self.tensors[name]
    }

    pub fn tensors(&self, name: &str) -> Vec<&Tensor> {
        (0..list(self.raw(name)).len())
            .map(|position| self.tensor(&format!("{name}.{position}")))
            .collect()
    }

    pub fn operand(&self, name: &str) -> Either<'_> {
        self.tensors.get(name).map_or_else(|| Either::Number(self.scalar(name)), Either::Tensor)
    }

    pub fn scalar(&self, name: &str) -> Scalar {
        let value = self.raw(name);
        match value.get("int").or(value.get("bool")).unwrap_or(value) {
            Value::Bool(flag) => (*flag).into(),
            number @ Value::Number(_) => int(number).into(),
            other => float(other).into(),
        }
    }

    pub fn int(&self, name: &str) -> i64 {
        int(self.raw(name))
    }

    pub fn ints(&self, name: &str) -> Vec<i64> {
        list(self.raw(name)).iter().map(int).collect()
    }

    /// The dims of a reduction, where none means all.
    pub fn dims(&self, name: &str) -> Vec<i64> {
        self.optional(name, Self::ints).unwrap_or_default()
    }

    pub fn size(&self, name: &str) -> usize {
        size(self.raw(name))
    }

    pub fn sizes(&self, name: &str) -> Vec<usize> {
        list(self.raw(name)).iter().map(size).collect()
    }

    pub fn float(&self, name: &str) -> f64 {
        float(self.raw(name))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.raw(name).as_bool().expect("a bool")
    }

    pub fn text(&self, name: &str) -> &str {
        text(self.raw(name))
    }

    pub fn dtype(&self, name: &str) -> DType {
        use DType::*;
        let name = text(&self.raw(name)["dtype"]);
        [Bool, U8, I32, I64, F16, BF16, F32, F64]
            .into_iter()
            .find(|dtype| dtype.to_string() == name)
            .expect("a dtype")
    }

    pub fn reduction(&self) -> Reduction {
        match self.text("reduction") {
            "none" => Reduction::None,
            "mean" => Reduction::Mean,
            "sum" => Reduction::Sum,
            "batchmean" => Reduction::BatchMean,
            other => panic!("no reduction is called `{other}`"),
        }
    }

    /// `op` of the input. If the call names a `dtype`, both the input and the result are cast to it.
    pub fn in_dtype(&self, op: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        match self.optional("dtype", Self::dtype) {
            Some(dtype) => op(&self.tensor("input").to_dtype(dtype)).to_dtype(dtype),
            None => op(self.tensor("input")),
        }
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

pub fn int(value: &Value) -> i64 {
    value.as_i64().expect("an integer")
}

fn size(value: &Value) -> usize {
    int(value).try_into().expect("a size")
}

pub fn float(value: &Value) -> f64 {
    text(&value["float"]).parse().expect("a float")
}
