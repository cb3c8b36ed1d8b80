//! The calls by which NumPy's arrays, and those of Python's `array`, are pickled.

use super::graph::{Pickle, Value};
use super::payload::Payload;
use super::wanted::{Encoding, Flags, Origin, View};
use crate::backend::bytes::ByteOrder;
use crate::backend::{DType, Error, Layout, Result, Sizes, error};
use crate::io::npy::{self, Content};

/// NumPy's names for the machine formats of `array`, by their numbers. Higher ones are text.
const MACHINE_FORMATS: [&str; 18] = [
    "u1", "i1", "<u2", ">u2", "<i2", ">i2", "<u4", ">u4", "<i4", ">i4", "<u8", ">u8", "<i8", ">i8",
    "<f4", ">f4", "<f8", ">f8",
];

/// What an array holds.
pub(super) enum Elements<'a> {
    Numbers(View),
    Masked {
        data: View,
        mask: View,
    },
    /// In row-major order.
    Objects {
        dims: Sizes,
        items: &'a [Value],
    },
    /// Text or dates.
    Labels,
}

/// The last part of the name of one of NumPy's functions, whose modules differ between its versions.
pub(super) fn function(global: &str) -> Option<&str> {
    global.strip_prefix("numpy.")?.rsplit('.').next()
}

/// How an array is pickled.
enum Form<'a> {
    /// As the state of an empty array.
    State(Value),
    Masked(Value),
    /// Protocol 5's way for a contiguous one.
    Buffer(&'a [Value]),
    MachineValues(&'a [Value]),
    Listed(&'a [Value]),
}

fn form(pickle: &Pickle, value: Value) -> Option<Form<'_>> {
    let (callee, arguments) = pickle.invocation(value)?;
    let state = pickle.call(value)?.state;
    Some(match (function(callee).unwrap_or(callee), arguments) {
        ("_reconstruct", _) => Form::State(state),
        ("_mareconstruct", _) => Form::Masked(state),
        ("_frombuffer", _) => Form::Buffer(arguments),
        ("array._array_reconstructor", _) => Form::MachineValues(arguments),
        ("array.array", _) => Form::Listed(arguments),
        // JAX and dill hand NumPy's call and its state to a function of their own.
        (_, &[inner, _, state, ..]) if function(pickle.global(inner)?)? == "_reconstruct" => {
            Form::State(state)
        }
        _ => return None,
    })
}

pub(super) fn is_array(pickle: &Pickle, value: Value) -> bool {
    form(pickle, value).is_some()
}

fn unknown() -> Error {
    error!(Unsupported, "the array is pickled in an unknown way")
}

/// The elements, and what a subclass has added to the state.
pub(super) fn parse(pickle: &Pickle, value: Value) -> Result<(Elements<'_>, &[Value])> {
    let elements = match form(pickle, value).ok_or_else(unknown)? {
        Form::State(state) => return from_state(pickle, state),
        Form::Masked(state) => match from_state(pickle, state)? {
            (Elements::Numbers(data), &[mask, ..]) => {
                let mask = view(pickle, mask, DType::Bool, ByteOrder::Little, data.layout.clone())?;
                Elements::Masked { data, mask }
            }
            (elements, _) => elements,
        },
        Form::Buffer(&[data, dtype, shape, order, ref axes @ ..]) => {
            let dims = pickle.sizes(shape).ok_or_else(unknown)?;
            let mut layout = npy::layout(&dims, pickle.text(order) == Some("F"))?;
            if let Some(axes) = axes.first().and_then(|&axes| pickle.sizes(axes)) {
                if axes.len() != dims.len() || !(0..dims.len()).all(|dim| axes.contains(&dim)) {
                    return Err(unknown());
                }
                layout = layout.permute(&axes);
            }
            elements(pickle, data, &descr(pickle, dtype).ok_or_else(unknown)?, layout)?
        }
        Form::MachineValues(&[_class, _code, format, data]) => {
            match MACHINE_FORMATS.get(format.size().ok_or_else(unknown)?) {
                Some(descr) => {
                    let size = usize::from(descr.as_bytes()[descr.len() - 1] - b'0');
                    let len = Payload::parse(pickle, data).ok_or_else(unknown)?.stored_len(pickle);
                    elements(pickle, data, descr, Layout::contiguous(&[len as usize / size])?)?
                }
                None => Elements::Labels,
            }
        }
        Form::Listed(&[code, list]) => from_list(pickle, code, list)?,
        _ => return Err(unknown()),
    };
    Ok((elements, &[]))
}

fn from_state(pickle: &Pickle, state: Value) -> Result<(Elements<'_>, &[Value])> {
    let Some(&[Value::Int(_version), shape, dtype, fortran, data, ref added @ ..]) =
        pickle.sequence(state)
    else {
        return Err(unknown());
    };
    let dims = pickle.sizes(shape).ok_or_else(unknown)?;
    let layout = npy::layout(&dims, matches!(fortran, Value::Bool(true) | Value::Int(1)))?;
    Ok((elements(pickle, data, &descr(pickle, dtype).ok_or_else(unknown)?, layout)?, added))
}

fn from_list(pickle: &Pickle, code: Value, list: Value) -> Result<Elements<'_>> {
    let dtype = match pickle.text(code).ok_or_else(unknown)? {
        "b" => DType::I8,
        "B" => DType::U8,
        "h" => DType::I16,
        "H" => DType::U16,
        "i" => DType::I32,
        "I" => DType::U32,
        "l" | "q" => DType::I64,
        "L" | "Q" => DType::U64,
        "f" => DType::F32,
        "d" => DType::F64,
        "u" | "w" => return Ok(Elements::Labels),
        _ => return Err(unknown()),
    };
    let (position, items) = list.position().zip(pickle.sequence(list)).ok_or_else(unknown)?;
    let origin = Origin::List { position, code: code_of(dtype) };
    Ok(Elements::Numbers(View {
        origin,
        dtype,
        layout: Layout::contiguous(&[items.len()])?,
        flags: Flags::default(),
    }))
}

/// The dtype as an `.npy` header spells it, such as `<f4`.
pub(super) fn descr(pickle: &Pickle, dtype: Value) -> Option<String> {
    let (callee, arguments) = pickle.invocation(dtype)?;
    if callee.contains("stringdtype") {
        return Some("T".into());
    }
    let code = *arguments.first()?;
    let state = pickle.sequence(pickle.call(dtype)?.state)?;
    let order = pickle.text(*state.get(1)?)?;
    // A dtype of another package, such as `ml_dtypes.bfloat16`, is given by its class.
    match pickle.text(code) {
        Some(code) => Some(format!("{order:.1}{code:.32}")),
        None => Some(format!("{:.32}", pickle.global(code)?.rsplit('.').next()?)),
    }
}

fn elements<'a>(
    pickle: &'a Pickle,
    data: Value,
    descr: &str,
    layout: Layout,
) -> Result<Elements<'a>> {
    Ok(match Content::of(descr)? {
        Content::Numbers(dtype, order) => {
            Elements::Numbers(view(pickle, data, dtype, order, layout)?)
        }
        Content::Objects => {
            let items = pickle.sequence(data).filter(|items| items.len() == layout.numel());
            Elements::Objects { dims: layout.dims().into(), items: items.ok_or_else(unknown)? }
        }
        Content::Labels => Elements::Labels,
    })
}

fn view(
    pickle: &Pickle,
    data: Value,
    dtype: DType,
    order: ByteOrder,
    layout: Layout,
) -> Result<View> {
    let origin = match Payload::parse(pickle, data) {
        _ if layout.numel() == 0 => Origin::Nowhere,
        Some(payload) => Origin::Payload(
            payload,
            Encoding { code: code_of(dtype), is_big: order == ByteOrder::Big },
        ),
        None => return Err(unknown()),
    };
    Ok(View { origin, dtype, layout, flags: Flags::default() })
}

fn code_of(dtype: DType) -> &'static str {
    crate::io::elements::names_of(dtype).pytorch
}
