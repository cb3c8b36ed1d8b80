//! An optimizer's settings, and groups of parameters that have some of their own.

use super::MuonScaling;
use crate::Result;
use crate::backend::ensure;
use crate::failure::Outcome;
use crate::nn::Param;
use std::ops::{Index, IndexMut};

/// The values that a setting takes.
#[derive(Clone, Copy)]
enum Domain {
    Amount,
    Decay,
    Share,
    Flag,
    Finite,
    Whole { least: f64, most: f64 },
}

/// A row for each setting: the name that checkpoints hold, and its values.
macro_rules! settings {
    ($($setting:ident = $name:literal in $domain:expr;)+) => {
        /// A number that tunes an optimizer. A flag is 0 or 1.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Setting {
            $($setting),+
        }

        const SETTINGS: &[(&str, Domain)] = {
            use Domain::*;
            &[$(($name, $domain)),+]
        };
    };
}

settings! {
    Lr = "lr" in Amount;
    WeightDecay = "weight_decay" in Amount;
    Momentum = "momentum" in Amount;
    Dampening = "dampening" in Share;
    Nesterov = "nesterov" in Flag;
    Beta1 = "beta1" in Decay;
    Beta2 = "beta2" in Decay;
    Eps = "eps" in Amount;
    Alpha = "alpha" in Share;
    Centered = "centered" in Flag;
    Amsgrad = "amsgrad" in Flag;
    Maximize = "maximize" in Flag;
    DecoupledWeightDecay = "decoupled_weight_decay" in Flag;
    LrDecay = "lr_decay" in Amount;
    InitialAccumulatorValue = "initial_accumulator_value" in Amount;
    NsA = "ns_a" in Finite;
    NsB = "ns_b" in Finite;
    NsC = "ns_c" in Finite;
    NsSteps = "ns_steps" in Whole { least: 0.0, most: 99.0 };
    AdjustLrFn = "adjust_lr_fn" in Whole { least: 0.0, most: (MuonScaling::ALL.len() - 1) as f64 };
    MaxIter = "max_iter" in Whole { least: 1.0, most: f64::INFINITY };
    MaxEval = "max_eval" in Whole { least: 0.0, most: f64::INFINITY };
    ToleranceGrad = "tolerance_grad" in Amount;
    ToleranceChange = "tolerance_change" in Amount;
    HistorySize = "history_size" in Whole { least: 1.0, most: f64::INFINITY };
    StrongWolfe = "strong_wolfe" in Flag;
}

impl Setting {
    pub fn name(self) -> &'static str {
        SETTINGS[self as usize].0
    }

    /// Whether a state dict leaves it out while it is 0, as those of older checkpoints do.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Amsgrad | Self::Maximize)
    }

    /// `value`, if it is in this setting's range.
    pub fn checked(self, value: f64) -> Result<f64> {
        let (holds, range) = match SETTINGS[self as usize].1 {
            Domain::Amount => ((0.0..f64::INFINITY).contains(&value), "finite and at least 0"),
            Domain::Decay => ((0.0..1.0).contains(&value), "in [0, 1)"),
            Domain::Share => ((0.0..=1.0).contains(&value), "in [0, 1]"),
            Domain::Flag => (value == 0.0 || value == 1.0, "0 or 1"),
            Domain::Finite => (value.is_finite(), "finite"),
            Domain::Whole { least, most } => (
                value.fract() == 0.0 && (least..=most).contains(&value),
                &*format!("a whole number in [{least}, {most}]"),
            ),
        };
        ensure!(holds, Value, "{} must be {range}, but is {value}", self.name());
        Ok(value)
    }
}

/// The value of each setting; 0 for those that the optimizer does not have.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Settings([f64; SETTINGS.len()]);

impl Settings {
    pub fn is_set(&self, setting: Setting) -> bool {
        self[setting] != 0.0
    }
}

impl Index<Setting> for Settings {
    type Output = f64;

    fn index(&self, setting: Setting) -> &f64 {
        &self.0[setting as usize]
    }
}

impl IndexMut<Setting> for Settings {
    fn index_mut(&mut self, setting: Setting) -> &mut f64 {
        &mut self.0[setting as usize]
    }
}

/// What a user gives for a setting.
pub(super) trait Value {
    fn number(self) -> f64;
}

macro_rules! values {
    ($($type:ty => $number:expr,)+) => {$(
        impl Value for $type {
            fn number(self) -> f64 {
                $number(self)
            }
        }
    )+};
}

values! {
    f64 => f64::from,
    bool => f64::from,
    usize => |count| count as f64,
    MuonScaling => |scaling| f64::from(scaling as u8),
}

/// Parameters with some settings of their own, for an optimizer's `group` method. Whatever is not
/// set here is as the optimizer has it. The settings mean what they do there.
#[derive(Clone, Debug)]
#[must_use]
pub struct ParamGroup {
    pub(super) params: Vec<Param>,
    pub(super) overrides: Vec<(Setting, f64)>,
}

impl ParamGroup {
    /// A group without settings of its own.
    pub fn new(params: impl IntoIterator<Item = Param>) -> Self {
        Self { params: params.into_iter().collect(), overrides: Vec::new() }
    }

    /// The group's betas, for [`Adam`](super::Adam) and its kin.
    #[track_caller]
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        self.with(Setting::Beta1, beta1).with(Setting::Beta2, beta2)
    }

    /// The group's `ns_coefficients`.
    #[track_caller]
    pub fn ns_coefficients(self, a: f64, b: f64, c: f64) -> Self {
        self.with(Setting::NsA, a).with(Setting::NsB, b).with(Setting::NsC, c)
    }

    #[track_caller]
    fn with(mut self, setting: Setting, value: f64) -> Self {
        self.overrides.push((setting, setting.checked(value).or_panic_in("ParamGroup")));
        self
    }
}

macro_rules! overrides {
    ($($name:ident($type:ty) = $setting:ident,)+) => {
        impl ParamGroup {$(
            #[doc = concat!("The group's `", stringify!($name), "`.")]
            #[track_caller]
            pub fn $name(self, $name: $type) -> Self {
                self.with(Setting::$setting, $name.number())
            }
        )+}
    };
}

overrides! {
    lr(f64) = Lr,
    weight_decay(f64) = WeightDecay,
    momentum(f64) = Momentum,
    dampening(f64) = Dampening,
    nesterov(bool) = Nesterov,
    eps(f64) = Eps,
    alpha(f64) = Alpha,
    centered(bool) = Centered,
    amsgrad(bool) = Amsgrad,
    maximize(bool) = Maximize,
    decoupled_weight_decay(bool) = DecoupledWeightDecay,
    lr_decay(f64) = LrDecay,
    initial_accumulator_value(f64) = InitialAccumulatorValue,
    ns_steps(usize) = NsSteps,
    adjust_lr_fn(MuonScaling) = AdjustLrFn,
}
