//! The end of a residual branch, as one product with its epilogue.

use railgrad::nn::Epilogue;
use railgrad::prelude::*;

/// `residual + dropout(layer(x))`
pub(crate) fn added(layer: &nn::Linear, x: &Tensor, residual: &Tensor, dropout: f64) -> Tensor {
    if dropout == 0.0 {
        layer.forward_with(x, Epilogue::new().residual(residual))
    } else {
        layer.forward(x).dropout(dropout) + residual
    }
}
