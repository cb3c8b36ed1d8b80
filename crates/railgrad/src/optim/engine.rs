//! The groups, settings and rates behind every built-in optimizer.

use super::group::{ParamGroup, Setting, Settings};
use super::method::Method;
use super::muon;
use super::schedule::Schedule;
use super::slot::{History, Slot};
use crate::backend::{Result, ensure};
use crate::failure::Outcome;
use std::collections::HashSet;
use std::fmt;

pub(super) struct Engine {
    pub method: Method,
    /// The first has no settings of its own, so it holds the optimizer's.
    pub groups: Vec<Group>,
    /// The parameters of all groups.
    ids: HashSet<usize>,
    pub schedule: Option<Schedule>,
    /// The calls of `step` so far: the position in the schedule.
    pub steps: u64,
}

#[derive(Clone)]
pub(super) struct Group {
    pub settings: Settings,
    /// The settings that do not follow the optimizer's.
    own: Vec<Setting>,
    pub rescaling: Option<Rescaling>,
    pub slots: Vec<Slot>,
}

/// What `set_lr` has multiplied a group's rates by. It is kept as a fraction so that the rate of the
/// step for which it was set is exact.
#[derive(Clone, Copy)]
pub(super) struct Rescaling {
    pub lr: f64,
    /// The rate that `lr` replaced, before any rescaling. It is not 0.
    pub replaced: f64,
}

impl Engine {
    #[track_caller]
    pub fn new(method: Method, params: ParamGroup, lr: f64) -> Self {
        let name = method.name();
        assert!(!params.params.is_empty(), "{name}: there are no parameters to optimize");
        let mut engine =
            Self { method, groups: Vec::new(), ids: HashSet::new(), schedule: None, steps: 0 };
        engine.add_group(params).or_panic_in(name);
        engine.set(Setting::Lr, lr);
        engine
    }

    pub fn add_group(&mut self, ParamGroup { params, overrides }: ParamGroup) -> Result<()> {
        let first = self.groups.first();
        let mut settings = first.map_or(self.method.default_settings(), |first| first.settings);
        for &(setting, value) in &overrides {
            let is_known = self.method.settings().any(|known| known == setting);
            ensure!(is_known, Value, "there is no setting {} for a group to set", setting.name());
            settings[setting] = value;
        }
        for param in &params {
            ensure!(!self.ids.contains(&param.0.id()), Value, "{param:?} is in two groups");
            if self.method == Method::Muon {
                muon::check_matrix(&param.signature().dims)?;
            }
        }
        let own: Vec<_> = overrides.into_iter().map(|(setting, _)| setting).collect();
        let rescaling =
            first.and_then(|first| first.rescaling).filter(|_| !own.contains(&Setting::Lr));
        let params = params.into_iter().filter(|param| self.ids.insert(param.0.id()));
        let slots = params.map(|param| Slot { param, history: History::default() }).collect();
        self.groups.push(Group { settings, own, rescaling, slots });
        Ok(())
    }

    /// Sets `setting` for each group that has no value of its own.
    #[track_caller]
    pub fn set(&mut self, setting: Setting, value: f64) {
        let value = setting.checked(value).or_panic_in(self.method.name());
        let followers = self.groups.iter_mut().filter(|group| !group.own.contains(&setting));
        followers.for_each(|group| group.settings[setting] = value);
    }

    /// Makes `lr` the rate of the first group's next step, and scales the others' alike.
    pub fn set_lr(&mut self, lr: f64) -> Result<()> {
        let rates = (0..self.groups.len()).map(|group| self.lr(group));
        let rates = rates.collect::<Result<Vec<_>>>()?;
        let first_base = self.groups[0].settings[Setting::Lr];
        let rate_of = |(group, &rate): (&Group, &f64)| match () {
            () if rates[0] > 0.0 => lr * (rate / rates[0]),
            // A rate of 0 has no ratios, so they are those with which the groups were made.
            () if first_base > 0.0 => lr * (group.settings[Setting::Lr] / first_base),
            () if group.own.contains(&Setting::Lr) => rate,
            () => lr,
        };
        let rates: Vec<_> = self.groups.iter().zip(&rates).map(rate_of).collect();
        self.set_rates(rates.into_iter().enumerate())
    }

    /// Gives each of these groups that rate for its next step, or changes nothing.
    pub fn set_rates(&mut self, rates: impl IntoIterator<Item = (usize, f64)>) -> Result<()> {
        let mut changes = Vec::new();
        for (group, lr) in rates {
            if Setting::Lr.checked(lr)? == self.lr(group)? {
                continue;
            }
            let base = self.groups[group].settings[Setting::Lr];
            let base = if base == 0.0 { lr } else { base };
            let (replaced, _) = self.scheduled(base)?;
            ensure!(
                replaced > 0.0,
                Value,
                "the schedule's rate is 0 at step {}, so no multiple of it is {lr}",
                self.steps
            );
            changes.push((group, base, Rescaling { lr, replaced }));
        }
        for (group, base, rescaling) in changes {
            self.groups[group].settings[Setting::Lr] = base;
            self.groups[group].rescaling = Some(rescaling);
        }
        Ok(())
    }

    pub fn lr(&self, group: usize) -> Result<f64> {
        self.check_group(group)?;
        Ok(self.next_settings(&self.groups[group])?[Setting::Lr])
    }

    fn check_group(&self, group: usize) -> Result<()> {
        let count = self.groups.len();
        ensure!(group < count, Index, "there is no group {group} among {count}");
        Ok(())
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.groups.iter().flat_map(|group| &group.slots)
    }

    /// The schedule's rate for the next step of a group whose own is `lr`, and perhaps a momentum.
    fn scheduled(&self, lr: f64) -> Result<(f64, Option<f64>)> {
        let Some(schedule) = &self.schedule else { return Ok((lr, None)) };
        let (lr, momentum) = schedule.at(self.steps, lr);
        Ok((Setting::Lr.checked(lr).in_op("the schedule")?, momentum))
    }

    pub fn next_settings(&self, group: &Group) -> Result<Settings> {
        let mut settings = group.settings;
        let (scheduled, momentum) = self.scheduled(settings[Setting::Lr])?;
        let rescaled = |Rescaling { lr, replaced }| lr * (scheduled / replaced);
        settings[Setting::Lr] = group.rescaling.map_or(scheduled, rescaled);
        let cycled = self.method.momentum();
        settings[cycled] = momentum.unwrap_or(settings[cycled]);
        Ok(settings)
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
