//! The elements of a `TensorProto`, to and from a tensor.

use super::external::ExternalData;
use super::proto::TensorProto;
use super::types::{Storage, storage_of, unsupported};
use crate::failure::{ensure, error};
use railgrad::io::raw;
use railgrad::{DType, Result, Tensor};
use std::io::Write;
use std::mem::take;

/// The most dims of a tensor, as in NumPy.
pub(crate) const MAX_RANK: usize = 64;

/// `TensorProto.DataLocation.EXTERNAL`
pub(super) const EXTERNAL: i32 = 1;

/// Moves the elements out of `proto`, or reads those that it points to.
pub(super) fn extract(proto: &mut TensorProto, external: &mut ExternalData) -> Result<Tensor> {
    ensure!(proto.segment.is_none(), Unsupported, "tensors in segments are not supported");
    let given = &proto.dims;
    ensure!(given.len() <= MAX_RANK, Unsupported, "it has over {MAX_RANK} dims");
    let dims: Option<Vec<usize>> = given.iter().map(|&size| size.try_into().ok()).collect();
    let counted = dims.and_then(|dims| {
        Some((dims.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))?, dims))
    });
    let (count, dims) =
        counted.ok_or_else(|| error!(Format, "no tensor has the shape {given:?}"))?;
    let code = proto.data_type().into();
    let elements = match storage_of(code) {
        Storage::Plain(dtype) => flat(proto, dtype, count, external)?,
        Storage::Nibbles(dtype) => {
            let bytes = flat(proto, DType::U8, count.div_ceil(2), external)?;
            let halves = Tensor::stack(&[&bytes & 15, &bytes >> 4], 1).flatten();
            let halves = halves.narrow(0, 0, count).to_dtype(dtype);
            if dtype == DType::I8 { (halves ^ 8) - 8 } else { halves }
        }
        Storage::Unsupported => return Err(unsupported(code)),
    };
    elements.try_reshape(&dims[..])
}

fn flat(
    proto: &mut TensorProto,
    dtype: DType,
    count: usize,
    external: &mut ExternalData,
) -> Result<Tensor> {
    let length = (count as u64).saturating_mul(dtype.size() as u64);
    let entries = take(&mut proto.external_data);
    let raw_data = proto.raw_data.take().unwrap_or_default();
    let listed = listed(proto, dtype);
    if proto.data_location.take() == Some(EXTERNAL) {
        return raw::read(external.open(&entries, length)?, dtype, [count]);
    }
    let bytes = if raw_data.is_empty() { &listed[..] } else { &raw_data[..] };
    let held = bytes.len();
    ensure!(held as u64 == length, Format, "it has {held} bytes, but its shape needs {length}");
    raw::read(bytes, dtype, [count])
}

/// Empties the lists of numbers, and gives the one for `dtype` as the bytes of `raw_data`.
fn listed(proto: &mut TensorProto, dtype: DType) -> Vec<u8> {
    fn low_bytes<T, const N: usize>(list: Vec<T>, size: usize, of: fn(T) -> [u8; N]) -> Vec<u8> {
        list.into_iter().flat_map(|number| of(number).into_iter().take(size)).collect()
    }
    let floats = take(&mut proto.float_data);
    let doubles = take(&mut proto.double_data);
    let narrow = take(&mut proto.int32_data);
    let signed = take(&mut proto.int64_data);
    let unsigned = take(&mut proto.uint64_data);
    match dtype {
        DType::F32 => low_bytes(floats, 4, f32::to_le_bytes),
        DType::F64 => low_bytes(doubles, 8, f64::to_le_bytes),
        DType::I64 => low_bytes(signed, 8, i64::to_le_bytes),
        DType::U32 | DType::U64 => low_bytes(unsigned, dtype.size(), u64::to_le_bytes),
        _ => low_bytes(narrow, dtype.size(), i32::to_le_bytes),
    }
}

/// Writes `tensor` as the `raw_data` of `proto`, in the type that the graph expects of it.
pub(super) fn write(writer: impl Write, proto: &TensorProto, tensor: &Tensor) -> Result<()> {
    let shape = tensor.shape();
    let fits = tensor.dims().iter().map(|&size| size as i64).eq(proto.dims.iter().copied());
    ensure!(fits, Shape, "it has the shape {shape} now, but the graph needs {:?}", proto.dims);
    let code = proto.data_type().into();
    match storage_of(code) {
        Storage::Plain(dtype) => raw::write(writer, &narrowed(tensor, dtype)?),
        Storage::Nibbles(_) => {
            let halves = tensor.flatten().to_dtype(DType::U8) & 15;
            let pairs =
                halves.pad([0, tensor.numel() % 2]).unflatten(0, [tensor.numel().div_ceil(2), 2]);
            raw::write(writer, &(pairs.select(1, 0) | (pairs.select(1, 1) << 4)))
        }
        Storage::Unsupported => Err(unsupported(code)),
    }
}

fn narrowed(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let cast = tensor.to_dtype(dtype);
    let fits = dtype == tensor.dtype() || cast.isinf().equal(&tensor.isinf());
    ensure!(fits, Value, "some of its values are too large for the graph's {dtype}");
    Ok(cast)
}
