//! An optimizer's settings and state as named tensors. `docs/training.md` lists the keys.

use super::engine::{Engine, Slot};
use crate::backend::{ensure, error};
use crate::failure::Outcome;
use crate::nn::StateDict;
use crate::{DType, Result, Tensor};

impl Engine {
    pub fn state_dict(&self) -> StateDict {
        let count = |count: u64| Tensor::from(count as i64);
        let mut state = StateDict::new();
        state.insert("steps".into(), count(self.steps));
        for (g, group) in self.groups.iter().enumerate() {
            state.insert(format!("groups.{g}.params"), count(group.slots.len() as u64));
            for setting in self.method.settings() {
                let value = Tensor::full_with([], group.settings[setting], DType::F64);
                state.insert(format!("groups.{g}.{}", setting.name()), value);
            }
        }
        for (p, slot) in self.slots().enumerate() {
            state.insert(format!("state.{p}.step"), count(slot.steps));
            let dims = slot.param.signature().dims;
            for (name, array) in self.method.state_names().iter().zip(&slot.state) {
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
                let value = unread.scalar(&format!("groups.{g}.{}", setting.name()))?.item();
                group.settings[setting] = setting.checked(value).in_op(&format!("group {g}"))?;
            }
        }
        for (p, slot) in groups.iter_mut().flat_map(|group| &mut group.slots).enumerate() {
            *slot = Slot::new(slot.param.clone());
            slot.steps = unread.count(&format!("state.{p}.step"))?;
            let dims = slot.param.signature().dims;
            for (name, array) in self.method.state_names().iter().zip(&mut slot.state) {
                let key = format!("state.{p}.{name}");
                let Some(given) = unread.0.remove(&key) else { continue };
                let shape = given.shape();
                ensure!(*shape.dims() == *dims, Shape, "{key} is {shape} but should be {dims:?}");
                *array = Some(given.into_array());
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
struct Unread(StateDict);

impl Unread {
    fn scalar(&mut self, key: &str) -> Result<Tensor> {
        let value = self.0.remove(key).ok_or_else(|| error!(Value, "missing key: {key}"))?;
        ensure!(value.rank() == 0, Shape, "{key} is {} but should be []", value.shape());
        Ok(value)
    }

    fn count(&mut self, key: &str) -> Result<u64> {
        let count: i64 = self.scalar(key)?.item();
        u64::try_from(count).map_err(|_| error!(Value, "{key} is a count, but is {count}"))
    }
}
