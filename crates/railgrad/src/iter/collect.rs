//! Building a tensor from an iterator of tensors or numbers.
//!
//! A `size_hint` only ever sizes a first allocation, and tells an endless iterator from a long one.

use crate::autograd::{Inputs, is_grad_enabled, record_join};
use crate::backend::append::Appender;
use crate::backend::{Result, Shape, Sizes, ensure, error, shape};
use crate::failure::Outcome;
use crate::{Literal, Tensor};
use std::borrow::Borrow;

/// How many items an iterator may yield towards no end before it is taken to be endless.
const PATIENCE: usize = 1 << 20;

/// Gives any iterator of tensors or numbers [`collect_shape`](Self::collect_shape).
pub trait CollectShape: Iterator<Item: Collectable> + Sized {
    /// A tensor of `shape`, filled in row-major order with the numbers, or with the row-major
    /// elements of one tensor after the other. Mixed dtypes are promoted.
    ///
    /// Each piece is copied to its place as it comes, and gradients flow back to tracked ones.
    ///
    /// # Panics
    /// If there are fewer elements than `shape` holds, or more: then as soon as that is known.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let squares = (1..5).map(|i| (i * i) as f32).collect_shape([2, 2]);
    /// let swapped = squares.iter().rev().collect_shape([2, 2]);
    /// assert_eq!(swapped.data(), [9.0, 16.0, 1.0, 4.0]);
    /// ```
    #[track_caller]
    fn collect_shape(self, shape: impl Into<Shape>) -> Tensor {
        self.try_collect_shape(shape).or_panic()
    }

    /// As [`collect_shape`](Self::collect_shape), but the wrong number of elements is an `Err`.
    #[track_caller]
    fn try_collect_shape(self, shape: impl Into<Shape>) -> Result<Tensor> {
        let shape = shape.into();
        let quota = Quota::exactly(&shape).in_op("collect_shape")?;
        Collect::collect(self, quota).in_op("collect_shape")?.try_reshape(&shape)
    }
}

impl<I: Iterator<Item: Collectable>> CollectShape for I {}

/// What a tensor can be collected from: tensors, references to them, and [`Literal`]s. Sealed.
#[expect(
    private_bounds,
    reason = "a private supertrait seals it, and keeps its methods from users"
)]
pub trait Collectable: Collect {}

impl<L: Literal> Collectable for L {}
impl Collectable for Tensor {}
impl Collectable for &Tensor {}

trait Collect: Sized {
    /// All the elements, in one dim.
    #[track_caller]
    fn collect(items: impl Iterator<Item = Self>, quota: Quota) -> Result<Tensor>;
}

/// How many elements there have to be, if that is known.
#[derive(Clone, Copy)]
struct Quota<'a>(Option<(&'a Shape, usize)>);

impl<'a> Quota<'a> {
    fn exactly(shape: &'a Shape) -> Result<Self> {
        Ok(Self(Some((shape, shape::count(shape.dims())?))))
    }

    fn size(self) -> Option<usize> {
        self.0.map(|(_, size)| size)
    }

    /// Refuses more than the quota, and at the end also fewer.
    fn check(self, count: usize, is_end: bool) -> Result<()> {
        let Some((shape, size)) = self.0 else { return Ok(()) };
        ensure!(
            count <= size,
            Shape,
            "shape {shape} holds {size} elements, but got at least {count}"
        );
        ensure!(
            count == size || !is_end,
            Shape,
            "shape {shape} holds {size} elements, but got only {count}"
        );
        Ok(())
    }

    /// Refuses to go on, after `count` items, with an iterator that says it will never end.
    fn check_ends(self, count: usize, items: &impl Iterator) -> Result<()> {
        let is_endless =
            self.0.is_none() && count >= PATIENCE && items.size_hint() == (usize::MAX, None);
        ensure!(!is_endless, Value, "the iterator is endless; `take` some of it");
        Ok(())
    }
}

impl<L: Literal> Collect for L {
    fn collect(mut items: impl Iterator<Item = L>, quota: Quota) -> Result<Tensor> {
        let mut values = Vec::new();
        let mut batch = quota.size().unwrap_or(items.size_hint().0.clamp(16, PATIENCE));
        loop {
            let before = values.len();
            let room = values.try_reserve_exact(batch);
            room.map_err(|_| error!(Memory, "cannot allocate {batch} elements of {}", L::DTYPE))?;
            // `for_each` lets the iterator run its own loop, and asks it for no size.
            items.by_ref().take(batch).for_each(|value| values.push(value));
            if values.len() < before + batch {
                break;
            }
            let Some(next) = items.next() else { break };
            quota.check(values.len() + 1, false)?;
            quota.check_ends(values.len(), &items)?;
            batch = values.len();
            values.push(next);
        }
        quota.check(values.len(), true)?;
        Ok(Tensor::from(values))
    }
}

impl Collect for Tensor {
    fn collect(items: impl Iterator<Item = Self>, quota: Quota) -> Result<Tensor> {
        collect_tensors(items, quota)
    }
}

impl Collect for &Tensor {
    fn collect(items: impl Iterator<Item = Self>, quota: Quota) -> Result<Tensor> {
        collect_tensors(items, quota)
    }
}

#[track_caller]
fn collect_tensors(mut items: impl Iterator<Item: Borrow<Tensor>>, quota: Quota) -> Result<Tensor> {
    let mut collected = Collected {
        elements: Appender::new(quota.size().unwrap_or(0)),
        inputs: Inputs::new(),
        spans: Vec::new(),
    };
    // Empty pieces fill no quota, so an endless supply of them needs a bound of its own.
    let (mut count, mut empty_in_a_row) = (0, 0);
    while let Some(item) = items.next() {
        let piece = item.borrow();
        quota.check(collected.elements.count().saturating_add(piece.numel()), false)?;
        (count, empty_in_a_row) =
            (count + 1, if piece.numel() == 0 { empty_in_a_row + 1 } else { 0 });
        quota.check_ends(count, &items)?;
        let may_end = empty_in_a_row < PATIENCE || items.size_hint().1.is_some();
        ensure!(
            may_end,
            Value,
            "the iterator has given {PATIENCE} empty tensors in a row, and names no end"
        );
        collected.push(piece)?;
    }
    quota.check(collected.elements.count(), true)?;
    collected.finish()
}

/// The pieces' elements, and for each tracked piece its edge, start and shape.
struct Collected {
    elements: Appender,
    inputs: Inputs,
    spans: Vec<(usize, Sizes)>,
}

impl Collected {
    fn push(&mut self, piece: &Tensor) -> Result<()> {
        if piece.requires_grad() && is_grad_enabled() {
            self.inputs.push(piece.graph_edge().cloned());
            self.spans.push((self.elements.count(), piece.dims().into()));
        }
        self.elements.push(piece.array())
    }

    #[track_caller]
    fn finish(self) -> Result<Tensor> {
        let Self { elements, inputs, spans } = self;
        Ok(record_join(
            "collect",
            (!inputs.is_empty()).then_some(inputs),
            elements.finish()?,
            move |grad, input| {
                let (start, dims) = &spans[input];
                grad.narrow(0, *start, dims.iter().product()).reshape(dims)
            },
        ))
    }
}

/// A 1-d tensor of the numbers, or of the row-major elements of one tensor after the other.
///
/// # Panics
/// If the iterator is endless, or the dtypes have no common one. [`Iterator::collect`] does not pass
/// on its caller's line, so the panic is reported there; `Tensor::from_iter(items)` reports yours.
impl<T: Collectable> FromIterator<T> for Tensor {
    #[track_caller]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        T::collect(items.into_iter(), Quota(None)).or_panic_in("collect")
    }
}

impl Tensor {
    /// [`collect_shape`](CollectShape::collect_shape) of anything that holds tensors.
    #[track_caller]
    pub fn collect_into_shape(
        tensors: impl IntoIterator<Item: Borrow<Tensor> + Collectable>,
        shape: impl Into<Shape>,
    ) -> Tensor {
        tensors.into_iter().collect_shape(shape)
    }

    /// [`collect_shape`](CollectShape::collect_shape) of anything that holds numbers.
    #[track_caller]
    pub fn collect_values_shape(
        values: impl IntoIterator<Item: Literal>,
        shape: impl Into<Shape>,
    ) -> Tensor {
        values.into_iter().collect_shape(shape)
    }
}
