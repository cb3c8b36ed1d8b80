//! An optimizer's settings, and groups of parameters that have some of their own.

use crate::Result;
use crate::backend::ensure;
use crate::failure::Outcome;
use crate::nn::Param;
use std::ops::{Index, IndexMut};

/// A number that tunes an optimizer. A flag is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Setting {
    Lr,
    WeightDecay,
    Momentum,
    Dampening,
    Nesterov,
    Beta1,
    Beta2,
    Eps,
    Alpha,
    Centered,
}

/// In the order of [`Setting`]. Checkpoints hold these.
const NAMES: [&str; 10] = [
    "lr",
    "weight_decay",
    "momentum",
    "dampening",
    "nesterov",
    "beta1",
    "beta2",
    "eps",
    "alpha",
    "centered",
];

impl Setting {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    /// `value`, if it is in this setting's range.
    pub fn checked(self, value: f64) -> Result<f64> {
        let (holds, range) = match self {
            Self::Beta1 | Self::Beta2 => ((0.0..1.0).contains(&value), "in [0, 1)"),
            Self::Alpha | Self::Dampening => ((0.0..=1.0).contains(&value), "in [0, 1]"),
            Self::Nesterov | Self::Centered => (value == 0.0 || value == 1.0, "0 or 1"),
            _ => ((0.0..f64::INFINITY).contains(&value), "finite and at least 0"),
        };
        ensure!(holds, Value, "{} must be {range}, but is {value}", self.name());
        Ok(value)
    }
}

/// The value of each setting; 0 for those that the optimizer does not have.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Settings([f64; NAMES.len()]);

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

    /// The group's betas, for [`Adam`](super::Adam) and [`AdamW`](super::AdamW).
    #[track_caller]
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        self.with(Setting::Beta1, beta1).with(Setting::Beta2, beta2)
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
                self.with(Setting::$setting, $name.into())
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
}
