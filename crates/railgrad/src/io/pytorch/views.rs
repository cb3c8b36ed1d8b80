//! Finding the tensors in a pickle: their names, their storages and where they lie in them.

use super::pickle::{Budget, Call, Object, Pickle, Value};
use crate::backend::{DType, Layout, Result, Sizes, ensure, error};
use crate::io::elements::{self, MAX_RANK, NAMES, about};
use std::collections::BTreeMap;
use std::ops::Range;

const MAX_DEPTH: usize = 64;

/// A tensor without its elements.
pub(super) struct View {
    /// Of its storage.
    pub key: String,
    pub dtype: DType,
    pub layout: Layout,
}

impl View {
    /// From its first position in the storage to just past its last, unless it is empty.
    pub fn span(&self) -> Result<Option<Range<usize>>> {
        let layout = &self.layout;
        ensure!(layout.fits(usize::MAX), Format, "damaged: its strides or its offset overflow");
        let last = layout.numel().checked_sub(1);
        Ok(last.map(|last| layout.offset()..layout.nth_position(last) + 1))
    }
}

/// What a persistent id says.
pub(super) struct Storage<'a> {
    pub class: &'a str,
    pub key: &'a str,
    /// Before PyTorch 0.4, a storage could be a part of another.
    offset: usize,
}

impl<'a> Storage<'a> {
    pub fn parse(pickle: &'a Pickle, id: Value) -> Option<Self> {
        let [_tag, class, key, _device, _len, rest @ ..] = pickle.sequence(id)? else {
            return None;
        };
        let offset = match rest.first().and_then(|&part| pickle.sequence(part)) {
            Some(&[_key, offset, _len]) => size(offset)?,
            _ => 0,
        };
        Some(Self { class: pickle.global(*class)?, key: pickle.text(*key)?, offset })
    }
}

/// The dtype of a storage class such as `torch.FloatStorage`, or of a name such as `torch.uint16`.
pub(super) fn dtype_named(global: &str) -> Result<DType> {
    let name = global.rsplit('.').next().unwrap_or(global);
    let name = if name == "UntypedStorage" { "ByteStorage" } else { name };
    let names = NAMES.iter().find(|names| names.pytorch == name);
    names
        .map(|names| names.dtype)
        .ok_or_else(|| error!(Unsupported, "a tensor cannot hold {global:.64}"))
}

fn size(value: Value) -> Option<usize> {
    if let Value::Int(number) = value { number.try_into().ok() } else { None }
}

/// Each tensor by its dotted name, or the root by `bare_name` if it is one.
pub(super) fn find(pickle: &Pickle, bare_name: &str) -> Result<BTreeMap<String, View>> {
    let mut walk = Walk {
        pickle,
        bare_name,
        views: BTreeMap::new(),
        ancestors: Vec::new(),
        skipped: None,
        budget: Budget::new(),
    };
    walk.visit(pickle.root, "")?;
    match walk.skipped {
        Some(callee) if walk.views.is_empty() => Err(error!(
            Unsupported,
            "it holds no tensors, but a pickled call of `{callee:.200}`, which is never executed; \
             save a dict of tensors, such as a `state_dict()`"
        )),
        _ => Ok(walk.views),
    }
}

struct Walk<'a> {
    pickle: &'a Pickle,
    bare_name: &'a str,
    views: BTreeMap<String, View>,
    ancestors: Vec<Value>,
    /// The first callee whose result was passed over.
    skipped: Option<&'a str>,
    /// A small pickle can name one container many times in each of many others.
    budget: Budget,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, value: Value, name: &str) -> Result<()> {
        if self.ancestors.contains(&value) {
            return Ok(());
        }
        let depth = self.ancestors.len();
        ensure!(
            depth <= MAX_DEPTH,
            Unsupported,
            "the pickle is nested too deep: the limit is {MAX_DEPTH}"
        );
        self.ancestors.push(value);
        match self.pickle.object(value) {
            Some(Object::Sequence(items)) => self.items(items, name)?,
            Some(Object::Dict(entries)) => self.entries(entries.as_chunks().0, name)?,
            Some(Object::Call(call)) => self.call(call, name)?,
            _ => {}
        }
        self.ancestors.pop();
        Ok(())
    }

    /// A key that is neither text nor an integer goes by its position.
    fn child(&mut self, parent: &str, position: usize, [key, value]: [Value; 2]) -> Result<()> {
        if matches!(self.pickle.object(value), None | Some(Object::Text(_))) {
            return self.budget.spend(0);
        }
        let dot = if parent.is_empty() { "" } else { "." };
        let name = match (key, self.pickle.text(key)) {
            (_, Some(key)) => format!("{parent}{dot}{key}"),
            (Value::Int(key), _) => format!("{parent}{dot}{key}"),
            _ => format!("{parent}{dot}{position}"),
        };
        self.budget.spend(size_of::<View>() + name.len())?;
        self.visit(value, &name)
    }

    fn items(&mut self, items: &[Value], name: &str) -> Result<()> {
        items
            .iter()
            .enumerate()
            .try_for_each(|(at, &item)| self.child(name, at, [Value::Other, item]))
    }

    fn entries(&mut self, entries: &[[Value; 2]], name: &str) -> Result<()> {
        entries.iter().enumerate().try_for_each(|(at, &entry)| self.child(name, at, entry))
    }

    fn call(&mut self, call: &Call, name: &str) -> Result<()> {
        let pickle = self.pickle;
        let callee = pickle.global(call.callee).unwrap_or("an unnamed function");
        let own_name = if self.ancestors.len() == 1 { self.bare_name } else { name };
        if callee.starts_with("torch.") && callee.contains("._rebuild_") {
            let view = rebuild(pickle, call).map_err(about(own_name))?;
            self.budget.spend(view.key.len() + 2 * size_of_val(view.layout.dims()))?;
            let is_new = self.views.insert(own_name.to_owned(), view).is_none();
            ensure!(is_new, Unsupported, "two tensors would both be called `{own_name}`");
            return Ok(());
        }
        for &[key, _] in pickle.entries(call.state) {
            self.budget.spend(0)?;
            ensure!(
                pickle.text(key) != Some("_parameters"),
                Unsupported,
                "`{own_name}` is a whole pickled model (`{callee:.200}`), which only Python can \
                 load; save its `state_dict()` instead"
            );
        }
        if callee != "collections.OrderedDict" {
            self.skipped.get_or_insert(callee);
        } else if let Some(&[pairs]) = pickle.sequence(call.arguments) {
            // Python 2 passed the entries as an argument.
            for (at, &pair) in pickle.sequence(pairs).unwrap_or_default().iter().enumerate() {
                let entry = pickle.sequence(pair).and_then(<[Value]>::first_chunk);
                self.child(name, at, entry.copied().unwrap_or([Value::Other; 2]))?;
            }
        }
        self.entries(call.entries.as_chunks().0, name)?;
        self.items(&call.items, name)
    }
}

/// The tensor that one of PyTorch's `_rebuild_*` functions would make.
fn rebuild(pickle: &Pickle, call: &Call) -> Result<View> {
    let damaged = || error!(Format, "damaged: the pickle does not describe a tensor");
    let (mut callee, mut arguments) = (call.callee, call.arguments);
    // Parameters and subclasses wrap a plain tensor, though never many times over.
    for _ in 0..4 {
        let function = pickle.global(callee).and_then(|name| name.split_once("._rebuild_"));
        let function = function.ok_or_else(damaged)?.1;
        (callee, arguments) = match (function, pickle.sequence(arguments).ok_or_else(damaged)?) {
            ("from_type" | "from_type_v2", &[inner, _class, arguments, ..]) => (inner, arguments),
            (
                "parameter" | "parameter_with_state" | "device_tensor_from_cpu_tensor",
                &[inner, ..],
            ) => {
                let Some(Object::Call(inner)) = pickle.object(inner) else { break };
                (inner.callee, inner.arguments)
            }
            ("tensor" | "tensor_v2" | "tensor_v3", all @ &[storage, offset, dims, strides, ..]) => {
                let Some(&Object::Persistent(id)) = pickle.object(storage) else { break };
                let storage = Storage::parse(pickle, id).ok_or_else(damaged)?;
                // After `requires_grad` and the hooks come the dtype, in version 3, and the flags.
                let (dtype, flags) = match (function, all.get(6..).unwrap_or_default()) {
                    ("tensor_v3", [dtype, flags @ ..]) => {
                        (pickle.global(*dtype).ok_or_else(damaged)?, flags)
                    }
                    (_, flags) => (storage.class, flags),
                };
                let dtype = dtype_named(dtype)?;
                let is_plain = flags.first().is_none_or(|&flags| pickle.entries(flags).is_empty());
                ensure!(
                    is_plain,
                    Unsupported,
                    "it is a lazily negated view; save `resolve_neg()` of it"
                );
                let offset = size(offset).and_then(|offset| offset.checked_add(storage.offset));
                let [dims, strides] =
                    [dims, strides].map(|list| sizes(pickle, list).ok_or_else(damaged));
                let dims = dims?;
                elements::count(&dims)?;
                let layout = Layout::new(dims, strides?, offset.ok_or_else(damaged)?);
                return Ok(View {
                    key: storage.key.to_owned(),
                    dtype,
                    layout: layout.map_err(|_| damaged())?,
                });
            }
            _ => {
                let kind = function.replace("qtensor", "quantized tensor").replace('_', " ");
                return Err(error!(
                    Unsupported,
                    "only dense tensors can be read, not a {kind:.64}"
                ));
            }
        };
    }
    Err(damaged())
}

fn sizes(pickle: &Pickle, list: Value) -> Option<Sizes> {
    pickle
        .sequence(list)
        .filter(|list| list.len() <= MAX_RANK)?
        .iter()
        .map(|&item| size(item))
        .collect()
}
