//! The spans of the feature `tracing`. Without it, nothing here leaves any code.
//!
//! The attribute `ops` puts a [`span!`] into each public method of an `impl Tensor`.

#[cfg(feature = "tracing")]
pub(crate) mod spans;

#[cfg(feature = "tracing")]
pub(crate) use railgrad_derive::ops;

/// Opens the span of an op, with its name and inputs, until the end of the block.
macro_rules! span {
    ($name:expr $(, $input:expr)*) => {
        #[cfg(feature = "tracing")]
        let _span = $crate::trace::spans::op($name, |_shapes| {
            $($crate::trace::spans::Shaped::note(&$input, _shapes);)*
        });
    };
}

/// Opens the span of a node's backward rule, given the gradients of its outputs.
macro_rules! backward_span {
    ($node:expr, $grads:expr) => {
        #[cfg(feature = "tracing")]
        let _span = $crate::trace::spans::backward($node, $grads);
    };
}

pub(crate) use {backward_span, span};
