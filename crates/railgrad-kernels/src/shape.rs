//! Shapes, and the small list that holds sizes and strides without allocating.

use crate::{ensure, error, error::Result};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};

/// The rank up to which a [`Sizes`] needs no allocation. Each step up adds 16 bytes to a tensor.
const INLINE: usize = 4;

/// One `usize` for each dim. Derefs to a slice, and compares with slices, arrays and `Vec`s.
#[derive(Clone)]
pub struct Sizes(Storage);

#[derive(Clone)]
enum Storage {
    Inline { len: u32, items: [usize; INLINE] },
    Heap(Vec<usize>),
}

impl Default for Sizes {
    #[inline]
    fn default() -> Self {
        Self(Storage::Inline { len: 0, items: [0; INLINE] })
    }
}

impl Deref for Sizes {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        match &self.0 {
            Storage::Inline { len, items } => &items[..(*len as usize).min(INLINE)],
            Storage::Heap(items) => items,
        }
    }
}

impl DerefMut for Sizes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        match &mut self.0 {
            Storage::Inline { len, items } => &mut items[..(*len as usize).min(INLINE)],
            Storage::Heap(items) => items,
        }
    }
}

impl FromIterator<usize> for Sizes {
    #[inline]
    fn from_iter<I: IntoIterator<Item = usize>>(sizes: I) -> Self {
        let mut sizes = sizes.into_iter();
        let mut items = [0; INLINE];
        let mut len = 0;
        while let Some(size) = sizes.next() {
            if len == INLINE {
                return Self::spilled(items, size, &mut { sizes });
            }
            items[len] = size;
            len += 1;
        }
        Self(Storage::Inline { len: len as u32, items })
    }
}

impl Sizes {
    /// Sizes too many to be inline. One copy of this serves every kind of iterator.
    #[cold]
    fn spilled(first: [usize; INLINE], next: usize, rest: &mut dyn Iterator<Item = usize>) -> Self {
        Self(Storage::Heap(first.into_iter().chain([next]).chain(rest).collect()))
    }
}

impl From<&[usize]> for Sizes {
    #[inline]
    fn from(sizes: &[usize]) -> Self {
        if sizes.len() > INLINE {
            return Self(Storage::Heap(sizes.into()));
        }
        Self(Storage::Inline { len: sizes.len() as u32, items: padded(sizes) })
    }
}

/// Filled up with ones. With no loop it stays in registers, where a copy of what a loop has just
/// stored would have to wait for the stores.
#[inline(always)]
fn padded(sizes: &[usize]) -> [usize; INLINE] {
    let at = |dim: usize| sizes.get(dim).copied().unwrap_or(1);
    [at(0), at(1), at(2), at(3)]
}

/// The row-major strides of `dims`, which can be counted, if they need no allocation.
#[inline(always)]
pub(crate) fn inline_strides(dims: &[usize]) -> Option<Sizes> {
    let [_, b, c, d] = padded(dims);
    let items = [b.max(1) * c.max(1) * d.max(1), c.max(1) * d.max(1), d.max(1), 1];
    (dims.len() <= INLINE).then_some(Sizes(Storage::Inline { len: dims.len() as u32, items }))
}

impl<'a> IntoIterator for &'a Sizes {
    type Item = &'a usize;
    type IntoIter = std::slice::Iter<'a, usize>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl AsRef<[usize]> for Sizes {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl<T: AsRef<[usize]> + ?Sized> PartialEq<T> for Sizes {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        same(self, other.as_ref())
    }
}

impl Eq for Sizes {}

impl Hash for Sizes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// The size of each dim of a tensor. No dims means one element. Derefs to a slice, and compares with
/// arrays.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Shape {
    /// The sizes, outermost first.
    pub dims: Sizes,
}

impl Shape {
    /// A shape from an array, a slice or a `Vec` of sizes.
    pub fn new(dims: impl Into<Shape>) -> Self {
        dims.into()
    }

    /// The sizes, outermost first.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of dims.
    #[inline]
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements.
    ///
    /// # Panics
    /// If it overflows, which a tensor's own shape never does.
    #[track_caller]
    pub fn numel(&self) -> usize {
        match count(&self.dims) {
            Ok(count) => count,
            Err(error) => panic!("numel: {error}"),
        }
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dims.fmt(f)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.dims)
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.dims
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        self.dims == *other
    }
}

impl<const N: usize> PartialEq<[usize; N]> for &Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        self.dims == *other
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        &self.dims
    }
}

macro_rules! shape_from {
    ($($(const $n:ident:)? <$source:ty>),+) => {$(
        impl$(<const $n: usize>)? From<$source> for Shape {
            #[inline]
            fn from(dims: $source) -> Self {
                Self { dims: Sizes::from(AsRef::<[usize]>::as_ref(&dims)) }
            }
        }
    )+};
}

shape_from!(const N: <[usize; N]>, const N: <&[usize; N]>, <&[usize]>, <Vec<usize>>, <&Vec<usize>>);
shape_from!(<Sizes>, <&Sizes>, <&Shape>);

/// `a == b` without the call to `memcmp`, which costs more than comparing a few sizes.
#[inline]
pub fn same(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

/// The number of elements. Sizes of 0 do not excuse the others: their product must fit an `isize`,
/// so that no stride or partial product can overflow later.
#[inline]
pub fn count(dims: &[usize]) -> Result<usize> {
    let span = dims.iter().try_fold(1usize, |span, &size| span.checked_mul(size.max(1)));
    match span {
        Some(span) if span <= isize::MAX as usize => Ok(dims.iter().product()),
        _ => Err(error!(Memory, "the element count of shape {dims:?} overflows")),
    }
}

/// The shape that both broadcast to, by NumPy's rule.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Sizes> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut dims = Sizes::from(long);
    for (size, &other) in dims.iter_mut().rev().zip(short.iter().rev()) {
        let fits = *size == other || *size == 1 || other == 1;
        ensure!(fits, Shape, "Cannot broadcast tensor shapes {a:?} and {b:?}");
        if other != 1 {
            *size = other;
        }
    }
    Ok(dims)
}

/// Whether `dims` broadcasts to exactly `target`.
pub fn broadcasts_to(dims: &[usize], target: &[usize]) -> bool {
    let mut pairs = dims.iter().rev().zip(target.iter().rev());
    dims.len() <= target.len() && pairs.all(|(&size, &target)| size == target || size == 1)
}

/// A stable sort of what there is one of for each dim, in a fraction of the standard one's code.
pub fn sort_dims<T, K: Ord>(dims: &mut [T], key: impl Fn(&T) -> K) {
    for sorted in 1..dims.len() {
        let mut at = sorted;
        while at > 0 && key(&dims[at]) < key(&dims[at - 1]) {
            dims.swap(at - 1, at);
            at -= 1;
        }
    }
}

/// `sizes` without the item at `at`.
pub fn without(sizes: &[usize], at: usize) -> Sizes {
    (0..sizes.len() - 1).map(|dim| sizes[dim + usize::from(dim >= at)]).collect()
}

/// `sizes` with `item` inserted at `at`.
pub fn inserted(sizes: &[usize], at: usize, item: usize) -> Sizes {
    (0..=sizes.len())
        .map(|dim| if dim == at { item } else { sizes[dim - usize::from(dim > at)] })
        .collect()
}

/// `sizes` with `item` in place of the one at `at`.
pub fn replaced(sizes: &[usize], at: usize, item: usize) -> Sizes {
    let mut sizes = Sizes::from(sizes);
    sizes[at] = item;
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_spill_to_the_heap_unchanged() {
        for rank in 0..9 {
            assert_eq!((0..rank).collect::<Sizes>(), (0..rank).collect::<Vec<_>>());
        }
    }

    #[test]
    fn broadcasting_aligns_the_last_dims() {
        assert_eq!(broadcast(&[3, 1, 0], &[4, 1]).unwrap(), [3, 4, 0]);
        assert!(broadcast(&[2], &[0]).is_err());
    }

    #[test]
    fn a_count_that_overflows_is_refused_even_beside_a_zero() {
        assert!(count(&[usize::MAX / 2, 4]).is_err() && count(&[0, usize::MAX / 2, 4]).is_err());
        assert_eq!((count(&[]).unwrap(), count(&[3, 0]).unwrap()), (1, 0));
    }
}
