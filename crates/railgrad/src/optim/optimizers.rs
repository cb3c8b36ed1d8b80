//! The built-in optimizers, as users see them.

use super::engine::Engine;
use super::group::{ParamGroup, Setting, Value};
use super::method::Method;
use super::{MuonScaling, Optimizer, Schedule};
use crate::Result;
use crate::failure::Outcome;
use crate::nn::{Param, StateDict};
use crate::trace::span;

/// A row for each optimizer: its docs, its name, and a method for each of its settings.
macro_rules! optimizers {
    ($(
        $(#[$doc:meta])* $name:ident {
            $($(#[$setter_doc:meta])* $setter:ident($($value:ident: $type:ty => $setting:ident),+);)+
        }
    )+) => {$(
        $(#[$doc])*
        ///
        /// A step changes each parameter in one fused pass. A setting out of its range panics. An
        /// `f16` or `bf16` parameter is rounded from `f32` master values, in which small steps add up.
        #[derive(Debug)]
        #[must_use]
        pub struct $name(Engine);

        impl $name {
            /// An optimizer with the learning rate `lr`, and else PyTorch's defaults. A parameter
            /// that is given twice is stepped once.
            ///
            /// # Panics
            /// If there are no parameters.
            #[track_caller]
            pub fn new(params: impl IntoIterator<Item = Param>, lr: f64) -> Self {
                Self(Engine::new(Method::$name, ParamGroup::new(params), lr))
            }

            $(
                $(#[$setter_doc])*
                #[track_caller]
                pub fn $setter(mut self, $($value: $type),+) -> Self {
                    $(self.0.set(Setting::$setting, $value.number());)+
                    self
                }
            )+

            /// Adds parameters that have some settings of their own. The parameters given to
            /// [`new`](Self::new) are group 0.
            ///
            /// # Panics
            /// If one is in another group already, or this optimizer lacks one of the settings.
            #[track_caller]
            pub fn group(mut self, group: ParamGroup) -> Self {
                self.0.add_group(group).or_panic_in(self.name());
                self
            }

            /// Has each step take its learning rates from `schedule`.
            pub fn schedule(mut self, schedule: Schedule) -> Self {
                self.0.schedule = Some(schedule);
                self
            }

            /// How often [`step`](Optimizer::step) has been called. A checkpoint restores this.
            pub fn steps(&self) -> usize {
                self.0.steps as usize
            }

            /// The learning rate that the next step will use for a group.
            #[track_caller]
            pub fn group_lr(&self, group: usize) -> f64 {
                self.0.lr(group).or_panic_in(self.name())
            }

            /// As [`set_lr`](Optimizer::set_lr), for one group.
            #[track_caller]
            pub fn set_group_lr(&mut self, group: usize, lr: f64) {
                self.0.set_rates([(group, lr)]).or_panic_in(self.name());
            }
        }

        impl Optimizer for $name {
            fn name(&self) -> &str {
                self.0.method.name()
            }

            fn parameters(&self) -> Vec<Param> {
                self.0.slots().map(|slot| slot.param.clone()).collect()
            }

            #[track_caller]
            fn step(&mut self) {
                span!(concat!(stringify!($name), "::step"), Vec::from_iter(self.parameters().iter().map(Param::get))[..]);
                self.0.step().or_panic_in(self.name());
            }

            fn zero_grad(&mut self) {
                self.0.slots().for_each(|slot| slot.param.zero_grad());
            }

            #[track_caller]
            fn lr(&self) -> f64 {
                self.group_lr(0)
            }

            #[track_caller]
            fn set_lr(&mut self, lr: f64) {
                self.0.set_lr(lr).or_panic_in(self.name());
            }

            #[track_caller]
            fn group_lrs(&self) -> Vec<f64> {
                let rates: Result<_> = (0..self.0.groups.len()).map(|group| self.0.lr(group)).collect();
                rates.or_panic_in(self.name())
            }

            #[track_caller]
            fn set_group_lrs(&mut self, lrs: &[f64]) {
                super::check_rates(self.name(), self.0.groups.len(), lrs);
                self.0.set_rates(lrs.iter().copied().enumerate()).or_panic_in(self.name());
            }

            fn state_dict(&self) -> StateDict {
                self.0.state_dict()
            }

            fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
                self.0.load_state_dict(state).in_op(self.name())
            }
        }
    )+};
}

optimizers! {
    /// Gradient descent, with or without momentum: PyTorch's `SGD`.
    ///
    /// Without a momentum and a decay, which move every row, a step on a
    /// [sparse gradient](Param::sparse_grad) costs by its rows.
    Sgd {
        /// The share of the velocity that each step keeps; 0 by default.
        momentum(momentum: f64 => Momentum);
        /// The share of the gradient that is kept out of the velocity; 0 by default.
        dampening(dampening: f64 => Dampening);
        /// Whether to look ahead along the velocity. It needs a momentum, and no dampening.
        nesterov(nesterov: bool => Nesterov);
        /// The share of each parameter that is added to its gradient; 0 by default.
        weight_decay(weight_decay: f64 => WeightDecay);
        /// Whether to go up the gradient instead.
        maximize(maximize: bool => Maximize);
    }

    /// PyTorch's `Adam`, whose weight decay is part of the gradient.
    Adam {
        /// How slowly the gradient's running mean and mean square forget; 0.9 and 0.999 by default.
        betas(beta1: f64 => Beta1, beta2: f64 => Beta2);
        /// What is added to the denominator; 1e-8 by default.
        eps(eps: f64 => Eps);
        /// The share of each parameter that is added to its gradient; 0 by default.
        weight_decay(weight_decay: f64 => WeightDecay);
        /// Whether to divide by the largest mean square so far, as AMSGrad does.
        amsgrad(amsgrad: bool => Amsgrad);
        /// As [`Sgd::maximize`].
        maximize(maximize: bool => Maximize);
    }

    /// PyTorch's `AdamW`: Adam with its weight decay apart from the gradient.
    AdamW {
        /// As [`Adam::betas`].
        betas(beta1: f64 => Beta1, beta2: f64 => Beta2);
        /// As [`Adam::eps`].
        eps(eps: f64 => Eps);
        /// Each step first shrinks the parameters by `lr * weight_decay` of themselves; 0.01 by
        /// default.
        weight_decay(weight_decay: f64 => WeightDecay);
        /// As [`Adam::amsgrad`].
        amsgrad(amsgrad: bool => Amsgrad);
        /// As [`Sgd::maximize`].
        maximize(maximize: bool => Maximize);
    }

    /// PyTorch's `RAdam`: Adam that needs no warm-up, since it trusts the mean square only by degrees.
    RAdam {
        /// As [`Adam::betas`].
        betas(beta1: f64 => Beta1, beta2: f64 => Beta2);
        /// As [`Adam::eps`].
        eps(eps: f64 => Eps);
        /// As [`Adam::weight_decay`].
        weight_decay(weight_decay: f64 => WeightDecay);
        /// Whether the decay is apart from the gradient, as [`AdamW`]'s is.
        decoupled_weight_decay(decoupled: bool => DecoupledWeightDecay);
        /// As [`Sgd::maximize`].
        maximize(maximize: bool => Maximize);
    }

    /// PyTorch's `SparseAdam`: Adam on just the rows of a [sparse gradient](Param::sparse_grad). The
    /// others stay as they are, with their running means. A step on a dense gradient panics.
    SparseAdam {
        /// As [`Adam::betas`].
        betas(beta1: f64 => Beta1, beta2: f64 => Beta2);
        /// As [`Adam::eps`].
        eps(eps: f64 => Eps);
        /// As [`Sgd::maximize`].
        maximize(maximize: bool => Maximize);
    }

    /// PyTorch's `Adagrad`, which divides the gradient by the root of the sum of all its squares so far.
    ///
    /// Without a weight decay, a step on a [sparse gradient](Param::sparse_grad) costs by its rows.
    Adagrad {
        /// The rate of a parameter that has taken `n` steps is `lr / (1 + n * lr_decay)`; 0 by default.
        lr_decay(lr_decay: f64 => LrDecay);
        /// What the sums start from; 0 by default.
        initial_accumulator_value(value: f64 => InitialAccumulatorValue);
        /// What is added to the root; 1e-10 by default.
        eps(eps: f64 => Eps);
        /// As [`Sgd::weight_decay`].
        weight_decay(weight_decay: f64 => WeightDecay);
        /// As [`Sgd::maximize`].
        maximize(maximize: bool => Maximize);
    }

    /// PyTorch's `Muon`, which steps a matrix along its momentum, made nearly orthogonal.
    ///
    /// It is for the hidden layers, and refuses a parameter that is no matrix. Give the biases, the
    /// embeddings and the head to an [`AdamW`].
    Muon {
        /// How slowly the gradient's running mean forgets; 0.95 by default.
        momentum(momentum: f64 => Momentum);
        /// Whether to look ahead along that mean, as it does by default.
        nesterov(nesterov: bool => Nesterov);
        /// As [`AdamW::weight_decay`], but 0.1 by default.
        weight_decay(weight_decay: f64 => WeightDecay);
        /// The number of Newton–Schulz iterations, below 100; 5 by default.
        ns_steps(steps: usize => NsSteps);
        /// Each takes a singular value `s` to `a s + b s³ + c s⁵`; 3.4445, -4.775 and 2.0315 by default.
        ns_coefficients(a: f64 => NsA, b: f64 => NsB, c: f64 => NsC);
        /// The least norm that the momentum is divided by beforehand; 1e-7 by default.
        eps(eps: f64 => Eps);
        /// How the rate depends on the matrix's shape.
        adjust_lr_fn(scaling: MuonScaling => AdjustLrFn);
    }

    /// PyTorch's `RMSprop`, which divides the gradient by its running root mean square.
    RmsProp {
        /// How slowly the running mean square forgets; 0.99 by default.
        alpha(alpha: f64 => Alpha);
        /// What is added to the root; 1e-8 by default.
        eps(eps: f64 => Eps);
        /// As [`Sgd::momentum`], on the divided gradient.
        momentum(momentum: f64 => Momentum);
        /// Whether to divide by the running standard deviation instead.
        centered(centered: bool => Centered);
        /// As [`Sgd::weight_decay`].
        weight_decay(weight_decay: f64 => WeightDecay);
        /// As [`Sgd::maximize`].
        maximize(maximize: bool => Maximize);
    }
}
