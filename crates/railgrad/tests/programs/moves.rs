//! Steps that view, copy or write elements.

use crate::model::Model;
use crate::naive::{self, ADD, MUL, SUB, category, pick, position, promoted, result_type, with};
use crate::program::{DTYPES, Pair, Program};
use railgrad::prelude::*;
use railgrad::{SliceItem, SliceRange};

pub fn clone(p: &mut Program, x: Pair) -> Option<Pair> {
    Some(match p.below(6) {
        0 => Pair { real: x.real.detach(), model: x.model.detach() },
        1 | 2 => Pair { real: x.real.contiguous(), model: x.model },
        _ => x.clone(),
    })
}

pub fn cast(p: &mut Program, x: Pair) -> Option<Pair> {
    let dtype = p.choose(&DTYPES);
    // PyTorch leaves open what a negative float gives as a `u8`.
    (dtype != DType::U8 || !x.model.dtype.is_float()).then_some(())?;
    Some(Pair { real: x.real.to_dtype(dtype), model: x.model.cast(dtype) })
}

pub fn permute(p: &mut Program, x: Pair) -> Option<Pair> {
    let order = p.shuffled(x.real.rank());
    let dims = Vec::from_iter(order.iter().map(|&dim| x.model.dims[dim]));
    let model = x.model.view(&dims, |index| {
        order.iter().zip(&index).fold(index.clone(), |source, (&dim, &i)| with(&source, dim, i))
    });
    Some(Pair { real: x.real.permute(&order), model })
}

pub fn reshape(p: &mut Program, x: Pair) -> Option<Pair> {
    let (mut dims, mut rest) = (vec![], x.real.numel());
    for _ in 0..p.below(4) {
        let size = (1..=1 + p.below(20)).rfind(|&size| rest.is_multiple_of(size))?;
        dims.push(size);
        rest /= size;
    }
    dims.insert(p.below(dims.len() + 1), rest);
    Some(Pair { real: x.real.reshape(&dims), model: x.model.reshape(&dims) })
}

pub fn expand(p: &mut Program, x: Pair) -> Option<Pair> {
    let old = [&[1][..p.below(2)], &x.model.dims].concat();
    let dims =
        Vec::from_iter(old.iter().map(|&size| if size == 1 { 1 + p.below(3) } else { size }));
    p.fits(&dims)?;
    Some(Pair { real: x.real.expand(&dims), model: x.model.expand(&dims) })
}

/// A slice of `dims`, and the steps that it takes in each.
fn ranges(p: &mut Program, dims: &[usize]) -> (Vec<SliceItem>, Vec<Vec<usize>>) {
    let range = |&size: &usize| {
        let (start, end) = (p.below(size / 3 + 2).min(size), size - p.below(size / 3 + 1));
        match p.below(8) {
            0 => (SliceRange::from(..).step(-1).into(), (0..size).rev().collect()),
            1 => (SliceRange::from(start..end).step(2).into(), (start..end).step_by(2).collect()),
            2 | 3 => ((start..end).into(), (start..end).collect()),
            _ => (SliceItem::from(..), Vec::from_iter(0..size)),
        }
    };
    dims.iter().map(range).unzip()
}

pub fn slice(p: &mut Program, x: Pair) -> Option<Pair> {
    let (items, steps) = ranges(p, &x.model.dims);
    let dims = Vec::from_iter(steps.iter().map(Vec::len));
    let model =
        x.model.view(&dims, |index| steps.iter().zip(index).map(|(steps, i)| steps[i]).collect());
    Some(Pair { real: x.real.slice(items), model })
}

pub fn select(p: &mut Program, x: Pair) -> Option<Pair> {
    let dim = p.dim_of(&x).filter(|&dim| (1..40).contains(&x.model.dims[dim]))?;
    let mut dims = x.model.dims.clone();
    let step = p.below(dims.remove(dim));
    let model = x.model.view(&dims, |index| [&index[..dim], &[step], &index[dim..]].concat());
    let real = if p.one_in(2) { x.real.select(dim, step) } else { x.real.unbind(dim).remove(step) };
    Some(Pair { real, model })
}

/// Windows that overlap in memory.
pub fn unfold(p: &mut Program, x: Pair) -> Option<Pair> {
    let (dim, size, step) = (p.dim_of(&x)?, 1 + p.below(3), 1 + p.below(2));
    let mut dims = with(&x.model.dims, dim, x.model.dims[dim].checked_sub(size)? / step + 1);
    dims.push(size);
    p.fits(&dims)?;
    let model = x.model.view(&dims, |mut index| {
        index[dim] = index[dim] * step + index[index.len() - 1];
        index[..index.len() - 1].to_vec()
    });
    Some(Pair { real: x.real.unfold(dim, size, step), model })
}

pub fn index_select(p: &mut Program, x: Pair) -> Option<Pair> {
    let dim = p.dim_of(&x).filter(|&dim| x.model.dims[dim] > 0)?;
    let size = x.model.dims[dim];
    let steps = Vec::from_iter((0..size / 2 + p.below(size / 2 + 2)).map(|_| p.below(size)));
    let dims = with(&x.model.dims, dim, steps.len());
    let model = x.model.view(&dims, |index| with(&index, dim, steps[index[dim]]));
    let index = Tensor::from(Vec::from_iter(steps.iter().map(|&step| step as i64)));
    let spread = || index.reshape(with(&vec![1; dims.len()], dim, steps.len())).expand(&dims);
    let real =
        if p.one_in(2) { x.real.index_select(dim, &index) } else { x.real.gather(dim, &spread()) };
    Some(Pair { real, model })
}

pub fn cat(p: &mut Program, x: Pair) -> Option<Pair> {
    let dim = p.dim_of(&x)?;
    let (size, dtype) = (x.model.dims[dim], p.choose(&DTYPES));
    let own = with(&x.model.dims, dim, p.below(size + 2));
    let y = if p.one_in(3) { x.clone() } else { p.fresh(&own, dtype) };
    let (dims, dtype) =
        (with(&own, dim, size + y.model.dims[dim]), promoted(x.model.dtype, y.model.dtype));
    p.fits(&dims)?;
    let model = pick(&[&x.model.cast(dtype), &y.model.cast(dtype)], &dims, |index| {
        if index[dim] < size { (0, index) } else { (1, with(&index, dim, index[dim] - size)) }
    });
    Some(Pair { real: Tensor::cat(&[x.real, y.real], dim), model })
}

/// The elements of `a` where `mask` holds, and otherwise those of `b`.
fn chosen(mask: &Model, a: &Model, b: &Model, dims: &[usize]) -> Model {
    let mask = mask.expand(dims);
    pick(&[&b.expand(dims), &a.expand(dims)], dims, |index| {
        (mask.values[position(dims, &index)] as usize, index)
    })
}

pub fn where_cond(p: &mut Program, x: Pair) -> Option<Pair> {
    let dims = &x.model.dims;
    let (mask, y) = (p.constant(dims, DType::Bool), p.operand_within(dims, x.model.dtype));
    let dtype = result_type(&x.model, &y.model);
    let model = chosen(&mask.model, &x.model.cast(dtype), &y.model.cast(dtype), dims);
    Some(Pair { real: mask.real.where_cond(x.real, y.real), model })
}

/// Writes into `x`, after which it is to be `model`. A tracked leaf needs no-grad, under which any
/// tensor keeps its place on the graph.
fn write(
    p: &mut Program,
    mut x: Pair,
    model: Model,
    write: impl FnOnce(&mut Tensor),
) -> Option<Pair> {
    if (x.real.requires_grad() && x.real.is_leaf()) || p.one_in(5) {
        no_grad(|| write(&mut x.real));
        p.check_live();
        let values = p.compared(&x.real, &model);
        return Some(Pair { real: x.real, model: x.model.with_values(values) });
    }
    write(&mut x.real);
    p.check_live();
    Some(Pair { real: x.real, model })
}

/// A tensor that may be written into `dims` of `x`.
fn source(p: &mut Program, x: &Pair, dims: &[usize]) -> Option<Pair> {
    Some(p.operand_within(dims, x.model.dtype))
        .filter(|y| category(y.model.dtype) <= category(x.model.dtype))
}

pub fn assign_op(p: &mut Program, x: Pair) -> Option<Pair> {
    type Assign = fn(&mut Tensor, Tensor);
    let ops: [(Assign, naive::Binary); 3] =
        [(|x, y| *x += y, ADD), (|x, y| *x -= &y, SUB), (|x, y| *x *= y, MUL)];
    let ((assign, function), y) = (p.choose(&ops), source(p, &x, &x.model.dims)?);
    (y.model.dtype != DType::Bool).then_some(())?;
    let dtype = result_type(&x.model, &y.model);
    let model = x.model.cast(dtype).arithmetic(&y.model.cast(dtype), function).cast(x.model.dtype);
    write(p, x, model, |x| assign(x, y.real))
}

pub fn slice_assign(p: &mut Program, x: Pair) -> Option<Pair> {
    let (items, steps) = ranges(p, &x.model.dims);
    let dims = Vec::from_iter(steps.iter().map(Vec::len));
    let y = source(p, &x, &dims)?;
    let inverse = |(steps, &size): (&Vec<usize>, &usize)| {
        let mut places = vec![None; size];
        steps.iter().enumerate().for_each(|(place, &step)| places[step] = Some(place));
        places
    };
    let places = Vec::from_iter(steps.iter().zip(&x.model.dims).map(inverse));
    let model =
        pick(&[&x.model, &y.model.cast(x.model.dtype).expand(&dims)], &x.model.dims, |index| {
            let within: Option<_> =
                places.iter().zip(&index).map(|(places, &i)| places[i]).collect();
            within.map_or((0, index), |within| (1, within))
        });
    write(p, x, model, |x| x.slice_assign(items, y.real))
}

pub fn masked_assign(p: &mut Program, x: Pair) -> Option<Pair> {
    let dims = &x.model.dims;
    let (mask, y) = (p.constant(dims, DType::Bool), p.fresh(&[], x.model.dtype));
    let model = chosen(&mask.model, &y.model, &x.model, dims);
    write(p, x, model, |x| x.masked_assign(&mask.real, y.real))
}

/// A write that the graph does not see.
pub fn set(p: &mut Program, mut x: Pair) -> Option<Pair> {
    let (mut values, at) = (x.model.values.clone(), p.below(x.real.numel().max(1)));
    *values.get_mut(at)? = 1.0;
    no_grad(|| match x.model.dtype {
        DType::F32 => x.real.data_mut()[at] = 1.0,
        _ => x.real.set(&naive::index_at(&x.model.dims, at), 1),
    });
    p.check_live();
    Some(Pair { real: x.real, model: x.model.with_values(values) })
}
