//! The categorical distribution.

use super::chances::{Chance, log_of};
use super::domain::{Domain, NONNEGATIVE, POSITIVE, REAL};
use super::parameters::{Given, Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence};
use crate::args::{Arg, arg};
use crate::backend::dtype::check_real;
use crate::backend::{Result, shape};
use crate::failure::Outcome;
use crate::{DType, Operand, Shape, Tensor};

/// The distribution of one of several classes, as an `i64` index.
///
/// The classes lie along the last dim of the parameter. Probabilities are not clamped as PyTorch's
/// are, so an impossible class has the `log_prob` minus infinity. As in PyTorch, the mean and the
/// variance are NaN.
#[derive(Clone, Debug)]
pub struct Categorical {
    /// The logarithms of the probabilities, which add up to 1.
    parameters: Parameters<1>,
    classes: usize,
}

impl Categorical {
    /// The distribution whose probabilities are in proportion to `probs`, of which none is negative
    /// and not all are 0.
    #[track_caller]
    pub fn from_probs(probs: &Tensor) -> Self {
        let normalise = |probs: &Tensor| {
            let total = probs.sum_dims(-1, true);
            POSITIVE.check("probs.sum(-1)", &total)?;
            Ok(log_of(&(probs / total)))
        };
        Self::new(("probs", arg(probs), NONNEGATIVE), normalise).or_panic_in("Categorical")
    }

    /// The distribution whose probabilities are the softmax of `logits`. Minus infinity rules a
    /// class out, and some class must be left.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Self {
        const LOGIT: Domain = Domain::new(f64::NEG_INFINITY, f64::MAX, "below infinity");
        const POSSIBLE: Domain = Domain::new(f64::MIN, f64::MAX, "above minus infinity");
        let normalise = |logits: &Tensor| {
            let logs = logits.log_softmax(-1);
            // A row without a class is all NaN, so one column tells.
            if REAL.check("logits", &logs.select(-1, 0)).is_err() {
                POSSIBLE.check("logits.amax(-1)", &logits.amax_dims(-1, false))?;
            }
            Ok(logs)
        };
        Self::new(("logits", arg(logits), LOGIT), normalise).or_panic_in("Categorical")
    }

    #[track_caller]
    fn new(given: Given, normalise: fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let name = given.0;
        let mut parameters = Parameters::checked("Categorical", Precision::Own, [given])?;
        let classes = parameters.take_last_dim(name)?;
        parameters.tensors = [normalise(&parameters.tensors[0])?];
        Ok(Self { parameters, classes })
    }

    /// The probability of each class.
    pub fn probs(&self) -> Tensor {
        self.logs().exp().to_dtype(self.parameters.dtype)
    }

    /// The logarithm of the probability of each class.
    pub fn logits(&self) -> Tensor {
        self.logs().to_dtype(self.parameters.dtype)
    }

    fn logs(&self) -> &Tensor {
        &self.parameters.tensors[0]
    }

    /// Each class is looked up in the flat table, so that the table's gradient is never broadcast.
    #[track_caller]
    fn logs_of(&self, value: Arg) -> Result<Tensor> {
        check_real(value.dtype())?;
        let batch = self.batch_shape();
        let shape = shape::broadcast(batch, value.dims())?;
        let classes = value.into_tensor(DType::F64)?.detach().to_dtype(DType::F64);
        Domain::whole((self.classes - 1) as f64, "the index of a class")
            .check("value", &classes)?;
        let starts = Tensor::arange_with(0, self.logs().numel(), self.classes, DType::I64);
        let positions = starts.reshape(batch.dims()) + classes.to_dtype(DType::I64);
        let logs = self.logs().flatten().gather(0, &positions.flatten());
        Ok(logs.reshape(&shape[..]).to_dtype(self.parameters.dtype))
    }

    #[track_caller]
    fn draws(&self, sample: Shape) -> Tensor {
        let shape = self.parameters.draws(sample.clone());
        if shape.contains(&0) {
            return Tensor::zeros_with(shape, DType::I64);
        }
        let rows = self.logs().detach().exp().reshape([self.batch_shape().numel(), self.classes]);
        rows.multinomial(sample.numel(), true).t().reshape(shape.dims())
    }
}

impl Distribution for Categorical {
    shared_methods!(parameters);

    fn sample(&self, shape: impl Into<Shape>) -> Tensor {
        self.draws(shape.into())
    }

    fn log_prob(&self, value: impl Operand) -> Tensor {
        self.parameters.in_method("log_prob", self.logs_of(arg(value)))
    }

    fn entropy(&self) -> Tensor {
        let terms = Chance::from_log(self.logs().clone()).times_log();
        self.parameters.per_batch(-terms.sum_dims(-1, false))
    }

    fn mean(&self) -> Tensor {
        Tensor::full_with(self.batch_shape(), f64::NAN, self.parameters.dtype)
    }

    fn variance(&self) -> Tensor {
        self.mean()
    }
}

impl KlDivergence for Categorical {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let [own, other] = [self.classes, q.classes];
        assert!(own == other, "kl_divergence: {own} classes cannot be compared with {other}");
        let ([p], [q], target) = self.parameters.against(&q.parameters);
        target.fit(Chance::from_log(p).divergence(&Chance::from_log(q)).sum_dims(-1, false))
    }
}
