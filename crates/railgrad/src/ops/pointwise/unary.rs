//! Functions of one element.

use crate::Tensor;
use crate::args::{Arg, admit, arg};
use crate::autograd::Save::{Input, Output};
use crate::autograd::{Save, cast, record, record_many};
use crate::backend::binary::{Binary, binary};
use crate::backend::dtype::{Kind, kind};
use crate::backend::unary::{self, Class, Elementary, Unary};
use crate::backend::{DType, complex};
use crate::failure::{Outcome, require};
use crate::ops::complex::{arithmetic, holomorphic, polar};
use crate::ops::elementwise::elementwise;
use crate::ops::widen::{lifted, records_a_half, widened};

/// The options of [`Tensor::nan_to_num_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct NanToNumOptions {
    nan: f64,
    posinf: Option<f64>,
    neginf: Option<f64>,
}

impl NanToNumOptions {
    /// PyTorch's defaults: 0 for NaN, and the dtype's extreme finite values for the infinities.
    pub fn new() -> Self {
        Self::default()
    }

    /// What replaces NaN.
    pub fn nan(self, nan: f64) -> Self {
        Self { nan, ..self }
    }

    /// What replaces infinity.
    pub fn posinf(self, posinf: f64) -> Self {
        Self { posinf: Some(posinf), ..self }
    }

    /// What replaces minus infinity.
    pub fn neginf(self, neginf: f64) -> Self {
        Self { neginf: Some(neginf), ..self }
    }
}

/// The backward rule of a function that is constant but for its steps.
fn flat(grad: Tensor, []: [Tensor; 0]) -> Tensor {
    grad.zeros_like()
}

#[track_caller]
pub(crate) fn neg(x: Arg) -> Tensor {
    require!(x.dtype() != DType::Bool, "neg: bools have no negative; cast them with `to_dtype`");
    elementwise("neg", [x], |[x], _| unary::unary(Unary::Neg, x), [], |grad, [], _| [Some(-grad)])
        .or_panic()
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// An op that keeps the dtype.
    #[track_caller]
    pub(crate) fn unary<const K: usize>(
        &self,
        name: &'static str,
        op: Unary,
        saves: [Save; K],
        rule: impl Fn(Tensor, [Tensor; K]) -> Tensor + Send + Sync + 'static,
    ) -> Tensor {
        record(name, self, unary::unary(op, self.array().into()).or_panic_in(name), saves, rule)
    }

    /// An op whose results are floats. Its `rule` gets halves widened. If the kernel has a complex form,
    /// the rule must suit [`holomorphic`].
    #[track_caller]
    pub(crate) fn elementary<const K: usize>(
        &self,
        name: &'static str,
        op: Elementary,
        saves: [Save; K],
        rule: impl Fn(Tensor, [Tensor; K]) -> Tensor + Send + Sync + 'static,
    ) -> Tensor {
        // A `bf16` result has the range of `f32`, and these rules need no more of its digits.
        if matches!(saves[..], [Output]) && self.dtype() == DType::F16 && records_a_half(self) {
            return widened(self).elementary(name, op, saves, rule).to_dtype(DType::F16);
        }
        let output = match self.dtype().is_complex() {
            true => complex::function(op, self.array()),
            false => unary::elementary(op, self.array().into()),
        };
        record_many(
            name,
            [self],
            output.or_panic_in(name),
            saves,
            lifted(move |grad, saved, _| [Some(holomorphic(grad, |grad| rule(grad, saved)))]),
        )
    }

    /// The elements cast to `dtype`: floats truncate to integers, integers wrap, and floats round to
    /// nearest even. Gradients pass between float and complex dtypes.
    ///
    /// # Panics
    /// From a complex dtype to any real one but `Bool`: take [`real`](Self::real) or [`abs`](Self::abs).
    #[doc(alias("to", "type_as", "float", "double", "half", "long"))]
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Tensor {
        if dtype == self.dtype() { self.clone() } else { cast(self, dtype).or_panic_in("to_dtype") }
    }

    /// The absolute value of each element, which is real also for a complex one. The gradient at 0 is 0.
    #[track_caller]
    pub fn abs(&self) -> Tensor {
        if self.dtype().is_complex() {
            return polar::abs(self);
        }
        self.unary("abs", Unary::Abs, [Input(0)], |grad, [x]| grad * x.sign())
    }

    /// -1, 0 or 1 for each element; 0 for NaN.
    #[track_caller]
    pub fn sign(&self) -> Tensor {
        self.unary("sign", Unary::Sign, [], flat)
    }

    /// The square root of each element, correctly rounded; integers give `f32`.
    #[track_caller]
    pub fn sqrt(&self) -> Tensor {
        self.elementary("sqrt", Elementary::Sqrt, [Output], |grad, [y]| grad / (y * 2))
    }

    /// `1 / sqrt(x)` of each element; integers give `f32`. Within 1.5 ULP.
    #[track_caller]
    pub fn rsqrt(&self) -> Tensor {
        self.elementary("rsqrt", Elementary::Rsqrt, [Output], |grad, [y]| grad * -0.5 * &y * &y * y)
    }

    /// `1 / x` of each element, correctly rounded; integers give `f32`.
    #[track_caller]
    pub fn reciprocal(&self) -> Tensor {
        let rule = |grad: Tensor, [y]: [Tensor; 1]| -(grad * &y * y);
        self.elementary("reciprocal", Elementary::Reciprocal, [Output], rule)
    }

    /// Each element times itself. Bools give `i64`.
    #[track_caller]
    pub fn square(&self) -> Tensor {
        if self.dtype().is_complex() {
            return arithmetic::mul("square", arg(self), arg(self)).or_panic();
        }
        let dtype = if self.dtype() == DType::Bool { DType::I64 } else { self.dtype() };
        let square = binary(Binary::Mul, self.array().into(), self.array().into(), dtype);
        let rule = lifted(|grad, [x]: [Tensor; 1], _| [Some(grad * x * 2)]);
        record_many("square", [self], square.or_panic_in("square"), [Input(0)], rule)
    }

    /// Each element rounded down. The gradient is 0.
    #[track_caller]
    pub fn floor(&self) -> Tensor {
        self.unary("floor", Unary::Floor, [], flat)
    }

    /// Each element rounded up. The gradient is 0.
    #[track_caller]
    pub fn ceil(&self) -> Tensor {
        self.unary("ceil", Unary::Ceil, [], flat)
    }

    /// Each element rounded to the nearest whole number. Halves go to the even one, unlike with
    /// [`f32::round`]. The gradient is 0.
    #[track_caller]
    pub fn round(&self) -> Tensor {
        self.unary("round", Unary::Round, [], flat)
    }

    /// Each element rounded towards zero. The gradient is 0.
    #[track_caller]
    pub fn trunc(&self) -> Tensor {
        self.unary("trunc", Unary::Trunc, [], flat)
    }

    /// Whether each element is NaN, as bools.
    #[track_caller]
    pub fn isnan(&self) -> Tensor {
        Tensor::from_array(unary::classify(Class::Nan, self.array()).or_panic_in("isnan"))
    }

    /// Whether each element is infinite, of either sign, as bools.
    #[track_caller]
    pub fn isinf(&self) -> Tensor {
        Tensor::from_array(unary::classify(Class::Infinite, self.array()).or_panic_in("isinf"))
    }

    /// Whether each element is neither NaN nor infinite, as bools.
    #[track_caller]
    pub fn isfinite(&self) -> Tensor {
        Tensor::from_array(unary::classify(Class::Finite, self.array()).or_panic_in("isfinite"))
    }

    /// Each element, with 0 for NaN and the dtype's extreme finite values for the infinities. What
    /// is replaced gets no gradient.
    #[track_caller]
    pub fn nan_to_num(&self) -> Tensor {
        self.nan_to_num_with(NanToNumOptions::new())
    }

    /// [`nan_to_num`](Self::nan_to_num) with other replacements, which must fit the dtype.
    ///
    /// ```
    /// # use railgrad::{NanToNumOptions, Tensor};
    /// let x = Tensor::from([f32::NAN, f32::INFINITY, 2.0]);
    /// assert_eq!(x.nan_to_num_with(NanToNumOptions::new().posinf(9.0)).data(), [0.0, 9.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn nan_to_num_with(&self, options: NanToNumOptions) -> Tensor {
        let largest = match kind(self.dtype()) {
            Kind::Float(format) | Kind::Complex(format) => format.largest(),
            Kind::Bool | Kind::Unsigned | Kind::Signed => return self.clone(),
        };
        let NanToNumOptions { nan, posinf, neginf } = options;
        let numbers = [nan, posinf.unwrap_or(largest), neginf.unwrap_or(-largest)];
        numbers.iter().try_for_each(|&x| admit(x.into(), self.dtype())).or_panic_in("nan_to_num");
        let output = unary::nan_to_num(self.array(), numbers).or_panic_in("nan_to_num");
        record("nan_to_num", self, output, [Input(0)], |grad, [x]| x.isfinite().where_cond(grad, 0))
    }
}
