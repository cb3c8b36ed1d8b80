//! Parameters as one vector.

use crate::failure::Outcome;
use crate::nn::{Param, write_all};
use crate::{DType, Tensor};

pub(super) struct Flat {
    pub params: Vec<Param>,
    /// That of the vectors: `f64` if any parameter is, and else `f32`.
    pub dtype: DType,
}

impl Flat {
    pub fn new(params: Vec<Param>) -> Self {
        let is_double = params.iter().any(|param| param.signature().dtype == DType::F64);
        Self { params, dtype: if is_double { DType::F64 } else { DType::F32 } }
    }

    pub fn numel(&self) -> usize {
        self.params.iter().map(numel).sum()
    }

    #[track_caller]
    pub fn values(&self) -> Tensor {
        self.joined(|param| Some(param.0.value()))
    }

    /// Zeros stand for the gradient of a parameter that is frozen or has none.
    #[track_caller]
    pub fn grad(&self) -> Tensor {
        self.joined(|param| Some(param.grad().filter(|_| param.requires_grad())?.detach()))
    }

    #[track_caller]
    fn joined(&self, part: fn(&Param) -> Option<Tensor>) -> Tensor {
        let flat = |param: &Param| match part(param) {
            Some(part) => part.flatten().to_dtype(self.dtype),
            None => Tensor::zeros_with([numel(param)], self.dtype),
        };
        Tensor::cat(&Vec::from_iter(self.params.iter().map(flat)), 0)
    }

    /// Gives the parameters that are not frozen their parts of `values`, at one moment.
    #[track_caller]
    pub fn set(&self, values: &Tensor) {
        let mut parts = Vec::with_capacity(self.params.len());
        let mut start = 0;
        for param in &self.params {
            let part = values.narrow(0, start, numel(param)).reshape(&param.signature().dims[..]);
            start += part.numel();
            if param.requires_grad() {
                parts.push((param, param.0.conform(&part).or_panic_in("Lbfgs")));
            }
        }
        let cells = write_all(parts.iter().map(|(param, _)| &*param.0));
        for (mut value, (_, part)) in cells.into_iter().zip(&parts) {
            *value = part.clone();
        }
    }
}

fn numel(param: &Param) -> usize {
    param.signature().dims.iter().product()
}
