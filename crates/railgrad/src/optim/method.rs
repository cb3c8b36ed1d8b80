//! What sets the optimizers apart: their settings, their state, and the rule that those make.

use super::group::Setting::{self, *};
use super::group::Settings;
use crate::Result;
use crate::backend::ensure;
use crate::backend::optim::{Adam, RmsProp, Rule, Sgd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    Sgd,
    Adam,
    AdamW,
    RmsProp,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sgd => "Sgd",
            Self::Adam => "Adam",
            Self::AdamW => "AdamW",
            Self::RmsProp => "RmsProp",
        }
    }

    /// The settings beside the learning rate, with PyTorch's defaults.
    fn defaults(self) -> &'static [(Setting, f64)] {
        match self {
            Self::Sgd => &[(WeightDecay, 0.0), (Momentum, 0.0), (Dampening, 0.0), (Nesterov, 0.0)],
            Self::Adam => &[(WeightDecay, 0.0), (Beta1, 0.9), (Beta2, 0.999), (Eps, 1e-8)],
            Self::AdamW => &[(WeightDecay, 0.01), (Beta1, 0.9), (Beta2, 0.999), (Eps, 1e-8)],
            Self::RmsProp => {
                &[(WeightDecay, 0.0), (Momentum, 0.0), (Alpha, 0.99), (Eps, 1e-8), (Centered, 0.0)]
            }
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

    /// What a schedule that cycles the momentum sets.
    pub fn momentum(self) -> Setting {
        if matches!(self, Self::Adam | Self::AdamW) { Beta1 } else { Momentum }
    }

    /// PyTorch's names for the state, in the kernel's order.
    pub fn state_names(self) -> &'static [&'static str] {
        match self {
            Self::Sgd => &["momentum_buffer"],
            Self::Adam | Self::AdamW => &["exp_avg", "exp_avg_sq"],
            Self::RmsProp => &["square_avg", "grad_avg", "momentum_buffer"],
        }
    }

    /// Which of the state a step with these settings uses.
    pub fn state_in_use(self, settings: &Settings) -> Result<[bool; 3]> {
        let is_set = |setting| settings[setting] != 0.0;
        ensure!(
            !is_set(Nesterov) || (is_set(Momentum) && !is_set(Dampening)),
            Value,
            "nesterov needs a momentum, and no dampening"
        );
        Ok(match self {
            Self::Sgd => [is_set(Momentum), false, false],
            Self::Adam | Self::AdamW => [true, true, false],
            Self::RmsProp => [true, is_set(Centered), is_set(Momentum)],
        })
    }

    /// The rule for the `step`th step of a parameter, from 1, and the share of the parameter that
    /// is added to its gradient.
    pub fn rule(self, settings: &Settings, step: u64) -> (Rule, f64) {
        let [lr, momentum, eps, decay] = [Lr, Momentum, Eps, WeightDecay].map(|s| settings[s]);
        match self {
            Self::Sgd => {
                // The first velocity is the whole gradient.
                let intake = if step == 1 { 1.0 } else { 1.0 - settings[Dampening] };
                let nesterov = settings[Nesterov] != 0.0;
                (Rule::Sgd(Sgd { lr, momentum, intake, nesterov }), decay)
            }
            Self::Adam | Self::AdamW => {
                let (shrink, decay) =
                    if self == Self::AdamW { (1.0 - lr * decay, 0.0) } else { (1.0, decay) };
                let betas = (settings[Beta1], settings[Beta2]);
                let correction = |beta: f64| 1.0 - beta.powf(step as f64);
                let step_size = lr / correction(betas.0);
                let root_scale = correction(betas.1).sqrt().recip();
                (Rule::Adam(Adam { shrink, betas, step_size, root_scale, eps }), decay)
            }
            Self::RmsProp => {
                (Rule::RmsProp(RmsProp { lr, alpha: settings[Alpha], eps, momentum }), decay)
            }
        }
    }
}
