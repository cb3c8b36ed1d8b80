//! L-BFGS, the quasi-Newton method that keeps its last few moves in place of a Hessian.

mod flat;
mod memory;
mod wolfe;

use super::engine::Engine;
use super::group::Setting::{self, *};
use super::group::{ParamGroup, Settings};
use super::method::Method;
use super::state::Unread;
use super::{Optimizer, Schedule};
use crate::autograd::enable_grad;
use crate::failure::Outcome;
use crate::nn::{Param, StateDict};
use crate::{Result, Tensor};
use flat::Flat;
use memory::{Memory, dot};
use std::fmt;
use wolfe::{Search, Trial};

const NAME: &str = "Lbfgs";

/// PyTorch's `LBFGS`, for a smooth loss without noise. A setting out of its range panics.
///
/// It takes all parameters as one vector, so it has no groups, and keeps two such vectors for each move
/// of its history. It has no master values for halves.
///
/// ```
/// # use railgrad::prelude::*;
/// let x = nn::Param::new(Tensor::from([0.0, 0.0]));
/// let mut optimizer = optim::Lbfgs::new([x.clone()], 1.0).strong_wolfe(true);
/// optimizer.step_with(|| (x.get() - Tensor::from([3.0, -1.0])).square().sum());
/// assert!((x.get() - Tensor::from([3.0, -1.0])).norm().value() < 1e-5);
/// ```
#[must_use]
pub struct Lbfgs {
    engine: Engine,
    memory: Option<Memory>,
}

impl Lbfgs {
    /// An optimizer with the learning rate `lr`, as a rule 1, and else PyTorch's defaults.
    ///
    /// # Panics
    /// If there are no parameters.
    #[track_caller]
    pub fn new(params: impl IntoIterator<Item = Param>, lr: f64) -> Self {
        Self { engine: Engine::new(Method::Lbfgs, ParamGroup::new(params), lr), memory: None }
    }

    /// The most iterations in one step; 20 by default.
    #[track_caller]
    pub fn max_iter(self, max_iter: usize) -> Self {
        self.with(MaxIter, max_iter as f64)
    }

    /// The evaluations after which a step ends; by default a quarter more than its iterations.
    #[track_caller]
    pub fn max_eval(self, max_eval: usize) -> Self {
        assert!(max_eval > 0, "{NAME}: max_eval must be at least 1");
        self.with(MaxEval, max_eval as f64)
    }

    /// A step ends once no element of the gradient is larger; 1e-7 by default.
    #[track_caller]
    pub fn tolerance_grad(self, tolerance: f64) -> Self {
        self.with(ToleranceGrad, tolerance)
    }

    /// A step ends once the loss, or every parameter, changes by less; 1e-9 by default.
    #[track_caller]
    pub fn tolerance_change(self, tolerance: f64) -> Self {
        self.with(ToleranceChange, tolerance)
    }

    /// The moves that are remembered; 100 by default.
    #[track_caller]
    pub fn history_size(self, history_size: usize) -> Self {
        self.with(HistorySize, history_size as f64)
    }

    /// Whether each iteration searches for a length that meets the strong Wolfe conditions, from
    /// `lr` on. By default it takes `lr`.
    #[doc(alias = "line_search_fn")]
    pub fn strong_wolfe(self, strong_wolfe: bool) -> Self {
        self.with(StrongWolfe, strong_wolfe.into())
    }

    /// Whether to raise the objective instead.
    pub fn maximize(self, maximize: bool) -> Self {
        self.with(Maximize, maximize.into())
    }

    #[track_caller]
    fn with(mut self, setting: Setting, value: f64) -> Self {
        self.engine.set(setting, value);
        self
    }

    /// Has each step take its learning rate from `schedule`.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.engine.schedule = Some(schedule);
        self
    }

    /// How many steps have been taken, of however many iterations. A checkpoint restores this.
    pub fn steps(&self) -> usize {
        self.engine.steps as usize
    }

    /// Iterates until a limit or a tolerance is met, and gives the loss from before, untracked. This is
    /// PyTorch's `step(closure)`.
    ///
    /// `loss` computes the loss from the parameters as they are, and is called many times. The
    /// gradients are dropped before each call. If it leaves none, by a `backward` of its own, the
    /// optimizer runs that on what it gives.
    ///
    /// # Panics
    /// If the loss is not one number, or is untracked although it left no gradient.
    #[track_caller]
    pub fn step_with(&mut self, mut loss: impl FnMut() -> Tensor) -> Tensor {
        self.minimize(&mut loss)
    }

    #[track_caller]
    fn minimize(&mut self, loss: &mut dyn FnMut() -> Tensor) -> Tensor {
        let settings = self.settings();
        let flat = Flat::new(self.parameters());
        let first = differentiated(&flat, loss);
        let sign = sign(&settings);
        let mut at = Trial {
            length: 0.0,
            loss: sign * first.item::<f64>(),
            grad: grad(&flat, sign),
            slope: 0.0,
        };
        let max_iter = settings[MaxIter] as usize;
        let max_eval = match settings[MaxEval] as usize {
            0 => max_iter.saturating_add(max_iter / 4),
            given => given,
        };
        let tolerance = settings[ToleranceChange];
        let mut evaluations = 1;
        for iteration in 1..=max_iter {
            let Some((memory, slope)) = self.aim(&at.grad, &settings) else { break };
            let origin = flat.values();
            let direction = &memory.direction;
            let reach = largest(direction);
            let go = |length: f64| flat.set(&origin.add_scaled(direction, length));
            let mut evaluate = |length: f64| {
                go(length);
                let loss = sign * differentiated(&flat, loss).item::<f64>();
                let grad = grad(&flat, sign);
                Trial { length, loss, slope: dot(&grad, direction), grad }
            };
            let before = at.loss;
            if settings.is_set(StrongWolfe) {
                let budget = max_eval.saturating_sub(evaluations);
                let evaluate = &mut |length| {
                    evaluations += 1;
                    evaluate(length)
                };
                let start = Trial { length: 0.0, slope, ..at };
                at = Search { start, evaluate, budget, resolution: tolerance / reach }
                    .run(memory.length);
                memory.length = at.length;
                go(at.length);
            } else if iteration < max_iter {
                at = evaluate(memory.length);
                evaluations += 1;
            } else {
                go(memory.length);
            }
            let has_settled =
                reach * memory.length <= tolerance || (at.loss - before).abs() < tolerance;
            if has_settled || evaluations >= max_eval {
                break;
            }
        }
        self.engine.steps += 1;
        first
    }

    /// Chooses the direction and the length of a move from where the gradient is `grad`, and gives the
    /// slope along it; unless there is nothing to gain.
    #[track_caller]
    fn aim(&mut self, grad: &Tensor, settings: &Settings) -> Option<(&mut Memory, f64)> {
        if largest(grad) <= settings[ToleranceGrad] {
            return None;
        }
        let mut length = settings[Lr];
        // Parameters that were given other sizes or another precision start afresh.
        self.memory.take_if(|memory| !memory.fits(grad));
        match &mut self.memory {
            Some(memory) => memory.advance(grad.clone(), settings[HistorySize] as usize),
            None => length *= grad.abs().sum().item::<f64>().recip().min(1.0),
        }
        let memory = self.memory.get_or_insert_with(|| Memory::new(grad.clone()));
        memory.length = length;
        let slope = dot(grad, &memory.direction);
        if slope > -settings[ToleranceChange] { None } else { Some((memory, slope)) }
    }

    #[track_caller]
    fn settings(&self) -> Settings {
        self.engine.next_settings(&self.engine.groups[0]).or_panic_in(NAME)
    }
}

/// What turns the objective into one to be lowered.
fn sign(settings: &Settings) -> f64 {
    if settings.is_set(Maximize) { -1.0 } else { 1.0 }
}

#[track_caller]
fn grad(flat: &Flat, sign: f64) -> Tensor {
    if sign < 0.0 { -flat.grad() } else { flat.grad() }
}

fn largest(vector: &Tensor) -> f64 {
    if vector.numel() == 0 { 0.0 } else { vector.abs().max().item() }
}

/// The untracked `loss`, whose gradient is left on the parameters.
#[track_caller]
fn differentiated(flat: &Flat, loss: &mut dyn FnMut() -> Tensor) -> Tensor {
    flat.params.iter().for_each(Param::zero_grad);
    let loss = enable_grad(loss);
    assert!(
        loss.numel() == 1,
        "{NAME}: the loss must be one number, but its shape is {}",
        loss.shape()
    );
    if !flat.params.iter().any(|param| param.with_grad(|grad, _| grad.is_some())) {
        assert!(
            loss.requires_grad(),
            "{NAME}: the closure left no gradient, and its loss is not tracked"
        );
        loss.backward(None);
    }
    loss.detach()
}

impl Optimizer for Lbfgs {
    fn name(&self) -> &str {
        NAME
    }

    fn parameters(&self) -> Vec<Param> {
        self.engine.slots().map(|slot| slot.param.clone()).collect()
    }

    /// One iteration, from the gradients that are there. For more, see [`Lbfgs::step_with`].
    ///
    /// # Panics
    /// If there is a line search, which needs the loss.
    #[track_caller]
    fn step(&mut self) {
        let settings = self.settings();
        assert!(
            !settings.is_set(StrongWolfe),
            "{NAME}: a line search needs the loss, so call `step_with`"
        );
        let flat = Flat::new(self.parameters());
        if let Some((memory, _)) = self.aim(&grad(&flat, sign(&settings)), &settings) {
            flat.set(&flat.values().add_scaled(&memory.direction, memory.length));
        }
        self.engine.steps += 1;
    }

    #[track_caller]
    fn lr(&self) -> f64 {
        self.settings()[Lr]
    }

    #[track_caller]
    fn set_lr(&mut self, lr: f64) {
        self.engine.set_lr(lr).or_panic_in(NAME);
    }

    fn state_dict(&self) -> StateDict {
        let mut state = self.engine.state_dict();
        // What is left from other sizes will never be used.
        let len = Flat::new(self.parameters()).numel();
        self.memory
            .iter()
            .filter(|memory| memory.grad.numel() == len)
            .for_each(|memory| memory.save(&mut state));
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        let flat = Flat::new(self.parameters());
        let mut unread = Unread(state.clone());
        let memory = Memory::load(&mut unread, flat.numel(), flat.dtype).in_op(NAME)?;
        self.engine.load_state_dict(&unread.0).in_op(NAME)?;
        self.memory = memory;
        Ok(())
    }
}

impl fmt::Debug for Lbfgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(NAME).field(&self.engine).finish()
    }
}
