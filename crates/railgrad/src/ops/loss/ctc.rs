//! Connectionist temporal classification: the loss of a label sequence whose alignment is unknown.

use super::Reduction;
use crate::autograd::Save::{Input, Value};
use crate::autograd::{is_grad_enabled, record};
use crate::backend::ctc::{Ctc, Sample};
use crate::backend::{DType, Result, copy, ensure, error};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;
use crate::{Dims, Tensor};

const NAME: &str = "ctc_loss";

/// Stands for the logarithm of 0 in [`posteriors`], where an infinity would give NaN derivatives.
const NEVER: f64 = -1e100;

/// The options of [`Tensor::ctc_loss_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct CtcOptions {
    blank: usize,
    reduction: Reduction,
    zero_infinity: bool,
}

impl CtcOptions {
    /// PyTorch's defaults: class 0 is the blank, the mean, and infinite losses stay.
    pub fn new() -> Self {
        Self::default()
    }

    /// The class of the blank.
    pub fn blank(self, blank: usize) -> Self {
        Self { blank, ..self }
    }

    /// How the samples' losses are combined. Only the mean divides each by its target's length.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// Whether a sample that has no alignment gives a loss and a gradient of zero.
    pub fn zero_infinity(self, zero_infinity: bool) -> Self {
        Self { zero_infinity, ..self }
    }
}

/// One length for each of the samples, of at most `most`.
fn checked_lengths(what: &str, given: &[i64], samples: usize, most: usize) -> Result<Vec<usize>> {
    let count = given.len();
    ensure!(count == samples, Shape, "needs {samples} {what} lengths, but got {count}");
    let checked = |&len: &i64| {
        let fitting = usize::try_from(len).ok().filter(|&len| len <= most);
        fitting.ok_or_else(|| error!(Value, "{what} length {len} is not between 0 and {most}"))
    };
    given.iter().map(checked).collect()
}

/// The samples of log-probabilities of the shape `[frames, batch, classes]`.
fn samples(
    [frames, batch, classes]: [usize; 3],
    targets: &Tensor,
    input_lengths: &[i64],
    target_lengths: &[i64],
    blank: usize,
) -> Result<Vec<Sample>> {
    let dtype = targets.dtype();
    let shape = targets.shape();
    ensure!(blank < classes, Index, "the blank {blank} is out of range for {classes} classes");
    ensure!(dtype.is_integer(), DType, "targets must be integers, but are {dtype}");
    let room = match *targets.dims() {
        [len] => len,
        [rows, len] if rows == batch => len,
        _ => return Err(error!(Shape, "targets of shape {shape} do not fit a batch of {batch}")),
    };
    let input_lengths = checked_lengths("input", input_lengths, batch, frames)?;
    let target_lengths = checked_lengths("target", target_lengths, batch, room)?;
    let is_padded = targets.rank() == 2;
    let total = target_lengths.iter().fold(0, |total: usize, &len| total.saturating_add(len));
    ensure!(
        is_padded || total == room,
        Shape,
        "the target lengths sum to {total}, but there are {room} labels"
    );

    let labels = copy::to_vec::<i64>(targets.array())?;
    let class_of = |&label: &i64| {
        let class = usize::try_from(label).ok().filter(|&class| class < classes);
        ensure!(class != Some(blank), Value, "a target holds the blank, which is {blank}");
        class.ok_or_else(|| error!(Index, "label {label} is out of range for {classes} classes"))
    };
    let mut samples = Vec::new();
    let mut start = 0;
    for (frames, len) in input_lengths.into_iter().zip(target_lengths) {
        let target = labels[start..][..len].iter().map(class_of).collect::<Result<_>>()?;
        samples.push(Sample { frames, target });
        start += if is_padded { room } else { len };
    }
    Ok(samples)
}

/// The loss of each sample. The kernel finds the gradient with it, while it has the lattice.
#[track_caller]
fn losses(log_probs: &Tensor, ctc: Ctc) -> Result<Tensor> {
    let is_recorded = log_probs.requires_grad() && is_grad_enabled();
    let [losses, slopes] = match is_recorded {
        true => ctc.losses_and_gradient(log_probs.array())?,
        false => [ctc.losses(log_probs.array())?, log_probs.array().clone()],
    };
    let saves = [Input(0), Value(&slopes)];
    Ok(record(NAME, log_probs, losses, saves, move |grad, [log_probs, slopes]| {
        let slopes =
            if is_grad_enabled() { recorded_slopes(&ctc, &log_probs, &slopes) } else { slopes };
        slopes * grad.unsqueeze(-1)
    }))
}

/// The kernel's `slopes` again, in ops that can be differentiated.
fn recorded_slopes(ctc: &Ctc, log_probs: &Tensor, slopes: &Tensor) -> Tensor {
    if slopes.numel() == 0 {
        return slopes.clone();
    }
    let mut parts = slopes.to_dtype(DType::F64).unbind(1);
    let inputs = log_probs.to_dtype(DType::F64).unbind(1);
    for ((part, input), sample) in parts.iter_mut().zip(inputs).zip(&ctc.samples) {
        // Those of a sample without a finite loss are constants: zeros, or NaN.
        if part.sum().item::<f64>() < 0.0 {
            let used = posteriors(&input.narrow(0, 0, sample.frames), &sample.target, ctc.blank);
            let unused = part.narrow(0, sample.frames, part.dims()[0] - sample.frames);
            *part = Tensor::cat(&[-used, unused], 0);
        }
    }
    Tensor::stack(&parts, 1)
}

/// The probability that an alignment of `target` has each class in each frame.
fn posteriors(log_probs: &Tensor, target: &[usize], blank: usize) -> Tensor {
    let states = target.iter().flat_map(|&label| [blank, label]).chain([blank]);
    let states = Tensor::from(Vec::from_iter(states.map(|class| class as i64)));
    let emissions = log_probs.index_select(1, &states).clamp_min(NEVER);
    let before = arrivals(&emissions, &states);
    let after = arrivals(&emissions.flip([0, 1]), &states.flip(0)).flip([0, 1]);
    log_probs.zeros_like().index_add(1, &states, &(before + emissions + after).softmax(1))
}

/// The log-probability of all paths into each state of each frame, before its emission.
fn arrivals(emissions: &Tensor, states: &Tensor) -> Tensor {
    let places = Tensor::arange(0, states.numel(), 1);
    // A path stays, steps, or skips the blank between two different labels.
    let sources = (&places - Tensor::from([[0], [1], [2]])).clamp_min(0);
    let may_skip = places.ge(2) & states.ne(states.index(&[&sources.select(0, 2)]));
    let is_open = Tensor::stack(&[places.ge(0), places.ge(1), may_skip], 0);
    let mut columns = vec![places.ge(2).to_dtype(DType::F64) * NEVER];
    for emission in &emissions.unbind(0)[..emissions.dims()[0] - 1] {
        let paths = (&columns[columns.len() - 1] + emission).index(&[&sources]);
        columns.push(is_open.where_cond(paths, NEVER).logsumexp_dims(0, false));
    }
    Tensor::stack(&columns, 0)
}

#[track_caller]
fn ctc_loss(
    log_probs: &Tensor,
    targets: &Tensor,
    input_lengths: &[i64],
    target_lengths: &[i64],
    CtcOptions { blank, reduction, zero_infinity }: CtcOptions,
) -> Result<Tensor> {
    check_floats([log_probs])?;
    let dims = match *log_probs.dims() {
        [frames, classes] => [frames, 1, classes],
        [frames, batch, classes] => [frames, batch, classes],
        _ => {
            return Err(error!(Shape, "needs 2 or 3 dims, but the shape is {}", log_probs.shape()));
        }
    };
    let samples = samples(dims, targets, input_lengths, target_lengths, blank)?;
    let is_alone = log_probs.rank() == 2;
    let batch = widened(&if is_alone { log_probs.unsqueeze(1) } else { log_probs.clone() });
    let mut losses = losses(&batch, Ctc { samples, blank, zero_infinity })?;
    if reduction == Reduction::Mean {
        losses /= Tensor::from(target_lengths.to_vec()).clamp_min(1);
    }
    if is_alone {
        losses = losses.squeeze_dims(0);
    }
    Ok(reduction.apply(losses).to_dtype(log_probs.dtype()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The CTC loss of these log-probabilities, of shape `[frames, batch, classes]` or
    /// `[frames, classes]`: minus the logarithm of the probability of all alignments of a target.
    ///
    /// `targets` holds the labels, as a padded row for each sample or all in one list. The lengths,
    /// in arrays or vectors of integers, count each sample's frames and labels. Each loss is divided
    /// by its target's length, or by 1 if that is 0, and the mean is taken.
    ///
    /// A target that is too long for its frames has an infinite loss and a NaN gradient. Otherwise
    /// the gradient is that of the log-probabilities themselves, where PyTorch's is right only through
    /// a `log_softmax`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// // Of the four paths through two frames, all but two blanks spell the label.
    /// let log_probs = Tensor::zeros([2, 1, 2]).log_softmax(-1);
    /// let loss = log_probs.ctc_loss(&Tensor::from([[1]]), [2], [1]);
    /// assert!((loss.value() + 0.75f32.ln()).abs() < 1e-6);
    /// ```
    ///
    /// # Panics
    /// If a label is the blank or no class, or a length is more than there is.
    #[doc(alias = "CTCLoss")]
    #[track_caller]
    pub fn ctc_loss(
        &self,
        targets: &Tensor,
        input_lengths: impl Dims,
        target_lengths: impl Dims,
    ) -> Tensor {
        self.ctc_loss_with(targets, input_lengths, target_lengths, CtcOptions::new())
    }

    /// As [`ctc_loss`](Self::ctc_loss), with options.
    #[track_caller]
    pub fn ctc_loss_with(
        &self,
        targets: &Tensor,
        input_lengths: impl Dims,
        target_lengths: impl Dims,
        options: CtcOptions,
    ) -> Tensor {
        ctc_loss(self, targets, &input_lengths.list(), &target_lengths.list(), options)
            .or_panic_in(NAME)
    }
}
