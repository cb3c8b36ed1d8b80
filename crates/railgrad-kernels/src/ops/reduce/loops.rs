//! The inner loops of a reduction: along contiguous lines, and down the columns of contiguous rows.

use crate::dtype::DType;
use crate::number::Number;
use crate::ops::fold::fold;
use crate::simd::vectorized_on;
use crate::vectorize;
use std::hint::black_box;

/// One way to combine `S`s into `T`s.
#[derive(Clone, Copy)]
pub(crate) struct Loops<T: 'static, S: 'static = T> {
    /// What leaves any element as it is.
    pub identity: T,
    of_elements: &'static dyn Combine<S, T>,
    of_partials: &'static dyn Combine<T, T>,
}

impl<T: Number> Loops<T> {
    fn new(identity: T, combine: &'static dyn Combine<T, T>) -> Self {
        Self { identity, of_elements: combine, of_partials: combine }
    }

    pub fn sum() -> Self {
        Self::new(T::ZERO, &T::plus)
    }

    pub fn product() -> Self {
        Self::new(T::ONE, &T::times)
    }

    pub fn largest() -> Self {
        Self::new(T::LOWEST, &<T as Number>::maximum)
    }

    pub fn smallest() -> Self {
        Self::new(T::HIGHEST, &<T as Number>::minimum)
    }
}

impl Loops<f64, f32> {
    /// A product that widens in registers, since staging would take longer than it does.
    pub fn wide_product() -> Self {
        Self { identity: 1.0, of_elements: &f64::times, of_partials: &f64::times }
    }
}

impl<T: Number, S: Number> Loops<T, S> {
    /// The loops that go on from the results of these.
    pub fn of_partials(&self) -> Loops<T> {
        Loops::new(self.identity, self.of_partials)
    }

    /// Folds each `len` consecutive values into one element of `out`.
    pub fn along(&self, values: &[S], len: usize, out: &mut [T]) {
        self.of_elements.along(values, len, self.identity, out);
    }

    /// Combines `rows` rows that start `stride` apart into `out`, element by element.
    pub fn down(&self, values: &[S], rows: usize, stride: usize, out: &mut [T]) {
        self.of_elements.down(values, rows, stride, out);
    }
}

/// The loops around one function, with its type erased.
trait Combine<S, T>: Sync {
    fn along(&self, values: &[S], len: usize, identity: T, out: &mut [T]);
    fn down(&self, values: &[S], rows: usize, stride: usize, out: &mut [T]);
}

impl<S: Number, T: Number, F: Fn(T, T) -> T + Copy + Sync> Combine<S, T> for F {
    fn along(&self, values: &[S], len: usize, identity: T, out: &mut [T]) {
        let combine = *self;
        vectorize!(for (out, line) in out.iter_mut().zip(values.chunks(len)) {
            *out = fold(line, identity, combine);
        });
    }

    fn down(&self, values: &[S], rows: usize, stride: usize, out: &mut [T]) {
        let combine = *self;
        let len = out.len();
        let quarter = rows / 4;
        let row = move |index: usize| &values[index * stride..][..len];
        // The compiler would store only the lanes of an extreme of `i64` that change, with a masked
        // store, which is slow on AMD's CPUs. Adding a zero that it cannot see prevents that.
        let zero = black_box(T::ZERO);
        let stored = move |x: T| if T::DTYPE == DType::I64 { x.plus(zero) } else { x };
        vectorized_on::<true, _>(
            out,
            #[inline(always)]
            move |out| {
                let out = &mut out[..len];
                // A row from each quarter, so that memory is read in four long sweeps.
                for first in 0..quarter {
                    let a = row(first);
                    let b = row(first + quarter);
                    let c = row(first + 2 * quarter);
                    let d = row(first + 3 * quarter);
                    for i in 0..len {
                        let ab = combine(a[i].cast(), b[i].cast());
                        let cd = combine(c[i].cast(), d[i].cast());
                        out[i] = stored(combine(out[i], combine(ab, cd)));
                    }
                }
                for rest in (4 * quarter..rows).map(row) {
                    (0..len).for_each(|i| out[i] = stored(combine(out[i], rest[i].cast())));
                }
            },
        );
    }
}
