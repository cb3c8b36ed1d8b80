//! A product with a packed weight, and what is applied to its result in the same pass.

use super::Call;
use railgrad::nn::{Activation, Epilogue};
use railgrad::{ErrorKind, Result, Tensor};
use std::sync::Arc;

/// Multiplies the inputs of a call. It leaves them there, and refuses a residual of another shape or
/// dtype than its result's before it does any work.
type Multiply = dyn Fn(&Call, Epilogue) -> Result<Tensor> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Product {
    multiply: Arc<Multiply>,
    /// The position of the input that is added to the result.
    pub residual: Option<usize>,
    pub activation: Option<Activation>,
}

impl Product {
    pub fn new(
        multiply: impl Fn(&Call, Epilogue) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self { multiply: Arc::new(multiply), residual: None, activation: None }
    }

    pub(super) fn run(&self, call: &Call) -> Result<Tensor> {
        let last =
            self.activation.map_or_else(Epilogue::new, |one| Epilogue::new().activation(one));
        let Some(position) = self.residual else { return (self.multiply)(call, last) };
        let residual = call.input(position)?;
        match (self.multiply)(call, last.clone().residual(residual)) {
            // Only now is it known that the sum broadcasts.
            Err(cause) if matches!(cause.kind(), ErrorKind::Shape | ErrorKind::DType) => {
                Ok(last.apply((self.multiply)(call, Epilogue::new())? + residual))
            }
            result => result,
        }
    }
}
