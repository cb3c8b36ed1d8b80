//! Rotary position embedding: pairs of features, turned by angles.

use crate::autograd::Save::{Input, InputFor};
use crate::autograd::record_many;
use crate::backend::{Result, ensure, rotary::rotate, shape};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;
use crate::{SliceItem::Ellipsis, Tensor, s};

/// The options of [`Tensor::rotary_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct RotaryOptions {
    interleaved: bool,
}

impl RotaryOptions {
    /// The pairs of transformers' Llama: feature `i` of the first half with feature `i` of the second.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a pair is two neighbours instead, as in RoFormer and GPT-J.
    pub fn interleaved(self, interleaved: bool) -> Self {
        Self { interleaved }
    }

    /// The first and the second feature of every pair.
    fn sides(self, x: &Tensor) -> [Tensor; 2] {
        let half = x.dim_size(-1) / 2;
        match self.interleaved {
            true => [x.slice(s![Ellipsis, ..;2]), x.slice(s![Ellipsis, 1..;2])],
            false => [0, half].map(|start| x.narrow(-1, start, half)),
        }
    }
}

#[track_caller]
fn rotary(inputs @ [x, cos, sin]: [&Tensor; 3], options: RotaryOptions) -> Result<Tensor> {
    check_floats(inputs)?;
    let has_pairs = x.dims().last().is_some_and(|features| features.is_multiple_of(2));
    ensure!(has_pairs, Shape, "needs an even last dim, but the shape is {}", x.shape());
    let pairs = shape::replaced(x.dims(), x.rank() - 1, x.dim_size(-1) / 2);
    for angles in [cos, sin].map(Tensor::shape) {
        ensure!(
            shape::broadcasts_to(angles.dims(), &pairs),
            Shape,
            "angles of shape {angles} do not broadcast to the pairs {pairs:?} of shape {}",
            x.shape()
        );
    }
    let output = rotate(x.array(), [cos.array(), sin.array()], options.interleaved)?;
    let saves = [InputFor(0, 1), InputFor(0, 2), Input(1), Input(2)];
    Ok(record_many("rotary", inputs, output, saves, move |grad, [x, same_x, cos, sin], needs| {
        let sides = |x: &Tensor| (options.sides(&widened(&grad)), options.sides(x));
        [
            needs[0].then(|| grad.rotary_with(&cos, &-sin, options)),
            needs[1].then(|| sides(&x)).map(|([g, h], [a, b])| g * a + h * b),
            needs[2].then(|| sides(&same_x)).map(|([g, h], [a, b])| h * a - g * b),
        ]
    }))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Turns each pair `(a, b)` of the floats `[.., features]` into `(a cos - b sin, b cos + a sin)`,
    /// where `a` is from the first half of the features and `b` from the second.
    ///
    /// `cos` and `sin` broadcast to `[.., features / 2]`, and may have another float dtype.
    /// [`RotaryEmbedding`](crate::nn::RotaryEmbedding) makes them from positions.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let (cos, sin) = (Tensor::from([0.0, 1.0]), Tensor::from([1.0, 0.0]));
    /// assert_eq!(Tensor::from([1.0, 2.0, 3.0, 4.0]).rotary(&cos, &sin).data(), [-3.0, 2.0, 1.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn rotary(&self, cos: &Tensor, sin: &Tensor) -> Tensor {
        self.rotary_with(cos, sin, RotaryOptions::new())
    }

    /// As [`rotary`](Self::rotary), with options.
    #[track_caller]
    pub fn rotary_with(&self, cos: &Tensor, sin: &Tensor, options: RotaryOptions) -> Tensor {
        rotary([self, cos, sin], options).or_panic_in("rotary")
    }
}
