//! One batch from sequences of different lengths.

use crate::Tensor;
use crate::args::admit;
use crate::autograd::{edges, record_join};
use crate::backend::{Result, Scalar, Sizes, copy, ensure};
use crate::failure::Outcome;
use crate::ops::shape::join::borrowed;
use std::borrow::Borrow;

const NAME: &str = "pad_sequence";

/// Where [`Tensor::pad_sequence_with`] puts the padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingSide {
    /// After the last step, where recurrent layers expect it.
    #[default]
    Right,
    /// Before the first step.
    Left,
}

/// The options of [`Tensor::pad_sequence_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct PadSequenceOptions {
    batch_first: bool,
    padding_value: Option<Scalar>,
    padding_side: PaddingSide,
}

impl PadSequenceOptions {
    /// PyTorch's defaults: `[steps, batch, ..]`, with zeros after each sequence.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the result is `[batch, steps, ..]`.
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// What the padding holds. It must fit the dtype.
    pub fn padding_value(self, value: impl Into<Scalar>) -> Self {
        Self { padding_value: Some(value.into()), ..self }
    }

    /// At which end a sequence is padded.
    pub fn padding_side(self, padding_side: PaddingSide) -> Self {
        Self { padding_side, ..self }
    }
}

#[track_caller]
fn pad_sequence(sequences: &[&Tensor], options: PadSequenceOptions) -> Result<Tensor> {
    ensure!(!sequences.is_empty(), Value, "needs at least one sequence");
    let first = sequences[0];
    let dtype = first.dtype();
    for x in sequences {
        ensure!(x.rank() > 0, Shape, "a sequence needs a dim for its steps");
        ensure!(x.dtype() == dtype, DType, "needs one dtype, but got {dtype} and {}", x.dtype());
        ensure!(
            x.dims()[1..] == first.dims()[1..],
            Shape,
            "only the first dim may differ, but got {} and {}",
            first.shape(),
            x.shape()
        );
    }
    let value = options.padding_value.unwrap_or(0.into());
    admit(value, dtype)?;
    let lengths = Vec::from_iter(sequences.iter().map(|x| x.dims()[0]));
    let steps = lengths.iter().copied().max().unwrap_or(0);
    let batch_dim = usize::from(!options.batch_first);
    let mut leading = [steps; 2];
    leading[batch_dim] = sequences.len();
    let dims: Sizes = leading.iter().chain(&first.dims()[1..]).copied().collect();
    let start = move |length: usize| match options.padding_side {
        PaddingSide::Right => 0,
        PaddingSide::Left => steps - length,
    };

    let mut output = copy::full(&dims, value, dtype)?;
    for (nth, (x, &length)) in sequences.iter().zip(&lengths).enumerate() {
        let region = output.layout().select(batch_dim, nth).narrow(0, start(length), length);
        output = copy::assign(output, &region, x.array().into())?;
    }
    Ok(record_join(NAME, edges(sequences.iter().copied().map(Some)), output, move |grad, nth| {
        grad.select(batch_dim, nth).narrow(0, start(lengths[nth]), lengths[nth])
    }))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Stacks sequences of one dtype, or references to them, which differ only in their first dim.
    /// The result is `[steps, batch, ..]`, where zeros fill each up to the steps of the longest.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let batch = Tensor::pad_sequence(&[Tensor::from([1, 2]), Tensor::from([3])]);
    /// assert!(batch.equal(&Tensor::from([[1, 3], [2, 0]])));
    /// ```
    #[track_caller]
    pub fn pad_sequence(sequences: &[impl Borrow<Tensor>]) -> Tensor {
        Self::pad_sequence_with(sequences, PadSequenceOptions::new())
    }

    /// As [`pad_sequence`](Self::pad_sequence), with options.
    #[track_caller]
    pub fn pad_sequence_with(
        sequences: &[impl Borrow<Tensor>],
        options: PadSequenceOptions,
    ) -> Tensor {
        Self::try_pad_sequence_with(sequences, options).or_panic()
    }

    /// As [`pad_sequence`](Self::pad_sequence), but sequences that do not fit together are an `Err`.
    #[track_caller]
    pub fn try_pad_sequence(sequences: &[impl Borrow<Tensor>]) -> Result<Tensor> {
        Self::try_pad_sequence_with(sequences, PadSequenceOptions::new())
    }

    /// As [`try_pad_sequence`](Self::try_pad_sequence), with options.
    #[track_caller]
    pub fn try_pad_sequence_with(
        sequences: &[impl Borrow<Tensor>],
        options: PadSequenceOptions,
    ) -> Result<Tensor> {
        pad_sequence(&borrowed(sequences), options).in_op(NAME)
    }
}
