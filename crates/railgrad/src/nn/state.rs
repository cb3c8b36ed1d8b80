//! Matching named tensors to a module, so that it takes all of them or none.

use super::Module;
use super::cell::{Cell, Handle};
use super::visit::walk;
use crate::backend::ensure;
use crate::{CloseOptions, Error, ErrorKind, Result, StateDict, Tensor};
use std::collections::{BTreeMap, HashMap};

/// How many keys of each kind an error spells out: enough to see the pattern, on one screen.
const LISTED_KEYS: usize = 24;

/// The options of [`Module::load_state_dict_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct LoadOptions {
    strict: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { strict: true }
    }
}

impl LoadOptions {
    /// PyTorch's default: strict.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a missing or unexpected key is an error. A wrong shape always is.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict }
    }
}

/// The keys that a load which was not strict passed over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmatched {
    /// The module has these, and kept their values.
    pub missing: Vec<String>,
    /// The module does not have these.
    pub unexpected: Vec<String>,
}

/// The cells that a state dict of `module` holds, under all of their names.
pub(super) fn cells(module: &(impl Module + ?Sized)) -> Result<BTreeMap<String, Handle<Cell>>> {
    let (mut cells, mut repeated) = (BTreeMap::new(), Vec::new());
    walk(module, |name, member| {
        if let Some(cell) = member.saved()
            && let Some(other) = cells.insert(name.to_owned(), cell.clone())
            && other.id() != cell.id()
        {
            repeated.push(name.to_owned());
        }
    });
    ensure!(repeated.is_empty(), Value, "the module gives several tensors the names {repeated:?}");
    Ok(cells)
}

/// A load that can no longer fail.
#[must_use]
pub(crate) struct Staged {
    values: Vec<(Handle<Cell>, Tensor)>,
    unmatched: Unmatched,
}

impl Staged {
    pub fn commit(self) -> Unmatched {
        self.values.into_iter().for_each(|(cell, value)| *cell.write() = value);
        self.unmatched
    }
}

/// Checks `state` against `module` and casts it, without changing anything.
pub(crate) fn stage(
    module: &(impl Module + ?Sized),
    state: &StateDict,
    options: LoadOptions,
) -> Result<Staged> {
    let cells = cells(module)?;
    let (mut sources, mut misshapen, mut conflicting) = (HashMap::new(), Vec::new(), Vec::new());
    for (name, cell) in &cells {
        let Some(given) = state.get(name) else { continue };
        let (first, _, earlier) = *sources.entry(cell.id()).or_insert((name, cell, given));
        let own = cell.value();
        if given.dims() != own.dims() {
            misshapen.push(format!("{name} is {} but should be {}", given.shape(), own.shape()));
        } else if first != name && !same_values(earlier, given) {
            conflicting.push(format!("{first} and {name}"));
        }
    }
    let missing = cells.iter().filter(|(_, cell)| !sources.contains_key(&cell.id()));
    let unmatched = Unmatched {
        missing: missing.map(|(name, _)| name.clone()).collect(),
        unexpected: state.keys().filter(|name| !cells.contains_key(*name)).cloned().collect(),
    };
    let faults = [
        ("missing keys", &unmatched.missing, options.strict),
        ("unexpected keys", &unmatched.unexpected, options.strict),
        ("wrong shapes", &misshapen, true),
        ("tied weights with different values", &conflicting, true),
    ];
    let faults = faults.iter().filter(|(_, keys, counts)| *counts && !keys.is_empty());
    let faults: Vec<_> = faults.map(|(what, keys, _)| format!("{what}: {}", list(keys))).collect();
    if !faults.is_empty() {
        let kind = if misshapen.is_empty() { ErrorKind::Value } else { ErrorKind::Shape };
        return Err(Error::new(kind, faults.join("; ")));
    }
    let values = sources.values().map(|&(_, cell, given)| Ok((cell.clone(), cell.conform(given)?)));
    Ok(Staged { values: values.collect::<Result<_>>()?, unmatched })
}

fn same_values(a: &Tensor, b: &Tensor) -> bool {
    let exactly = CloseOptions::new().rtol(0.0).atol(0.0).equal_nan(true);
    a.dims() == b.dims()
        && a.dtype() == b.dtype()
        && if a.dtype().is_float() { a.allclose_with(b, exactly) } else { a.equal(b) }
}

fn list(keys: &[String]) -> String {
    match keys.split_at_checked(LISTED_KEYS) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => keys.join(", "),
    }
}
