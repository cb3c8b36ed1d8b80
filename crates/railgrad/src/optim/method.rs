//! What sets the optimizers apart: their settings, their state, and the rule that those make.

use super::group::Setting::{self, *};
use super::group::Settings;
use crate::Result;
use crate::backend::ensure;
use crate::backend::optim::{Adagrad, Adam, RmsProp, Rule, Sgd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    Sgd,
    Adam,
    AdamW,
    RAdam,
    SparseAdam,
    RmsProp,
    Adagrad,
    Muon,
    /// Its settings and schedule are the engine's, and its steps and state its own.
    Lbfgs,
}

/// RAdam divides by the root mean square once that averages more than so many gradients in effect.
const RECTIFIED_ABOVE: f64 = 5.0;

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sgd => "Sgd",
            Self::Adam => "Adam",
            Self::AdamW => "AdamW",
            Self::RAdam => "RAdam",
            Self::SparseAdam => "SparseAdam",
            Self::RmsProp => "RmsProp",
            Self::Adagrad => "Adagrad",
            Self::Muon => "Muon",
            Self::Lbfgs => "Lbfgs",
        }
    }

    /// The settings beside the learning rate, with PyTorch's defaults.
    #[rustfmt::skip]
    fn defaults(self) -> &'static [(Setting, f64)] {
        match self {
            Self::Sgd => &[
                (WeightDecay, 0.0), (Momentum, 0.0), (Dampening, 0.0), (Nesterov, 0.0), (Maximize, 0.0),
            ],
            Self::Adam => &[
                (WeightDecay, 0.0), (Beta1, 0.9), (Beta2, 0.999), (Eps, 1e-8), (Amsgrad, 0.0),
                (Maximize, 0.0),
            ],
            Self::AdamW => &[
                (WeightDecay, 0.01), (Beta1, 0.9), (Beta2, 0.999), (Eps, 1e-8), (Amsgrad, 0.0),
                (Maximize, 0.0),
            ],
            Self::RAdam => &[
                (WeightDecay, 0.0), (Beta1, 0.9), (Beta2, 0.999), (Eps, 1e-8),
                (DecoupledWeightDecay, 0.0), (Maximize, 0.0),
            ],
            Self::SparseAdam => &[(Beta1, 0.9), (Beta2, 0.999), (Eps, 1e-8), (Maximize, 0.0)],
            Self::RmsProp => &[
                (WeightDecay, 0.0), (Momentum, 0.0), (Alpha, 0.99), (Eps, 1e-8), (Centered, 0.0),
                (Maximize, 0.0),
            ],
            Self::Adagrad => &[
                (WeightDecay, 0.0), (LrDecay, 0.0), (InitialAccumulatorValue, 0.0), (Eps, 1e-10),
                (Maximize, 0.0),
            ],
            Self::Muon => &[
                (WeightDecay, 0.1), (Momentum, 0.95), (Nesterov, 1.0), (Eps, 1e-7), (NsA, 3.4445),
                (NsB, -4.775), (NsC, 2.0315), (NsSteps, 5.0), (AdjustLrFn, 0.0),
            ],
            // A `max_eval` of 0 follows `max_iter`.
            Self::Lbfgs => &[
                (MaxIter, 20.0), (MaxEval, 0.0), (ToleranceGrad, 1e-7), (ToleranceChange, 1e-9),
                (HistorySize, 100.0), (StrongWolfe, 0.0), (Maximize, 0.0),
            ],
        }
    }

    pub fn settings(self) -> impl Iterator<Item = Setting> {
        [Lr].into_iter().chain(self.defaults().iter().map(|&(setting, _)| setting))
    }

    pub fn default_settings(self) -> Settings {
        let mut settings = Settings::default();
        self.defaults().iter().for_each(|&(setting, value)| settings[setting] = value);
        settings
    }

    /// What a schedule that cycles the momentum sets. A method that has neither never reads it.
    pub fn momentum(self) -> Setting {
        if self.settings().any(|setting| setting == Beta1) { Beta1 } else { Momentum }
    }

    /// PyTorch's names for the state, in the kernel's order.
    pub fn state_names(self) -> &'static [&'static str] {
        match self {
            Self::Sgd | Self::Muon => &["momentum_buffer"],
            Self::Adam | Self::AdamW => &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"],
            Self::RAdam | Self::SparseAdam => &["exp_avg", "exp_avg_sq"],
            Self::RmsProp => &["square_avg", "grad_avg", "momentum_buffer"],
            Self::Adagrad => &["sum"],
            Self::Lbfgs => &[],
        }
    }

    /// Which of the state a step with these settings uses.
    pub fn state_in_use(self, settings: &Settings) -> Result<[bool; 3]> {
        let is_set = |setting| settings.is_set(setting);
        ensure!(
            self != Self::Sgd || !is_set(Nesterov) || (is_set(Momentum) && !is_set(Dampening)),
            Value,
            "nesterov needs a momentum, and no dampening"
        );
        Ok(match self {
            Self::Sgd => [is_set(Momentum), false, false],
            Self::Adam | Self::AdamW => [true, true, is_set(Amsgrad)],
            Self::RAdam | Self::SparseAdam => [true, true, false],
            Self::RmsProp => [true, is_set(Centered), is_set(Momentum)],
            Self::Adagrad | Self::Muon => [true, false, false],
            Self::Lbfgs => [false; 3],
        })
    }

    /// What each element of new state starts from.
    pub fn initial_state(self, settings: &Settings) -> f64 {
        if self == Self::Adagrad { settings[InitialAccumulatorValue] } else { 0.0 }
    }

    /// Whether a step changes nothing in the rows of a table that have no gradient.
    pub fn spares_other_rows(self, settings: &Settings) -> bool {
        match self {
            Self::SparseAdam => true,
            Self::Sgd => !settings.is_set(Momentum) && !settings.is_set(WeightDecay),
            Self::Adagrad => !settings.is_set(WeightDecay),
            _ => false,
        }
    }

    /// The rule for the `step`th step of a parameter, from 1, and the share of the parameter that
    /// is added to its gradient.
    pub fn rule(self, settings: &Settings, step: u64) -> (Rule, f64) {
        let [lr, momentum, eps, decay] = [Lr, Momentum, Eps, WeightDecay].map(|s| settings[s]);
        match self {
            Self::Sgd => {
                // The first velocity is the whole gradient.
                let intake = if step == 1 { 1.0 } else { 1.0 - settings[Dampening] };
                let nesterov = settings.is_set(Nesterov);
                (Rule::Sgd(Sgd { lr, momentum, intake, nesterov }), decay)
            }
            Self::Adam | Self::AdamW | Self::RAdam | Self::SparseAdam => {
                let adam = self.adam(settings, step as f64);
                if self == Self::AdamW || settings.is_set(DecoupledWeightDecay) {
                    return (Rule::Adam(Adam { shrink: 1.0 - lr * decay, ..adam }), 0.0);
                }
                (Rule::Adam(adam), decay)
            }
            Self::RmsProp => {
                (Rule::RmsProp(RmsProp { lr, alpha: settings[Alpha], eps, momentum }), decay)
            }
            Self::Adagrad => {
                let lr = lr / (1.0 + (step - 1) as f64 * settings[LrDecay]);
                (Rule::Adagrad(Adagrad { lr, eps }), decay)
            }
            // Plain descent, along a direction that is found beforehand.
            Self::Muon | Self::Lbfgs => {
                (Rule::Sgd(Sgd { lr, momentum: 0.0, intake: 1.0, nesterov: false }), decay)
            }
        }
    }

    /// The step of Adam or one of its kin, without a decay.
    fn adam(self, settings: &Settings, step: f64) -> Adam {
        let [lr, beta1, beta2, eps] = [Lr, Beta1, Beta2, Eps].map(|s| settings[s]);
        let correction = |beta: f64| 1.0 - beta.powf(step);
        let step_size = lr / correction(beta1);
        let root = correction(beta2).sqrt();
        let adam = Adam { shrink: 1.0, betas: (beta1, beta2), step_size, root_scale: 1.0, eps };
        // Unlike Adam, the others add `eps` to the root before they correct its bias.
        match self {
            Self::SparseAdam => Adam { step_size: step_size * root, ..adam },
            Self::RAdam => {
                let limit = 2.0 / (1.0 - beta2) - 1.0;
                let length = limit - 2.0 * step * beta2.powf(step) / correction(beta2);
                if length <= RECTIFIED_ABOVE {
                    return Adam { root_scale: 0.0, eps: 1.0, ..adam };
                }
                let precision = |length: f64| (length - 4.0) * (length - 2.0) / length;
                let rectifier = (precision(length) / precision(limit)).sqrt();
                Adam { step_size: step_size * root * rectifier, ..adam }
            }
            _ => Adam { root_scale: root.recip(), ..adam },
        }
    }
}
