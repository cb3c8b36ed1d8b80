//! What an optimizer keeps for one parameter.

use crate::backend::dtype::{computing, is_half};
use crate::backend::optim::State;
use crate::backend::{Array, Result, copy};
use crate::nn::Param;
use crate::{DType, Tensor};

#[derive(Clone)]
pub(super) struct Slot {
    pub param: Param,
    pub history: History,
}

/// What the steps of one parameter have left.
#[derive(Clone, Default)]
pub(super) struct History {
    /// The steps that the parameter has taken since its state began.
    pub steps: u64,
    pub state: State,
    /// The `f32` values that an `f16` or `bf16` parameter is rounded from. Steps that are too small
    /// to change the parameter add up here.
    pub master: Option<Array>,
}

impl History {
    /// Whether it has what a step of `value` needs, in that shape.
    pub fn fits(&self, in_use: [bool; 3], value: &Tensor) -> bool {
        let fits = |(array, in_use): (&Option<Array>, bool)| match array {
            Some(array) => in_use && array.dims() == value.dims(),
            None => !in_use,
        };
        self.state.iter().zip(in_use).all(fits) && fits((&self.master, is_half(value.dtype())))
    }

    /// Whether `value` is still what the master values round to.
    pub fn has_current_master(&self, value: &Tensor) -> bool {
        self.master.as_ref().is_none_or(|master| rounded(master, value).equal(value))
    }

    /// The history that a step of `value` goes on from. New state is `initial` everywhere.
    #[track_caller]
    pub fn made_ready(&self, in_use: [bool; 3], initial: f64, value: &Tensor) -> Result<Self> {
        let mut next = self.clone();
        for (array, in_use) in next.state.iter_mut().zip(in_use) {
            // A parameter that was given another shape starts afresh.
            array.take_if(|array| !in_use || array.dims() != value.dims());
        }
        if next.state[0].is_none() {
            next.steps = 0;
        }
        for (array, in_use) in next.state.iter_mut().zip(in_use) {
            if in_use && array.is_none() {
                *array = Some(copy::full(value.dims(), initial.into(), computing(value.dtype())?)?);
            }
        }
        next.master = self.current_master(value)?;
        Ok(next)
    }

    /// The master values that a step of `value` goes on from, if that is a half.
    #[track_caller]
    pub fn current_master(&self, value: &Tensor) -> Result<Option<Array>> {
        Ok(match self.master.as_ref().filter(|master| master.dims() == value.dims()) {
            _ if !is_half(value.dtype()) => None,
            None => Some(copy::cast(value.array(), DType::F32)?),
            // An element that something else has written goes on from what was written.
            Some(master) => {
                let is_current = rounded(master, value).eq(value);
                Some(is_current.where_cond(Tensor::from_array(master.clone()), value).into_array())
            }
        })
    }

    /// The state and the master values.
    pub fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Array> {
        self.state.iter_mut().flatten().chain(&mut self.master)
    }

    /// The count of the step that comes next, from 1. Without state, each step is a first one.
    pub fn next_step(&self) -> u64 {
        if self.state[0].is_some() { self.steps + 1 } else { 1 }
    }
}

#[track_caller]
fn rounded(master: &Array, like: &Tensor) -> Tensor {
    Tensor::from_array(master.clone()).to_dtype(like.dtype())
}
