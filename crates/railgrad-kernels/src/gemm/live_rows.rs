//! The rows of a layer's gradient that are not all zeros, so that its two products can leave out the rest.
//!
//! Padding, ignored labels and a head that reads one token all give rows of zeros, which stay zeros
//! through the layers before them.

use crate::array::Array;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::fold::sum_of;
use crate::ops::reduce::{Reduction, reduce};
use crate::strided::GRAIN;
use crate::strided::lines::{Room, build_uninit, zeroed};
use crate::threads::ranges::even_parts;
use crate::threads::{for_each_chunk, num_threads};
use crate::{error::Result, vectorize, with_float};

/// The fewest multiplications in a product for which rows of zeros are looked for.
const MIN_WORK: usize = 1 << 22;

/// The rows that are looked at first. More notice fewer zeros, but slow a gradient that has none.
const PROBES: usize = 32;

/// What it costs to copy or check an element, in multiplications.
const COPY_COST: f64 = 20.0;

/// The elements of a row that are compared with zero between two chances to stop.
const RUN: usize = 32;

/// Some of the rows of a matrix, or of an array whose leading dims count as one.
pub struct LiveRows {
    /// In rising order.
    live: Vec<usize>,
    /// For each row, its position in that list.
    places: Vec<Option<usize>>,
}

impl LiveRows {
    /// Those of the `grad` of `x · weightᵀ`, if leaving out the others saves time and changes no result.
    /// A zero times an infinity would. The gradient of `x` needs only `weight`, and the other way
    /// round, so either may be missing.
    pub fn of(grad: &Array, x: Option<&Array>, weight: Option<&Array>) -> Result<Option<Self>> {
        let Some(&inputs) = x.or(weight).and_then(|operand| operand.dims().last()) else {
            return Ok(None);
        };
        let dtype = grad.dtype();
        let has_rows = |array: &Array| array.dtype() == dtype && array.is_contiguous();
        let is_worth_a_look = grad.numel().saturating_mul(inputs) >= MIN_WORK
            && matches!(dtype, DType::F32 | DType::F64)
            && has_rows(grad)
            && x.is_none_or(has_rows);
        if !is_worth_a_look {
            return Ok(None);
        }
        with_float!(dtype, T => Self::find::<T>(grad, x, weight, inputs))
    }

    fn find<T: Float>(
        grad: &Array,
        x: Option<&Array>,
        weight: Option<&Array>,
        inputs: usize,
    ) -> Result<Option<Self>> {
        let outputs = grad.dims()[grad.rank() - 1];
        let rows = grad.numel() / outputs;
        let grad = grad.as_slice::<T>().expect("contiguous");
        let x = x.map(|x| x.as_slice::<T>().expect("contiguous"));
        let is_dead = |row: usize| is_zero(&grad[row * outputs..][..outputs]);

        // The fewest rows of zeros that repay the copies.
        let products = usize::from(x.is_some()) + usize::from(weight.is_some());
        let copied = rows as f64 * (outputs + products * inputs) as f64;
        let checked = weight.map_or(0, Array::numel) as f64;
        let per_row = (products * inputs) as f64 * outputs as f64;
        let fewest = (COPY_COST * (copied + checked) / per_row).ceil() as usize;
        // Steps of the golden ratio keep in step with no sequence length.
        let probe =
            |nth: usize| ((nth as f64 * 0.618_033_988_749_895).fract() * rows as f64) as usize;
        let seen = (1..=PROBES).filter(|&nth| is_dead(probe(nth))).count();
        // So few probes may well see only half of their share.
        if fewest > rows || 2 * seen * rows < fewest * PROBES {
            return Ok(None);
        }

        let mut places = vec![Some(0); rows];
        for_each_chunk(&mut places, rows_per_task(rows, outputs), |first, places| {
            for (row, place) in (first..).zip(places) {
                if is_dead(row) && x.is_none_or(|x| is_finite(&x[row * inputs..][..inputs])) {
                    *place = None;
                }
            }
        });
        let mut live = Vec::new();
        for (row, place) in places.iter_mut().enumerate().filter(|(_, place)| place.is_some()) {
            *place = Some(live.len());
            live.push(row);
        }
        if rows - live.len() < fewest {
            return Ok(None);
        }
        let total = weight.map(|weight| reduce(Reduction::Sum, weight, &[0, 1], T::DTYPE));
        let is_finite = total.transpose()?.is_none_or(|total| total.read::<f64>(0).is_finite());
        Ok(is_finite.then_some(Self { live, places }))
    }

    /// The matrix of the live rows of `all`, which is contiguous.
    pub fn gather(&self, all: &Array) -> Result<Array> {
        let dims = [self.live.len(), all.numel() / self.places.len()];
        copy_rows(all, &dims, &|row| Some(self.live[row]))
    }

    /// The contiguous matrix `live` with rows of zeros put back, in the shape `dims`.
    pub fn spread(&self, live: &Array, dims: &[usize]) -> Result<Array> {
        copy_rows(live, dims, &|row| self.places[row])
    }
}

fn rows_per_task(rows: usize, len: usize) -> usize {
    rows.div_ceil(even_parts(rows * len, GRAIN, num_threads()))
}

fn is_zero<T: Float>(row: &[T]) -> bool {
    let are_zeros = |run: &[T]| run.iter().fold(true, |all, &x| all & (x == T::ZERO));
    let (runs, rest) = row.as_chunks::<RUN>();
    runs.iter().all(|run| are_zeros(run)) && are_zeros(rest)
}

/// It errs only towards no.
fn is_finite<T: Float>(row: &[T]) -> bool {
    vectorize!(sum_of([row], |[x]| x)).cast::<f64>().is_finite()
}

/// An array of the shape `dims`, each of whose rows is that `source` row of `from`, or else zeros.
fn copy_rows(
    from: &Array,
    dims: &[usize],
    source: &(dyn Fn(usize) -> Option<usize> + Sync),
) -> Result<Array> {
    let layout = Layout::contiguous(dims)?;
    let len = dims[dims.len() - 1];
    let chunk = len * rows_per_task(layout.numel() / len, len);
    let dtype = from.dtype();
    with_float!(dtype, T => {
        let from = from.as_slice::<T>().expect("contiguous");
        let fill = |start: usize, out: &mut Room<T>| {
            for (row, out) in (start / len..).zip(out.chunks_mut(len)) {
                match source(row) {
                    Some(row) => out.write_copy_of_slice(&from[row * len..][..len]),
                    None => zeroed(out),
                };
            }
            Ok(())
        };
        // SAFETY: each row is copied or zeroed.
        unsafe { build_uninit(dtype, layout, chunk, &fill) }
    })
}
