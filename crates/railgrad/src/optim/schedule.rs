//! Learning rates that change from step to step.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

/// From a step and a group's own rate to the rate for that step, and perhaps the momentum.
type Curve = dyn Fn(u64, f64) -> (f64, Option<f64>) + Send + Sync;

/// How the learning rate changes over a run. Give it to an optimizer's `schedule` method.
///
/// It has no state: it is a function of each group's own rate and of the optimizer's count of steps.
/// So there is nothing to advance, and a run that is restored from a checkpoint goes on at the same
/// point of the schedule. For a rate that changes by the epoch, multiply by the batches in one.
/// A rate or a factor that is negative or not finite panics.
///
/// ```
/// # use railgrad::optim::Schedule;
/// let schedule = Schedule::warm_up(4).then(Schedule::cosine(10, 0.0));
/// assert_eq!([0, 3, 9].map(|step| schedule.lr_at(step, 1.0)), [0.25, 1.0, 0.5]);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Schedule {
    curve: Arc<Curve>,
    /// Where [`then`](Self::then) takes over.
    len: Option<u64>,
}

impl Schedule {
    /// Multiplies the rate by `factor(step)`, with steps from 0: PyTorch's `LambdaLR`. It is endless.
    pub fn from_fn(factor: impl Fn(usize) -> f64 + Send + Sync + 'static) -> Self {
        Self::endless(move |step, lr| (lr * factor(step as usize), None))
    }

    /// Rises evenly from `1 / steps` of the rate to all of it in the last of `steps`, and stays.
    pub fn warm_up(steps: usize) -> Self {
        Self::from_fn(move |step| ((step as f64 + 1.0) / steps as f64).min(1.0)).take(steps)
    }

    /// Goes evenly from `start_factor` of the rate to `end_factor` of it after `steps`, and stays:
    /// PyTorch's `LinearLR`.
    #[track_caller]
    pub fn linear(start_factor: f64, end_factor: f64, steps: usize) -> Self {
        check("Schedule::linear: start_factor", start_factor);
        check("Schedule::linear: end_factor", end_factor);
        let factor = move |step: usize| {
            let done = if step < steps { step as f64 / steps as f64 } else { 1.0 };
            start_factor + (end_factor - start_factor) * done
        };
        Self::from_fn(factor).take(steps)
    }

    /// Multiplies the rate by `gamma` after every `step_size` steps: PyTorch's `StepLR`. It is
    /// endless.
    ///
    /// # Panics
    /// If `step_size` is 0.
    #[track_caller]
    pub fn step(step_size: usize, gamma: f64) -> Self {
        assert!(step_size > 0, "Schedule::step: step_size must be at least 1");
        check("Schedule::step: gamma", gamma);
        Self::from_fn(move |step| gamma.powf((step / step_size) as f64))
    }

    /// Falls along half a cosine wave to `min_lr` after `steps`: PyTorch's `CosineAnnealingLR`. As
    /// there, the wave goes on, so past its end the rate rises again.
    ///
    /// # Panics
    /// If `steps` is 0.
    #[track_caller]
    pub fn cosine(steps: usize, min_lr: f64) -> Self {
        assert!(steps > 0, "Schedule::cosine: steps must be at least 1");
        check("Schedule::cosine: min_lr", min_lr);
        Self::endless(move |step, lr| (anneal(lr, min_lr, step as f64 / steps as f64), None))
            .take(steps)
    }

    /// PyTorch's `OneCycleLR`, with the optimizer's rate as the peak. The rate rises and then falls
    /// along cosines, while the momentum (Adam's first beta) falls and then rises. Past
    /// `total_steps`, both stay as they ended.
    ///
    /// # Panics
    /// If `total_steps` is 0.
    #[track_caller]
    pub fn one_cycle(total_steps: usize) -> Self {
        Self::one_cycle_with(total_steps, OneCycleOptions::new())
    }

    /// As [`one_cycle`](Self::one_cycle), with options.
    #[track_caller]
    pub fn one_cycle_with(total_steps: usize, options: OneCycleOptions) -> Self {
        assert!(total_steps > 0, "Schedule::one_cycle: total_steps must be at least 1");
        let OneCycleOptions { pct_start, div_factor, final_div_factor, momentum, cycle_momentum } =
            options;
        let (peak, last) = (pct_start * total_steps as f64 - 1.0, total_steps as f64 - 1.0);
        let curve = move |step: u64, max_lr: f64| {
            let (step, first_lr) = ((step as f64).min(last), max_lr / div_factor);
            let between = |start: f64, top: f64, end: f64| match step {
                _ if step < peak => anneal(start, top, step / peak),
                _ if step == peak => top,
                _ => anneal(top, end, (step - peak) / (last - peak)),
            };
            let lr = between(first_lr, max_lr, first_lr / final_div_factor);
            (lr, cycle_momentum.then(|| between(momentum.1, momentum.0, momentum.1)))
        };
        Self::endless(curve).take(total_steps)
    }

    /// The same schedule, but one that follows it takes over after `steps`.
    pub fn take(self, steps: usize) -> Self {
        Self { len: Some(steps as u64), ..self }
    }

    /// This schedule, and from its end on `next`, counting from 0: PyTorch's `SequentialLR`.
    ///
    /// # Panics
    /// If this one is endless; [`take`](Self::take) gives it an end.
    #[track_caller]
    pub fn then(self, next: Schedule) -> Self {
        let Some(end) = self.len else {
            panic!("Schedule::then: the first schedule is endless; give it an end with `take`")
        };
        let len = next.len.map(|len| end.saturating_add(len));
        let curve = move |step: u64, lr| match step.checked_sub(end) {
            Some(step) => next.at(step, lr),
            None => self.at(step, lr),
        };
        Self { len, ..Self::endless(curve) }
    }

    /// The rate at `step`, from 0, of a group whose own rate is `lr`.
    pub fn lr_at(&self, step: usize, lr: f64) -> f64 {
        self.at(step as u64, lr).0
    }

    pub(super) fn at(&self, step: u64, lr: f64) -> (f64, Option<f64>) {
        (self.curve)(step, lr)
    }

    fn endless(curve: impl Fn(u64, f64) -> (f64, Option<f64>) + Send + Sync + 'static) -> Self {
        Self { curve: Arc::new(curve), len: None }
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").field("len", &self.len).finish_non_exhaustive()
    }
}

#[track_caller]
fn check(what: &str, value: f64) {
    let is_rate = (0.0..f64::INFINITY).contains(&value);
    assert!(is_rate, "{what} must be finite and at least 0, but is {value}");
}

/// From `start` to `end` along half a cosine wave, as `done` goes from 0 to 1.
fn anneal(start: f64, end: f64, done: f64) -> f64 {
    end + (start - end) / 2.0 * ((PI * done).cos() + 1.0)
}

/// The options of [`Schedule::one_cycle_with`]. A value out of its range panics.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct OneCycleOptions {
    pct_start: f64,
    div_factor: f64,
    final_div_factor: f64,
    momentum: (f64, f64),
    cycle_momentum: bool,
}

impl Default for OneCycleOptions {
    fn default() -> Self {
        Self {
            pct_start: 0.3,
            div_factor: 25.0,
            final_div_factor: 1e4,
            momentum: (0.85, 0.95),
            cycle_momentum: true,
        }
    }
}

impl OneCycleOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The share of the steps in which the rate rises, from 0 to 1; 0.3 by default.
    #[track_caller]
    pub fn pct_start(self, pct_start: f64) -> Self {
        let is_share = (0.0..=1.0).contains(&pct_start);
        assert!(is_share, "one_cycle: pct_start must be in [0, 1], but is {pct_start}");
        Self { pct_start, ..self }
    }

    /// The peak over the first rate; 25 by default.
    #[track_caller]
    pub fn div_factor(self, factor: f64) -> Self {
        assert!(factor > 0.0, "one_cycle: div_factor must be above 0, but is {factor}");
        Self { div_factor: factor, ..self }
    }

    /// The first rate over the last; 10,000 by default.
    #[track_caller]
    pub fn final_div_factor(self, factor: f64) -> Self {
        assert!(factor > 0.0, "one_cycle: final_div_factor must be above 0, but is {factor}");
        Self { final_div_factor: factor, ..self }
    }

    /// The momentum at the peak, and at both ends; 0.85 and 0.95 by default.
    #[track_caller]
    pub fn momentum(self, base: f64, max: f64) -> Self {
        let are_shares = [base, max].iter().all(|momentum| (0.0..1.0).contains(momentum));
        assert!(are_shares, "one_cycle: momenta must be in [0, 1), but are {base} and {max}");
        Self { momentum: (base, max), ..self }
    }

    /// Whether the schedule sets the momentum too, as it does by default.
    pub fn cycle_momentum(self, cycle_momentum: bool) -> Self {
        Self { cycle_momentum, ..self }
    }
}
