//! Affine quantisation: integer codes that stand for `(code - zero_point) * scale`.

use crate::args::{dim_of, inverse_order};
use crate::backend::dtype::integers_of;
use crate::backend::quant::int8;
use crate::backend::{Array, DType, Input, Result, Sizes, ensure, shape, ternary};
use crate::failure::Outcome;
use crate::{Dim, Tensor};

/// The scales and zero points by which floats become integer codes, and back. A code stands for
/// `(code - zero_point) * scale`, and has the dtype of the zero points. The arithmetic is in `f32`.
///
/// PyTorch keeps these inside a quantised tensor. Here the codes are an ordinary tensor of integers,
/// which is that tensor's `int_repr`.
///
/// ```
/// # use railgrad::{DType, Tensor};
/// use railgrad::quant::Affine;
///
/// let affine = Affine::per_tensor(0.5, 10, DType::U8);
/// let codes = affine.quantize(&Tensor::from([-9.0, 0.25, 1.3]));
/// assert_eq!(codes.to_vec::<u8>(), [0, 10, 13]);
/// assert_eq!(affine.dequantize(&codes).data(), [-5.0, 0.0, 1.5]);
/// ```
#[derive(Clone, Debug)]
pub struct Affine {
    /// Of `f32`.
    scale: Tensor,
    zero_point: Tensor,
    /// The dim that both lie along. Without it they broadcast.
    dim: Option<i64>,
}

impl Affine {
    /// A float `scale` and an integer `zero_point` of up to 32 bits, both of which broadcast to the
    /// tensors that they are used on.
    #[track_caller]
    pub fn new(scale: &Tensor, zero_point: &Tensor) -> Self {
        Self::try_new(scale, zero_point).or_panic()
    }

    /// As [`new`](Self::new), but other dtypes are an `Err`.
    #[track_caller]
    pub fn try_new(scale: &Tensor, zero_point: &Tensor) -> Result<Self> {
        Self::checked(scale, zero_point, None).in_op("Affine")
    }

    /// One scale and zero point for all elements, with codes of `dtype`.
    #[track_caller]
    #[doc(alias = "quantize_per_tensor")]
    pub fn per_tensor(scale: f64, zero_point: i64, dtype: DType) -> Self {
        Self::new(&Tensor::full([], scale), &Tensor::full_with([], zero_point, dtype))
    }

    /// A scale and a zero point for each position along `dim`. Either may be one for all.
    #[track_caller]
    #[doc(alias = "quantize_per_channel")]
    pub fn per_channel(scales: &Tensor, zero_points: &Tensor, dim: impl Dim) -> Self {
        Self::try_per_channel(scales, zero_points, dim).or_panic()
    }

    /// As [`per_channel`](Self::per_channel), but other dtypes or more dims than one are an `Err`.
    #[track_caller]
    pub fn try_per_channel(scales: &Tensor, zero_points: &Tensor, dim: impl Dim) -> Result<Self> {
        Self::checked(scales, zero_points, Some(dim.signed())).in_op("Affine")
    }

    #[track_caller]
    fn checked(scale: &Tensor, zero_point: &Tensor, dim: Option<i64>) -> Result<Self> {
        ensure!(scale.dtype().is_float(), DType, "scales must be floats, not {}", scale.dtype());
        let dtype = zero_point.dtype();
        let fits = dtype.is_integer() && dtype.size() <= 4;
        ensure!(fits, DType, "codes must be integers of up to 32 bits, not {dtype}");
        ensure!(
            dim.is_none() || scale.rank().max(zero_point.rank()) <= 1,
            Shape,
            "scales and zero points along a dim must be vectors, not {} and {}",
            scale.shape(),
            zero_point.shape()
        );
        Ok(Self { scale: scale.to_dtype(DType::F32), zero_point: zero_point.clone(), dim })
    }

    /// Dynamic quantisation: the one scale and zero point that spread the values of `x`, and 0, over
    /// all of `u8`. NaN is passed over, and if all are 0 the scale is 1. It has no gradient.
    #[track_caller]
    #[doc(alias("quantize_per_tensor_dynamic", "DynamicQuantizeLinear"))]
    pub fn dynamic(x: &Tensor) -> Self {
        Self::try_dynamic(x).or_panic()
    }

    /// As [`dynamic`](Self::dynamic), but what is no float is an `Err`.
    #[track_caller]
    pub fn try_dynamic(x: &Tensor) -> Result<Self> {
        let found = floats(x).and_then(|x| int8::Affine::covering(&in_memory_order(x.array()).0));
        let int8::Affine { scale, zero_point, dtype } = found.in_op("Affine")?;
        let zero_point = Tensor::full_with([], zero_point, dtype);
        Ok(Self { scale: Tensor::full([], scale), zero_point, dim: None })
    }

    /// The scales, as `f32`.
    #[doc(alias("q_scale", "q_per_channel_scales"))]
    pub fn scale(&self) -> &Tensor {
        &self.scale
    }

    /// The zero points.
    #[doc(alias("q_zero_point", "q_per_channel_zero_points"))]
    pub fn zero_point(&self) -> &Tensor {
        &self.zero_point
    }

    /// The codes of the floats `x`: `x / scale`, rounded half to even, plus the zero point, and
    /// saturated. NaN gets the least code. Being integers, they have no gradient.
    #[track_caller]
    #[doc(alias("int_repr", "QuantizeLinear"))]
    pub fn quantize(&self, x: &Tensor) -> Tensor {
        self.try_quantize(x).or_panic()
    }

    /// As [`quantize`](Self::quantize), but a shape or a dtype that does not fit is an `Err`.
    #[track_caller]
    pub fn try_quantize(&self, x: &Tensor) -> Result<Tensor> {
        self.codes_of(x).in_op("quantize")
    }

    #[track_caller]
    pub(crate) fn codes_of(&self, x: &Tensor) -> Result<Tensor> {
        let x = floats(x)?.detach();
        let [scale, zero_point] = self.fitted(x.dims())?;
        if let Some(affine) = self.of_bytes() {
            let (x, order) = in_memory_order(x.array());
            let codes = int8::quantize(&x, affine)?;
            let layout = codes.layout().permute(&inverse_order(&order));
            return Ok(Tensor::from_array(codes.with_layout(layout)));
        }
        let dtype = zero_point.dtype();
        let exact = if dtype.size() < 4 { DType::F32 } else { DType::F64 };
        let [least, greatest] = self.ends();
        let codes = (x / scale.detach()).round().to_dtype(exact) + zero_point.to_dtype(exact);
        Ok(codes.fmax(least).clamp_max(greatest).to_dtype(dtype))
    }

    /// What the `codes` stand for, as `f32`. Gradients flow to the scales.
    #[track_caller]
    #[doc(alias = "DequantizeLinear")]
    pub fn dequantize(&self, codes: &Tensor) -> Tensor {
        self.try_dequantize(codes).or_panic()
    }

    /// As [`dequantize`](Self::dequantize), but a shape or a dtype that does not fit is an `Err`.
    #[track_caller]
    pub fn try_dequantize(&self, codes: &Tensor) -> Result<Tensor> {
        let [scale, zero_point] = self.fitted_to_codes(codes).in_op("dequantize")?;
        Ok((codes.to_dtype(DType::F32) - zero_point.to_dtype(DType::F32)) * scale)
    }

    /// What the codes of `x` stand for, in its dtype and in one pass.
    ///
    /// The gradient passes straight through the rounding, and is 0 where a code saturates. Tracked
    /// scales get the gradient of learned step size quantisation.
    #[track_caller]
    #[doc(alias("fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine"))]
    pub fn fake_quantize(&self, x: &Tensor) -> Tensor {
        self.try_fake_quantize(x).or_panic()
    }

    /// As [`fake_quantize`](Self::fake_quantize), but a shape or a dtype that does not fit is an `Err`.
    #[track_caller]
    pub fn try_fake_quantize(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.rounded(x).in_op("fake_quantize")?.to_dtype(x.dtype()))
    }

    /// [`fake_quantize`](Self::fake_quantize) as `f32`.
    #[track_caller]
    pub(crate) fn rounded(&self, x: &Tensor) -> Result<Tensor> {
        let x = floats(x)?;
        let [scale, zero_point] = self.fitted(x.dims())?;
        let zero_point = zero_point.to_dtype(DType::F32);
        let [least, greatest] = self.ends();
        if !(x.is_recorded() || scale.is_recorded()) {
            let operands = [&x, &scale, &zero_point].map(|tensor| Input::Borrowed(tensor.array()));
            let result = ternary::fake_quantize(operands, least as f32, greatest as f32)?;
            return Ok(Tensor::from_array(result));
        }
        let nearest = (x.detach() / scale.detach()).round();
        let steps = nearest.fmax(least - &zero_point).minimum(greatest - &zero_point);
        // An infinite value must stay out of the scale's gradient.
        let levels = steps.eq(&nearest).where_cond(&x, 0) / &scale;
        Ok((steps + (&levels - levels.detach())) * scale)
    }

    /// The least and the greatest code.
    fn ends(&self) -> [f64; 2] {
        let codes = integers_of(self.zero_point.dtype()).expect("they are integers");
        [*codes.start() as f64, *codes.end() as f64]
    }

    /// What the kernels take, if there is one scale and zero point and the codes are bytes.
    pub(crate) fn of_bytes(&self) -> Option<int8::Affine> {
        let dtype = self.zero_point.dtype();
        let fits = dtype.size() == 1 && self.scale.numel() == 1 && self.zero_point.numel() == 1;
        fits.then(|| int8::Affine {
            scale: self.scale.item(),
            zero_point: self.zero_point.item(),
            dtype,
        })
    }

    /// The scales and zero points in shapes that broadcast to `dims`.
    #[track_caller]
    fn fitted(&self, dims: &[usize]) -> Result<[Tensor; 2]> {
        let mut both = [self.scale.clone(), self.zero_point.clone()];
        for (tensor, what) in both.iter_mut().zip(["scales", "zero points"]) {
            if let Some(dim) = self.dim {
                let mut along = Sizes::from_iter(dims[dim_of(dim, dims)?..].iter().map(|_| 1));
                along[0] = tensor.numel();
                *tensor = tensor.try_reshape(&along[..])?;
            }
            let fits = shape::broadcasts_to(tensor.dims(), dims);
            ensure!(fits, Shape, "{what} of shape {} do not fit shape {dims:?}", tensor.shape());
        }
        Ok(both)
    }

    /// The scales and zero points in shapes that broadcast to the `codes`, if those have their dtype.
    #[track_caller]
    pub(crate) fn fitted_to_codes(&self, codes: &Tensor) -> Result<[Tensor; 2]> {
        let given = codes.dtype();
        let dtype = self.zero_point.dtype();
        ensure!(given == dtype, DType, "codes of {given} do not fit zero points of {dtype}");
        self.fitted(codes.dims())
    }
}

/// Any floats as `f32`.
#[track_caller]
pub(crate) fn floats(x: &Tensor) -> Result<Tensor> {
    ensure!(x.dtype().is_float(), DType, "needs floats, but got {}", x.dtype());
    Ok(x.to_dtype(DType::F32))
}

/// `x` with its dims permuted so that a dense layout is contiguous, and that permutation.
fn in_memory_order(x: &Array) -> (Array, Sizes) {
    let order = x.layout().memory_order();
    (x.with_layout(x.layout().permute(&order)), order)
}
