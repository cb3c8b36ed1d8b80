//! What L-BFGS remembers of the curvature, and the direction that this gives.

use crate::backend::{Input, Result, ensure, error, ternary};
use crate::failure::Outcome;
use crate::nn::StateDict;
use crate::optim::state::Unread;
use crate::{DType, Tensor};
use std::collections::VecDeque;

/// A move along which the gradient grows by no more than this says nothing sound of the curvature.
const LEAST_CURVATURE: f64 = 1e-10;

/// A move, and the change of the gradient over it: the `s` and `y` of the literature.
#[derive(Clone)]
struct Pair {
    step: Tensor,
    change: Tensor,
    /// One over their dot product.
    rho: f64,
}

/// All vectors have an element for each of the parameters'.
#[derive(Clone)]
pub(super) struct Memory {
    /// The oldest first.
    pairs: VecDeque<Pair>,
    /// The multiple of the identity that the inverse Hessian starts from.
    scale: f64,
    /// The gradient from which the last iteration started.
    pub grad: Tensor,
    pub direction: Tensor,
    /// How far that iteration went along its direction.
    pub length: f64,
}

pub(super) fn dot(a: &Tensor, b: &Tensor) -> f64 {
    a.dot(b).item()
}

/// `sum + factor * term`, in place.
fn add_scaled(sum: Tensor, term: &Tensor, factor: f64) -> Tensor {
    let sum = Input::Owned(sum.into_array());
    let sum =
        ternary::add_scaled(sum, term.array().into(), Input::Scalar(factor.into()), term.dtype());
    Tensor::from_array(sum.or_panic_in("Lbfgs"))
}

impl Memory {
    /// That of a first iteration, which goes against `grad`.
    pub fn new(grad: Tensor) -> Self {
        Self { pairs: VecDeque::new(), scale: 1.0, direction: -&grad, grad, length: 0.0 }
    }

    /// Whether it is of parameters that have a gradient like this.
    pub fn fits(&self, grad: &Tensor) -> bool {
        self.grad.dims() == grad.dims() && self.grad.dtype() == grad.dtype()
    }

    /// Learns from the `grad` that the last move led to, and turns to the next direction.
    pub fn advance(&mut self, grad: Tensor, history_size: usize) {
        let change = &grad - &self.grad;
        let step = &self.direction * self.length;
        let curvature = dot(&change, &step);
        if curvature > LEAST_CURVATURE {
            self.scale = curvature / dot(&change, &change);
            self.pairs.push_back(Pair { step, change, rho: curvature.recip() });
            self.pairs.drain(..self.pairs.len().saturating_sub(history_size));
        }
        self.direction = self.times_inverse_hessian(-&grad);
        self.grad = grad;
    }

    /// The two-loop recursion.
    fn times_inverse_hessian(&self, mut vector: Tensor) -> Tensor {
        let mut alphas = Vec::with_capacity(self.pairs.len());
        for Pair { step, change, rho } in self.pairs.iter().rev() {
            let alpha = rho * dot(step, &vector);
            vector = add_scaled(vector, change, -alpha);
            alphas.push(alpha);
        }
        vector *= self.scale;
        for (Pair { step, change, rho }, alpha) in self.pairs.iter().zip(alphas.iter().rev()) {
            let beta = rho * dot(change, &vector);
            vector = add_scaled(vector, step, alpha - beta);
        }
        vector
    }

    /// Under PyTorch's names.
    pub fn save(&self, state: &mut StateDict) {
        let number = |value: f64| Tensor::full_with([], value, DType::F64);
        state.insert("d".into(), self.direction.clone());
        state.insert("t".into(), number(self.length));
        state.insert("H_diag".into(), number(self.scale));
        state.insert("prev_flat_grad".into(), self.grad.clone());
        for (nth, Pair { step, change, rho }) in self.pairs.iter().enumerate() {
            state.insert(format!("old_stps.{nth}"), step.clone());
            state.insert(format!("old_dirs.{nth}"), change.clone());
            state.insert(format!("ro.{nth}"), number(*rho));
        }
    }

    /// Takes what [`save`](Self::save) wrote, if that is there, for vectors of `len` and `dtype`.
    pub fn load(state: &mut Unread, len: usize, dtype: DType) -> Result<Option<Self>> {
        let vector = |state: &mut Unread, key: &str| {
            let array =
                state.array(key, &[len])?.ok_or_else(|| error!(Value, "missing key: {key}"));
            array.map(|array| Tensor::from_array(array).to_dtype(dtype))
        };
        let number = |state: &mut Unread, key: &str| {
            let value = state.scalar(key)?;
            ensure!(
                value.dtype().is_float(),
                DType,
                "{key} should be a float, not {}",
                value.dtype()
            );
            Ok(value.item::<f64>())
        };
        if !state.0.contains_key("d") {
            return Ok(None);
        }
        let mut pairs = VecDeque::new();
        while let nth = pairs.len()
            && state.0.contains_key(&format!("ro.{nth}"))
        {
            pairs.push_back(Pair {
                step: vector(state, &format!("old_stps.{nth}"))?,
                change: vector(state, &format!("old_dirs.{nth}"))?,
                rho: number(state, &format!("ro.{nth}"))?,
            });
        }
        Ok(Some(Self {
            pairs,
            scale: number(state, "H_diag")?,
            grad: vector(state, "prev_flat_grad")?,
            direction: vector(state, "d")?,
            length: number(state, "t")?,
        }))
    }
}
