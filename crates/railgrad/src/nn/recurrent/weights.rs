//! The parameters of one direction of one layer, and the checks that layers and cells share.

use crate::backend::rnn::Cell;
use crate::nn::init::by_fan;
use crate::nn::{Module, Param};
use crate::ops::widen::widen;
use crate::{DType, Tensor};

#[derive(Debug, Module)]
pub(super) struct Weights {
    pub weight_ih: Param,
    pub weight_hh: Param,
    pub bias_ih: Option<Param>,
    pub bias_hh: Option<Param>,
}

/// What an input and a state must have.
pub(super) struct Expected {
    pub inputs: usize,
    pub hidden: usize,
    pub dtype: DType,
}

impl Weights {
    #[track_caller]
    pub fn new(cell: Cell, inputs: usize, hidden: usize, has_bias: bool) -> Self {
        let rows = cell.gates().saturating_mul(hidden);
        let weight_ih = by_fan([rows, inputs], hidden);
        let bias_ih = if has_bias { Some(by_fan([rows], hidden)) } else { None };
        let weight_hh = by_fan([rows, hidden], hidden);
        let bias_hh = if has_bias { Some(by_fan([rows], hidden)) } else { None };
        Self { weight_ih, weight_hh, bias_ih, bias_hh }
    }

    #[track_caller]
    pub fn expected(&self) -> Expected {
        let width = |weight: &Param| weight.shape().last().copied().unwrap_or(0);
        let dtype = self.weight_ih.dtype();
        Expected { inputs: width(&self.weight_ih), hidden: width(&self.weight_hh), dtype }
    }

    /// Appends the parameters to the `inputs` of a sweep, which widens matrices as it reads them.
    #[track_caller]
    pub fn append_to(&self, inputs: &mut Vec<Tensor>) {
        inputs.extend([self.weight_ih.get(), self.weight_hh.get()]);
        for bias in self.bias_ih.iter().chain(&self.bias_hh) {
            inputs.push(widen(bias.get()));
        }
    }
}

/// Checks that a part of a state has these `dims` and this `dtype`.
#[track_caller]
pub(super) fn check_state(name: &str, state: &Tensor, dims: &[usize], dtype: DType) {
    assert!(
        state.dims() == dims && state.dtype() == dtype,
        "{name}: the state should be {dtype} {dims:?}, but is {} {}",
        state.dtype(),
        state.shape()
    );
}
