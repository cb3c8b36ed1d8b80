//! Optimizers, which update parameters from their gradients.

mod adam;

pub use adam::AdamW;

/// What every optimizer does. It holds its parameters, so it needs no model.
pub trait Optimizer {
    /// Updates each parameter that has a gradient, in place.
    fn step(&mut self);

    /// Drops the gradient of each parameter.
    fn zero_grad(&mut self);
}
