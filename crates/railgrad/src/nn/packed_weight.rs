//! The weight of a linear layer as GEMM's packed matrix, and the product with it.

use super::epilogue::{Epilogue, check_residual};
use crate::Tensor;
use crate::args::{Arg, arg};
use crate::autograd::Save::InputFor;
use crate::autograd::{Edge, Recording, Signature, is_grad_enabled};
use crate::backend::gemm::{self, PackedMatrix, Rhs};
use crate::backend::{Array, DType, Result, Sizes, ensure, epilogue};
use crate::failure::Outcome;
use crate::ops::{check_linear_dtype, is_one_product};

/// Clones share their memory.
#[derive(Clone)]
pub(super) struct PackedWeight {
    /// `[inputs, outputs]`
    pub matrix: PackedMatrix,
    /// Whether it stands for a tensor `[inputs, outputs]`, and not for one `[outputs, inputs]`.
    pub is_transposed: bool,
}

impl PackedWeight {
    /// Packs a copy of a matrix of floats.
    pub fn new(weight: &Tensor, is_transposed: bool) -> Result<Self> {
        let matrix = if is_transposed { weight.array().clone() } else { swapped(weight.array()) };
        Ok(Self { matrix: gemm::prepack(&matrix)?, is_transposed })
    }

    pub fn inputs(&self) -> usize {
        self.matrix.k()
    }

    pub fn outputs(&self) -> usize {
        self.matrix.n()
    }

    pub fn dtype(&self) -> DType {
        self.matrix.dtype()
    }

    pub fn signature(&self) -> Signature {
        let mut dims = [self.outputs(), self.inputs()];
        dims.rotate_left(self.is_transposed.into());
        Signature { dims: dims[..].into(), dtype: self.dtype() }
    }

    /// The tensor that was packed, bit for bit, with the inputs of each output side by side.
    #[track_caller]
    pub fn unpacked(&self) -> Tensor {
        let rows = self.matrix.unpack_transposed().or_panic_in("unpack");
        Tensor::from_array(if self.is_transposed { swapped(&rows) } else { rows })
    }

    /// `x @ weightᵀ + bias` over the last dim of `x`, and then the `epilogue`. The weight's gradient
    /// goes to the `edge`. The bias has at most one dim, and broadcasts to the outputs.
    #[track_caller]
    pub fn apply(
        &self,
        x: &Tensor,
        edge: Option<Edge>,
        bias: Option<&Tensor>,
        epilogue: Epilogue,
    ) -> Result<Tensor> {
        let inputs = self.inputs();
        let outputs = self.outputs();
        ensure!(
            x.dims().last() == Some(&inputs),
            Shape,
            "an input of shape {} does not fit a weight of shape [{outputs}, {inputs}]",
            x.shape()
        );
        for other in bias.map(Tensor::dtype).into_iter().chain([self.dtype()]) {
            check_linear_dtype(x.dtype(), other)?;
        }
        let widened = bias.filter(|bias| bias.dtype() != x.dtype()).map(|b| b.to_dtype(x.dtype()));
        let bias = widened.as_ref().or(bias);
        let leading = &x.dims()[..x.rank() - 1];
        let dims = || -> Sizes { leading.iter().copied().chain([outputs]).collect() };
        if let Some(residual) = &epilogue.residual {
            check_residual(residual, &dims(), x.dtype())?;
        }
        if is_one_product(x) {
            return self.multiply(x, edge, bias, epilogue);
        }
        let rows: usize = leading.iter().product();
        let residual = epilogue.residual.map(|residual| residual.try_reshape([rows, outputs]));
        let epilogue = Epilogue { residual: residual.transpose()?, ..epilogue };
        self.multiply(&x.try_reshape([rows, inputs])?, edge, bias, epilogue)?
            .try_reshape(&dims()[..])
    }

    /// As [`apply`](Self::apply), on an input of two dims or more. All fits.
    #[track_caller]
    fn multiply(
        &self,
        x: &Tensor,
        edge: Option<Edge>,
        bias: Option<&Tensor>,
        epilogue: Epilogue,
    ) -> Result<Tensor> {
        let rhs = Rhs::Prepacked(&self.matrix);
        let residual = epilogue.residual.as_ref();
        let edge = edge.filter(|_| is_grad_enabled());
        let others = [Some(x), bias, residual];
        if edge.is_none() && !others.into_iter().flatten().any(Tensor::is_recorded) {
            return fused(x, rhs, bias, &epilogue);
        }
        let sums = epilogue::Epilogue {
            bias: bias.map(Tensor::array),
            residual: residual.map(Tensor::array),
            activation: None,
        };
        let output = gemm::matmul_with(x.array(), rhs, sums)?;
        let weight = edge.map(|edge| self.stand_in(Some(edge)));
        let inputs = [Some(x), weight.as_ref(), bias, residual].map(operand);
        let recording = Recording::begin(&inputs, [InputFor(0, 1), InputFor(1, 0)]);
        let packed = self.clone();
        let output = recording.finish("linear", output, move |grad, [x, weight], needs| {
            let of_weight = needs[1].then(|| packed.weight_gradient(&grad, &x));
            let of_input = needs[0].then(|| packed.input_gradient(&grad, &weight));
            [of_input, of_weight, Some(grad.clone()), Some(grad)]
        });
        Epilogue { residual: None, ..epilogue }.composed(output)
    }

    /// What takes the weight's place on the graph: its shape and its edge, without its values.
    pub fn stand_in(&self, edge: Option<Edge>) -> Tensor {
        let zeros = Tensor::zeros_with([], self.dtype()).expand(&self.signature().dims[..]);
        Tensor::from_parts(zeros.into_array(), edge)
    }

    fn weight_gradient(&self, grad: &Tensor, x: &Tensor) -> Tensor {
        let of_rows = grad.flatten_dims(0, -2).t().matmul(&x.flatten_dims(0, -2));
        if self.is_transposed { of_rows.t() } else { of_rows }
    }

    /// It reads the panels where they lie, unless it is itself recorded.
    fn input_gradient(&self, grad: &Tensor, stand_in: &Tensor) -> Tensor {
        if !(grad.is_recorded() || stand_in.is_recorded()) {
            let product = gemm::matmul_transposed(grad.array(), &self.matrix);
            return Tensor::from_array(product.or_panic_in("linear"));
        }
        let weight = Tensor::from_parts(self.unpacked().into_array(), stand_in.edge().cloned());
        grad.linear(&if self.is_transposed { weight } else { weight.t() }, None)
    }
}

/// `activation(x @ rhs + bias + residual)` in one pass, untracked.
#[track_caller]
pub(super) fn fused(
    x: &Tensor,
    rhs: Rhs,
    bias: Option<&Tensor>,
    Epilogue { residual, activation }: &Epilogue,
) -> Result<Tensor> {
    let epilogue = epilogue::Epilogue {
        bias: bias.map(Tensor::array),
        residual: residual.as_ref().map(Tensor::array),
        activation: *activation,
    };
    // No input is recorded, but anomaly detection watches the op.
    let recording = Recording::begin(&[Some(x), bias, residual.as_ref()].map(operand), []);
    let output = gemm::matmul_with(x.array(), rhs, epilogue)?;
    Ok(recording.finish("linear", output, |_, [], _| [const { None::<Tensor> }; 3]))
}

/// An input of the op, for which a number stands if it is absent.
fn operand(input: Option<&Tensor>) -> Arg<'_> {
    input.map_or(Arg::Number(0.into()), arg)
}

/// The transpose of a matrix.
pub(super) fn swapped(matrix: &Array) -> Array {
    matrix.with_layout(matrix.layout().transpose(0, 1))
}
