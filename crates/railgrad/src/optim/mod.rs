//! Optimizers, which update parameters from their gradients, and their schedules.
//!
//! ```
//! use railgrad::optim::{AdamW, ParamGroup, Schedule, clip_grad_norm};
//! use railgrad::prelude::*;
//!
//! let model = nn::Linear::new(3, 1);
//! let (matrices, vectors): (Vec<_>, Vec<_>) =
//!     model.parameters().into_iter().partition(|param| param.get().rank() > 1);
//! let mut optimizer = AdamW::new(matrices, 1e-3)
//!     .weight_decay(0.1)
//!     .group(ParamGroup::new(vectors).weight_decay(0.0))
//!     .schedule(Schedule::warm_up(100).then(Schedule::cosine(900, 1e-4)));
//!
//! model.forward(&Tensor::ones([8, 3])).mse_loss(&Tensor::zeros([8, 1])).backward(None);
//! clip_grad_norm(model.parameters(), 1.0);
//! optimizer.step();
//! optimizer.zero_grad();
//! ```

mod clip;
mod engine;
mod group;
mod lbfgs;
mod method;
mod muon;
mod optimizers;
mod plateau;
mod schedule;
mod slot;
mod sparse;
mod state;
mod step;

pub use crate::nn::ema::Ema;
pub use clip::{clip_grad_norm, clip_grad_value};
pub use group::ParamGroup;
pub use lbfgs::Lbfgs;
pub use muon::MuonScaling;
pub use optimizers::{Adagrad, Adam, AdamW, Muon, RAdam, RmsProp, Sgd, SparseAdam};
pub use plateau::ReduceLrOnPlateau;
pub use schedule::{OneCycleOptions, Schedule};

use crate::Result;
use crate::nn::{Param, StateDict};

/// What every optimizer does. It holds its parameters, so it needs no model.
///
/// Implement it for an algorithm of your own, with [`Param::grad`] and [`Param::update`], and a
/// checkpoint can store that too.
pub trait Optimizer {
    /// The name of the algorithm. A checkpoint is restored only into an optimizer of the same name.
    fn name(&self) -> &str;

    /// The parameters, group by group.
    fn parameters(&self) -> Vec<Param>;

    /// Updates each parameter that has a gradient and is not frozen, in place. A built-in
    /// optimizer that fails, for lack of memory too, changes nothing.
    fn step(&mut self);

    /// Drops the gradient of each parameter.
    fn zero_grad(&mut self) {
        self.parameters().iter().for_each(Param::zero_grad);
    }

    /// The learning rate that the next step will use for the first group.
    fn lr(&self) -> f64;

    /// Makes [`lr`](Self::lr) give this rate, and scales the other groups' rates alike, so that their
    /// ratios stay. The later rates of a schedule are scaled by the same factor.
    ///
    /// # Panics
    /// If `lr` is negative or not finite, or the schedule's rate is 0 at this step and `lr` is not.
    fn set_lr(&mut self, lr: f64);

    /// The learning rate that the next step will use for each group. By default there is one.
    #[track_caller]
    fn group_lrs(&self) -> Vec<f64> {
        vec![self.lr()]
    }

    /// As [`set_lr`](Self::set_lr), with a rate for each group.
    ///
    /// # Panics
    /// If the groups are more or fewer.
    #[track_caller]
    fn set_group_lrs(&mut self, lrs: &[f64]) {
        check_rates(self.name(), 1, lrs);
        self.set_lr(lrs[0]);
    }

    /// A snapshot of the settings, and of all that earlier steps have left.
    fn state_dict(&self) -> StateDict;

    /// Goes on from a [`state_dict`](Self::state_dict).
    ///
    /// # Errors
    /// If `state` does not fit this optimizer, which must then be left unchanged.
    fn load_state_dict(&mut self, state: &StateDict) -> Result<()>;
}

#[track_caller]
fn check_rates(name: &str, groups: usize, lrs: &[f64]) {
    assert!(lrs.len() == groups, "{name}: got {} rates for {groups} groups", lrs.len());
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        impl<O: Optimizer + ?Sized> Optimizer for $pointer {
            fn name(&self) -> &str {
                (**self).name()
            }

            fn parameters(&self) -> Vec<Param> {
                (**self).parameters()
            }

            #[track_caller]
            fn step(&mut self) {
                (**self).step();
            }

            fn zero_grad(&mut self) {
                (**self).zero_grad();
            }

            #[track_caller]
            fn lr(&self) -> f64 {
                (**self).lr()
            }

            #[track_caller]
            fn set_lr(&mut self, lr: f64) {
                (**self).set_lr(lr);
            }

            #[track_caller]
            fn group_lrs(&self) -> Vec<f64> {
                (**self).group_lrs()
            }

            #[track_caller]
            fn set_group_lrs(&mut self, lrs: &[f64]) {
                (**self).set_group_lrs(lrs);
            }

            fn state_dict(&self) -> StateDict {
                (**self).state_dict()
            }

            fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
                (**self).load_state_dict(state)
            }
        }
    )+};
}

pointers!(&mut O, Box<O>);
