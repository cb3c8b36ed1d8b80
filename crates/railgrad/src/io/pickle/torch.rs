//! The calls and persistent ids by which PyTorch's tensors and storages are pickled.

use super::graph::{Object, Pickle, Value};
use super::numpy::{self, Elements};
use super::wanted::{Flags, Origin, View};
use crate::backend::{DType, Error, Layout, Result, error};
use crate::io::elements::{self, NAMES};

/// Parameters and subclasses wrap a plain tensor, though never more often than this.
const MAX_WRAPPERS: usize = 4;

/// What a plain `pickle.dump` makes of a storage.
const EMBEDDED_STORAGE: &str = "torch.storage._load_from_bytes";

/// What a persistent id says.
pub(in crate::io) struct Storage<'a> {
    class: &'a str,
    pub key: &'a str,
    len: Value,
    /// Before PyTorch 0.4, a storage could be a part of another.
    offset: usize,
}

impl<'a> Storage<'a> {
    pub fn parse(pickle: &'a Pickle, value: Value) -> Option<Self> {
        let &Object::Persistent(id) = pickle.object(value)? else { return None };
        let &[_tag, class, key, _device, len, ref rest @ ..] = pickle.sequence(id)? else {
            return None;
        };
        let (offset, len) = match rest.first().and_then(|&part| pickle.sequence(part)) {
            Some(&[_key, offset, len]) => (offset.size()?, len),
            _ => (0, len),
        };
        Some(Self { class: pickle.global(class)?, key: pickle.text(key)?, len, offset })
    }

    /// The bytes of an element, also of those that a tensor cannot hold.
    pub fn element_size(&self) -> Result<u64> {
        Ok(match last_part(self.class) {
            "QInt32Storage" => 4,
            "QInt8Storage" | "QUInt8Storage" | "QUInt4x2Storage" | "QUInt2x4Storage" => 1,
            _ => dtype_named(self.class)?.size() as u64,
        })
    }

    fn view(&self, dtype: DType, layout: Layout) -> View {
        View {
            origin: Origin::Storage(self.key.to_owned()),
            dtype,
            layout,
            flags: Flags::default(),
        }
    }
}

fn last_part(global: &str) -> &str {
    global.rsplit('.').next().unwrap_or(global)
}

/// The dtype of a storage class such as `torch.FloatStorage`, or of a name such as `torch.uint16`.
fn dtype_named(global: &str) -> Result<DType> {
    let name = last_part(global);
    let name = if name == "UntypedStorage" { "ByteStorage" } else { name };
    let names = NAMES.iter().find(|names| names.pytorch == name);
    names
        .map(|names| names.dtype)
        .ok_or_else(|| error!(Unsupported, "a tensor cannot hold {global:.64}"))
}

/// What follows `_rebuild_` in the name of one of PyTorch's functions.
fn rebuilder(global: &str) -> Option<&str> {
    global.split_once("._rebuild_").filter(|_| global.starts_with("torch.")).map(|parts| parts.1)
}

fn is_embedded_storage(pickle: &Pickle, value: Value) -> bool {
    matches!(pickle.invocation(value), Some((EMBEDDED_STORAGE, _)))
}

/// Whether it is a tensor or a storage, of any kind.
pub(super) fn is_tensor(pickle: &Pickle, value: Value) -> bool {
    let callee = pickle.call(value).and_then(|call| pickle.global(call.callee));
    callee.and_then(rebuilder).is_some()
        || is_embedded_storage(pickle, value)
        || Storage::parse(pickle, value).is_some()
}

fn damaged() -> Error {
    error!(Format, "damaged: the pickle does not describe a tensor")
}

fn embedded() -> Error {
    error!(Unsupported, "its storage was pickled without `torch.save`")
}

/// The tensor that `value` stands for; a bare storage is a vector. The states that hold the
/// attributes of its wrappers are put in `states`, also if it cannot be read.
pub(super) fn parse(pickle: &Pickle, value: Value, states: &mut Vec<Value>) -> Result<View> {
    if let Some(storage) = Storage::parse(pickle, value) {
        let layout = Layout::contiguous(&[storage.len.size().ok_or_else(damaged)?])?;
        return Ok(storage.view(dtype_named(storage.class)?, layout.shifted(storage.offset)));
    }
    if is_embedded_storage(pickle, value) {
        return Err(embedded());
    }
    let (mut callee, mut arguments) = pickle.invocation(value).ok_or_else(damaged)?;
    for _ in 0..MAX_WRAPPERS {
        let function = rebuilder(callee).ok_or_else(damaged)?;
        let inner = match (function, arguments) {
            ("from_type" | "from_type_v2", &[inner, _class, arguments, ref state @ ..]) => {
                states.extend(state.first());
                pickle.global(inner).zip(pickle.sequence(arguments))
            }
            ("parameter_with_state", &[inner, _requires_grad, _hooks, state]) => {
                states.push(state);
                pickle.invocation(inner)
            }
            ("parameter" | "device_tensor_from_cpu_tensor", &[inner, ..]) => {
                pickle.invocation(inner)
            }
            ("device_tensor_from_numpy", &[array, ..]) => {
                let (Elements::Numbers(view), _) = numpy::parse(pickle, array)? else { break };
                return Ok(view);
            }
            ("tensor" | "tensor_v2" | "tensor_v3", _) => return dense(pickle, function, arguments),
            _ => {
                let kind = function.replace("qtensor", "quantized tensor").replace('_', " ");
                return Err(error!(
                    Unsupported,
                    "only dense tensors can be read, not a {kind:.64}"
                ));
            }
        };
        (callee, arguments) = inner.ok_or_else(damaged)?;
    }
    Err(damaged())
}

fn dense(pickle: &Pickle, function: &str, arguments: &[Value]) -> Result<View> {
    let &[storage, offset, dims, strides, ..] = arguments else { return Err(damaged()) };
    if is_embedded_storage(pickle, storage) {
        return Err(embedded());
    }
    let storage = Storage::parse(pickle, storage).ok_or_else(damaged)?;
    // After `requires_grad` and the hooks come the dtype, in version 3, and the flags.
    let (dtype, flags) = match (function, arguments.get(6..).unwrap_or_default()) {
        ("tensor_v3", [dtype, flags @ ..]) => (pickle.global(*dtype).ok_or_else(damaged)?, flags),
        (_, flags) => (storage.class, flags),
    };
    let dtype = dtype_named(dtype)?;
    let flags = flags.first().map_or(Ok(Flags::default()), |&flags| parse_flags(pickle, flags))?;
    let offset = offset.size().and_then(|offset| offset.checked_add(storage.offset));
    let dims = pickle.sizes(dims).ok_or_else(damaged)?;
    let strides = pickle.sizes(strides).ok_or_else(damaged)?;
    elements::count(&dims)?;
    let layout = Layout::new(dims, strides, offset.ok_or_else(damaged)?);
    Ok(View { flags, ..storage.view(dtype, layout.map_err(|_| damaged())?) })
}

fn parse_flags(pickle: &Pickle, dict: Value) -> Result<Flags> {
    let mut flags = Flags::default();
    for &[key, value] in pickle.dict(dict).unwrap_or_default() {
        let is_set = matches!(value, Value::Bool(true) | Value::Int(1));
        match pickle.text(key).ok_or_else(damaged)? {
            "conj" => flags.is_conjugated = is_set,
            "neg" => flags.is_negated = is_set,
            other => return Err(error!(Unsupported, "it has the unknown flag `{other:.64}`")),
        }
    }
    Ok(flags)
}
