//! Adam with decoupled weight decay.

use super::Optimizer;
use crate::backend::dtype::computing;
use crate::backend::optim::{Adam, Update, step};
use crate::backend::{Array, Result, copy};
use crate::failure::Outcome;
use crate::nn::Param;
use std::collections::HashSet;

/// PyTorch's `AdamW`, as one fused pass over each parameter.
///
/// ```
/// # use railgrad::prelude::*;
/// let model = nn::Linear::new(3, 1);
/// let mut optimizer = optim::AdamW::new(model.parameters(), 1e-3).weight_decay(0.1);
/// model.forward(&Tensor::ones([8, 3])).mse_loss(&Tensor::zeros([8, 1])).backward(None);
/// optimizer.step();
/// optimizer.zero_grad();
/// ```
#[must_use]
pub struct AdamW {
    slots: Vec<Slot>,
    lr: f64,
    betas: (f64, f64),
    eps: f64,
    weight_decay: f64,
}

struct Slot {
    param: Param,
    steps: u64,
    /// The running mean and mean square of the gradient, from the first step on.
    moments: Option<[Array; 2]>,
}

impl AdamW {
    /// An optimizer with the learning rate `lr`, betas of 0.9 and 0.999, an epsilon of 1e-8 and a
    /// weight decay of 0.01. A parameter that is given twice is stepped once.
    #[track_caller]
    pub fn new(params: impl IntoIterator<Item = Param>, lr: f64) -> Self {
        let mut seen = HashSet::new();
        let params = params.into_iter().filter(|param| seen.insert(param.id()));
        let slots = params.map(|param| Slot { param, steps: 0, moments: None }).collect();
        Self {
            slots,
            lr: not_negative("learning rate", lr),
            betas: (0.9, 0.999),
            eps: 1e-8,
            weight_decay: 0.01,
        }
    }

    /// How slowly the running mean and mean square of the gradient forget; each in `[0, 1)`.
    #[track_caller]
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        let valid = [beta1, beta2].iter().all(|beta| (0.0..1.0).contains(beta));
        assert!(valid, "AdamW: betas must be in [0, 1), but are {beta1} and {beta2}");
        Self { betas: (beta1, beta2), ..self }
    }

    /// What is added to the denominator.
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: not_negative("epsilon", eps), ..self }
    }

    /// Each step first shrinks the parameters by `lr * weight_decay` of themselves.
    #[track_caller]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: not_negative("weight decay", weight_decay), ..self }
    }

    fn try_step(&mut self) -> Result<()> {
        let Self { lr, betas, eps, weight_decay, .. } = *self;
        let mut active = Vec::with_capacity(self.slots.len());
        for Slot { param, steps, moments } in &mut self.slots {
            let Some(grad) = param.grad() else { continue };
            // A parameter that was given another shape starts afresh.
            moments.take_if(|moments| moments[0].dims() != grad.dims());
            let moments = match moments {
                Some(moments) => moments,
                None => {
                    let zeros = || copy::full(grad.dims(), 0.into(), computing(grad.dtype())?);
                    *steps = 0;
                    moments.insert([zeros()?, zeros()?])
                }
            };
            *steps += 1;
            let correction = |beta: f64| 1.0 - beta.powf(*steps as f64);
            let (step_size, root_scale) =
                (lr / correction(betas.0), correction(betas.1).sqrt().recip());
            let rule = Adam { shrink: 1.0 - lr * weight_decay, betas, step_size, root_scale, eps };
            active.push((param.write(), grad, moments, rule));
        }
        let updates = active.iter_mut().map(|(value, grad, state, rule)| Update {
            param: value.array_mut(),
            grad: grad.array().clone(),
            state,
            rule: *rule,
        });
        step(&mut updates.collect::<Vec<_>>())
    }
}

#[track_caller]
fn not_negative(setting: &str, value: f64) -> f64 {
    assert!(value >= 0.0, "AdamW: the {setting} must be 0 or more, but is {value}");
    value
}

impl Optimizer for AdamW {
    #[track_caller]
    fn step(&mut self) {
        self.try_step().or_panic_in("AdamW");
    }

    fn zero_grad(&mut self) {
        self.slots.iter().for_each(|slot| slot.param.zero_grad());
    }
}
