//! Matrix products.

use crate::Tensor;
use crate::args::{Arg, arg};
use crate::autograd::Save::InputFor;
use crate::autograd::{Recording, autocast_gain, is_grad_enabled, record_many, with_gain};
use crate::backend::gemm::LiveRows;
use crate::backend::gemm::mixed::{self, Gain};
use crate::backend::{Array, DType, Result, Sizes, complex, ensure, gemm, shape};
use crate::failure::Outcome;
use crate::ops::complex::conj;
use crate::ops::shape::view::reshape;
use crate::ops::widen::widened;
use crate::ops::{AnyWeight, Weight};

pub(super) fn swapped(x: &Tensor) -> Tensor {
    x.transpose(-2, -1)
}

/// Whether the columns of the matrices, not their rows, are contiguous.
fn is_column_major(x: &Tensor) -> bool {
    matches!(x.strides(), [.., 1, across] if *across > 1)
}

/// `a @ b`, lying by columns if asked: an optimizer is quickest on a gradient that lies like its weight.
fn product_lying(a: &Tensor, b: &Tensor, by_columns: bool) -> Tensor {
    if by_columns { swapped(&swapped(b).matmul(&swapped(a))) } else { a.matmul(b) }
}

/// The product of real matrices, and the gain that [`autocast`](crate::autocast) gives its gradients.
#[inline]
fn multiply(a: &Array, b: &Array, bias: Option<&Array>) -> Result<(Array, Gain)> {
    let gain = autocast_gain();
    let sides = || {
        let &[ref batch @ .., k, n] = b.dims() else { unreachable!("a matrix") };
        // One matrix meets the rows of the whole batch.
        [if batch.is_empty() { a.numel() / k.max(1) } else { a.dims()[a.rank() - 2] }, n, k]
    };
    if gain > Gain::None && a.dtype() == DType::F32 && gain.repays(sides()) {
        return Ok((mixed::matmul(a, b, bias)?, gain));
    }
    Ok((gemm::matmul(a, b, bias)?, Gain::None))
}

/// The product of two tensors of at least two dims each.
#[track_caller]
fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (output, gain) = match a.dtype().is_complex() {
        true => (complex::matmul(a.array(), b.array())?, Gain::None),
        false => multiply(a.array(), b.array(), None)?,
    };
    let by_columns = [a, b].map(is_column_major);
    Ok(record_many(
        "matmul",
        [a, b],
        output,
        [InputFor(0, 1), InputFor(1, 0)],
        move |grad, [a, b], needs| {
            with_gain(gain, || {
                [
                    needs[0].then(|| product_lying(&grad, &swapped(&conj(b)), by_columns[0])),
                    needs[1].then(|| product_lying(&swapped(&conj(a)), &grad, by_columns[1])),
                ]
            })
        },
    ))
}

/// `x` as a matrix whose rows run along its last dim.
#[track_caller]
fn as_rows(x: &Tensor) -> Result<Tensor> {
    let (&last, leading) = x.dims().split_last().expect("at least one dim");
    reshape("reshape", x, &[leading.iter().product(), last])
}

#[track_caller]
fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let left = a.dims();
    let right = b.dims();
    ensure!(
        a.dtype() == b.dtype(),
        DType,
        "needs one dtype, but got {} {left:?} and {} {right:?}",
        a.dtype(),
        b.dtype()
    );
    let k = left.last();
    ensure!(
        k.is_some() && k == right.get(right.len().saturating_sub(2)),
        Shape,
        "cannot multiply shapes {left:?} and {right:?}"
    );
    match (left, right) {
        ([_, _], [_, _]) => product(a, b),
        // One matrix serves the whole batch: a single product, and so is its gradient.
        ([leading @ .., inner], [_] | [_, _]) => {
            let matrix = reshape("reshape", b, &[*inner, right.get(1).copied().unwrap_or(1)])?;
            let dims: Sizes = leading.iter().chain(&right[1..]).copied().collect();
            reshape("reshape", &product(&as_rows(a)?, &matrix)?, &dims)
        }
        ([_], _) => Ok(product(&a.unsqueeze(0), b)?.squeeze_dims(-2)),
        _ => {
            let batches = shape::broadcast(&left[..left.len() - 2], &right[..right.len() - 2]);
            ensure!(
                batches.is_ok(),
                Shape,
                "the batch dims of shapes {left:?} and {right:?} do not broadcast"
            );
            product(a, b)
        }
    }
}

/// Whether GEMM joins the leading dims of `x` by itself.
pub(crate) fn is_one_product(x: &Tensor) -> bool {
    x.rank() == 2 || x.rank() > 2 && x.is_contiguous()
}

/// Whether an `input` of `linear` goes with a weight or a bias of the `other` dtype.
pub(crate) fn check_linear_dtype(input: DType, other: DType) -> Result<()> {
    ensure!(
        other == input || matches!((input, other), (DType::F32, DType::F16 | DType::BF16)),
        DType,
        "needs one dtype, or an f32 input with half weights, but got {input} and {other}"
    );
    Ok(())
}

#[track_caller]
fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let input = x.shape();
    let weights = weight.shape();
    let fits = matches!(weight.rank(), 1 | 2) && x.dims().last() == weight.dims().last();
    ensure!(fits, Shape, "an input of shape {input} does not fit a weight of shape {weights}");
    let dims: Sizes = x.dims()[..x.rank() - 1]
        .iter()
        .chain(&weight.dims()[..weight.rank() - 1])
        .copied()
        .collect();
    let dtype = x.dtype();
    for other in [Some(weight), bias].into_iter().flatten() {
        check_linear_dtype(dtype, other.dtype())?;
    }
    if let Some(bias) = bias {
        if bias.dtype() != dtype {
            return linear(x, weight, Some(&bias.to_dtype(dtype)));
        }
        let fits = shape::broadcasts_to(bias.dims(), &dims);
        ensure!(
            fits,
            Shape,
            "a bias of shape {} does not fit a weight of shape {weights} and an input of shape {input}",
            bias.shape()
        );
        if weight.rank() == 1 || bias.rank() > 1 || dtype.is_complex() {
            return Ok(linear(&widened(x), weight, None)?.try_add(bias)?.to_dtype(dtype));
        }
    }
    if dtype.is_complex() {
        return matmul(x, &weight.t());
    }
    if !is_one_product(x) || weight.rank() != 2 {
        return reshape("reshape", &linear(&as_rows(x)?, &as_rows(weight)?, bias)?, &dims);
    }

    let transposed = weight.array().with_layout(weight.layout().transpose(0, 1));
    let (output, gain) = multiply(x.array(), &transposed, bias.map(Tensor::array))?;
    let inputs = [arg(x), arg(weight), bias.map_or(Arg::Number(0.into()), arg)];
    let recording = Recording::begin(&inputs, [InputFor(0, 1), InputFor(1, 0)]);
    Ok(recording.finish("linear", output, move |grad, [x, weight], needs| {
        with_gain(gain, || {
            let shortcut = without_zero_rows(&grad, [&x, &weight], needs);
            if let Some(grads) = shortcut.or_panic_in("linear") {
                return grads;
            }
            let rows = |x: &Tensor| as_rows(x).or_panic_in("linear");
            let of_weight = needs[1].then(|| match x.rank() {
                2 => grad.t().matmul(&x),
                _ => rows(&grad).t().matmul(&rows(&x)),
            });
            // The input's gradient can then take its memory, which lowers the peak of a step.
            drop(x);
            [needs[0].then(|| grad.linear(&weight.t(), None)), of_weight, Some(grad)]
        })
    }))
}

/// The gradients of [`linear`] from just the rows of `grad` that are not all zeros, if that is quicker.
fn without_zero_rows(
    grad: &Tensor,
    [x, weight]: [&Tensor; 2],
    needs: [bool; 3],
) -> Result<Option<[Option<Tensor>; 3]>> {
    // A zero may have a derivative of its own.
    if is_grad_enabled() {
        return Ok(None);
    }
    let x = needs[1].then(|| x.array());
    let weight = needs[0].then(|| weight.array());
    let Some(rows) = LiveRows::of(grad.array(), x, weight)? else { return Ok(None) };
    let live = rows.gather(grad.array())?;
    let columns = live.with_layout(live.layout().transpose(0, 1));
    let times = |a: &Array, b: &Array| multiply(a, b, None).map(|(product, _)| product);
    let of_weight = x.map(|x| times(&columns, &rows.gather(x)?)).transpose()?;
    let of_x = weight.map(|weight| {
        let dims = shape::replaced(grad.dims(), grad.rank() - 1, weight.dims()[1]);
        rows.spread(&times(&live, weight)?, &dims)
    });
    Ok(Some([of_x.transpose()?, of_weight, Some(live)].map(|grad| grad.map(Tensor::from_array))))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The matrix product over the last two dims; the dims before them broadcast.
    ///
    /// A 1-d tensor is a row on the left and a column on the right, and that dim is dropped again.
    /// Both have one dtype; half types are summed in `f32`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let a = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(a.matmul(&Tensor::from([1.0, 10.0])).data(), [21.0, 43.0]);
    /// ```
    #[doc(alias("mm", "mv"))]
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        self.try_matmul(other).or_panic()
    }

    /// As [`matmul`](Self::matmul), but shapes or dtypes that do not fit are an `Err`.
    #[track_caller]
    pub fn try_matmul(&self, other: &Tensor) -> Result<Tensor> {
        matmul(self, other).in_op("matmul")
    }

    /// `self @ weightᵀ + bias` in one pass, for a `weight` of shape `[outputs, inputs]`.
    ///
    /// All have one dtype, except that an `f32` input also takes a weight and a bias of `f16` or
    /// `bf16`. The result is then `f32`, and the weight is widened as it is read, never as a whole.
    ///
    /// A [quantised](crate::quant) weight takes an input of any float dtype, which the result has too.
    /// The input is rounded to 8 bits, in blocks, for the product. Gradients pass through that rounding
    /// as if it were not there.
    ///
    /// ```
    /// # use railgrad::{DType, Tensor};
    /// let weight = Tensor::from([[1.0, 2.0]]).to_dtype(DType::BF16);
    /// assert_eq!(Tensor::from([1000.0, 0.5]).linear(&weight, None).data(), [1001.0]);
    /// ```
    #[track_caller]
    pub fn linear(&self, weight: &impl Weight, bias: Option<&Tensor>) -> Tensor {
        any_linear(self, weight.any(), bias)
    }
}

#[track_caller]
fn any_linear(x: &Tensor, weight: AnyWeight, bias: Option<&Tensor>) -> Tensor {
    let output = match weight {
        AnyWeight::Tensor(weight) => linear(x, weight, bias),
        #[cfg(feature = "quant")]
        AnyWeight::Quantized(weight) => weight.linear(x, bias),
    };
    output.or_panic_in("linear")
}
