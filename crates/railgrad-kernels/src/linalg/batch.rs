//! Sharing a batch of matrices among the threads, and naming the first that fails.

use super::matrix::write_rows;
use crate::array::Array;
use crate::dtype::DType;
use crate::error::{ErrorKind, Result};
use crate::ops::copy;
use crate::shape::{self, Sizes};
use crate::{error, threads};
use faer::{Mat, MatRef};
use std::sync::Mutex;

/// Multiplications in one block of a batch: fewer spread better, and more cost less to hand out.
const BLOCK_WORK: usize = 1 << 15;
/// What setting up one factorisation costs, in multiplications.
const SETUP_WORK: usize = 1 << 7;

/// Several results for each matrix of a batch, side by side along the last dim of one array.
pub struct Packed<const N: usize> {
    /// The batch dims, and one more that holds each result in row-major order.
    pub values: Array,
    /// The shape of each result, without the batch dims.
    pub shapes: [Sizes; N],
}

/// The row-major matrices of one input, each of `len` elements.
#[derive(Clone, Copy)]
struct Matrices<'a> {
    all: &'a [f64],
    len: usize,
}

/// One task's part of a batch. What the task sets up serves all of its matrices.
pub struct Block<'a, const I: usize> {
    inputs: [Matrices<'a>; I],
    results: &'a mut [f64],
    /// The elements of one matrix's results.
    width: usize,
    /// The number in the batch of the matrix whose turn it is.
    nth: usize,
}

impl<const I: usize> Block<'_, I> {
    /// Calls `work` with each input's next matrix, and zeros for its results.
    #[inline(always)]
    pub fn try_for_each(
        &mut self,
        mut work: impl FnMut([&[f64]; I], &mut [f64]) -> Result<()>,
    ) -> Result<()> {
        for results in self.results.chunks_exact_mut(self.width) {
            work(self.inputs.map(|Matrices { all, len }| &all[self.nth * len..][..len]), results)?;
            self.nth += 1;
        }
        Ok(())
    }
}

pub fn matrix_dims(a: &Array) -> [usize; 2] {
    *a.dims().last_chunk().expect("at least two dims")
}

/// Gives the results of one matrix.
type Work<'a, const N: usize> = &'a (dyn Fn(MatRef<f64>) -> Result<[Mat<f64>; N]> + Sync);

/// As [`in_blocks`], for work that takes longer than allocating its results.
pub fn each<const N: usize>(a: &Array, shapes: [&[usize]; N], work: Work<N>) -> Result<Packed<N>> {
    let [m, n] = matrix_dims(a);
    in_blocks([a], shapes, &|block| {
        block.try_for_each(|[a], out| {
            let results = work(MatRef::from_row_major_slice(a, m, n))?;
            results.iter().fold(out, |rest, result| write_rows(result.as_ref(), rest));
            Ok(())
        })
    })
}

/// Runs `work` on blocks of the matrices of `inputs`, which have the same batch dims. Of several
/// failures, the one that is first in the batch is reported.
pub fn in_blocks<const I: usize, const N: usize>(
    inputs: [&Array; I],
    shapes: [&[usize]; N],
    work: &(dyn Fn(&mut Block<I>) -> Result<()> + Sync),
) -> Result<Packed<N>> {
    let batch = &inputs[0].dims()[..inputs[0].rank() - 2];
    let mut width = 0usize;
    for dims in shapes {
        width = width.saturating_add(shape::count(dims)?);
    }
    let mut values = copy::full(&shape::inserted(batch, batch.len(), width), 0.into(), DType::F64)?;
    let shapes = shapes.map(|dims| dims.iter().copied().collect());
    if values.numel() == 0 {
        return Ok(Packed { values, shapes });
    }
    let row_major = inputs.iter().map(|&input| match input.as_slice::<f64>() {
        Some(_) => Ok(input.clone()),
        None => copy::contiguous(input, DType::F64),
    });
    let row_major = row_major.collect::<Result<Vec<_>>>()?;

    let [m, n] = matrix_dims(inputs[0]);
    let cost = (m * n + width).saturating_mul(m.min(n));
    let grain = (BLOCK_WORK / cost.saturating_add(SETUP_WORK)).max(1) * width;
    let failures = Mutex::new(Vec::new());
    threads::for_each_chunk(
        values.as_mut_slice().expect("a new array"),
        grain,
        |start, results| {
            let inputs = std::array::from_fn(|input| {
                let [m, n] = matrix_dims(inputs[input]);
                Matrices {
                    all: row_major[input].as_slice().expect("a row-major f64 array"),
                    len: m * n,
                }
            });
            let mut block = Block { inputs, results, width, nth: start / width };
            if let Err(cause) = work(&mut block) {
                failures.lock().expect("no panic").push((block.nth, cause));
            }
        },
    );
    match failures.into_inner().expect("no panic").into_iter().min_by_key(|&(nth, _)| nth) {
        None => Ok(Packed { values, shapes }),
        Some((_, cause)) if cause.kind() == ErrorKind::Memory => Err(cause),
        Some((_, cause)) if batch.is_empty() => Err(error!(Value, "the matrix {cause}")),
        Some((nth, cause)) => {
            let step = |dim: usize| batch[dim + 1..].iter().product::<usize>();
            let index: Vec<_> = (0..batch.len()).map(|dim| nth / step(dim) % batch[dim]).collect();
            Err(error!(Value, "the matrix at batch index {index:?} {cause}"))
        }
    }
}
