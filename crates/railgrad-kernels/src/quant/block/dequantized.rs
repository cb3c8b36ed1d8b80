//! Products with a block matrix that stay in `f32`. A task dequantises one block of the matrix at a
//! time, into L2, and hands it to GEMM.

use super::SPAN;
use super::matrix::BlockMatrix;
use super::product::check_floats;
use super::strip::{Strip, Unpacked};
use crate::array::Array;
use crate::dtype::DType;
use crate::epilogue::Epilogue;
use crate::gemm::plan::Plan;
use crate::gemm::product::{Format, Matrix, Product};
use crate::memory::scratch::Scratch;
use crate::ops::copy;
use crate::quant::output::{Finish, Output, contiguous, floats, result_dims};
use crate::quant::tasks::PANEL;
use crate::threads::ranges::{part, spans};
use crate::threads::{for_each_range, try_for_each};
use crate::{error::Result, vectorize};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most terms of each sum in a block. More mean fewer passes over the result.
const KC: usize = 256;

/// The most columns of the result in a block. More mean fewer passes over the rows, but fewer tasks.
const NC: usize = 96;

/// The most rows of a task. Each task dequantises its columns anew.
const TASK_ROWS: usize = 528;

/// Up to so many rows, each converts the codes in registers, which is sooner than storing the weights.
const FEW_ROWS: usize = 2;

/// The panels in a task of few rows.
const FEW_ROWS_PANELS: usize = 4;

/// As [`matmul_with`](super::matmul_with), but `x` is not quantised.
pub fn matmul_dequantized(x: &Array, matrix: &BlockMatrix, epilogue: Epilogue) -> Result<Array> {
    check_floats(x)?;
    let dims = result_dims(x, matrix.inputs(), matrix.outputs())?;
    let finish = Finish::new(epilogue, &dims)?;
    let output = Output::new(DType::F32, &dims)?;
    let x = contiguous(x)?;
    if output.rows() <= FEW_ROWS || matrix.inputs() == 0 {
        multiply_rows(floats(&x), matrix, &output, &finish);
    } else {
        multiply_blocks(floats(&x), matrix, Along::Inputs, &output, &finish)?;
    }
    // SAFETY: the tasks have covered it.
    Ok(unsafe { output.finish() })
}

/// `grad · matrix` in `f32`, for `grad` in `[.., outputs]`: the gradient of a product's input.
pub fn matmul_transposed(grad: &Array, matrix: &BlockMatrix) -> Result<Array> {
    check_floats(grad)?;
    let dims = result_dims(grad, matrix.outputs(), matrix.inputs())?;
    if grad.numel() == 0 {
        return copy::full(&dims, 0.into(), DType::F32);
    }
    let finish = Finish::new(Epilogue::default(), &dims)?;
    let output = Output::new(DType::F32, &dims)?;
    multiply_blocks(floats(&*contiguous(grad)?), matrix, Along::Outputs, &output, &finish)?;
    // SAFETY: the tasks have covered it.
    Ok(unsafe { output.finish() })
}

fn multiply_rows(x: &[f32], matrix: &BlockMatrix, output: &Output, finish: &Finish) {
    let inputs = matrix.inputs();
    for_each_range(output.panels(), FEW_ROWS_PANELS, |panels| {
        let mut room = [const { MaybeUninit::<Unpacked>::uninit() }; KC / SPAN];
        let mut padded = [[0.0; SPAN]; KC / SPAN];
        for (row, panel) in (0..output.rows()).flat_map(|row| panels.clone().map(move |p| (row, p)))
        {
            let mut sums = [0.0; PANEL];
            for (nth, x) in x[row * inputs..][..inputs].chunks(KC).enumerate() {
                let first = nth * KC / SPAN;
                let strip =
                    Strip::new(matrix, panel, first..first + x.len().div_ceil(SPAN), &mut room);
                let x = match x.as_chunks() {
                    (whole, []) => whole,
                    _ => {
                        padded.as_flattened_mut()[..x.len()].copy_from_slice(x);
                        &padded
                    }
                };
                strip.multiply_floats(x, &mut sums);
            }
            let columns = output.columns_of(&(panel..panel + 1));
            let sums = sums[..columns.len()].iter().copied();
            // SAFETY: each panel belongs to one task.
            finish.apply(row, columns.start, unsafe { output.write(row, columns.start, sums) });
        }
    });
}

/// The dim of the matrix that a product sums over.
#[derive(Clone, Copy)]
enum Along {
    Inputs,
    Outputs,
}

/// Fills `output`, for rows of `a` that are not empty. No size of a block depends on the threads.
fn multiply_blocks(
    a: &[f32],
    matrix: &BlockMatrix,
    along: Along,
    output: &Output,
    finish: &Finish,
) -> Result<()> {
    let m = output.rows();
    let n = output.columns;
    let k = a.len() / m.max(1);

    let across = n.div_ceil(NC);
    let down = m.div_ceil(TASK_ROWS);
    try_for_each(down * across, |task| {
        let rows = part(m, 1, down, task / across);
        let columns = part(n, SPAN, across, task % across);
        let mut scratch = Scratch::new::<f32>(KC * NC)?;
        let start = scratch.start::<f32>();
        let whole = Product {
            batch: 1,
            m,
            n,
            k,
            a: Matrix::row_major(a.as_ptr().cast_mut(), m, k),
            b: Matrix::row_major(start, 0, 0),
            b_format: Format::Strided,
            addend: None,
            c: Matrix::row_major(output.start::<f32>(), m, n),
        };
        let own = whole.block(0..1, rows.clone(), columns.clone());
        for terms in spans(k, KC) {
            // SAFETY: the scratch has room for them.
            let room = unsafe { std::slice::from_raw_parts_mut(start.cast(), KC * NC) };
            let b = match along {
                Along::Inputs => {
                    dequantize(matrix, &columns, &terms, room, NC);
                    Matrix::row_major(start, KC, NC)
                }
                Along::Outputs => {
                    dequantize(matrix, &terms, &columns, room, KC);
                    Matrix::row_major(start, NC, KC).transposed()
                }
            };
            let block = Product { b, ..own.k_block(terms, Some(own.c)) };
            // SAFETY: a block of the result that is this task's alone, with its B in the scratch.
            unsafe { Plan::<f32>::new(&block).multiply(&block)? };
        }
        vectorize!(for row in rows {
            // SAFETY: a row of that block, which has been written.
            let sums =
                unsafe { std::slice::from_raw_parts_mut(whole.c.at(0, row, columns.start), own.n) };
            finish.apply(row, columns.start, sums);
        });
        Ok(())
    })
}

/// Writes a block of the `matrix`, transposed, into rows that are `stride` apart. It starts at a panel
/// and a span, and is padded to whole ones.
fn dequantize(
    matrix: &BlockMatrix,
    outputs: &Range<usize>,
    inputs: &Range<usize>,
    weights: &mut [MaybeUninit<f32>],
    stride: usize,
) {
    let mut room = [const { MaybeUninit::<Unpacked>::uninit() }; KC / SPAN];
    let spans = inputs.start / SPAN..inputs.end.div_ceil(SPAN);
    for first in outputs.clone().step_by(PANEL) {
        let strip = Strip::new(matrix, first / PANEL, spans.clone(), &mut room);
        strip.dequantize(&mut weights[first - outputs.start..], stride);
    }
}
