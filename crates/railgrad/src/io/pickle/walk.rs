//! Finding every tensor and numeric array in a pickle, and giving each its dotted name.
//!
//! Only objects that lead to one are entered, so whatever else the file holds costs nothing. A shared
//! container is entered under each of its names. Objects that refer to each other in a cycle are
//! entered once for each way into it: as in Tarjan's algorithm, they stay open until the first is left.

use super::graph::{Call, Object, Pickle, Value};
use super::numpy::{self, Elements};
use super::wanted::{Origin, View, Wanted};
use super::{keys, torch};
use crate::backend::{Result, error};
use crate::io::selection::{Selection, collision, refusal};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::replace;

/// An object takes two levels: itself and its attributes.
const MAX_DEPTH: usize = 128;

/// The place of a value in a file.
#[derive(Clone)]
pub(in crate::io) struct Name {
    text: String,
    /// False where the text only serves a tensor that is the whole file.
    is_prefix: bool,
    /// False below a key that could not be decoded, for which the text has `?`.
    is_decoded: bool,
}

impl Name {
    /// For a whole file, which goes by `text` if it is a tensor.
    pub fn root(text: &str) -> Self {
        Self { is_prefix: false, ..Self::entry(text) }
    }

    /// For an entry of a file, whose name starts those of all that it holds.
    pub fn entry(text: &str) -> Self {
        Self { text: text.to_owned(), is_prefix: true, is_decoded: true }
    }
}

/// The picked tensors, of which the arrays that the graph holds are read. `None` if the pickle has
/// no tensors, picked or not.
pub(in crate::io) fn find(
    pickle: &Pickle,
    name: &Name,
    selection: &mut Selection,
) -> Result<Option<Wanted>> {
    selection.tally.names.allow_names_of(pickle);
    let is_goal = |value| torch::is_tensor(pickle, value) || numpy::is_array(pickle, value);
    let mut walk = Walk {
        pickle,
        selection,
        leads_to_tensor: pickle.reaching(is_goal),
        views: BTreeMap::new(),
        has_tensors: false,
        open: Vec::new(),
        open_at: HashMap::new(),
        low_link: 0,
        depth: 0,
        registered: HashSet::new(),
        skips_registered: false,
    };
    if !name.is_prefix {
        walk.refuse_whole_model()?;
    }
    walk.visit(pickle.root, name)?;
    if !walk.has_tensors {
        return Ok(None);
    }
    let views = walk.views.into_iter().map(|(name, (_, view))| (name, view)).collect();
    let mut wanted = Wanted::new(views, &mut selection.tally)?;
    wanted.read_kept(pickle)?;
    Ok(Some(wanted))
}

pub(super) struct Walk<'a, 'b> {
    pub pickle: &'a Pickle,
    selection: &'a mut Selection<'b>,
    leads_to_tensor: Vec<bool>,
    /// With the object that each came from.
    views: BTreeMap<String, (Value, View)>,
    has_tensors: bool,
    /// The objects being visited, and those in a cycle with one of them.
    open: Vec<usize>,
    open_at: HashMap<usize, usize>,
    /// The first of `open` that the current visit has come back to.
    low_link: usize,
    depth: usize,
    /// The parameters, buffers and submodules of the modules so far.
    pub registered: HashSet<usize>,
    /// Set among a module's plain attributes, where those would only get a second name.
    pub skips_registered: bool,
}

impl<'a> Walk<'a, '_> {
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.selection.tally.names.spend(bytes)
    }

    pub fn is_worth_visiting(&self, value: Value) -> bool {
        value.position().is_some_and(|position| {
            self.leads_to_tensor[position]
                && !(self.skips_registered && self.registered.contains(&position))
        })
    }

    /// The keys and values of a dict of any class.
    pub fn entries_of(&mut self, dict: Value) -> Result<Vec<[Value; 2]>> {
        let entries = self.pickle.entries(dict);
        self.spend(size_of_val(&entries[..]))?;
        Ok(entries)
    }

    pub fn child(&mut self, parent: &Name, key: Option<&str>) -> Result<Name> {
        let part = key.unwrap_or("?");
        let text = if parent.is_prefix { format!("{}.{part}", parent.text) } else { part.into() };
        self.spend(size_of::<View>() + text.len())?;
        Ok(Name { text, is_prefix: true, is_decoded: parent.is_decoded && key.is_some() })
    }

    pub fn keyed_child(&mut self, parent: &Name, key: Value) -> Result<Name> {
        if self.pickle.text(key).is_none() && key.position().is_some() {
            self.spend(keys::MAX_LEN)?;
        }
        self.child(parent, keys::decode(self.pickle, key).as_deref())
    }

    /// Runs `step` one level deeper.
    pub fn descend(
        &mut self,
        name: &Name,
        step: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.depth == MAX_DEPTH {
            let cause = error!(Unsupported, "it is nested too deep: the limit is {MAX_DEPTH}");
            return self.record(Value::Other, name, Err(cause));
        }
        self.depth += 1;
        step(self)?;
        self.depth -= 1;
        Ok(())
    }

    pub fn visit(&mut self, value: Value, name: &Name) -> Result<()> {
        self.spend(0)?;
        let pickle = self.pickle;
        if !self.is_worth_visiting(value) {
            Ok(())
        } else if torch::is_tensor(pickle, value) {
            self.tensor(value, name)
        } else if numpy::is_array(pickle, value) {
            self.array(value, name)
        } else {
            self.enter(value, name, |walk| match pickle.object(value) {
                Some(Object::Call(call)) => walk.object(value, call, name),
                Some(Object::Dict(entries)) => walk.entries(entries.as_chunks().0, name),
                _ => walk.items(pickle.sequence(value).unwrap_or_default(), name),
            })
        }
    }

    /// Runs `step` for the contents of `container`, unless it is open.
    fn enter(
        &mut self,
        container: Value,
        name: &Name,
        step: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let Some(position) = container.position() else { return Ok(()) };
        if let Some(&at) = self.open_at.get(&position) {
            self.low_link = self.low_link.min(at);
            return Ok(());
        }
        let at = self.open.len();
        self.open.push(position);
        self.open_at.insert(position, at);
        let outer_link = replace(&mut self.low_link, at);
        self.descend(name, step)?;
        if self.low_link == at {
            for closed in self.open.drain(at..) {
                self.open_at.remove(&closed);
            }
        }
        self.low_link = self.low_link.min(outer_link);
        Ok(())
    }

    fn items(&mut self, items: &[Value], name: &Name) -> Result<()> {
        let mut items = items.iter().enumerate();
        items.try_for_each(|(at, &item)| self.entry([Value::Int(at as i64), item], name))
    }

    pub fn entries(&mut self, entries: &[[Value; 2]], name: &Name) -> Result<()> {
        entries.iter().try_for_each(|&entry| self.entry(entry, name))
    }

    pub fn entry(&mut self, [key, value]: [Value; 2], parent: &Name) -> Result<()> {
        self.spend(0)?;
        if self.is_worth_visiting(value) {
            let name = self.keyed_child(parent, key)?;
            self.visit(value, &name)?;
        }
        if self.is_worth_visiting(key) {
            let name = self.child(parent, None)?;
            self.visit(key, &name)?;
        }
        Ok(())
    }

    /// An object of any class: what it is made from, its attributes, and its entries or items.
    fn object(&mut self, value: Value, call: &Call, name: &Name) -> Result<()> {
        self.visit(call.callee, name)?;
        self.arguments(value, call, name)?;
        self.visit(call.keywords, name)?;
        if !self.module(value, name)? && !self.optimizer(call.state, name)? {
            self.state(call.state, name)?;
        }
        let entries = self.entries_of(value)?;
        self.entries(&entries, name)?;
        self.items(&call.items, name)
    }

    /// Arguments go by their positions, unless they are the contents of a collection.
    fn arguments(&mut self, value: Value, call: &Call, name: &Name) -> Result<()> {
        let pickle = self.pickle;
        let is_contents = |argument| match pickle.object(argument) {
            Some(Object::Tuple(_)) => true,
            Some(Object::List(_) | Object::Dict(_)) => !call.is_new,
            _ => false,
        };
        let contents = match pickle.invocation(value) {
            Some(("collections.OrderedDict", &[pairs])) if pickle.sequence(pairs).is_some() => {
                return Ok(());
            }
            Some((
                "copyreg._reconstructor" | "copy_reg._reconstructor",
                &[_class, _base, contents],
            )) => contents,
            Some((class, &[fields, _])) if class.starts_with("torch.return_types.") => fields,
            Some((_, &[contents])) if is_contents(contents) => contents,
            _ => call.arguments,
        };
        self.visit(contents, name)
    }

    fn state(&mut self, state: Value, name: &Name) -> Result<()> {
        let pickle = self.pickle;
        match pickle.sequence(state) {
            Some(&[attributes, slots])
                if (attributes == Value::None || pickle.dict(attributes).is_some())
                    && pickle.dict(slots).is_some()
                    && matches!(pickle.object(state), Some(Object::Tuple(_))) =>
            {
                self.visit(attributes, name)?;
                self.visit(slots, name)
            }
            _ => self.visit(state, name),
        }
    }

    fn tensor(&mut self, value: Value, name: &Name) -> Result<()> {
        let mut states = Vec::from_iter(self.pickle.call(value).map(|call| call.state));
        self.record(value, name, torch::parse(self.pickle, value, &mut states))?;
        self.attributes(value, &states, name)
    }

    /// What a subclass keeps beside the elements.
    fn attributes(&mut self, owner: Value, states: &[Value], name: &Name) -> Result<()> {
        self.spend(size_of_val(states))?;
        if !states.iter().any(|&state| self.is_worth_visiting(state)) {
            return Ok(());
        }
        self.spend(name.text.len())?;
        let name = &Name { is_prefix: true, ..name.clone() };
        self.enter(owner, name, |walk| states.iter().try_for_each(|&state| walk.state(state, name)))
    }

    fn array(&mut self, value: Value, name: &Name) -> Result<()> {
        let (elements, added) = match numpy::parse(self.pickle, value) {
            Ok(parsed) => parsed,
            Err(cause) => return self.record(value, name, Err(cause)),
        };
        match elements {
            Elements::Numbers(view) => self.record(value, name, Ok(view))?,
            Elements::Masked { data, mask } => {
                for (part, view) in [("data", data), ("mask", mask)] {
                    let name = self.child(name, Some(part))?;
                    self.record(value, &name, Ok(view))?;
                }
            }
            Elements::Objects { dims, items } => {
                self.enter(value, name, |walk| walk.grid(&dims, items, name))?;
            }
            Elements::Labels => {}
        }
        self.attributes(value, added, name)
    }

    /// The items of an array of objects, each under its index.
    fn grid(&mut self, dims: &[usize], items: &[Value], name: &Name) -> Result<()> {
        match dims {
            _ if items.is_empty() => Ok(()),
            [] => self.visit(items[0], name),
            [_] => self.items(items, name),
            [rows, inner @ ..] => {
                items.chunks(items.len() / rows).enumerate().try_for_each(|(at, row)| {
                    let name = self.child(name, Some(&at.to_string()))?;
                    self.descend(&name, |walk| walk.grid(inner, row, &name))
                })
            }
        }
    }

    /// Keeps a tensor, or refuses it, if it is picked.
    fn record(&mut self, source: Value, name: &Name, view: Result<View>) -> Result<()> {
        let Name { text, is_decoded, .. } = name;
        self.has_tensors = true;
        self.spend(text.len())?;
        if let Ok(View { origin, layout, .. }) = &view {
            let key_len = if let Origin::Storage(key) = origin { key.len() } else { 0 };
            self.spend(key_len + 2 * size_of_val(layout.dims()))?;
        }
        if !self.selection.picks(text) {
            return Ok(());
        }
        if !is_decoded {
            let cause = error!(
                Unsupported,
                "the key at `?` is no text, number or tuple, and gives no name"
            );
            return Err(refusal(text, cause));
        }
        let view = view.map_err(|cause| refusal(text, cause))?;
        match self.views.insert(text.clone(), (source, view)) {
            // Some dicts keep each entry as an attribute too.
            Some((earlier, _)) if earlier != source => Err(collision(text)),
            _ => Ok(()),
        }
    }
}
