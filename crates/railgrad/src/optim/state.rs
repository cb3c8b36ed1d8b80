//! An optimizer's settings and state as named tensors. `docs/training.md` lists the keys.

use super::engine::{Engine, Rescaling};
use super::group::Setting;
use super::slot::{History, Slot};
use crate::backend::{Array, ensure, error};
use crate::failure::Outcome;
use crate::nn::StateDict;
use crate::{DType, Result, Tensor};

/// The keys of a group's [`Rescaling`].
const RESCALING: [&str; 2] = ["set_lr", "replaced_lr"];
const MASTER: &str = "master";

impl Engine {
    pub fn state_dict(&self) -> StateDict {
        let count = |count: u64| Tensor::from(count as i64);
        let mut state = StateDict::new();
        state.insert("steps".into(), count(self.steps));
        for (g, group) in self.groups.iter().enumerate() {
            state.insert(format!("groups.{g}.params"), count(group.slots.len() as u64));
            let is_stored =
                |&setting: &Setting| !setting.is_optional() || group.settings.is_set(setting);
            for setting in self.method.settings().filter(is_stored) {
                let value = Tensor::full_with([], group.settings[setting], DType::F64);
                state.insert(format!("groups.{g}.{}", setting.name()), value);
            }
            if let Some(Rescaling { lr, replaced }) = group.rescaling {
                for (name, value) in RESCALING.into_iter().zip([lr, replaced]) {
                    state.insert(
                        format!("groups.{g}.{name}"),
                        Tensor::full_with([], value, DType::F64),
                    );
                }
            }
        }
        for (p, Slot { param, history }) in self.slots().enumerate() {
            state.insert(format!("state.{p}.step"), count(history.steps));
            let dims = param.signature().dims;
            let arrays = self.method.state_names().iter().zip(&history.state);
            for (name, array) in arrays.chain([(&MASTER, &history.master)]) {
                // State that is left from an earlier shape will never be used.
                if let Some(array) = array.as_ref().filter(|array| *array.dims() == *dims) {
                    state.insert(format!("state.{p}.{name}"), Tensor::from_array(array.clone()));
                }
            }
        }
        state
    }

    pub fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        let (mut unread, mut groups) = (Unread(state.clone()), self.groups.clone());
        let stored = state.keys().filter(|key| key.ends_with(".params")).count();
        let own = groups.len();
        ensure!(stored == own, Value, "the state has {stored} groups, but the optimizer has {own}");
        for (g, group) in groups.iter_mut().enumerate() {
            let (stored, own) = (unread.count(&format!("groups.{g}.params"))?, group.slots.len());
            ensure!(
                stored == own as u64,
                Value,
                "group {g} has {stored} parameters in the state, but {own} in the optimizer"
            );
            for setting in self.method.settings() {
                let key = format!("groups.{g}.{}", setting.name());
                let is_left_out = setting.is_optional() && !unread.0.contains_key(&key);
                let value = if is_left_out { 0.0 } else { unread.scalar(&key)?.item() };
                group.settings[setting] = setting.checked(value).in_op(&format!("group {g}"))?;
            }
            group.rescaling = unread.rescaling(g)?;
        }
        let slots = groups.iter_mut().flat_map(|group| &mut group.slots);
        for (p, Slot { param, history }) in slots.enumerate() {
            *history =
                History { steps: unread.count(&format!("state.{p}.step"))?, ..History::default() };
            let dims = param.signature().dims;
            let arrays = self.method.state_names().iter().zip(&mut history.state);
            for (name, array) in arrays.chain([(&MASTER, &mut history.master)]) {
                *array = unread.array(&format!("state.{p}.{name}"), &dims)?;
            }
        }
        let steps = unread.count("steps")?;
        let unexpected: Vec<_> = unread.0.into_keys().collect();
        ensure!(unexpected.is_empty(), Value, "unexpected keys: {}", unexpected.join(", "));
        (self.groups, self.steps) = (groups, steps);
        Ok(())
    }
}

/// The entries that have not been used yet.
pub(super) struct Unread(pub StateDict);

impl Unread {
    pub fn scalar(&mut self, key: &str) -> Result<Tensor> {
        let value = self.0.remove(key).ok_or_else(|| error!(Value, "missing key: {key}"))?;
        ensure!(value.rank() == 0, Shape, "{key} is {} but should be []", value.shape());
        Ok(value)
    }

    pub fn array(&mut self, key: &str, dims: &[usize]) -> Result<Option<Array>> {
        let Some(given) = self.0.remove(key) else { return Ok(None) };
        let (shape, dtype) = (given.shape(), given.dtype());
        ensure!(shape.dims() == dims, Shape, "{key} is {shape} but should be {dims:?}");
        ensure!(dtype.is_float(), DType, "{key} should be of floats, but is {dtype}");
        Ok(Some(given.into_array()))
    }

    fn rescaling(&mut self, group: usize) -> Result<Option<Rescaling>> {
        let keys = RESCALING.map(|name| format!("groups.{group}.{name}"));
        if !self.0.contains_key(&keys[0]) {
            return Ok(None);
        }
        let [lr, replaced] =
            keys.map(|key| Setting::Lr.checked(self.scalar(&key)?.item()).in_op(&key));
        let rescaling = Rescaling { lr: lr?, replaced: replaced? };
        ensure!(rescaling.replaced > 0.0, Value, "group {group} replaces a rate of 0");
        Ok(Some(rescaling))
    }

    fn count(&mut self, key: &str) -> Result<u64> {
        let count: i64 = self.scalar(key)?.item();
        u64::try_from(count).map_err(|_| error!(Value, "{key} is a count, but is {count}"))
    }
}
