//! What every family does with its parameters: promote and check them, meet a value or another
//! distribution, and give results the batch's shape and dtype.

use super::domain::Domain;
use crate::Tensor;
use crate::args::{Arg, common_dtype};
use crate::backend::dtype::{check_real, computing, floating, promote};
use crate::backend::{DType, Result, Shape, copy, ensure, shape};
use crate::failure::Outcome;

/// A parameter's name, its value and its domain.
pub(super) type Given<'a> = (&'static str, Arg<'a>, Domain);

/// What a family computes in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Precision {
    /// The parameters' dtype, or `f32` for halves.
    Own,
    /// `f64`, for terms that cancel.
    Double,
}

/// The checked parameters of a batch.
#[derive(Clone, Debug)]
pub(super) struct Parameters<const N: usize> {
    family: &'static str,
    /// In the dtype that the family computes in. They are not broadcast, so that what depends on a
    /// small one is computed once.
    pub tensors: [Tensor; N],
    pub batch: Shape,
    pub event: Shape,
    /// That of the results.
    pub dtype: DType,
}

/// The shape and the dtype that a result is given.
pub(super) struct Target {
    pub shape: Shape,
    dtype: DType,
}

impl Target {
    #[track_caller]
    pub fn fit(&self, result: Tensor) -> Tensor {
        let result = result.to_dtype(self.dtype);
        if *result.shape() == self.shape { result } else { result.expand(self.shape.dims()) }
    }
}

impl<const N: usize> Parameters<N> {
    /// The parameters of a distribution of numbers.
    #[track_caller]
    pub fn new(family: &'static str, precision: Precision, given: [Given; N]) -> Self {
        Self::checked(family, precision, given).or_panic_in(family)
    }

    #[track_caller]
    pub fn checked(family: &'static str, precision: Precision, given: [Given; N]) -> Result<Self> {
        let dtype = floating(common_dtype(&given.each_ref().map(|given| given.1.borrow()))?);
        check_real(dtype)?;
        let is_double = precision == Precision::Double;
        let working = if is_double { DType::F64 } else { computing(dtype)? };
        let mut batch = Shape::from([]);
        let mut tensors = [const { None }; N];
        for (slot, (name, operand, domain)) in tensors.iter_mut().zip(given) {
            batch = shape::broadcast(&batch, operand.dims())?.into();
            let tensor = operand.into_tensor(if is_double { working } else { dtype })?;
            let tensor = tensor.to_dtype(working);
            domain.check(name, &tensor)?;
            *slot = Some(tensor);
        }
        let tensors = tensors.map(|tensor| tensor.expect("each was set"));
        Ok(Self { family, tensors, batch, event: Shape::from([]), dtype })
    }

    /// Takes the last dim of the batch away, and gives its size: that of the classes.
    pub fn take_last_dim(&mut self, name: &str) -> Result<usize> {
        let shape = self.batch.clone();
        ensure!(
            matches!(shape.dims(), [.., size] if *size > 0),
            Shape,
            "`{name}` needs a last dim that is not empty, but has shape {shape}"
        );
        self.batch = shape[..shape.rank() - 1].into();
        Ok(shape[shape.rank() - 1])
    }

    /// The dtype that the family computes in.
    pub fn working(&self) -> DType {
        self.tensors[0].dtype()
    }

    /// A result for each distribution.
    #[track_caller]
    pub fn per_batch(&self, result: Tensor) -> Tensor {
        Target { shape: self.batch.clone(), dtype: self.dtype }.fit(result)
    }

    /// A result for each element of a draw.
    #[track_caller]
    pub fn per_element(&self, result: Tensor) -> Tensor {
        Target { shape: self.draws(Shape::from([])), dtype: self.dtype }.fit(result)
    }

    /// A parameter as the user sees it.
    #[track_caller]
    pub fn get(&self, nth: usize) -> Tensor {
        self.per_element(self.tensors[nth].clone())
    }

    /// The whole shape of draws that are arranged as `sample`.
    #[track_caller]
    pub fn draws(&self, sample: Shape) -> Shape {
        let dims = [sample.dims(), &self.batch, &self.event].concat();
        self.in_method("sample", copy::check_room(&dims, DType::F64));
        dims.into()
    }

    /// The least positive draw. A subnormal one would overflow the slope of its logarithm, but
    /// `f16` has too few others.
    pub fn tiny(&self) -> f64 {
        match self.dtype {
            DType::F64 => f64::MIN_POSITIVE,
            DType::F16 => crate::f16::MIN_POSITIVE_SUBNORMAL.into(),
            _ => f32::MIN_POSITIVE.into(),
        }
    }

    /// The distance from 1 to the next float of the results' dtype.
    pub fn epsilon(&self) -> f64 {
        match self.dtype {
            DType::F64 => f64::EPSILON,
            DType::F16 => crate::f16::EPSILON.into(),
            DType::BF16 => crate::bf16::EPSILON.into(),
            _ => f32::EPSILON.into(),
        }
    }

    /// Panics with an error, under the name of the family's `method`.
    #[track_caller]
    pub fn in_method<T>(&self, method: &str, outcome: Result<T>) -> T {
        outcome.map_err(|error| error.context(format!("{}::{method}", self.family))).or_panic()
    }

    /// The parameters and the `value` of a `method` in one dtype, and what its result must be.
    #[track_caller]
    pub fn meet(&self, method: &str, value: Arg, support: Domain) -> ([Tensor; N], Tensor, Target) {
        let (value, target) = self.in_method(method, self.checked_value(value, support));
        (self.cast(value.dtype()), value, target)
    }

    #[track_caller]
    fn checked_value(&self, value: Arg, support: Domain) -> Result<(Tensor, Target)> {
        let dims = value.dims();
        let (leading, event) = dims.split_at(dims.len().saturating_sub(self.event.rank()));
        ensure!(
            shape::same(event, &self.event),
            Shape,
            "a value of shape {dims:?} does not end in the event's shape {}",
            self.event
        );
        check_real(value.dtype())?;
        let shape = shape::broadcast(&self.batch, leading)?.into();
        let dtype = match value.tensor() {
            Some(value) if value.dtype().is_float() => {
                self.promoted(value.dtype(), value.rank())?
            }
            _ => self.dtype,
        };
        let working = promote(self.working(), dtype)?;
        let value = value.into_tensor(working)?.to_dtype(working);
        support.check("value", &value)?;
        Ok((value, Target { shape, dtype }))
    }

    /// The parameters of this distribution and of `q` in one dtype, and what their divergence must be.
    #[track_caller]
    pub fn against(&self, q: &Self) -> ([Tensor; N], [Tensor; N], Target) {
        let target = self.divergence_target(q).or_panic_in("kl_divergence");
        let working = if self.working() == DType::F64 { DType::F64 } else { q.working() };
        (self.cast(working), q.cast(working), target)
    }

    fn divergence_target(&self, q: &Self) -> Result<Target> {
        let [own, other] = [&self.event, &q.event];
        ensure!(own == other, Shape, "events of shapes {own} and {other} cannot be compared");
        let shape = shape::broadcast(&self.batch, &q.batch)?.into();
        Ok(Target { shape, dtype: self.promoted(q.dtype, q.rank())? })
    }

    fn rank(&self) -> usize {
        self.tensors.iter().map(Tensor::rank).max().unwrap_or(0)
    }

    /// The dtype of a result that involves other floats. As in any op, those with dims outrank 0-d ones.
    fn promoted(&self, dtype: DType, rank: usize) -> Result<DType> {
        match (self.rank(), rank) {
            (0, 1..) => Ok(dtype),
            (1.., 0) => Ok(self.dtype),
            _ => promote(self.dtype, dtype),
        }
    }

    fn cast(&self, dtype: DType) -> [Tensor; N] {
        self.tensors.each_ref().map(|tensor| tensor.to_dtype(dtype))
    }
}

/// The methods of `Distribution` that are the same for every family, given where its [`Parameters`]
/// are. With `by rsample`, that includes `sample`.
macro_rules! shared_methods {
    ($($field:ident).+) => {
        fn batch_shape(&self) -> &$crate::Shape {
            &self.$($field).+.batch
        }

        fn event_shape(&self) -> &$crate::Shape {
            &self.$($field).+.event
        }
    };
    ($($field:ident).+, by rsample) => {
        shared_methods!($($field).+);

        fn sample(&self, shape: impl Into<$crate::Shape>) -> $crate::Tensor {
            self.rsample(shape).detach()
        }
    };
}

pub(super) use shared_methods;
