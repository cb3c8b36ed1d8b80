//! Tensors as text.

use crate::Tensor;
use std::fmt;

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Tensor");
        fields.field("shape", self.shape()).field("dtype", &self.dtype());
        fields.field("requires_grad", &self.requires_grad()).finish_non_exhaustive()
    }
}
