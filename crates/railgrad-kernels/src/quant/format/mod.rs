//! The block formats of ggml, as one table, and the one form that a block of any of them decodes to.
//!
//! A block is `block_len` consecutive weights of a row, in sub-blocks of `sub_block_len`. Weight `i`,
//! of sub-block `s`, is `(scale * scales[s]) * level(codes[i]) + min * mins[s]` in `f32`.

mod decode;
mod encode;

pub use encode::{check_quantizer, quantize};

use crate::array::Array;
use crate::dtype::DType;
use crate::element::f16;
use crate::error::{Error, Result};
use crate::ops::copy;
use crate::{ensure, error, shape, threads};
use std::fmt;
use std::str::FromStr;

/// The most weights in a block.
pub const MAX_BLOCK_LEN: usize = 256;

/// The most sub-blocks in a block.
pub const MAX_SUB_BLOCKS: usize = 16;

/// The weights that a task converts: enough to hide a fork, and whole blocks of every format.
const GRAIN: usize = 64 * MAX_BLOCK_LEN;

/// The levels of the IQ4 formats, which lie closer together where weights are frequent.
pub const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// The integer that a code stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Levels {
    /// The code less this zero point.
    Offset(u8),
    /// The code's entry in [`IQ4_LEVELS`].
    Iq4,
}

impl Levels {
    /// The level of `code`.
    #[inline]
    pub fn of(self, code: u8) -> i8 {
        match self {
            Self::Offset(zero) => code.wrapping_sub(zero) as i8,
            Self::Iq4 => IQ4_LEVELS[usize::from(code & 15)],
        }
    }
}

/// A block taken apart. Only as many codes, scales and minimums count as its format has.
#[derive(Clone, Debug)]
pub struct Block {
    /// A code of [`Spec::bits`] bits for each weight, in the weights' order.
    pub codes: [u8; MAX_BLOCK_LEN],
    /// The factor of `scales`.
    pub scale: f16,
    /// The scale of each sub-block. It is 1 where the block is its only sub-block.
    pub scales: [i8; MAX_SUB_BLOCKS],
    /// The factor of `mins`. Minimums are added, so this is the negative of a K format's `dmin`.
    pub min: f16,
    /// The minimum of each sub-block. It is 1 where the block is its only sub-block.
    pub mins: [u8; MAX_SUB_BLOCKS],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            codes: [0; MAX_BLOCK_LEN],
            scale: f16::ZERO,
            scales: [0; MAX_SUB_BLOCKS],
            min: f16::ZERO,
            mins: [0; MAX_SUB_BLOCKS],
        }
    }
}

/// A row of the table of formats.
pub struct Spec {
    /// ggml's name.
    pub name: &'static str,
    /// The type's number in a GGUF file.
    pub gguf_id: u32,
    /// The weights in a block.
    pub block_len: usize,
    /// The bytes of a block.
    pub block_bytes: usize,
    /// The weights that share a scale and a minimum.
    pub sub_block_len: usize,
    /// The bits of a code.
    pub bits: u32,
    /// What the codes stand for.
    pub levels: Levels,
    /// Whether there are minimums. If not, `decode` leaves them alone.
    pub has_mins: bool,
    /// Takes apart the `block_bytes` bytes of a block.
    pub decode: fn(&[u8], &mut Block),
}

macro_rules! formats {
    ($(
        $(#[$doc:meta])*
        $name:ident $id:literal $len:literal $bytes:literal $sub:literal $bits:literal
        $levels:expr, $has_mins:literal $decode:ident;
    )+) => {
        /// How a block of weights is stored. The names and the bytes are those of GGUF files.
        ///
        /// It prints as its name, and parses from that in any letter case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(non_camel_case_types, reason = "these are the names that people search for")]
        pub enum Format {
            $($(#[$doc])* $name),+
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$name),+];
        }

        const SPECS: &[Spec] = {
            use Levels::{Iq4, Offset};
            &[$(Spec {
                name: stringify!($name),
                gguf_id: $id,
                block_len: $len,
                block_bytes: $bytes,
                sub_block_len: $sub,
                bits: $bits,
                levels: $levels,
                has_mins: $has_mins,
                decode: decode::$decode,
            }),+]
        };
    };
}

formats! {
    //     id  len bytes sub bits levels      mins  decode
    /// 8.5 bits a weight: 32 codes of 8 bits and a scale.
    Q8_0    8   32   34  32  8  Offset(128), false q8_0;
    /// 4.5 bits a weight: 32 codes of 4 bits and a scale.
    Q4_0    2   32   18  32  4  Offset(8),   false q4_0;
    /// 5 bits a weight: 32 codes of 4 bits, a scale and a minimum.
    Q4_1    3   32   20  32  4  Offset(0),   true  q4_1;
    /// 5.5 bits a weight: 32 codes of 5 bits and a scale.
    Q5_0    6   32   22  32  5  Offset(16),  false q5_0;
    /// 6 bits a weight: 32 codes of 5 bits, a scale and a minimum.
    Q5_1    7   32   24  32  5  Offset(0),   true  q5_1;
    /// 2.625 bits a weight: 256 codes of 2 bits, with a scale and a minimum for every 16.
    Q2_K   10  256   84  16  2  Offset(0),   true  q2_k;
    /// 3.4375 bits a weight: 256 codes of 3 bits, with a scale for every 16.
    Q3_K   11  256  110  16  3  Offset(4),   false q3_k;
    /// 4.5 bits a weight: 256 codes of 4 bits, with a scale and a minimum for every 32.
    Q4_K   12  256  144  32  4  Offset(0),   true  q4_k;
    /// 5.5 bits a weight: 256 codes of 5 bits, with a scale and a minimum for every 32.
    Q5_K   13  256  176  32  5  Offset(0),   true  q5_k;
    /// 6.5625 bits a weight: 256 codes of 6 bits, with a scale for every 16.
    Q6_K   14  256  210  16  6  Offset(32),  false q6_k;
    /// 4.5 bits a weight: 32 codes of 4 bits, for unevenly spaced levels, and a scale.
    IQ4_NL 20   32   18  32  4  Iq4,         false q4_0;
    /// 4.25 bits a weight: 256 codes of 4 bits, for those levels, with a scale for every 32.
    IQ4_XS 23  256  136  32  4  Iq4,         false iq4_xs;
}

/// The row of `format`. It is no method, because [`Format`] is public in `railgrad`.
#[inline]
pub const fn spec(format: Format) -> &'static Spec {
    &SPECS[format as usize]
}

impl Format {
    /// The number of weights in a block. A quantised row is a whole number of blocks.
    pub const fn block_len(self) -> usize {
        spec(self).block_len
    }

    /// The number of bytes in a block.
    pub const fn block_bytes(self) -> usize {
        spec(self).block_bytes
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(spec(*self).name)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = SPECS.iter().position(|spec| spec.name.eq_ignore_ascii_case(name));
        found.map(|row| Self::ALL[row]).ok_or_else(|| {
            let names = Vec::from_iter(SPECS.iter().map(|spec| spec.name)).join(", ");
            error!(Unsupported, "the format `{name}` is not supported: the formats are {names}")
        })
    }
}

/// The bytes that weights of the shape `dims` take, if its rows are whole blocks.
pub fn byte_count(format: Format, dims: &[usize]) -> Result<usize> {
    let block_len = format.block_len();
    let row_len = dims.last().copied().unwrap_or(1);
    ensure!(
        row_len.is_multiple_of(block_len),
        Shape,
        "rows of {row_len} are not whole blocks of {format}, which hold {block_len}"
    );
    let bytes = (shape::count(dims)? / block_len).checked_mul(format.block_bytes());
    bytes.ok_or_else(|| error!(Memory, "shape {dims:?} is too large: its size overflows"))
}

impl Block {
    /// Writes the block's weights, rounded as ggml rounds them.
    #[inline]
    pub fn dequantize(&self, spec: &Spec, weights: &mut [f32]) {
        let block_scale = self.scale.to_f32();
        let block_min = self.min.to_f32();
        let sub_blocks = weights[..spec.block_len].chunks_exact_mut(spec.sub_block_len);
        let codes = self.codes.chunks_exact(spec.sub_block_len);
        for (index, (weights, codes)) in sub_blocks.zip(codes).enumerate() {
            let scale = block_scale * f32::from(self.scales[index]);
            // Only the negative zero leaves every sum as it is.
            let min = if spec.has_mins { block_min * f32::from(self.mins[index]) } else { -0.0 };
            for (weight, &code) in weights.iter_mut().zip(codes) {
                *weight = scale * f32::from(spec.levels.of(code)) + min;
            }
        }
    }
}

/// Writes the weights of the blocks in `bytes`.
///
/// # Panics
/// Unless both are the same number of whole blocks.
pub fn dequantize(format: Format, bytes: &[u8], weights: &mut [f32]) {
    assert_eq!(byte_count(format, &[weights.len()]).ok(), Some(bytes.len()));
    let spec = spec(format);
    threads::for_each_chunk(weights, GRAIN, |start, weights| {
        let blocks = bytes[start / spec.block_len * spec.block_bytes..].chunks(spec.block_bytes);
        let mut block = Block::default();
        for (weights, bytes) in weights.chunks_exact_mut(spec.block_len).zip(blocks) {
            (spec.decode)(bytes, &mut block);
            block.dequantize(spec, weights);
        }
    });
}

/// The weights of the blocks in `bytes`, as an `f32` array of the shape `dims`.
pub fn dequantized(format: Format, bytes: &[u8], dims: &[usize]) -> Result<Array> {
    let needed = byte_count(format, dims)?;
    let given = bytes.len();
    ensure!(given == needed, Shape, "shape {dims:?} of {format} takes {needed} bytes, not {given}");
    let mut weights = copy::full(dims, 0.0.into(), DType::F32)?;
    dequantize(format, bytes, weights.as_mut_slice().expect("a new array of f32"));
    Ok(weights)
}
