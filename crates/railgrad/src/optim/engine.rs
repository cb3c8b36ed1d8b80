//! The one implementation behind every built-in optimizer.

use super::group::{ParamGroup, Setting, Settings};
use super::method::Method;
use super::schedule::Schedule;
use crate::backend::dtype::computing;
use crate::backend::optim::{State, Update, step};
use crate::backend::{Array, Result, copy, ensure};
use crate::failure::Outcome;
use crate::nn::Param;
use std::collections::HashSet;
use std::fmt;

pub(super) struct Engine {
    pub method: Method,
    /// The first has no settings of its own, so it holds the optimizer's.
    pub groups: Vec<Group>,
    pub schedule: Option<Schedule>,
    /// The calls of `step` so far: the position in the schedule.
    pub steps: u64,
}

#[derive(Clone)]
pub(super) struct Group {
    pub settings: Settings,
    /// The settings that do not follow the optimizer's.
    own: Vec<Setting>,
    pub slots: Vec<Slot>,
}

#[derive(Clone)]
pub(super) struct Slot {
    pub param: Param,
    /// The steps that this parameter has taken since its state began.
    pub steps: u64,
    pub state: State,
}

impl Slot {
    pub fn new(param: Param) -> Self {
        Self { param, steps: 0, state: State::default() }
    }

    /// Makes the state what a step with `grad` needs.
    fn prepare(&mut self, in_use: [bool; 3], grad: &Array) -> Result<()> {
        for (array, in_use) in self.state.iter_mut().zip(in_use) {
            // A parameter that was given another shape starts afresh.
            array.take_if(|array| !in_use || array.dims() != grad.dims());
        }
        if self.state[0].is_none() {
            self.steps = 0;
        }
        for (array, in_use) in self.state.iter_mut().zip(in_use) {
            if in_use && array.is_none() {
                *array = Some(copy::full(grad.dims(), 0.into(), computing(grad.dtype())?)?);
            }
        }
        Ok(())
    }
}

impl Engine {
    #[track_caller]
    pub fn new(method: Method, params: ParamGroup, lr: f64) -> Self {
        let mut engine = Self { method, groups: Vec::new(), schedule: None, steps: 0 };
        engine.add_group(params).or_panic_in(method.name());
        engine.set(Setting::Lr, lr);
        engine
    }

    pub fn add_group(&mut self, ParamGroup { mut params, overrides }: ParamGroup) -> Result<()> {
        let first = self.groups.first();
        let mut settings = first.map_or(self.method.default_settings(), |first| first.settings);
        for &(setting, value) in &overrides {
            let is_known = self.method.settings().any(|known| known == setting);
            ensure!(is_known, Value, "there is no setting {} for a group to set", setting.name());
            settings[setting] = value;
        }
        let mut seen = HashSet::new();
        params.retain(|param| seen.insert(param.0.id()));
        for Slot { param, .. } in self.slots() {
            ensure!(!seen.contains(&param.0.id()), Value, "{param:?} is in two groups");
        }
        let own = overrides.into_iter().map(|(setting, _)| setting).collect();
        self.groups.push(Group {
            settings,
            own,
            slots: params.into_iter().map(Slot::new).collect(),
        });
        Ok(())
    }

    /// Sets `setting` for each group that has no value of its own.
    #[track_caller]
    pub fn set(&mut self, setting: Setting, value: f64) {
        let value = setting.checked(value).or_panic_in(self.method.name());
        let followers = self.groups.iter_mut().filter(|group| !group.own.contains(&setting));
        followers.for_each(|group| group.settings[setting] = value);
    }

    #[track_caller]
    pub fn set_lr(&mut self, group: usize, lr: f64) {
        self.check_group(group).or_panic_in(self.method.name());
        self.groups[group].settings[Setting::Lr] =
            Setting::Lr.checked(lr).or_panic_in(self.method.name());
    }

    #[track_caller]
    pub fn lr(&self, group: usize) -> f64 {
        self.check_group(group).or_panic_in(self.method.name());
        self.scheduled(group).or_panic_in(self.method.name())[Setting::Lr]
    }

    fn check_group(&self, group: usize) -> Result<()> {
        let count = self.groups.len();
        ensure!(group < count, Index, "there is no group {group} among {count}");
        Ok(())
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.groups.iter().flat_map(|group| &group.slots)
    }

    /// The settings of a group for the next step.
    fn scheduled(&self, group: usize) -> Result<Settings> {
        let mut settings = self.groups[group].settings;
        if let Some(schedule) = &self.schedule {
            let (lr, momentum) = schedule.at(self.steps, settings[Setting::Lr]);
            settings[Setting::Lr] = Setting::Lr.checked(lr).in_op("the schedule")?;
            let cycled = self.method.momentum();
            settings[cycled] = momentum.unwrap_or(settings[cycled]);
        }
        Ok(settings)
    }

    pub fn step(&mut self) -> Result<()> {
        let method = self.method;
        // Every group is checked before any changes.
        let plans = (0..self.groups.len()).map(|group| {
            let settings = self.scheduled(group)?;
            Ok((method.state_in_use(&settings)?, settings))
        });
        let plans = plans.collect::<Result<smallvec::SmallVec<[_; 2]>>>()?;
        let mut active = Vec::with_capacity(self.slots().count());
        for (group, (in_use, settings)) in self.groups.iter_mut().zip(plans) {
            // Parameters nearly always have the same count of steps, and so the same rule.
            let mut known = None;
            for slot in &mut group.slots {
                let grad = slot.param.with_grad(|grad, is_learned| {
                    grad.as_ref().filter(|_| is_learned).map(|grad| grad.array().clone())
                });
                let Some(grad) = grad else { continue };
                slot.prepare(in_use, &grad)?;
                slot.steps += 1;
                known.take_if(|(steps, _)| *steps != slot.steps);
                let (_, rule) =
                    *known.get_or_insert_with(|| (slot.steps, method.rule(&settings, slot.steps)));
                active.push((slot.param.0.write(), Some(grad), &mut slot.state, rule));
            }
        }
        let updates = active.iter_mut().map(|(value, grad, state, (rule, weight_decay))| Update {
            param: value.array_mut(),
            grad: grad.take().expect("taken once"),
            state,
            weight_decay: *weight_decay,
            rule: *rule,
        });
        step(&mut updates.collect::<Vec<_>>())?;
        self.steps += 1;
        Ok(())
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.groups.iter().map(|group| {
            fmt::from_fn(|f| {
                let settings = self.method.settings().map(|s| (s.name(), group.settings[s]));
                f.debug_map().entry(&"params", &group.slots.len()).entries(settings).finish()
            })
        });
        f.debug_list().entries(groups).finish()
    }
}
