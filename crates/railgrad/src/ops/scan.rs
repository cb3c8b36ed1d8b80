//! Running sums, products and differences, and the product of all, whose gradient is built on them.

use super::reduce::Reduced;
use super::widen::widened;
use crate::args::{dim_of, inverse_order, lenient_dim_of};
use crate::autograd::Save::{Input, Output};
use crate::autograd::{is_grad_enabled, record, record_many};
use crate::backend::dtype::{computing, is_half, is_integral};
use crate::backend::reduce::{Reduction, reduce};
use crate::backend::scan::{self as kernels, Running};
use crate::backend::{DType, Result, Sizes, shape, statistics};
use crate::failure::Outcome;
use crate::{Dim, Dims, Tensor};

#[track_caller]
fn accumulate(op: Running, x: &Tensor, dim: i64) -> Result<Tensor> {
    let along = lenient_dim_of(dim, x.dims())?;
    if x.rank() == 0 {
        return Ok(accumulate(op, &x.flatten(), 0)?.squeeze());
    }
    let output = kernels::accumulate(op, x.array(), along)?;
    let transposed = match op {
        Running::Sum => Running::SumFromEnd,
        Running::SumFromEnd => Running::Sum,
        Running::Product => {
            let rule = move |grad, [x, y]: [Tensor; 2]| cumprod_backward(&grad, &x, &y, along);
            return Ok(record("cumprod", x, output, [Input(0), Output], rule));
        }
    };
    Ok(record("cumsum", x, output, [], move |grad, []| {
        accumulate(transposed, &grad, dim).or_panic_in("cumsum")
    }))
}

/// The gradient of `x`, whose running products are `y`: for each element, the product before it
/// times the weighted products after it. Nothing is divided, so zeros are no special case.
fn cumprod_backward(grad: &Tensor, x: &Tensor, y: &Tensor, dim: usize) -> Tensor {
    let wide = widened(x);
    // A half may have lost a product that later factors bring back into its range.
    let y = if is_half(x.dtype()) { &wide.cumprod(dim) } else { y };
    recurrence(&wide, grad, dim, true) * delayed(y, dim, 1.0)
}

/// See [`kernels::recurrence`]. Its gradient is the recurrence in the other direction.
fn recurrence(links: &Tensor, terms: &Tensor, dim: usize, backwards: bool) -> Tensor {
    let output = kernels::recurrence(links.array(), terms.array(), dim, backwards);
    let rule = move |grad, [links, sums]: [Tensor; 2], needs: [bool; 2]| {
        let to_terms = recurrence(&links, &grad, dim, !backwards);
        let (before, after) = if backwards { (&to_terms, &sums) } else { (&sums, &to_terms) };
        [needs[0].then(|| delayed(before, dim, 0.0) * after), Some(to_terms)]
    };
    record_many("cumprod", [links, terms], output.or_panic_in("cumprod"), [Input(0), Output], rule)
}

/// `x` moved one step on along `dim`, with `first` in the place that this frees.
fn delayed(x: &Tensor, dim: usize, first: f64) -> Tensor {
    let Some(rest) = x.dims()[dim].checked_sub(1) else { return x.clone() };
    let first = Tensor::full_with(shape::replaced(x.dims(), dim, 1), first, x.dtype());
    Tensor::cat(&[first, x.narrow(dim, 0, rest)], dim)
}

#[track_caller]
fn prod(x: &Tensor, list: &[i64], keepdim: bool) -> Result<Tensor> {
    let over = Reduced::new(x, list, keepdim)?;
    if is_integral(x.dtype()) {
        computing(x.dtype())?;
        let product = reduce(Reduction::Prod, x.array(), &over.dims, DType::I64)?;
        return Ok(Tensor::from_array(over.shaped(product)));
    }
    let product = over.shaped(statistics::product(x.array(), &over.dims)?);
    let wide = record("prod", x, product, [Input(0), Output], move |grad, [x, y]| {
        let x = widened(&x);
        let grad = over.unreduced(&grad);
        // A product with all its digits had no zero factor, and can be divided by each.
        if !is_grad_enabled() && is_normal(&y) {
            return over.unreduced(&y) / x * grad;
        }
        product_of_the_others(&x, &over) * grad
    });
    Ok(wide.to_dtype(x.dtype()))
}

/// Whether all elements are finite, and large enough to have every digit of their dtype.
fn is_normal(x: &Tensor) -> bool {
    let least = if x.dtype() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    (x.isfinite() & x.abs().ge(least)).all().item()
}

/// For each element, the product of the others that it is reduced with.
fn product_of_the_others(x: &Tensor, over: &Reduced) -> Tensor {
    if x.numel() == 0 {
        return x.clone();
    }
    let kept = (0..x.rank()).filter(|dim| !over.dims.contains(dim));
    let order: Sizes = kept.chain(over.dims.iter().copied()).collect();

    let turned = x.permute(&order);
    let lines = turned.reshape((-1, over.count()));
    let before = |lines: &Tensor| delayed(&lines.cumprod(1), 1, 1.0);
    (before(&lines) * before(&lines.flip(1)).flip(1))
        .reshape(turned.dims())
        .permute(inverse_order(&order))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The running sum along `dim`. Integers and bools give `i64`.
    ///
    /// Floats are accumulated in `f64`, so a long line of a narrower type does not drift.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 2.0, 3.0]).cumsum(0).data(), [1.0, 3.0, 6.0]);
    /// ```
    #[track_caller]
    pub fn cumsum(&self, dim: impl Dim) -> Tensor {
        accumulate(Running::Sum, self, dim.signed()).or_panic_in("cumsum")
    }

    /// The running product along `dim`; see [`cumsum`](Self::cumsum). Derivatives of every order
    /// are right where elements are zero, and take linear time.
    #[track_caller]
    pub fn cumprod(&self, dim: impl Dim) -> Tensor {
        accumulate(Running::Product, self, dim.signed()).or_panic_in("cumprod")
    }

    /// Each step along `dim` less the one before it, so that dim is one shorter. Bools give whether
    /// the two differ.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 3.0, 6.0]).diff(-1).data(), [2.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn diff(&self, dim: impl Dim) -> Tensor {
        let dim = dim_of(dim, self.dims()).or_panic_in("diff");
        let size = self.dims()[dim];
        let len = self.dims()[dim].saturating_sub(1);
        let later = self.narrow(dim, size - len, len);
        let earlier = self.narrow(dim, 0, len);
        match self.dtype() {
            DType::Bool => later.ne(earlier),
            _ => later.try_sub(earlier).or_panic_in("diff"),
        }
    }

    /// The product of all elements. Integers and bools give `i64`. Derivatives of every order are
    /// right where elements are zero, and take linear time.
    #[track_caller]
    pub fn prod(&self) -> Tensor {
        self.prod_dims((), false)
    }

    /// The [`prod`](Self::prod) over `dims`.
    #[track_caller]
    pub fn prod_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        prod(self, &dims.list(), keepdim).or_panic_in("prod")
    }
}
