//! Lowering the learning rate when a metric has stopped improving.

use super::Optimizer;
use crate::nn::{Buffer, Module};
use crate::{DType, Tensor};

/// PyTorch's `ReduceLROnPlateau`. A setting out of its range panics.
///
/// What it has seen is in buffers, so it goes into a checkpoint as a module does.
///
/// ```
/// # use railgrad::prelude::*;
/// let mut optimizer = optim::Sgd::new(nn::Linear::new(2, 1).parameters(), 1.0);
/// let mut plateau = optim::ReduceLrOnPlateau::new().factor(0.5).patience(1);
/// for validation_loss in [3.0, 2.0, 2.0, 2.5] {
///     plateau.step(&mut optimizer, validation_loss);
/// }
/// assert_eq!(optimizer.lr(), 0.5);
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct ReduceLrOnPlateau {
    /// The best metric, negated if more is better.
    best: Buffer,
    num_bad_epochs: Buffer,
    cooldown_counter: Buffer,
    #[module(skip)]
    settings: Settings,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    maximize: bool,
    factor: f64,
    patience: usize,
    threshold: f64,
    is_relative: bool,
    cooldown: usize,
    min_lr: f64,
    eps: f64,
}

impl Default for ReduceLrOnPlateau {
    fn default() -> Self {
        Self {
            best: Buffer::new(Tensor::full_with([], f64::INFINITY, DType::F64)),
            num_bad_epochs: Buffer::new(Tensor::from(0i64)),
            cooldown_counter: Buffer::new(Tensor::from(0i64)),
            settings: Settings {
                maximize: false,
                factor: 0.1,
                patience: 10,
                threshold: 1e-4,
                is_relative: true,
                cooldown: 0,
                min_lr: 0.0,
                eps: 1e-8,
            },
        }
    }
}

impl ReduceLrOnPlateau {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a higher metric is better, as an accuracy is.
    #[doc(alias = "mode")]
    pub fn maximize(mut self, maximize: bool) -> Self {
        self.settings.maximize = maximize;
        self
    }

    /// What each group's rate is multiplied by, below 1; 0.1 by default.
    #[track_caller]
    pub fn factor(mut self, factor: f64) -> Self {
        assert!((0.0..1.0).contains(&factor), "{NAME}: factor must be in [0, 1), but is {factor}");
        self.settings.factor = factor;
        self
    }

    /// The steps in a row without an improvement that are borne; 10 by default.
    pub fn patience(mut self, patience: usize) -> Self {
        self.settings.patience = patience;
        self
    }

    /// An improvement is by more than this share of the best metric's size; 1e-4 by default.
    #[track_caller]
    pub fn threshold(mut self, threshold: f64) -> Self {
        self.settings.threshold = checked("threshold", threshold);
        self.settings.is_relative = true;
        self
    }

    /// An improvement is by more than this amount, in place of a [share](Self::threshold).
    #[doc(alias = "threshold_mode")]
    #[track_caller]
    pub fn absolute_threshold(mut self, threshold: f64) -> Self {
        self.settings.threshold = checked("threshold", threshold);
        self.settings.is_relative = false;
        self
    }

    /// The steps after a reduction that do not count against the patience; 0 by default.
    pub fn cooldown(mut self, cooldown: usize) -> Self {
        self.settings.cooldown = cooldown;
        self
    }

    /// The rate below which no group is taken; 0 by default.
    #[track_caller]
    pub fn min_lr(mut self, min_lr: f64) -> Self {
        self.settings.min_lr = checked("min_lr", min_lr);
        self
    }

    /// A rate that would fall by no more than this stays; 1e-8 by default.
    #[track_caller]
    pub fn eps(mut self, eps: f64) -> Self {
        self.settings.eps = checked("eps", eps);
        self
    }

    /// Takes the metric of an epoch, and lowers the rates of `optimizer` if the patience has run out.
    /// It tells whether any fell. NaN is no improvement.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized), metric: f64) -> bool {
        if !self.runs_out_of_patience(metric) {
            return false;
        }
        let Settings { factor, min_lr, eps, .. } = self.settings;
        let rates = optimizer.group_lrs();
        let lowered = |&lr: &f64| Some((lr * factor).max(min_lr)).filter(|new| lr - new > eps);
        let new_rates = Vec::from_iter(rates.iter().map(|lr| lowered(lr).unwrap_or(*lr)));
        optimizer.set_group_lrs(&new_rates);
        new_rates != rates
    }

    fn runs_out_of_patience(&mut self, metric: f64) -> bool {
        let Settings { maximize, threshold, is_relative, patience, cooldown, .. } = self.settings;
        let metric = if maximize { -metric } else { metric };
        let best: f64 = self.best.get().item();
        let margin =
            if is_relative && best.is_finite() { threshold * best.abs() } else { threshold };
        let mut bad = count_in(&self.num_bad_epochs).saturating_add(1);
        if metric < best - margin {
            self.best.update(|best| *best = Tensor::full_with([], metric, DType::F64));
            bad = 0;
        }
        let cooling = count_in(&self.cooldown_counter);
        let runs_out = cooling == 0 && bad > patience;
        set_count(&self.num_bad_epochs, if cooling > 0 || runs_out { 0 } else { bad });
        set_count(
            &self.cooldown_counter,
            if runs_out { cooldown } else { cooling.saturating_sub(1) },
        );
        runs_out
    }
}

const NAME: &str = "ReduceLrOnPlateau";

fn count_in(buffer: &Buffer) -> usize {
    buffer.get().item::<i64>().try_into().unwrap_or(0)
}

fn set_count(buffer: &Buffer, count: usize) {
    buffer.update(|value| *value = Tensor::from(i64::try_from(count).unwrap_or(i64::MAX)));
}

#[track_caller]
fn checked(name: &str, value: f64) -> f64 {
    let is_amount = (0.0..f64::INFINITY).contains(&value);
    assert!(is_amount, "{NAME}: {name} must be finite and at least 0, but is {value}");
    value
}
