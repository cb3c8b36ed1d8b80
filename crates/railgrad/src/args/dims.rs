//! Dims and indices that may count from the end.

use crate::backend::{Result, Shape, Sizes, ensure, error};
use smallvec::SmallVec;

/// A dim or an index: an `i32`, `i64`, `isize` or `usize`. A negative one counts from the end.
/// Sealed.
#[expect(
    private_bounds,
    reason = "a private supertrait seals it, and keeps its methods from users"
)]
#[diagnostic::on_unimplemented(note = "a dim or an index is an `i32`, `i64`, `isize` or `usize`")]
pub trait Dim: Copy + sealed::Dim {}

/// A list of dims, or of sizes with -1 among them. Sealed.
///
/// It is a single [`Dim`]; an array, slice or `Vec` of them; a tuple such as `(batch, -1)`, whose
/// items may differ in type; or a [`Shape`]. The empty list is `()`.
#[expect(
    private_bounds,
    reason = "a private supertrait seals it, and keeps its methods from users"
)]
#[diagnostic::on_unimplemented(
    note = "pass one dim, an array of them such as `[0, -1]`, or a tuple such as `(batch, -1)`"
)]
pub trait Dims: sealed::Dims {}

pub(crate) type DimList = SmallVec<[i64; 6]>;

pub(crate) mod sealed {
    pub(crate) trait Dim {
        fn signed(self) -> i64;
    }

    pub(crate) trait Dims {
        fn list(&self) -> super::DimList;
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Dim for $type {}
        impl sealed::Dim for $type {
            #[inline]
            fn signed(self) -> i64 {
                (self as i128).min(i64::MAX.into()) as i64
            }
        }
    )+};
}

integers!(i32, i64, isize, usize);

macro_rules! lists {
    ($([$($generics:tt)*] $type:ty, |$self:ident| $items:expr;)+) => {$(
        impl<$($generics)*> Dims for $type {}
        impl<$($generics)*> sealed::Dims for $type {
            #[inline]
            fn list(&$self) -> DimList {
                $items.iter().map(|&item| sealed::Dim::signed(item)).collect()
            }
        }
    )+};
}

lists! {
    [D: Dim] D, |self| [*self];
    [D: Dim, const N: usize] [D; N], |self| self;
    [D: Dim, const N: usize] &[D; N], |self| self;
    [D: Dim] &[D], |self| self;
    [D: Dim] Vec<D>, |self| self;
    [D: Dim] &Vec<D>, |self| self;
    [] Shape, |self| self.dims;
    [] &Shape, |self| self.dims;
    [] Sizes, |self| self;
    [] &Sizes, |self| self;
    [] (), |self| [0i64; 0];
}

macro_rules! tuples {
    ($(($($name:ident $field:tt),+))+) => {
        lists! { $([$($name: Dim),+] ($($name,)+), |self| [$(self.$field.signed()),+];)+ }
    };
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// `index` as a position below `len`, if it is one.
#[inline]
pub(crate) fn wrap(index: i64, len: usize) -> Option<usize> {
    let position = if index < 0 { index.checked_add_unsigned(len as u64)? } else { index };
    usize::try_from(position).ok().filter(|&position| position < len)
}

#[inline]
fn dim_below(dim: i64, end: usize, dims: &[usize]) -> Result<usize> {
    wrap(dim, end).ok_or_else(|| error!(Index, "dim {dim} is out of range for shape {dims:?}"))
}

/// One of the dims of the shape `dims`.
#[inline]
pub(crate) fn dim_of(dim: impl Dim, dims: &[usize]) -> Result<usize> {
    dim_below(dim.signed(), dims.len(), dims)
}

/// As [`dim_of`], for the ops that treat a 0-d tensor as having one dim.
#[inline]
pub(crate) fn lenient_dim_of(dim: impl Dim, dims: &[usize]) -> Result<usize> {
    dim_below(dim.signed(), dims.len().max(1), dims)
}

/// A place where a dim can be inserted into the shape `dims`.
#[inline]
pub(crate) fn new_dim_of(dim: impl Dim, dims: &[usize]) -> Result<usize> {
    dim_below(dim.signed(), dims.len() + 1, dims)
}

/// One of the dims of the shape `dims`, and the first of `len` steps along it from `start`.
#[inline]
pub(crate) fn steps_of(dim: i64, start: i64, len: usize, dims: &[usize]) -> Result<(usize, usize)> {
    let dim = dim_of(dim, dims)?;
    let size = dims[dim];
    let first = if start == size as i64 { Some(size) } else { wrap(start, size) };
    let first = first.filter(|&first| len <= size - first).ok_or_else(|| {
        let steps = if len == 0 {
            format!("index {start} is")
        } else {
            format!("{len} steps from index {start} are")
        };
        error!(Index, "{steps} out of range for dim {dim} of shape {dims:?}")
    })?;
    Ok((dim, first))
}

/// Different dims of the shape `dims`, in the given order. A 0-d shape takes 0 or -1, and gives none.
pub(crate) fn dims_of(list: &[i64], dims: &[usize]) -> Result<Sizes> {
    let resolved: Sizes =
        list.iter().map(|&dim| lenient_dim_of(dim, dims)).collect::<Result<_>>()?;
    for (i, dim) in resolved.iter().enumerate() {
        ensure!(
            !resolved[..i].contains(dim),
            Index,
            "{list:?} names dim {dim} of shape {dims:?} twice"
        );
    }
    Ok(if dims.is_empty() { Sizes::default() } else { resolved })
}

/// The order of dims that undoes the permutation `order`.
pub(crate) fn inverse_order(order: &[usize]) -> Sizes {
    let mut inverse = Sizes::from(order);
    order.iter().enumerate().for_each(|(new, &old)| inverse[old] = new);
    inverse
}

/// The index of the `nth` element of the shape `dims`, in row-major order.
pub(crate) fn unravel(nth: usize, dims: &[usize]) -> Sizes {
    let along = |dim: usize| nth / dims[dim + 1..].iter().product::<usize>() % dims[dim];
    (0..dims.len()).map(along).collect()
}
