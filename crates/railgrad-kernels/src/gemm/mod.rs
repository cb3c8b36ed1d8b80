//! Packed GEMM, after Goto and BLIS: `C = activation(A · B + bias + residual)`.
//!
//! B is packed into KC × NC blocks of NR-wide panels, which stay in L2. MR rows of A stay in L1 while
//! the micro-kernel sweeps those panels, with an MR × NR tile of C in registers.
//!
//! From the top: `batch` merges the batch dims, and `strategy` chooses once how to multiply.
//! `split_k` and `parallel` share the work among threads. On each, a `plan` runs the `loops` around
//! the `kernels` of the instruction set, and `store` applies the epilogue. Other ops can enter here,
//! at a `Plan` or at the `Kernels`.

#[cfg(target_arch = "x86_64")]
mod amx;
mod batch;
mod blocking;
pub(crate) mod gemv;
mod integer;
mod joint;
pub(crate) mod kernels;
mod live_rows;
mod loops;
pub(crate) mod microkernel;
pub mod mixed;
mod pack;
mod pairs;
mod panel_gemv;
mod parallel;
mod partition;
pub(crate) mod plan;
mod prepacked;
mod prepacked_transposed;
pub(crate) mod product;
mod split_k;
mod store;
mod strategy;
#[cfg(test)]
mod tests;

pub use joint::matmul_many;
pub use live_rows::LiveRows;
pub use prepacked::PackedMatrix;
pub use prepacked_transposed::matmul_transposed;

use crate::array::Array;
use crate::dtype::{DType, check_real};
use crate::epilogue::Epilogue;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::copy;
use crate::shape::{self, Sizes};
use crate::threads::num_threads;
use crate::{ensure, error, error::Result};
use batch::Batch;
use plan::Plan;
use store::Store;
use strategy::{Bf16Unit, Strategy};

/// The right operand of a product.
#[derive(Clone, Copy)]
pub enum Rhs<'a> {
    /// A batch of matrices in any layout.
    Strided(&'a Array),
    /// One matrix, from [`prepack`].
    Prepacked(&'a PackedMatrix),
}

/// Packs a matrix of floats for use as the right operand of many products.
pub fn prepack(b: &Array) -> Result<PackedMatrix> {
    // The units for `bf16` have layouts of their own, and are quicker than panels even so.
    let has_unit = b.dtype() == DType::BF16 && (has_amx() || pairs::kernels().is_some());
    PackedMatrix::pack(b, !has_unit)
}

/// `a · b + bias` over the last two dims, contiguous and in the dtype of `a`. The dims before those
/// broadcast against each other, and `bias` broadcasts to the result.
///
/// All have the same dtype, except that `b` may be `f16` or `bf16` where `a` is `f32`. Halves are
/// summed in `f32` and rounded once, and integers wrap.
pub fn matmul(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    matmul_with(a, Rhs::Strided(b), Epilogue { bias, ..Epilogue::default() })
}

/// As [`matmul`], for any kind of right operand. Only floats take a residual or an activation.
pub fn matmul_with(a: &Array, rhs: Rhs, epilogue: Epilogue) -> Result<Array> {
    multiply(a, rhs, epilogue, a.dtype())
}

/// The `result`, and all of the epilogue, has the dtype of `a`. Or it is `f32` for factors of `bf16`,
/// and a bias is then one contiguous row.
#[inline(always)]
fn multiply(a: &Array, rhs: Rhs, epilogue: Epilogue, result: DType) -> Result<Array> {
    let Epilogue { bias, residual, activation } = epilogue;
    let b = match rhs {
        Rhs::Strided(b) => b,
        Rhs::Prepacked(packed) => &packed.elements,
    };
    let dtype = a.dtype();
    check_dtypes(dtype, b.dtype())?;
    let dims = match rhs {
        Rhs::Strided(b) => result_dims(a.dims(), b.dims())?,
        Rhs::Prepacked(packed) => result_dims(a.dims(), &[packed.k(), packed.n()])?,
    };
    check_epilogue(&epilogue, result, &dims)?;
    let strided = residual.filter(|residual| !residual.is_contiguous());
    let copied = strided.map(|residual| copy::contiguous(residual, result)).transpose()?;
    // SAFETY: the batch writes all of the new array, or else it is dropped.
    let c = unsafe { Array::uninit(result, Layout::contiguous(&dims)?)? };
    if c.numel() == 0 {
        return Ok(c);
    }
    let store = Store::new(&c, copied.as_ref().or(residual), activation);
    let mut batch = Batch::new(a, b, bias, &c);
    if let Rhs::Prepacked(packed) = rhs {
        packed.describe(&mut batch.first);
    }
    if dtype == DType::F64 {
        // SAFETY: the shapes and dtypes fit, so the batch is valid.
        return unsafe { run(&Plan::<f64>::new(&batch.first), &batch, &store) }.map(|()| c);
    }

    let pair_kernels = if dtype == DType::BF16 { pairs::kernels() } else { None };
    let unit = match pair_kernels {
        _ if dtype == DType::BF16 && has_amx() => Bf16Unit::Amx,
        Some(_) => Bf16Unit::Pairs,
        None => Bf16Unit::None,
    };
    let plan = Plan::<f32>::on(&batch.first, kernels::current(), unit);
    if let (Strategy::Bf16Pairs, Some(kernels)) = (&plan.strategy, pair_kernels) {
        let a = pairs::along(a, a.rank() - 1)?;
        let b = pairs::along(b, b.rank() - 2)?;
        let batch = Batch::new(&a, &b, bias, &c).in_pairs();
        // SAFETY: likewise, and these kernels take each `f32` for a pair.
        unsafe { run(&Plan::on(&batch.first, kernels, Bf16Unit::None), &batch, &store)? };
    } else {
        // SAFETY: likewise.
        unsafe { run(&plan, &batch, &store)? };
    }
    Ok(c)
}

/// # Safety
/// The products suit [`Plan::multiply_with`], and C is contiguous as a whole.
#[inline]
unsafe fn run<T: Float>(plan: &Plan<T>, batch: &Batch, store: &Store) -> Result<()> {
    // SAFETY: the caller's promise, and only floats have several parts.
    unsafe {
        match split_k::parts(batch, &plan.strategy) {
            1 => parallel::multiply(plan, batch, store, num_threads()),
            parts => split_k::multiply(plan, batch, parts, store, num_threads()),
        }
    }
}

fn has_amx() -> bool {
    #[cfg(target_arch = "x86_64")]
    return amx::is_usable();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[inline]
fn check_dtypes(a: DType, b: DType) -> Result<()> {
    use DType::*;
    let agree = a == b || matches!((a, b), (F32, F16 | BF16));
    ensure!(agree, DType, "cannot multiply matrices of {a} and {b}");
    check_real(a)?;
    let has_product = matches!(a, F16 | BF16 | F32 | F64 | U8 | I8 | I16 | I32 | I64);
    ensure!(has_product, DType, "{a} has no matrix product; cast it with `to_dtype`");
    Ok(())
}

#[inline]
pub(crate) fn check_epilogue(epilogue: &Epilogue, dtype: DType, dims: &[usize]) -> Result<()> {
    if let Some(bias) = epilogue.bias {
        let given = bias.dtype();
        ensure!(given == dtype, DType, "cannot add a bias of {given} to a product of {dtype}");
        let given = bias.dims();
        let fits = shape::broadcasts_to(given, dims);
        ensure!(fits, Shape, "a bias of shape {given:?} does not broadcast to {dims:?}");
    }
    if let Some(residual) = epilogue.residual {
        let given = residual.dtype();
        ensure!(given == dtype, DType, "cannot add a residual of {given} to a product of {dtype}");
        let given = residual.dims();
        ensure!(given == dims, Shape, "a residual of shape {given:?} does not fit {dims:?}");
    }
    let is_plain = epilogue.residual.is_none() && epilogue.activation.is_none();
    ensure!(is_plain || dtype.is_float(), DType, "a product of {dtype} has no epilogue");
    Ok(())
}

#[inline]
fn result_dims(a: &[usize], b: &[usize]) -> Result<Sizes> {
    match (a, b) {
        ([m, k], [k_of_b, n]) if k == k_of_b => Ok([*m, *n][..].into()),
        ([a @ .., m, k], [b @ .., k_of_b, n]) if k == k_of_b => {
            Ok(shape::broadcast(a, b)?.iter().chain([m, n]).copied().collect())
        }
        _ => Err(error!(Shape, "cannot multiply matrices of shapes {a:?} and {b:?}")),
    }
}
