//! Walking a pickled `nn.Module` or optimizer, so that tensors get the names of its `state_dict()`.

use super::graph::Value;
use super::walk::{Name, Walk};
use crate::backend::{Result, ensure};
use std::collections::{HashMap, HashSet};
use std::mem::replace;

const PARAMETERS: &str = "_parameters";
const BUFFERS: &str = "_buffers";
const SUBMODULES: &str = "_modules";
const NON_PERSISTENT: &str = "_non_persistent_buffers_set";

type Attributes = Vec<[Value; 2]>;

impl Walk<'_, '_> {
    fn field(&self, attributes: &[[Value; 2]], name: &str) -> Option<Value> {
        attributes
            .iter()
            .find(|[key, _]| self.pickle.text(*key) == Some(name))
            .map(|entry| entry[1])
    }

    /// The attributes of `value`, if it is a module.
    fn module_attributes(&mut self, value: Value) -> Result<Option<Attributes>> {
        let Some(call) = self.pickle.call(value) else { return Ok(None) };
        let attributes = self.entries_of(call.state)?;
        let is_module = [PARAMETERS, BUFFERS, SUBMODULES]
            .iter()
            .all(|name| self.field(&attributes, name).is_some());
        Ok(is_module.then_some(attributes))
    }

    pub fn refuse_whole_model(&mut self) -> Result<()> {
        let root = self.pickle.root;
        let class = self.pickle.invocation(root).map_or("nn.Module", |(class, _)| class);
        ensure!(
            self.module_attributes(root)?.is_none(),
            Unsupported,
            "it is a whole pickled model (`{class:.200}`), which only Python can load; save its \
             `state_dict()` instead"
        );
        Ok(())
    }

    /// Visits `value` if it is a module, and tells whether it is. Plain attributes come after the
    /// whole state dict, so that a second reference to a parameter, as an LSTM keeps, adds no name.
    pub fn module(&mut self, value: Value, name: &Name) -> Result<bool> {
        let Some(attributes) = self.module_attributes(value)? else { return Ok(false) };
        let mut plain = Vec::new();
        let outer = replace(&mut self.skips_registered, false);
        self.registered.extend(value.position());
        self.state_dict(attributes, name.clone(), &mut plain)?;
        self.skips_registered = true;
        for (name, attributes) in plain {
            self.entries(&attributes, &name)?;
        }
        self.skips_registered = outer;
        Ok(true)
    }

    /// Visits what is registered, and puts the other attributes of each module in `plain`.
    fn state_dict(
        &mut self,
        mut attributes: Attributes,
        name: Name,
        plain: &mut Vec<(Name, Attributes)>,
    ) -> Result<()> {
        let pickle = self.pickle;
        let non_persistent = self.non_persistent(&attributes)?;
        for registry in [PARAMETERS, BUFFERS, SUBMODULES] {
            for [key, member] in
                self.entries_of(self.field(&attributes, registry).unwrap_or(Value::None))?
            {
                self.registered.extend(member.position());
                self.spend(pickle.text(key).map_or(0, str::len))?;
                let is_left_out = registry == BUFFERS
                    && pickle.text(key).is_some_and(|key| non_persistent.contains(key));
                if is_left_out || !self.is_worth_visiting(member) {
                    continue;
                }
                let name = self.keyed_child(&name, key)?;
                match self.module_attributes(member)? {
                    Some(inner) => {
                        self.descend(&name, |walk| walk.state_dict(inner, name.clone(), plain))?
                    }
                    None => self.visit(member, &name)?,
                }
            }
        }
        attributes.retain(|&[key, _]| {
            !matches!(pickle.text(key), Some(PARAMETERS | BUFFERS | SUBMODULES))
        });
        plain.push((name, attributes));
        Ok(())
    }

    /// The names of the buffers that the module declares to be no part of its state.
    fn non_persistent(&mut self, attributes: &[[Value; 2]]) -> Result<HashSet<String>> {
        let pickle = self.pickle;
        let set = self.field(attributes, NON_PERSISTENT).unwrap_or(Value::None);
        // Before protocol 4, a set is made from a list.
        let list = if let Some((_, &[list])) = pickle.invocation(set) { list } else { set };
        let mut names = HashSet::new();
        for &name in pickle.sequence(list).unwrap_or_default() {
            let name = pickle.text(name).unwrap_or_default();
            self.spend(name.len())?;
            names.insert(name.to_owned());
        }
        Ok(names)
    }

    /// Visits the `state` of an object if it is an optimizer's, and tells whether it is. The keys of
    /// its moments are the parameters themselves, which `state_dict()` numbers in the groups' order.
    pub fn optimizer(&mut self, state: Value, name: &Name) -> Result<bool> {
        let pickle = self.pickle;
        let attributes = self.entries_of(state)?;
        let groups =
            self.field(&attributes, "param_groups").and_then(|groups| pickle.sequence(groups));
        let (Some(groups), Some(moments)) = (groups, self.field(&attributes, "state")) else {
            return Ok(false);
        };
        let moments = self.entries_of(moments)?;
        if moments.is_empty() {
            return Ok(false);
        }
        let mut parameters = Vec::new();
        for &group in groups {
            let group = self.entries_of(group)?;
            let members = self.field(&group, "params").and_then(|list| pickle.sequence(list));
            let members = members.unwrap_or_default();
            self.spend(size_of_val(members))?;
            parameters.extend(members.iter().filter_map(|member| member.position()));
        }
        let numbers: HashMap<usize, i64> = parameters.into_iter().zip(0..).collect();
        let moments_name = self.child(name, Some("state"))?;
        for [key, value] in moments {
            let number = key.position().and_then(|position| numbers.get(&position));
            self.entry([number.map_or(key, |&number| Value::Int(number)), value], &moments_name)?;
        }
        for entry in attributes.into_iter().filter(|&[key, _]| pickle.text(key) != Some("state")) {
            self.entry(entry, name)?;
        }
        Ok(true)
    }
}
