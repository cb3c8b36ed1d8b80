//! The largest logits of a wide `f32` head, from half of the memory traffic.
//!
//! A token takes as long as reading the weights, and a small model's head is much of those. So all
//! logits are estimated from a copy in `f16`, and only those that might be among the largest are
//! computed from the weight itself. The estimates' error is bounded, so the same tokens win.

use railgrad::nn::{Linear, Module};
use railgrad::{DType, SimdLevel, Tensor, f16, simd_level};
use std::sync::{Mutex, PoisonError};

/// The fewest elements in a weight that is screened. A smaller one is read from a cache anyway.
const MIN_WEIGHTS: usize = 1 << 22;

/// If more than one token in this many is a candidate, gathering their rows saves nothing.
const MIN_THINNING: usize = 16;

/// The two factors of a language model's logits.
pub struct Factors {
    /// `[rows, width]`
    pub(crate) state: Tensor,
    /// `[vocabulary, width]`
    pub(crate) weight: Tensor,
}

impl Factors {
    /// Those of a `head` on the `state`, which is computed only if the head does no more than multiply
    /// by a tensor: it has no bias, adapter, norm or hook, and is not packed.
    pub(crate) fn of(head: &Linear, state: impl FnOnce() -> Tensor) -> Option<Self> {
        let is_bare = matches!(&head.parameters()[..], [only] if only.is_tied_to(&head.weight));
        (is_bare && !head.has_forward_hooks() && !head.weight.is_packed())
            .then(|| Self { state: state(), weight: head.weight.get() })
    }
}

/// The copy of a head's weight, which is made when it is first needed and after each change.
#[derive(Default)]
pub(crate) struct Screen(Mutex<Option<Sketch>>);

impl Screen {
    /// The logits `[rows, vocabulary]`. The `count` largest of a row are exact, and all others stay below those.
    pub fn logits(&self, Factors { state, weight }: &Factors, count: usize) -> Tensor {
        // Older CPUs take longer to widen `f16` than to read twice as much.
        let widens = matches!(simd_level(), SimdLevel::Neon | SimdLevel::Avx2 | SimdLevel::Avx512);
        let pays = weight.numel() >= MIN_WEIGHTS && count <= weight.dim_size(0) / MIN_THINNING;
        let is_f32 = state.dtype() == DType::F32 && weight.dtype() == DType::F32;
        if !(widens && pays && is_f32) {
            return state.linear(weight, None);
        }
        let sketch = self.sketch(weight);
        let rows = state.split(1, 0).into_iter().zip(state.linear(&sketch.rounded, None).unbind(0));
        let rows = rows.map(|(state, estimates)| {
            let refined = sketch.refine(&state, &estimates, count);
            refined.unwrap_or_else(|| state.linear(weight, None).flatten())
        });
        Tensor::stack(&Vec::from_iter(rows), 0)
    }

    fn sketch(&self, weight: &Tensor) -> Sketch {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|sketch| !sketch.is_of(weight));
        kept.get_or_insert_with(|| Sketch::new(weight)).clone()
    }
}

#[derive(Clone)]
struct Sketch {
    /// Holding it makes any write to the parameter show as a new address.
    weight: Tensor,
    rounded: Tensor,
    /// The most that an estimate differs from its logit, for a state of norm 1.
    error: f64,
}

impl Sketch {
    fn new(weight: &Tensor) -> Self {
        let width = weight.dim_size(1) as f64;
        let norm = weight.norm_dims(1, false).max().item::<f64>();
        // Rounding moves each weight by half a step at most, and by Cauchy and Schwarz a logit by
        // the norm of those moves. Each of the two sums is off by half an epsilon for each term.
        let rounding = (f16::EPSILON.to_f64() * norm
            + f16::MIN_POSITIVE_SUBNORMAL.to_f64() * width.sqrt())
            / 2.0;
        let summing = (width + 2.0) * f64::from(f32::EPSILON) * norm;
        let error = if norm < f16::MAX.to_f64() { rounding + summing } else { f64::INFINITY };
        Self { weight: weight.detach(), rounded: weight.detach().to_dtype(DType::F16), error }
    }

    fn is_of(&self, weight: &Tensor) -> bool {
        let own = &self.weight;
        (own.as_ptr(), own.dims(), own.strides())
            == (weight.as_ptr(), weight.dims(), weight.strides())
    }

    /// One row of [`Screen::logits`], unless its `estimates` leave too many candidates or are not finite.
    fn refine(&self, state: &Tensor, estimates: &Tensor, count: usize) -> Option<Tensor> {
        let leaders = if count == 1 { estimates.max() } else { estimates.topk(count).0 };
        // The last leader may be too high, and a rival too low. The rest covers the bound's own rounding.
        let margin = 2.01 * self.error * state.norm().item::<f64>() + f64::from(f32::MIN_POSITIVE);
        let bar = leaders.min().item::<f64>() - margin;
        let candidates = estimates.ge(bar).nonzero().flatten();
        (bar.is_finite() && candidates.numel() <= estimates.numel() / MIN_THINNING).then(|| {
            let exact = state.linear(&self.weight.index_select(0, &candidates), None);
            estimates.scatter(0, &candidates, exact.flatten())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use railgrad::Generator;
    use railgrad::nn::Param;

    impl Sketch {
        fn logits(&self, state: &Tensor, count: usize) -> Option<Tensor> {
            self.refine(state, &state.linear(&self.rounded, None).flatten(), count)
        }
    }

    fn leaders(logits: &Tensor, count: usize) -> (Vec<f32>, Vec<i64>) {
        let (values, ids) = logits.topk(count);
        (values.to_vec(), ids.to_vec())
    }

    #[test]
    fn the_largest_logits_are_exact_where_rounding_reorders_them() {
        Generator::new(1).run(|| {
            let mut reordered = 0;
            for (width, scale) in [(7, 1.0), (64, 1e-6), (100, 1.0), (768, 300.0)] {
                // Each row has eight near twins, which differ by less than a step of `f16`.
                let rows = Tensor::randn([300, 1, width]) * scale;
                let weight =
                    (rows * (Tensor::randn([300, 8, width]) * 1e-4 + 1.0)).flatten_dims(0, 1);
                let sketch = Sketch::new(&weight);
                for count in [1, 1, 1, 2, 5, 20] {
                    let state = Tensor::randn([1, width]) * 50.0;
                    let exact = leaders(&state.linear(&weight, None).flatten(), count);
                    if let Some(logits) = sketch.logits(&state, count) {
                        assert_eq!(leaders(&logits, count), exact, "{width} {count}");
                        let estimates = state.linear(&sketch.rounded, None).flatten();
                        reordered += usize::from(leaders(&estimates, count).1 != exact.1);
                    }
                }
            }
            assert!(reordered >= 12, "only {reordered} cases needed the second step");
        });
    }

    #[test]
    fn ties_and_values_past_f16_are_left_to_the_whole_weight() {
        let state = Tensor::ones([1, 1]);
        let ramp = Tensor::arange(0.0, 64.0, 1.0).unsqueeze(1);
        assert!(Sketch::new(&ramp).logits(&state, 1).is_some());
        for weight in [&ramp * 0.0, &ramp * -1e4, (&ramp - 1.0).sqrt()] {
            assert!(Sketch::new(&weight).logits(&state, 1).is_none());
        }
        for bad in [f32::NAN, f32::INFINITY] {
            assert!(Sketch::new(&ramp).logits(&(&state * bad), 1).is_none());
        }
    }

    #[test]
    fn a_weight_that_changes_in_place_is_copied_again() {
        let head = Param::new(Generator::new(2).run(|| Tensor::randn([MIN_WEIGHTS / 64, 64])));
        let screen = Screen::default();
        for _ in 0..2 {
            let factors = Factors {
                state: Tensor::arange(-64.0, 64.0, 1.0).reshape([2, 64]),
                weight: head.get().detach(),
            };
            let exact = factors.state.linear(&factors.weight, None);
            assert_eq!(leaders(&screen.logits(&factors, 3), 3), leaders(&exact, 3));
            drop(factors);
            head.update(|weight| *weight *= -1.0);
        }
    }
}
