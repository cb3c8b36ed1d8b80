//! The fully connected layer that multiplies bytes by bytes.

use super::{Finish, product_dims};
use crate::Tensor;
use crate::autograd::watched;
use crate::backend::quant::int8::{self, Int8Matrix, Lhs, Scales};
use crate::backend::{Array, DType, Result, ensure, error};
use crate::failure::Outcome;
use crate::nn::Epilogue;
use crate::nn::packed_weight::swapped;
use crate::quant::{Affine, floats};
use std::fmt;
use std::sync::Arc;

const NAME: &str = "Int8Linear";

/// [`linear`](Tensor::linear) with a weight of `i8` or `u8`. The input is quantised to bytes too, the
/// sums are exact in `i32`, and they are scaled, biased and activated while they are in cache.
///
/// The input's scale and zero point are [dynamic](Affine::dynamic), unless they are
/// [given](Self::with_input). Dynamic ones hold for all of a batch, so one row's result depends a
/// little on the others.
///
/// It is an immutable value, whose clones share their memory, and no [`Module`](crate::nn::Module).
/// Gradients flow to the bias, a residual and the input, as through [`Affine::fake_quantize`]. Such a
/// call multiplies the dequantised factors as `f32`, so the layer keeps its codes beside the packed ones.
///
/// ```
/// # use railgrad::{CloseOptions, Tensor};
/// use railgrad::nn::Int8Linear;
///
/// let weight = Tensor::randn([32, 64]);
/// let bias = Tensor::randn([32]);
/// let layer = Int8Linear::quantize(&weight).with_bias(&bias);
/// let x = Tensor::randn([3, 64]);
/// let exact = x.linear(&weight, Some(&bias));
/// layer.forward(&x).assert_close_with(&exact, CloseOptions::new().atol(0.5));
/// ```
#[derive(Clone)]
#[doc(alias("quantize_dynamic", "MatMulInteger"))]
pub struct Int8Linear {
    pub(super) weight: Arc<Int8Weight>,
    pub(super) bias: Option<Tensor>,
    input: Option<Affine>,
}

/// Codes with the outputs along their first dim.
pub(super) struct Int8Weight {
    pub codes: Tensor,
    affine: Affine,
    /// `[inputs, outputs]`, where the second dim of the codes varies fastest among the inputs.
    matrix: Int8Matrix,
}

impl Int8Weight {
    /// Packs `codes` of two dims or more.
    #[track_caller]
    pub fn new(codes: &Tensor, affine: &Affine) -> Result<Self> {
        ensure!(
            !affine.scale().is_recorded(),
            Autograd,
            "the scales of a packed weight get no gradient; `detach` them"
        );
        let [scales, zero_points] = affine.fitted_to_codes(codes)?;
        for given in [&scales, &zero_points] {
            let is_shared = given.dims().iter().rev().take(codes.rank() - 1).all(|&size| size == 1);
            ensure!(is_shared, Shape, "an output takes one scale and zero point, not several");
        }
        let scales = scales.detach().flatten();
        let zero_points = zero_points.flatten();
        let rows = codes.movedim(1, -1).flatten_dims(1, -1);
        let matrix = match centred(&rows, &zero_points) {
            Some(rows) => Int8Matrix::new(&swapped(rows.array()), None)?,
            None => Int8Matrix::new(&swapped(rows.array()), Some(zero_points.array()))?,
        };
        let affine = Affine::try_per_channel(&scales, &zero_points, 0)?;
        Ok(Self { codes: codes.clone(), affine, matrix })
    }

    /// Rounds floats of two dims or more to `i8`, symmetrically, with a scale for each output.
    #[track_caller]
    pub fn round(weight: &Tensor) -> Result<Self> {
        let weight = floats(weight)?;
        ensure!(
            !weight.is_recorded(),
            Autograd,
            "a quantised weight gets no gradient; `detach` it, or freeze its module"
        );
        // A zero stands in for a row that is empty.
        let peaks = weight.flatten_dims(1, -1).abs().pad([0, 1]).amax_dims(1, false);
        ensure!(peaks.isfinite().all().item(), Value, "the weight must be finite");
        let scales = (peaks / i8::MAX).clamp_min(f32::MIN_POSITIVE);
        let affine = Affine::try_per_channel(&scales, &Tensor::zeros_with([], DType::I8), 0)?;
        Self::new(&affine.codes_of(&weight)?, &affine)
    }

    #[track_caller]
    pub fn dequantized(&self) -> Tensor {
        self.affine.dequantize(&self.codes)
    }

    pub fn sums(&self, x: Lhs) -> Result<Tensor> {
        int8::matmul(x, &self.matrix).map(Tensor::from_array)
    }

    /// The sums with an `x` of that `scale`, as floats.
    pub fn scaled(&self, x: Lhs, scale: f32, finish: &Finish) -> Result<Array> {
        let scales = Scales { a: scale, b: self.affine.scale().array() };
        int8::matmul_scaled(x, &self.matrix, scales, finish.fused())
    }
}

/// The `rows` less their zero points, if those are off the middle code and all differences fit `i8`, as
/// they do for seven bits. Without VNNI, bytes that are small around the middle are multiplied sooner.
#[track_caller]
fn centred(rows: &Tensor, zero_points: &Tensor) -> Option<Tensor> {
    let middle = match rows.dtype() {
        DType::U8 => 128,
        DType::I8 => 0,
        _ => return None,
    };
    (rows.numel() > 0 && zero_points.ne(middle).any().item()).then_some(())?;
    let ends = [rows.amin_dims(1, false), rows.amax_dims(1, false)];
    let fits = |end: &Tensor| {
        let steps = end.to_dtype(DType::I32) - zero_points;
        steps.equal(&steps.clamp(i8::MIN, i8::MAX))
    };
    ends.iter().all(fits).then(|| (rows - zero_points.unsqueeze(1)).to_dtype(DType::I8))
}

impl Int8Linear {
    /// Packs `codes` of `i8` or `u8` and of shape `[outputs, inputs]`. The `affine` has one scale and
    /// zero point, or one for each output.
    ///
    /// # Panics
    /// If the shapes or dtypes do not fit, or if the scales are tracked while gradients are enabled.
    #[track_caller]
    pub fn new(codes: &Tensor, affine: &Affine) -> Self {
        Self::try_new(codes, affine).or_panic()
    }

    /// As [`new`](Self::new), but what does not fit is an `Err`.
    #[track_caller]
    pub fn try_new(codes: &Tensor, affine: &Affine) -> Result<Self> {
        check_matrix(codes).in_op(NAME)?;
        Int8Weight::new(codes, affine).map(Self::of).in_op(NAME)
    }

    /// Rounds a float `weight` of shape `[outputs, inputs]` to `i8`, symmetrically, with a scale for
    /// each output.
    ///
    /// # Panics
    /// If it is no matrix of finite floats, or is tracked while gradients are enabled.
    #[track_caller]
    pub fn quantize(weight: &Tensor) -> Self {
        Self::try_quantize(weight).or_panic()
    }

    /// As [`quantize`](Self::quantize), but what does not fit is an `Err`.
    #[track_caller]
    pub fn try_quantize(weight: &Tensor) -> Result<Self> {
        check_matrix(weight).in_op(NAME)?;
        Int8Weight::round(weight).map(Self::of).in_op(NAME)
    }

    pub(super) fn of(weight: Int8Weight) -> Self {
        Self { weight: Arc::new(weight), bias: None, input: None }
    }

    /// With a float bias of shape `[outputs]`.
    #[must_use]
    pub fn with_bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Static quantisation: the input becomes bytes by the one scale and zero point of `affine`.
    #[must_use]
    pub fn with_input(self, affine: &Affine) -> Self {
        Self { input: Some(affine.clone()), ..self }
    }

    /// The size of the input's last dim.
    pub fn inputs(&self) -> usize {
        self.weight.matrix.k()
    }

    /// The size of the result's last dim.
    pub fn outputs(&self) -> usize {
        self.weight.matrix.n()
    }

    /// The weight as `f32`, dequantised anew on each call.
    #[track_caller]
    pub fn weight(&self) -> Tensor {
        self.weight.dequantized()
    }

    /// `x @ weightᵀ + bias` over the last dim of the floats `x`, in their dtype.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with(x, Epilogue::new())
    }

    /// As [`forward`](Self::forward), and then the `epilogue`.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, epilogue: Epilogue) -> Tensor {
        self.try_forward_with(x, epilogue).or_panic()
    }

    /// As [`forward_with`](Self::forward_with), but shapes or dtypes that do not fit are an `Err`.
    #[track_caller]
    pub fn try_forward_with(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        Ok(self.apply(x, epilogue).in_op(NAME)?.to_dtype(x.dtype()))
    }

    #[track_caller]
    fn apply(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        let dims = product_dims(x, [self.outputs(), self.inputs()])?;
        let finish = Finish::new(self.bias.as_ref(), epilogue, &dims, x.dtype(), self.outputs())?;
        let x = floats(x)?;
        let (affine, bytes) = self.affine_for(&x)?;
        if x.is_recorded() || affine.scale().is_recorded() || finish.is_recorded() {
            return finish.composed(affine.rounded(&x)?.linear(&self.weight(), None));
        }
        let output = self.weight.scaled(Lhs::Floats(x.array(), bytes), bytes.scale, &finish)?;
        Ok(watched("linear", [&x], output))
    }

    /// How the input `x` is quantised, also as the kernels take that.
    #[track_caller]
    pub(super) fn affine_for(&self, x: &Tensor) -> Result<(Affine, int8::Affine)> {
        let affine = match &self.input {
            Some(affine) => affine.clone(),
            None => Affine::try_dynamic(x)?,
        };
        let bytes = affine.of_bytes();
        let refusal = || error!(Value, "the input takes one scale, and one zero point of i8 or u8");
        Ok((affine, bytes.ok_or_else(refusal)?))
    }

    /// The product of `codes` of `i8` or `u8` with the weight's, each less its zero points, as `i32`.
    /// It is exact, and wraps. No scale and no bias take part.
    ///
    /// The `zero_points` have the dtype of the codes. There is one, or one for each row.
    #[track_caller]
    #[doc(alias = "_int_mm")]
    pub fn sums(&self, codes: &Tensor, zero_points: Option<&Tensor>) -> Tensor {
        self.try_sums(codes, zero_points).or_panic()
    }

    /// As [`sums`](Self::sums), but shapes or dtypes that do not fit are an `Err`.
    pub fn try_sums(&self, codes: &Tensor, zero_points: Option<&Tensor>) -> Result<Tensor> {
        let x = Lhs::Codes { codes: codes.array(), zero_points: zero_points.map(Tensor::array) };
        self.weight.sums(x).in_op(NAME)
    }
}

fn check_matrix(weight: &Tensor) -> Result<()> {
    let given = weight.shape();
    ensure!(weight.rank() == 2, Shape, "needs a weight [outputs, inputs], but got {given}");
    Ok(())
}

impl fmt::Debug for Int8Linear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(NAME)
            .field("weight", &self.weight.codes.dims())
            .field("bias", &self.bias.is_some())
            .field("dynamic", &self.input.is_none())
            .finish()
    }
}
