//! Running sums, products and differences, and the product of all, whose gradient is built on them.

use super::sums::Reduced;
use crate::args::{dim_of, inverse_order, lenient_dim_of};
use crate::autograd::Save::{Input, Output};
use crate::autograd::{is_grad_enabled, record, record_many};
use crate::backend::dtype::{computing, floating, is_half, is_integral};
use crate::backend::reduce::{Reduction, reduce};
use crate::backend::scan::{self as kernels, Running};
use crate::backend::{DType, Result, Sizes, shape, statistics};
use crate::failure::Outcome;
use crate::ops::widen::widened;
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

#[track_caller]
fn logcumsumexp(x: &Tensor, dim: i64) -> Result<Tensor> {
    let dim = lenient_dim_of(dim, x.dims())?;
    if x.rank() == 0 {
        return Ok(logcumsumexp(&x.flatten(), 0)?.squeeze());
    }
    computing(x.dtype())?;
    let sums = kernels::log_sums(x.array(), dim)?;
    let wide = record("logcumsumexp", x, sums, [Input(0), Output], move |grad, [x, y]| {
        // Each factor is a share of a running sum, so none overflows. A sum of 0 has no shares.
        let total = y.eq(f64::NEG_INFINITY).where_cond(0, &y);
        let links = (delayed(&y, dim, f64::NEG_INFINITY) - &total).exp();
        recurrence(&links, &grad, dim, true) * (x - total).exp()
    });
    Ok(wide.to_dtype(floating(x.dtype())))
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
    let mut product = Tensor::from_array(statistics::product(x.array(), &over.dims)?);
    if may_have_strayed(&product, x, &over) {
        let unbounded = unbounded_products(&x.detach(), &over)?.to_dtype(product.dtype());
        product = is_normal(&product).where_cond(&product, unbounded.reshape(product.dims()));
    }
    let product = over.shaped(product.into_array());
    let wide = record("prod", x, product, [Input(0), Output], move |grad, [x, y]| {
        let x = widened(&x);
        let grad = over.unreduced(&grad);
        // A product with all its digits had no zero factor, and can be divided by each.
        if !is_grad_enabled() && is_normal(&y).all().item() {
            return over.unreduced(&y) / x * grad;
        }
        product_of_the_others(&x, &over) * grad
    });
    Ok(wide.to_dtype(x.dtype()))
}

/// Whether a partial product may have left the range of `f64` on the way to one of the `products`.
fn may_have_strayed(products: &Tensor, x: &Tensor, over: &Reduced) -> bool {
    /// It takes hundreds of factors below this to undo an underflow.
    const LARGE: f64 = 2.0;

    if statistics::any(products.array(), |product: f64| !product.is_finite()) {
        return true;
    }
    // Most products that underflow do so rightly, as those of probabilities do. Narrower factors are
    // multiplied in `f64`, which leaves them room to come back.
    let has_underflowed = || statistics::any(products.array(), |product: f64| !product.is_normal());
    let x = x.detach();
    let has_large = || x.max().item::<f64>() > LARGE || x.min().item::<f64>() < -LARGE;
    // A factor of 0 explains a product of 0.
    let is_explained = || is_normal(products) | x.all_dims(&over.dims, false).logical_not();
    x.dtype() == DType::F64
        && has_underflowed()
        && has_large()
        && !is_explained().all().item::<bool>()
}

/// The products in row-major order, found with exponents that have no bounds.
fn unbounded_products(x: &Tensor, over: &Reduced) -> Result<Tensor> {
    let factors = x.permute(reduced_last(x, over)).to_vec::<f64>();
    let products = Vec::from_iter(factors.chunks(over.count()).map(unbounded_product));
    Tensor::from_data(products, [factors.len() / over.count()])
}

fn unbounded_product(factors: &[f64]) -> f64 {
    /// Two numbers between this and its reciprocal have a normal product.
    const UNIT: f64 = f64::from_bits((1023 + 500) << 52);

    let mut units = 0i64;
    let mut moderate = |mut x: f64| {
        while x.is_finite() && x.abs() > UNIT {
            x /= UNIT;
            units += 1;
        }
        while x != 0.0 && x.abs() < 1.0 / UNIT {
            x *= UNIT;
            units -= 1;
        }
        x
    };
    let digits = factors.iter().fold(1.0, |product, &factor| {
        let factor = moderate(factor);
        moderate(product * factor)
    });
    let unit = if units < 0 { 1.0 / UNIT } else { UNIT };
    // Four units take any digits out of range.
    (0..units.abs().min(4)).fold(digits, |product, _| product * unit)
}

/// The dims of `x`, with those that are reduced behind the others.
fn reduced_last(x: &Tensor, over: &Reduced) -> Sizes {
    let kept = (0..x.rank()).filter(|dim| !over.dims.contains(dim));
    kept.chain(over.dims.iter().copied()).collect()
}

/// Whether each element is finite, and large enough to have every digit of its dtype.
fn is_normal(x: &Tensor) -> Tensor {
    let least = if x.dtype() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    x.isfinite() & x.abs().ge(least)
}

/// For each element, the product of the others that it is reduced with.
fn product_of_the_others(x: &Tensor, over: &Reduced) -> Tensor {
    if x.numel() == 0 {
        return x.clone();
    }
    let order = reduced_last(x, over);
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

    /// `log(cumsum(exp(x)))` along `dim`, without overflow; integers give `f32`. It and its
    /// derivatives take linear time.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1000.0, 0.0]).logcumsumexp(0).data(), [1000.0, 1000.0]);
    /// ```
    #[track_caller]
    pub fn logcumsumexp(&self, dim: impl Dim) -> Tensor {
        logcumsumexp(self, dim.signed()).or_panic_in("logcumsumexp")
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
