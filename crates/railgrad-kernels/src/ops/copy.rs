//! Kernels that only move, repeat or cast elements.

use super::complex::{as_complex, as_real, paired_layout};
use crate::array::Array;
use crate::convert::converter;
use crate::dtype::{DType, check_cast};
use crate::element::{Complex, Element};
use crate::layout::Layout;
use crate::scalar::Scalar;
use crate::shape::Sizes;
use crate::simd::memcpy::copy_bytes;
use crate::strided::lines::{build, reserve};
use crate::strided::{self, GRAIN, Input, Map, Operand, Run, map};
use crate::{ensure, error, error::Result, shape, threads, with_number};
use std::mem::MaybeUninit;

/// The bytes that one task sets to zero.
const ZEROED_BYTES: usize = 128 << 10;

/// The inner loop of a copy or a cast.
fn casting(from: DType, to: DType) -> impl Fn(&Run) + Sync {
    let convert = converter(from, to);
    // SAFETY: this module only gives the loop runs of these two dtypes.
    move |run| unsafe { convert(run.inputs[0], run.out, run.len) }
}

/// Whether planning a copy to `dtype` would take longer than doing it.
#[inline]
fn is_small_run(source: &Array, dtype: DType) -> bool {
    source.dtype() == dtype && source.numel() <= GRAIN && source.is_contiguous()
}

/// # Safety
/// `source` is contiguous, and `to` has room for it that nothing else uses.
#[inline]
unsafe fn copy_run(source: &Array, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { copy_bytes(source.as_ptr(), to, source.numel() * source.dtype().size()) }
}

/// Casts `source` into `region` of `memory`.
///
/// # Safety
/// `memory` is of `dtype`, and nothing else uses `region` of it, which does not overlap itself
/// and has the shape of `source`.
pub(super) unsafe fn copy_to(
    source: &Array,
    memory: *mut u8,
    dtype: DType,
    region: &Layout,
    streamed: bool,
) {
    let from = source.dtype();
    if is_small_run(source, dtype) && region.is_contiguous() {
        let to = memory.wrapping_add(region.offset().wrapping_mul(dtype.size()));
        // SAFETY: the caller's promise; both are runs of the same length.
        return unsafe { copy_run(source, to) };
    }
    let input = Operand::input(source.buffer().start(), source.layout(), from, from);
    let output = Operand::output(memory, region, dtype, dtype);
    // A stage is worth its second copy where it serves several tiles, as that of a broadcast does.
    let is_plain = from == dtype && !streamed && !source.layout().strides().contains(&0);
    // SAFETY: the caller's promise.
    unsafe {
        match is_plain {
            true => strided::drive_copy(output, input, GRAIN),
            false => strided::drive(&[output, input], GRAIN, streamed, &casting(from, dtype)),
        }
    }
}

/// A copy of `dtype` that lies in memory as `array` does.
pub fn cast(array: &Array, dtype: DType) -> Result<Array> {
    let from = array.dtype();
    check_cast(from, dtype)?;
    // SAFETY: the loop is the cast between these two.
    unsafe { Map::new([array.into()], dtype).run([from], dtype, &casting(from, dtype)) }
}

/// Casts `source` over the elements of `target`, which has its shape. It allocates nothing.
///
/// # Panics
/// If `target` is not writable.
pub(crate) fn cast_over(source: &Array, target: &mut Array) {
    assert!(target.is_writable() && source.dims() == target.dims());
    // SAFETY: `target` is exclusively borrowed, shares no memory, and has the shape of `source`.
    unsafe { copy_to(source, target.buffer().start(), target.dtype(), target.layout(), false) }
}

/// `array` itself if it is of `dtype`, and else its [`cast`].
#[inline]
pub fn into_dtype(array: Array, dtype: DType) -> Result<Array> {
    if array.dtype() == dtype { Ok(array) } else { cast(&array, dtype) }
}

/// A row-major copy of `dtype`.
pub fn contiguous(array: &Array, dtype: DType) -> Result<Array> {
    in_order(array, dtype, 0..array.rank())
}

/// A copy of `dtype` whose dims lie in memory in `order`, which names each once, outermost first.
pub(crate) fn in_order(
    array: &Array,
    dtype: DType,
    order: impl DoubleEndedIterator<Item = usize>,
) -> Result<Array> {
    check_cast(array.dtype(), dtype)?;
    // SAFETY: the copy fills the new array.
    unsafe {
        let copy = Array::uninit(dtype, Layout::dense(array.dims(), order)?)?;
        let streamed = strided::is_streamed(copy.numel() * dtype.size());
        copy_to(array, copy.first(), dtype, copy.layout(), streamed);
        Ok(copy)
    }
}

/// The elements as `T`s, in row-major order.
pub fn to_vec<T: Element>(array: &Array) -> Result<Vec<T>> {
    check_cast(array.dtype(), T::DTYPE)?;
    let mut values = Vec::<T>::new();
    let layout = Layout::contiguous(array.dims())?;
    reserve(&mut values, layout.numel())?;
    // SAFETY: the copy fills the room just reserved.
    unsafe {
        copy_to(array, values.as_mut_ptr().cast(), T::DTYPE, &layout, false);
        values.set_len(layout.numel());
    }
    Ok(values)
}

/// Makes `array` row-major and the only user of its storage, copying it if it is not.
pub fn make_exclusive(array: &mut Array) -> Result<()> {
    if !(array.buffer().is_unique() && array.layout().is_contiguous()) {
        *array = contiguous(array, array.dtype())?;
    }
    Ok(())
}

/// Makes `array` one of `dtype` that lies as `model`, which has its shape, copying it if it is not.
/// A model with gaps or overlaps stands for row-major.
#[inline]
pub fn arrange_like(array: &mut Array, model: &Layout, dtype: DType) -> Result<()> {
    let layout = array.layout();
    let is_row_major = model.is_contiguous() || !model.is_dense();
    let lies_alike = if is_row_major {
        layout.is_contiguous()
    } else {
        layout.axes().zip(model.strides()).all(|((size, own), &other)| size == 1 || own == other)
    };
    if lies_alike && array.dtype() == dtype {
        return Ok(());
    }
    let order = if is_row_major { (0..model.rank()).collect() } else { model.memory_order() };
    let (buffer, _) = contiguous(&array.with_layout(layout.permute(&order)), dtype)?.into_parts();
    *array = Array::new(buffer, Layout::dense(model.dims(), order.iter().copied())?);
    Ok(())
}

/// Fails if no memory holds an array of this shape. That spares an op the steps towards one.
pub fn check_room(dims: &[usize], dtype: DType) -> Result<()> {
    // SAFETY: it is dropped unread.
    unsafe { Array::uninit(dtype, Layout::contiguous(dims)?) }.map(drop)
}

/// A row-major array with `value` everywhere.
pub fn full(dims: &[usize], value: Scalar, dtype: DType) -> Result<Array> {
    // SAFETY: the loop is a copy of `dtype`.
    let one = unsafe {
        Map::new([Input::Scalar(value)], dtype).run([dtype], dtype, &casting(dtype, dtype))
    }?;
    if dims.is_empty() {
        return Ok(one);
    }
    let Complex { re, im } = value.to::<Complex<f64>>();
    if re.to_bits() | im.to_bits() == 0 {
        // SAFETY: the chunks cover the new array, and zero bytes are a value of every dtype.
        return unsafe {
            let zeros = Array::uninit(dtype, Layout::contiguous(dims)?)?;
            let bytes = zeros.numel() * dtype.size();
            let room = std::slice::from_raw_parts_mut(zeros.first().cast(), bytes);
            threads::for_each_chunk(room, ZEROED_BYTES, |_, room| room.fill(MaybeUninit::new(0u8)));
            Ok(zeros)
        };
    }
    contiguous(&one.with_layout(one.layout().broadcast_to(dims)?), dtype)
}

/// `len` elements, each computed from its position as a `T` and cast to `dtype`.
pub fn from_fn<T: Element>(
    len: usize,
    dtype: DType,
    element: impl Fn(usize) -> T + Sync,
) -> Result<Array> {
    build(dtype, Layout::contiguous(&[len])?, GRAIN, &|start, out: &mut [T]| {
        out.iter_mut().zip(start..).for_each(|(out, i)| *out = element(i));
        Ok(())
    })
}

/// Writes `source`, broadcast and cast, over `region` of the storage of `target`.
///
/// # Panics
/// If that storage is shared, or the region overlaps itself or leaves it.
pub fn assign(target: Array, region: &Layout, source: Input) -> Result<Array> {
    let to = target.dtype();
    let from = source.array().map_or(to, Array::dtype);
    check_cast(from, to)?;
    // SAFETY: the loop is the cast between these two.
    unsafe { Map::into_region([source], target, region).run([from], to, &casting(from, to)) }
}

/// Adds `source`, which has its shape, to `region` of the storage of `target`. Where the region
/// overlaps itself, every term is added.
///
/// # Panics
/// If that storage is shared, or the region leaves it.
pub fn add_into(mut target: Array, region: &Layout, source: &Array) -> Result<Array> {
    if target.dtype().is_complex() {
        let source = as_real(into_dtype(source.clone(), target.dtype())?)?;
        return as_complex(add_into(as_real(target)?, &paired_layout(region)?, &source)?);
    }
    if !region.may_overlap() {
        return with_number!(target.dtype(), T => {
            let map = Map::into_region([Input::Previous, source.into()], target, region);
            map!(map, |sum: T, x: T| crate::number::Number::plus(sum, x))
        });
    }
    // One step at a time of the shortest dim that resolves the overlap, or else of the shortest.
    let dims = (0..region.rank()).filter(|&dim| region.dims()[dim] > 1);
    let dim = dims.min_by_key(|&dim| (region.select(dim, 0).may_overlap(), region.dims()[dim]));
    let dim = dim.expect("a single element does not overlap");
    for step in 0..region.dims()[dim] {
        let part = source.with_layout(source.layout().select(dim, step));
        target = add_into(target, &region.select(dim, step), &part)?;
    }
    Ok(target)
}

/// What [`cat`] gives, as a view, if each of the `parts` follows the last in the same storage.
pub fn adjoining(parts: &[&Array], dim: usize) -> Option<Array> {
    let first = parts[0].layout();
    let mut total = 0usize;
    for part in parts {
        let expected = shape::replaced(first.dims(), dim, part.dims()[dim]);
        let follows = part.buffer().start() == parts[0].buffer().start()
            && part.dtype() == parts[0].dtype()
            && (part.dims(), part.layout().strides()) == (&expected[..], first.strides())
            && part.layout().offset() == first.offset() + total * first.strides()[dim];
        total = total.checked_add(part.dims()[dim]).filter(|_| follows && part.numel() > 0)?;
    }
    let dims = shape::replaced(first.dims(), dim, total);
    Some(parts[0].with_layout(Layout::new(dims, first.strides().into(), first.offset()).ok()?))
}

/// The order in memory of the `largest` part's dims, such as channels-last, if that is not row-major and
/// no other part is against it. A dim of one step, or a broadcast one, suits any order.
fn common_order(parts: &[&Array], largest: &Array) -> Option<Sizes> {
    let order = (!largest.is_contiguous()).then(|| largest.layout().memory_order())?;
    let agrees = |part: &&Array| {
        let telling = order.iter().filter(|&&dim| part.dims()[dim] > 1);
        let strides = telling.map(|&dim| part.layout().strides()[dim]).filter(|&stride| stride > 0);
        strides.rev().is_sorted()
    };
    parts.iter().all(agrees).then_some(order)
}

/// Joins `parts`, of which there is at least one, along `dim`, casting them to `dtype`.
pub fn cat(parts: &[&Array], dim: usize, dtype: DType) -> Result<Array> {
    let first = parts[0].dims();
    let mut starts = Vec::with_capacity(parts.len());
    let mut total = 0usize;
    let mut largest = parts[0];
    let mut most = 0;
    for part in parts {
        let dims = part.dims();
        let fits =
            dims.len() == first.len() && (0..dims.len()).all(|d| d == dim || dims[d] == first[d]);
        ensure!(fits, Shape, "shapes {first:?} and {dims:?} may differ only in dim {dim}");
        if dims[dim] > most {
            most = dims[dim];
            largest = part;
        }
        starts.push(total);
        total = total
            .checked_add(dims[dim])
            .ok_or_else(|| error!(Memory, "the joined size overflows"))?;
    }
    let dims = shape::replaced(first, dim, total);
    let layout = match common_order(parts, largest) {
        Some(order) => Layout::dense(&dims, order.iter().copied()),
        None => Layout::contiguous(&dims),
    }?;

    // SAFETY: the parts' regions cover the array.
    let joined = unsafe { Array::uninit(dtype, layout) }?;
    if joined.numel() == 0 {
        // Its other dims may be so large that a part's offset overflows.
        return Ok(joined);
    }
    let layout = joined.layout();
    let streamed = strided::is_streamed(joined.numel() * dtype.size());
    // Where each part's region is one run, deriving its layout would take longer than a small copy.
    let is_stacked = layout.is_contiguous() && dims[..dim].iter().all(|&size| size == 1);
    let copy_part = |index: usize| {
        if is_stacked && is_small_run(parts[index], dtype) {
            let to =
                joined.first().wrapping_add(starts[index] * layout.strides()[dim] * dtype.size());
            // SAFETY: each part has its own run, of its own length.
            return unsafe { copy_run(parts[index], to) };
        }
        let region = layout.narrow(dim, starts[index], parts[index].dims()[dim]);
        // SAFETY: each part has its own region, of its own shape.
        unsafe { copy_to(parts[index], joined.first(), dtype, &region, streamed) };
    };
    // Threads share either the parts, if those are small, or each part.
    let average = (joined.numel() / parts.len()).max(1);
    let shares_parts =
        average < 4 * GRAIN && joined.numel() >= 2 * GRAIN && layout.strides()[dim] >= 16;
    let per_task = if shares_parts { GRAIN / average } else { parts.len() };
    threads::for_each_range(parts.len(), per_task, |range| range.for_each(copy_part));
    Ok(joined)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DTYPES, Rng, at_every_level, positions, values};

    #[test]
    fn copies_and_casts_follow_any_layout() {
        let mut rng = Rng::new(10);
        at_every_level(|| {
            for round in 0..600 {
                let dims = if round % 3 == 0 { rng.dims(2, 150) } else { rng.dims(5, 6) };
                let from = rng.pick(&DTYPES);
                let other = rng.pick(&DTYPES);
                let array = rng.array(from, &dims, 100.0);
                let to = rng.pick(&[from, other]);
                let expected: Vec<f64> = crate::with_element!(to, T => {
                    values::<T>(&array).into_iter().map(crate::element::Cast::cast).collect()
                });
                assert_eq!(values::<f64>(&cast(&array, to).unwrap()), expected);
                assert_eq!(to_vec::<f64>(&contiguous(&array, to).unwrap()).unwrap(), expected);
            }
        });
    }

    #[test]
    fn each_part_of_a_cat_lands_in_its_region() {
        let mut rng = Rng::new(11);
        for round in 0..300 {
            let mut dims = rng.dims(3, if round % 10 == 0 { 40 } else { 5 });
            let dim = rng.below(dims.len() + 1);
            dims.insert(dim, 0);
            let parts: Vec<Array> = (0..1 + rng.below(5))
                .map(|_| {
                    dims[dim] = rng.below(4);
                    let dtype = rng.pick(&[DType::F32, DType::F32, DType::I16]);
                    rng.array(dtype, &dims, 100.0)
                })
                .collect();
            let joined = cat(&parts.iter().collect::<Vec<_>>(), dim, DType::F32).unwrap();
            let mut start = 0;
            for part in &parts {
                let region = joined.layout().narrow(dim, start, part.dims()[dim]);
                assert_eq!(values::<f32>(&joined.with_layout(region)), values::<f32>(part));
                start += part.dims()[dim];
            }
            assert_eq!(start, joined.dims()[dim]);
        }
    }

    #[test]
    fn a_thin_part_does_not_turn_a_cat_of_transposed_ones() {
        let square = Rng::new(15).contiguous(DType::F32, &[5, 5], 1.0);
        let turned = square.layout().transpose(0, 1);
        let thin = square.with_layout(turned.narrow(1, 4, 1));
        let rest = square.with_layout(turned.narrow(1, 0, 4));
        assert_eq!(cat(&[&thin, &rest], 1, DType::F32).unwrap().layout().strides(), [1, 5]);
        assert!(cat(&[&square, &rest], 1, DType::F32).unwrap().is_contiguous());
    }

    #[test]
    fn regions_receive_every_term_and_nothing_else_changes() {
        let mut rng = Rng::new(12);
        for round in 0..500 {
            let dims = if round % 5 == 0 { rng.dims(2, 100) } else { rng.dims(4, 5) };
            let (region, len) = rng.layout(&dims);
            let source = rng.array(DType::I32, &dims, 50.0);
            let dtype = rng.pick(&[DType::I16, DType::I32, DType::F64]);
            let target = rng.contiguous(dtype, &[len], 50.0);
            let mut expected = values::<f64>(&target);
            positions(&region)
                .into_iter()
                .zip(values::<f64>(&source))
                .for_each(|(at, x)| expected[at] += x);
            let target = add_into(target, &region, &source).unwrap();
            assert_eq!(values::<f64>(&target), expected);
            if !region.may_overlap() {
                positions(&region)
                    .into_iter()
                    .zip(values::<f64>(&source))
                    .for_each(|(at, x)| expected[at] = x);
                assert_eq!(
                    values::<f64>(&assign(target, &region, (&source).into()).unwrap()),
                    expected
                );
            }
        }
    }
}
