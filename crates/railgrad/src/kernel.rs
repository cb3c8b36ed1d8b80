//! Your own element-wise kernels.
//!
//! [`Tensor::map`], [`zip_map`](Tensor::zip_map) and [`zip3_map`](Tensor::zip3_map) turn a closure
//! into a kernel that broadcasts, takes any layout, runs on the pool, and is vectorised for the
//! running CPU. [`binary_with_out`] and [`ternary_with_out`] also take a function over contiguous
//! runs, for SIMD written by hand, and a tensor to write into.
//!
//! - The types that the function takes must be the inputs' dtypes: nothing is cast silently. The
//!   type that it returns is the result's.
//! - It is called on several threads, in no fixed order. Its panic reaches the caller.
//! - It is compiled with your crate, so it is fast only where that is optimised. It is vectorised
//!   as far as the compiler can inline it: arithmetic and `if` are, calls such as `f32::exp` are not.
//! - A kernel has no gradient, so a tracked input is refused. Call it under
//!   [`no_grad`](crate::no_grad), on [`detach`](Tensor::detach)ed inputs, or inside an autograd
//!   `Function` that supplies the gradient.
//!
//! For memory that is not a tensor's, see [`TensorViewMut`](crate::TensorViewMut).

use crate::Tensor;
use crate::autograd::is_grad_enabled;
use crate::backend::{Array, Element, Result, ensure, user};
use crate::failure::Outcome;

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `f` of each element, as a vectorised and threaded [`kernel`](crate::kernel).
    ///
    /// # Panics
    /// If the tensor does not hold `A`s, or is tracked while gradients are enabled.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let bytes = Tensor::from([-0.5, 0.25, 2.0]).map(|x: f32| (x * 256.0) as u8);
    /// assert_eq!(bytes.to_vec::<u8>(), [0, 64, 255]);
    /// ```
    #[track_caller]
    pub fn map<A: Element, O: Element>(&self, f: impl Fn(A) -> O + Sync) -> Tensor {
        let inputs = untracked([self]).or_panic_in("map");
        Tensor::from_array(user::unary(inputs, f).or_panic_in("map"))
    }

    /// As [`map`](Self::map), of two tensors, which are broadcast.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let (column, row) = (Tensor::from([[2.0], [3.0]]), Tensor::from([1, 2, 3]));
    /// let powers = column.zip_map(&row, |x: f32, n: i64| x.powi(n as i32));
    /// assert_eq!(powers.data(), [2.0, 4.0, 8.0, 3.0, 9.0, 27.0]);
    /// ```
    #[track_caller]
    pub fn zip_map<A: Element, B: Element, O: Element>(
        &self,
        other: &Tensor,
        f: impl Fn(A, B) -> O + Sync,
    ) -> Tensor {
        let inputs = untracked([self, other]).or_panic_in("zip_map");
        Tensor::from_array(user::binary(inputs, f).or_panic_in("zip_map"))
    }

    /// As [`map`](Self::map), of three tensors, which are broadcast.
    #[track_caller]
    pub fn zip3_map<A: Element, B: Element, C: Element, O: Element>(
        &self,
        second: &Tensor,
        third: &Tensor,
        f: impl Fn(A, B, C) -> O + Sync,
    ) -> Tensor {
        let inputs = untracked([self, second, third]).or_panic_in("zip3_map");
        Tensor::from_array(user::ternary(inputs, f).or_panic_in("zip3_map"))
    }
}

/// As [`Tensor::zip_map`], with a function over contiguous runs and a place for the result.
///
/// `f_run` must compute what `f` does. It gets slices of one length, which may be any, with no
/// alignment beyond their type's; its output holds zeros. Operands that are strided or broadcast
/// are gathered into runs for it, and `f` serves only the runs that are too short for a vector.
///
/// The result is written into `out`, through its strides, and `out` is returned. Tensors are values,
/// so an `out` that shares its memory with another tensor, or repeats elements, is left as it is and
/// the result gets new memory.
///
/// # Errors
/// If an input is not of `f`'s type, the shapes do not broadcast, `out` differs from the result in
/// shape or dtype, or an input or `out` is tracked while gradients are enabled.
///
/// ```
/// # use railgrad::{Tensor, kernel::binary_with_out};
/// let gap = |a: f32, b: f32| (a - b).abs();
/// let gaps = |a: &[f32], b: &[f32], out: &mut [f32]| {
///     out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = gap(a, b));
/// };
/// let (a, b) = (Tensor::from([[1.0], [5.0]]), Tensor::from([2.0, 3.0]));
/// let out = binary_with_out(&a, &b, gap, gaps, Some(Tensor::zeros([2, 2])))?;
/// assert_eq!(out.data(), [1.0, 2.0, 3.0, 2.0]);
/// # Ok::<(), railgrad::Error>(())
/// ```
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn binary_with_out<A: Element, B: Element, O: Element>(
    a: &Tensor,
    b: &Tensor,
    f: impl Fn(A, B) -> O + Sync,
    f_run: impl Fn(&[A], &[B], &mut [O]) + Sync,
    out: Option<Tensor>,
) -> Result<Tensor> {
    into_out(out, |out| user::binary_runs(untracked([a, b])?, f, f_run, out))
        .in_op("binary_with_out")
}

/// As [`binary_with_out`], of three tensors.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn ternary_with_out<A: Element, B: Element, C: Element, O: Element>(
    a: &Tensor,
    b: &Tensor,
    c: &Tensor,
    f: impl Fn(A, B, C) -> O + Sync,
    f_run: impl Fn(&[A], &[B], &[C], &mut [O]) + Sync,
    out: Option<Tensor>,
) -> Result<Tensor> {
    into_out(out, |out| user::ternary_runs(untracked([a, b, c])?, f, f_run, out))
        .in_op("ternary_with_out")
}

/// The inputs' arrays, unless using them would cut the graph.
#[inline]
fn untracked<const N: usize>(inputs: [&Tensor; N]) -> Result<[&Array; N]> {
    if let Some(index) = inputs.iter().position(|input| input.requires_grad()) {
        ensure!(
            !is_grad_enabled(),
            Autograd,
            "input {index} is tracked, but a kernel has no gradient; `detach` it, or write a `Function`"
        );
    }
    Ok(inputs.map(Tensor::array))
}

/// Lends `out` to `kernel`. Under no-grad it keeps its place in the graph, as it would with `+=`.
fn into_out(
    out: Option<Tensor>,
    kernel: impl FnOnce(Option<Array>) -> Result<Array>,
) -> Result<Tensor> {
    let edge = out.as_ref().and_then(Tensor::edge).cloned();
    ensure!(
        edge.is_none() || !is_grad_enabled(),
        Autograd,
        "`out` is tracked, but a kernel has no gradient; `detach` it"
    );
    Ok(Tensor::from_parts(kernel(out.map(Tensor::into_array))?, edge))
}
