//! The backbone for inference: batch norms folded into prepacked convolutions, kept while it is current.

use super::backbone::{Backbone, Convolve};
use super::unit::{EPS, Unit};
use railgrad::nn::{Activation, Epilogue, PackedConv2d, Param};
use railgrad::prelude::*;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The folded form of a backbone. It holds none of that backbone's tensors, so those are still
/// stepped in place.
#[derive(Default)]
pub(super) struct Cache(Mutex<Option<Entry>>);

struct Entry {
    /// Those of all the cells that it was made from.
    versions: Vec<u64>,
    folded: Arc<Backbone<PackedConv2d>>,
}

impl Cache {
    /// The folded form of `backbone` as it is now.
    pub fn get(&self, backbone: &Backbone<Unit>) -> Arc<Backbone<PackedConv2d>> {
        let versions = versions(backbone);
        let mut slot = self.lock();
        // A stale one is freed before the next is made.
        let current = slot.take().filter(|entry| entry.versions == versions);
        let entry = current.unwrap_or_else(|| Entry {
            versions,
            folded: Arc::new(no_grad(|| backbone.map(fold))),
        });
        slot.insert(entry).folded.clone()
    }

    pub fn drop_if_stale(&self, backbone: &Backbone<Unit>) {
        self.lock().take_if(|entry| entry.versions != versions(backbone));
    }

    fn lock(&self) -> MutexGuard<'_, Option<Entry>> {
        // A panic while folding leaves it empty.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}

fn versions(backbone: &Backbone<Unit>) -> Vec<u64> {
    let mut versions = Vec::new();
    for unit in backbone.units() {
        versions.extend(unit.parameters().map(Param::version));
        versions.extend([unit.norm.running_mean.version(), unit.norm.running_var.version()]);
    }
    versions
}

/// The one convolution that a unit is while it evaluates. Halves are folded in `f32`.
fn fold(Unit { conv, options, norm, .. }: &Unit) -> PackedConv2d {
    let weight = conv.weight.get();
    let dtype = weight.dtype();
    let wide = |x: Tensor| x.to_dtype(if dtype == DType::F64 { dtype } else { DType::F32 });
    let scale = (wide(norm.running_var.get()) + EPS).rsqrt();
    let scale = norm.weight.iter().fold(scale, |scale, weight| scale * wide(weight.get()));
    let shift = -(wide(norm.running_mean.get()) * &scale);
    let shift = norm.bias.iter().fold(shift, |shift, bias| shift + wide(bias.get()));
    let weight = wide(weight) * scale.reshape([-1, 1, 1, 1]);
    PackedConv2d::new(&weight.to_dtype(dtype), Some(&shift.to_dtype(dtype)), *options)
}

impl Convolve for PackedConv2d {
    #[track_caller]
    fn normed(&self, x: &Tensor) -> Tensor {
        self.forward(x)
    }

    #[track_caller]
    fn activated(&self, x: &Tensor, residual: Option<Tensor>) -> Tensor {
        let epilogue = residual.iter().fold(Epilogue::new(), Epilogue::residual);
        self.forward_with(x, epilogue.activation(Activation::Relu))
    }
}
