//! Matching named tensors to a module, so that it takes all of them or none.

use super::cell::{Cell, Handle, check_untracked};
use super::param::Saving;
use super::visit::{Member, walk};
use super::{Buffer, Module, names, write_all};
use crate::backend::dtype::{is_integral, real_of};
use crate::backend::ensure;
use crate::{CloseOptions, DType, Error, ErrorKind, Result, Shape, StateDict, Tensor};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

/// How many keys of each kind an error spells out: enough to see the pattern, on one screen.
const LISTED_KEYS: usize = 24;

/// The options of [`Module::load_state_dict_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct LoadOptions {
    strict: bool,
    exact: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { strict: true, exact: false }
    }
}

impl LoadOptions {
    /// PyTorch's default: strict.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a missing or unexpected key is an error. A wrong shape always is.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Refuses to round a value.
    #[cfg(feature = "io")]
    pub(crate) fn exact(self) -> Self {
        Self { exact: true, ..self }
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

/// A cell that belongs in a state dict.
pub(super) struct Saved {
    pub cell: Handle<Cell>,
    is_optional: bool,
}

/// The cells that a state dict of `module` holds, under all of their names.
pub(super) fn cells(module: &(impl Module + ?Sized)) -> Result<BTreeMap<String, Saved>> {
    let mut cells = BTreeMap::new();
    let mut repeated = Vec::new();
    walk(module, |name, member| {
        let Some(cell) = member.saved() else { return };
        let is_optional = matches!(member, Member::Buffer(Buffer { saving: Saving::Optional, .. }));
        let other = cells.insert(name.to_owned(), Saved { cell: cell.clone(), is_optional });
        if other.is_some_and(|other| other.cell.id() != cell.id()) {
            repeated.push(name.to_owned());
        }
    });
    ensure!(repeated.is_empty(), Value, "the module gives several tensors the names {repeated:?}");
    Ok(cells)
}

/// A load that can no longer fail.
#[must_use]
pub(crate) struct Staged {
    cells: Vec<Handle<Cell>>,
    values: Vec<Tensor>,
    /// The cells that stay quantised, which are not among the others.
    #[cfg(feature = "quant")]
    quantized: Vec<(Handle<Cell>, super::quantized_weight::QuantizedWeight)>,
    unmatched: Unmatched,
}

impl Staged {
    pub fn commit(self) -> Unmatched {
        #[cfg(feature = "quant")]
        for (cell, weight) in self.quantized {
            cell.hold_quantized(weight);
        }
        let mut guards = write_all(self.cells.iter().map(|cell| &**cell));
        for ((cell, guard), value) in self.cells.iter().zip(&mut guards).zip(self.values) {
            cell.follow(&value);
            **guard = value;
        }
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
    let state = &*with_current_names(state, &cells);
    let mut sources = HashMap::new();
    let [mut misshapen, mut conflicting, mut tracked, mut unfit] = [const { Vec::new() }; 4];
    for (name, Saved { cell, .. }) in &cells {
        let Some(given) = state.get(name) else { continue };
        let (first, _, earlier) = *sources.entry(cell.id()).or_insert((name, cell, given));
        let own = Shape::new(&cell.signature().dims[..]);
        let dtype = cell.dtype_for(given.dtype());
        if given.dims() != own.dims() {
            misshapen.push(format!("{name} is {} but should be {own}", given.shape()));
        } else if first != name && !same_values(earlier, given) {
            conflicting.push(format!("{first} and {name}"));
        } else if check_untracked(given).is_err() {
            tracked.push(name.clone());
        } else if !survives_cast(&given.detach(), dtype, options.exact) {
            unfit.push(format!("{name} from {} to {dtype}", given.dtype()));
        }
    }
    let is_missing = |saved: &Saved| !saved.is_optional && !sources.contains_key(&saved.cell.id());
    let missing = cells.iter().filter(|(_, saved)| is_missing(saved));
    let unmatched = Unmatched {
        missing: missing.map(|(name, _)| name.clone()).collect(),
        unexpected: state.keys().filter(|name| !cells.contains_key(*name)).cloned().collect(),
    };
    let faults = [
        ("missing keys", &unmatched.missing, options.strict),
        ("unexpected keys", &unmatched.unexpected, options.strict),
        ("wrong shapes", &misshapen, true),
        ("tied weights with different values", &conflicting, true),
        ("tracked results of ops, whose graph would be cut (`detach` them)", &tracked, true),
        ("values that a cast would lose", &unfit, true),
    ];
    let faults = faults.iter().filter(|(_, keys, counts)| *counts && !keys.is_empty());
    let faults: Vec<_> = faults.map(|(what, keys, _)| format!("{what}: {}", list(keys))).collect();
    if !faults.is_empty() {
        let kind = if misshapen.is_empty() { ErrorKind::Value } else { ErrorKind::Shape };
        return Err(Error::new(kind, faults.join("; ")));
    }
    let mut staged = Staged {
        cells: Vec::new(),
        values: Vec::new(),
        #[cfg(feature = "quant")]
        quantized: Vec::new(),
        unmatched,
    };
    for &(_, cell, given) in sources.values() {
        #[cfg(feature = "quant")]
        if let Some(weight) = cell.quantized().and_then(|weight| weight.holding(given)) {
            staged.quantized.push((cell.clone(), weight));
            continue;
        }
        staged.values.push(cell.conform_as(given, cell.dtype_for(given.dtype()))?);
        staged.cells.push(cell.clone());
    }
    Ok(staged)
}

/// The `state`, with the parts of a weight norm renamed if they have PyTorch's older names.
fn with_current_names<'a>(
    state: &'a StateDict,
    cells: &BTreeMap<String, Saved>,
) -> Cow<'a, StateDict> {
    let mut renamed = Cow::Borrowed(state);
    for old in state.keys().filter(|name| !cells.contains_key(*name)) {
        for (suffix, part) in [("_g", "original0"), ("_v", "original1")] {
            let Some((layer, own)) = old.strip_suffix(suffix).map(names::split) else { continue };
            let new = names::join(layer, &format!("parametrizations.{own}.{part}"));
            if cells.contains_key(&new) && !state.contains_key(&new) {
                renamed.to_mut().remove(old);
                renamed.to_mut().insert(new, state[old].clone());
            }
        }
    }
    renamed
}

/// Whether `x` keeps its values as `dtype`. Unless they must be `exact`, a float may be rounded, but
/// not to an infinity.
fn survives_cast(x: &Tensor, dtype: DType, exact: bool) -> bool {
    let widens = x.dtype().is_float() && dtype.is_float() && x.dtype().size() < dtype.size();
    if x.dtype() == dtype || widens {
        return true;
    }
    if x.dtype().is_complex() != dtype.is_complex() {
        return dtype.is_complex() && survives_cast(x, real_of(dtype), exact);
    }
    let cast = x.to_dtype(dtype);
    if !is_integral(dtype) && !exact {
        cast.isfinite().equal(&x.isfinite())
    } else {
        same_values(&cast.to_dtype(x.dtype()), x)
    }
}

pub(super) fn same_values(a: &Tensor, b: &Tensor) -> bool {
    let exactly = CloseOptions::new().rtol(0.0).atol(0.0).equal_nan(true);
    a.dims() == b.dims()
        && a.dtype() == b.dtype()
        && if is_integral(a.dtype()) { a.equal(b) } else { a.allclose_with(b, exactly) }
}

fn list(keys: &[String]) -> String {
    match keys.split_at_checked(LISTED_KEYS) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => keys.join(", "),
    }
}
