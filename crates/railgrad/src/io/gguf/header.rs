//! Reading a GGUF header, and checking its table of tensors against the file.

use super::storage::Storage;
use super::value::{self, Value};
use super::{Metadata, about};
use crate::backend::quant::{Format, format};
use crate::backend::{DType, Error, ErrorKind, Result, ensure, error};
use crate::io::elements::{self, MAX_RANK};
use crate::io::source::{HEAD, Source};
use crate::io::{foreign, safetensors::MAX_HEADER};
use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufReader, Read};

const DEFAULT_ALIGNMENT: u64 = 32;

/// The fewest bytes of a key with its value, and of a tensor's entry.
const MIN_PAIR: u64 = 13;
const MIN_ENTRY: u64 = 24;

/// ggml's numbers for the types that are a dtype.
const PLAIN_TYPES: &[(u32, DType)] = &[
    (0, DType::F32),
    (1, DType::F16),
    (24, DType::I8),
    (25, DType::I16),
    (26, DType::I32),
    (27, DType::I64),
    (28, DType::F64),
    (30, DType::BF16),
];

/// The types that are known only to be refused by name.
const OTHER_TYPES: &[(u32, &str)] = &[
    (9, "Q8_1"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (29, "IQ1_M"),
    (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"),
    (33, "Q4_0_8_8"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (39, "MXFP4"),
    (40, "NVFP4"),
    (41, "Q1_0"),
];

/// How a tensor's elements are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// One by one.
    Plain(DType),
    /// In blocks along the last dim.
    Quantized(Format),
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Quantized(format) => format.fmt(f),
        }
    }
}

/// What the header says of one tensor.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    dims: Vec<usize>,
    type_id: u32,
    /// The index of the file that holds it.
    pub(super) part: usize,
    pub(super) start: u64,
    /// In bytes. It is 0 for a type that is not supported.
    pub(super) len: usize,
}

impl TensorInfo {
    /// The size of each dim, in PyTorch's order: `[out, in]` for the weight of a linear layer.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// How the elements are stored.
    ///
    /// # Errors
    /// With the name of the type, if it is not supported.
    pub fn encoding(&self) -> Result<Encoding> {
        let id = self.type_id;
        if let Some(&(_, dtype)) = PLAIN_TYPES.iter().find(|row| row.0 == id) {
            return Ok(Encoding::Plain(dtype));
        }
        if let Some(&format) = Format::ALL.iter().find(|&&row| format::spec(row).gguf_id == id) {
            return Ok(Encoding::Quantized(format));
        }
        Err(match OTHER_TYPES.iter().find(|row| row.0 == id) {
            Some((_, name)) => error!(Unsupported, "the type {name} is not supported"),
            None => error!(Unsupported, "the type {id} is unknown"),
        })
    }

    /// The format and the dims, if it is a quantised matrix.
    #[cfg(feature = "quant")]
    pub(super) fn quantized_matrix(&self) -> Result<(Format, [usize; 2])> {
        match (self.encoding()?, self.dims()) {
            (Encoding::Quantized(format), &[rows, columns]) => Ok((format, [rows, columns])),
            (encoding, dims) => {
                Err(error!(Value, "it is {encoding} of shape {dims:?}, and no quantised matrix"))
            }
        }
    }

    /// Reads what follows the name. `start` counts from the start of the data.
    fn read(source: &mut Source, part: usize) -> Result<Self> {
        let rank = source.number(4)?;
        ensure!(rank <= MAX_RANK as u64, Format, "{rank} dims are over the limit of {MAX_RANK}");
        let mut dims = vec![0; rank as usize];
        for dim in dims.iter_mut().rev() {
            let size = source.number(8)?;
            *dim = size.try_into().map_err(|_| error!(Format, "a dim of {size} is too large"))?;
        }
        let type_id = source.number(4)? as u32;
        let mut info = Self { dims, type_id, part, start: source.number(8)?, len: 0 };
        info.len = info.byte_count()?;
        Ok(info)
    }

    fn byte_count(&self) -> Result<usize> {
        elements::count(&self.dims)?;
        match self.encoding() {
            Ok(Encoding::Plain(dtype)) => {
                let len = elements::byte_count(&self.dims, dtype)?;
                len.try_into().map_err(|_| error!(Memory, "{len} bytes cannot be addressed"))
            }
            Ok(Encoding::Quantized(format)) => format::byte_count(format, &self.dims)
                .map_err(|cause| Error::new(ErrorKind::Format, cause.to_string())),
            Err(_) => Ok(0),
        }
    }
}

pub(super) struct Header {
    pub metadata: Metadata,
    pub tensors: BTreeMap<String, TensorInfo>,
}

impl Header {
    /// The header of the file that has the index `part` among a model's.
    pub fn read(storage: &Storage, part: usize) -> Result<Self> {
        let file_len = storage.len()?;
        let mut head = Vec::new();
        storage.reader(0).take(HEAD).read_to_end(&mut head)?;
        if !head.starts_with(foreign::GGUF) {
            return Err(foreign::not_a("a GGUF file", &head));
        }
        let mut reader = BufReader::with_capacity(1 << 16, storage.reader(0));
        let room = file_len.min(MAX_HEADER);
        let mut source = Source::new(&mut reader, room);
        let mut header = Self::parse(&mut source, part).map_err(|error| {
            if room < file_len && error.to_string().contains("truncated") {
                error.context(format_args!("a header may take {MAX_HEADER} bytes"))
            } else {
                error
            }
        })?;
        header.place_tensors(room - source.left(), file_len)?;
        Ok(header)
    }

    fn parse(source: &mut Source, part: usize) -> Result<Self> {
        source.skip(foreign::GGUF.len() as u64)?;
        check_version(source.number(4)? as u32)?;
        let tensor_count = value::count(source, MIN_ENTRY, "tensors")?;
        let key_count = value::count(source, MIN_PAIR, "keys")?;
        let metadata = named(source, key_count, "key", &Value::read)?;
        let tensors =
            named(source, tensor_count, "tensor", &|source| TensorInfo::read(source, part))?;
        Ok(Self { metadata, tensors })
    }

    /// The value of `key`, which must be a count if it is there.
    pub fn number(&self, key: &str) -> Result<Option<u64>> {
        let refusal = |value| error!(Format, "`{key}` must be a count, but is {value:.32}");
        let number = |value: &Value| value.as_u64().ok_or_else(|| refusal(value.to_string()));
        self.metadata.get(key).map(number).transpose()
    }

    /// Makes each start count from the file's. Tensors lie in the file and apart, so that together
    /// they stand for no more than it holds.
    fn place_tensors(&mut self, header_len: u64, file_len: u64) -> Result<()> {
        let alignment = self.number("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
        ensure!(
            alignment.is_power_of_two(),
            Format,
            "the alignment {alignment} is no power of two"
        );
        let data_start = header_len.next_multiple_of(alignment);
        let data_len = file_len.saturating_sub(data_start);
        let mut tensors = Vec::from_iter(&mut self.tensors);
        tensors.sort_by_key(|(_, info)| (info.start, info.len));
        let mut taken = 0;
        for (name, info) in tensors {
            let offset = info.start;
            let end = u128::from(offset) + info.len as u128;
            ensure!(
                end <= data_len.into(),
                Format,
                "truncated or damaged: `{name:.200}` ends at byte {end} of the data, which has {data_len}"
            );
            ensure!(
                offset.is_multiple_of(alignment),
                Format,
                "`{name:.200}` has the offset {offset}, which is not aligned to {alignment}"
            );
            ensure!(
                offset >= taken,
                Format,
                "`{name:.200}` has the offset {offset}, which overlaps the data up to {taken}"
            );
            taken = end as u64;
            info.start += data_start;
        }
        Ok(())
    }
}

fn check_version(version: u32) -> Result<()> {
    match (version, version.swap_bytes()) {
        (2 | 3, _) => Ok(()),
        (_, 1..=3) => Err(error!(Unsupported, "big-endian GGUF files are not supported")),
        _ => Err(error!(Unsupported, "GGUF version {version} is not supported: only 2 and 3 are")),
    }
}

/// Reads `count` names, each followed by what `read` takes.
fn named<T>(
    source: &mut Source,
    count: u64,
    what: &str,
    read: &dyn Fn(&mut Source) -> Result<T>,
) -> Result<BTreeMap<String, T>> {
    let mut entries = BTreeMap::new();
    for index in 0..count {
        let unnamed = |error: Error| error.context(format_args!("the name of {what} {index}"));
        let name = value::string(source).map_err(unnamed)?;
        let shown = &name[..name.floor_char_boundary(200)];
        ensure!(!entries.contains_key(&name), Format, "the {what} `{shown}` is there twice");
        let entry = read(source).map_err(about(shown))?;
        entries.insert(name, entry);
    }
    Ok(entries)
}
