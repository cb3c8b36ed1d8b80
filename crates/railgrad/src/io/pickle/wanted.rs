//! Reading the elements of the tensors that a walk has found, each storage once.

use super::graph::{Object, Pickle, Value};
use super::payload::Payload;
use crate::Tensor;
use crate::backend::bytes::{self, ByteOrder};
use crate::backend::unary::{Unary, unary};
use crate::backend::{Array, Buffer, DType, Input, Layout, Result, complex, ensure, error};
use crate::io::StateDict;
use crate::io::elements::about;
use crate::io::selection::{Tally, refusal};
use crate::io::source::Source;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

/// A tensor without its elements.
pub(super) struct View {
    pub origin: Origin,
    pub dtype: DType,
    pub layout: Layout,
    pub flags: Flags,
}

/// What PyTorch has yet to do to the stored elements of a lazy view.
#[derive(Clone, Copy, Default)]
pub(super) struct Flags {
    pub is_conjugated: bool,
    pub is_negated: bool,
}

impl Flags {
    fn resolve(self, mut array: Array) -> Result<Array> {
        let dtype = array.dtype();
        if self.is_conjugated && dtype.is_complex() {
            array = complex::conj(Input::Owned(array), dtype)?;
        }
        if self.is_negated { unary(Unary::Neg, Input::Owned(array)) } else { Ok(array) }
    }
}

/// Where elements lie. Payloads sort in the order of the file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// Beside the pickle, under this key.
    Storage(String),
    Payload(Payload, Encoding),
    /// In a list of numbers.
    List {
        position: usize,
        code: &'static str,
    },
    /// There are none.
    Nowhere,
}

/// Python keeps one object for each single byte, so arrays of several dtypes may share a payload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Encoding {
    pub code: &'static str,
    pub is_big: bool,
}

impl View {
    /// From its first position in the storage to just past its last, unless it is empty.
    fn span(&self) -> Result<Option<Range<usize>>> {
        let layout = &self.layout;
        ensure!(layout.fits(usize::MAX), Format, "damaged: its strides or its offset overflow");
        let last = layout.numel().checked_sub(1);
        Ok(last.map(|last| layout.offset()..layout.nth_position(last) + 1))
    }

    fn bytes(&self) -> u128 {
        self.layout.numel() as u128 * self.dtype.size() as u128
    }
}

/// The tensors of a pickle, and the parts of its storages that they reach.
#[derive(Default)]
pub(in crate::io) struct Wanted {
    views: BTreeMap<String, View>,
    parts: BTreeMap<Origin, Part>,
}

pub(in crate::io) struct Part {
    /// Of a tensor in it, for errors.
    name: String,
    dtype: DType,
    span: Range<usize>,
    buffer: Option<Buffer>,
}

impl Wanted {
    pub(super) fn new(views: BTreeMap<String, View>, tally: &mut Tally) -> Result<Self> {
        let mut parts = BTreeMap::new();
        for (name, view) in &views {
            let Some(span) = view.span().map_err(about(name))? else { continue };
            let part = parts.entry(view.origin.clone()).or_insert_with(|| Part {
                name: name.clone(),
                dtype: view.dtype,
                span: span.clone(),
                buffer: None,
            });
            if part.dtype != view.dtype {
                return Err(refusal(
                    name,
                    error!(Unsupported, "it shares a storage of another dtype"),
                ));
            }
            part.span = part.span.start.min(span.start)..part.span.end.max(span.end);
        }
        let viewed: u128 = views.values().map(View::bytes).sum();
        let stored: u128 = parts.values().map(Part::bytes).sum();
        if let Some((largest, _)) = views.iter().max_by_key(|(_, view)| view.bytes()) {
            tally.repeat(viewed.saturating_sub(stored)).map_err(|cause| refusal(largest, cause))?;
        }
        Ok(Self { views, parts })
    }

    /// The parts that lie beside the pickle, with their keys.
    pub fn storages(&mut self) -> impl Iterator<Item = (&str, &mut Part)> {
        self.parts.iter_mut().filter_map(|(origin, part)| match origin {
            Origin::Storage(key) => Some((key.as_str(), part)),
            _ => None,
        })
    }

    pub fn storage(&mut self, key: String) -> Option<&mut Part> {
        self.parts.get_mut(&Origin::Storage(key))
    }

    /// Whether an array was too long for the graph to keep, and needs [`Self::read_skipped`].
    pub fn has_skipped(&self) -> bool {
        let is_unread = |(origin, part): (&Origin, &Part)| {
            matches!(origin, Origin::Payload(..)) && part.buffer.is_none()
        };
        self.parts.iter().any(is_unread)
    }

    /// Reads the arrays that the graph holds.
    pub(super) fn read_kept(&mut self, pickle: &Pickle) -> Result<()> {
        for (origin, part) in &mut self.parts {
            let outcome = match *origin {
                Origin::Payload(payload, encoding) => match payload.kept(pickle) {
                    Some(stored) => {
                        part.read_payload(payload, encoding, stored, stored.len() as u64)
                    }
                    None => Ok(()),
                },
                Origin::List { position, .. } => {
                    part.read_list(pickle.sequence(Value::Object(position)).unwrap_or_default())
                }
                Origin::Storage(_) | Origin::Nowhere => Ok(()),
            };
            outcome.map_err(|cause| refusal(&part.name, cause))?;
        }
        Ok(())
    }

    /// Reads the other arrays, in a second pass over the source from which `pickle` was read.
    pub fn read_skipped(&mut self, pickle: &Pickle, source: &mut Source) -> Result<()> {
        for (origin, part) in &mut self.parts {
            if let Origin::Payload(payload, encoding) = *origin
                && let Object::Skipped { left, len } = pickle.objects[payload.position]
            {
                let shared =
                    || error!(Unsupported, "it shares its bytes with an array of another dtype");
                let gap = source.left().checked_sub(left);
                source.skip(gap.ok_or_else(|| refusal(&part.name, shared()))?)?;
                let outcome = part.read_payload(payload, encoding, source.take(len), len);
                outcome.map_err(about(&part.name))?;
            }
        }
        Ok(())
    }

    pub fn into_tensors(self) -> Result<StateDict> {
        let mut tensors = StateDict::new();
        for (name, View { origin, dtype, layout, flags }) in self.views {
            if layout.numel() == 0 {
                tensors.insert(name, Tensor::try_zeros_with(layout.dims(), dtype)?);
                continue;
            }
            let Part { span, buffer: Some(buffer), .. } = &self.parts[&origin] else {
                return Err(error!(Format, "damaged: the storage of `{name}` is missing"));
            };
            // A dim of size 1 may claim any stride, and later sums must not overflow.
            let strides = layout.strides().iter().map(|&stride| stride.min(span.len())).collect();
            let layout = Layout::new(layout.dims().into(), strides, layout.offset() - span.start)?;
            let array = flags.resolve(Array::new(buffer.clone(), layout)).map_err(about(&name))?;
            tensors.insert(name, Tensor::from_array(array));
        }
        Ok(tensors)
    }
}

impl Part {
    fn bytes(&self) -> u128 {
        self.span.len() as u128 * self.dtype.size() as u128
    }

    /// Reads the span from a storage of `bytes`, at whose start `source` is.
    pub fn read(&mut self, source: &mut Source, bytes: u64, order: ByteOrder) -> Result<()> {
        let size = self.dtype.size() as u64;
        let end = self.span.end;
        let held = bytes / size;
        ensure!(
            end as u64 <= held,
            Format,
            "truncated or damaged: a tensor reaches {end} elements into a storage of {held}"
        );
        source.skip(self.span.start as u64 * size)?;
        self.buffer = Some(source.elements(self.dtype, self.span.len(), order)?);
        Ok(())
    }

    fn read_payload(
        &mut self,
        payload: Payload,
        encoding: Encoding,
        stored: impl Read,
        len: u64,
    ) -> Result<()> {
        ensure!(
            self.bytes() <= len.into(),
            Format,
            "damaged: it has fewer bytes than its shape needs"
        );
        let order = if encoding.is_big { ByteOrder::Big } else { ByteOrder::Little };
        let mut decoder = payload.decoder(stored);
        self.buffer = Some(bytes::read(&mut decoder, self.dtype, self.span.len(), order)?);
        ensure!(
            decoder.read(&mut [0])? == 0,
            Format,
            "damaged: it has more bytes than its shape needs"
        );
        Ok(())
    }

    fn read_list(&mut self, items: &[Value]) -> Result<()> {
        let mut packed = Vec::new();
        for &item in items {
            match (item, self.dtype) {
                (Value::Float(number), DType::F32) => packed.extend((number as f32).to_le_bytes()),
                (Value::Float(number), DType::F64) => packed.extend(number.to_le_bytes()),
                (Value::Int(number), dtype) if !dtype.is_float() => {
                    packed.extend(&number.to_le_bytes()[..dtype.size()]);
                }
                _ => return Err(error!(Unsupported, "an element is no plain number of 63 bits")),
            }
        }
        self.buffer =
            Some(bytes::read(&mut &packed[..], self.dtype, items.len(), ByteOrder::Little)?);
        Ok(())
    }
}
