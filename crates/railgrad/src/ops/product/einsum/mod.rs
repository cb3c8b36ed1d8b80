//! Sums of products over labelled dims, run as a series of matrix products.

mod equation;
mod order;

use crate::Tensor;
use crate::backend::dtype::{check_arithmetic, computing, is_integral, promote};
use crate::backend::{DType, Result, Sizes, shape};
use crate::failure::Outcome;
use crate::ops::shape::join::borrowed;
use crate::ops::widen::widen;
use equation::Equation;
use order::{Costs, Labels, Pair, by_uses, set_of};
use std::borrow::Borrow;
use std::cmp::Reverse;

/// Labels are numbers below this.
pub(crate) const MAX_LABELS: usize = Labels::BITS as usize;

/// Up to this length, a dot product costs less than setting up a matrix product for it.
const SHORT_DOT: usize = 32;

/// A tensor with a label for each dim. No label stands twice, and no dim has size 1: a tensor is
/// constant along a label that it lacks, which is all that broadcasting means here.
pub(crate) struct Term {
    tensor: Tensor,
    labels: Sizes,
}

impl Term {
    /// Takes the diagonal where a label is repeated, and drops the dims of size 1.
    #[track_caller]
    pub fn new(tensor: Tensor, labels: Sizes) -> Self {
        let telling = labels.iter().zip(tensor.dims()).filter(|&(_, &size)| size != 1);
        let mut labels: Vec<usize> = telling.map(|(&label, _)| label).collect();
        let mut tensor = tensor.squeeze();
        let repeat = |labels: &[usize]| {
            (0..labels.len())
                .find_map(|b| Some((labels[..b].iter().position(|&label| label == labels[b])?, b)))
        };
        while let Some((a, b)) = repeat(&labels) {
            tensor = tensor.diagonal(0, a, b);
            let label = labels.remove(b);
            labels.remove(a);
            labels.push(label);
        }
        Self { tensor, labels: labels[..].into() }
    }

    fn set(&self) -> Labels {
        set_of(&self.labels)
    }

    fn dim(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn size(&self, label: usize) -> usize {
        self.dim(label).map_or(1, |dim| self.tensor.dims()[dim])
    }

    /// Its labels that are in `set`, as they lie in memory: joining them in this order seldom copies.
    fn among(&self, set: Labels) -> Sizes {
        let mut dims: Sizes =
            (0..self.labels.len()).filter(|&dim| set >> self.labels[dim] & 1 == 1).collect();
        shape::sort_dims(&mut dims, |&dim| Reverse(self.tensor.strides()[dim]));
        dims.iter().map(|&dim| self.labels[dim]).collect()
    }

    /// The tensor with a dim for each label of `apart`, and then one for each group of `joined`.
    /// Together they hold all its labels.
    #[track_caller]
    fn arranged(&self, apart: &[usize], joined: &[&[usize]]) -> Result<Tensor> {
        let labels = apart.iter().chain(joined.iter().copied().flatten());
        let order: Sizes = labels.filter_map(|&label| self.dim(label)).collect();
        let groups = apart.chunks(1).chain(joined.iter().copied());
        let dims: Sizes =
            groups.map(|group| group.iter().map(|&label| self.size(label)).product()).collect();
        let permuted = if order.is_sorted() { &self.tensor } else { &self.tensor.permute(order) };
        permuted.try_reshape(dims)
    }

    /// Summed over the labels in `set`, in its own dtype.
    #[track_caller]
    fn summed(self, set: Labels) -> Result<Self> {
        let dims: Sizes = self.among(set).iter().filter_map(|&label| self.dim(label)).collect();
        if dims.is_empty() {
            return Ok(self);
        }
        check_arithmetic(self.tensor.dtype())?;
        let labels = self.labels.iter().copied().filter(|&label| set >> label & 1 == 0).collect();
        Ok(Self { tensor: self.tensor.sum_dims(dims, false).to_dtype(self.tensor.dtype()), labels })
    }

    /// The product of two terms, summed over the labels that they share and that are not `kept`.
    #[track_caller]
    fn times(&self, other: &Self, kept: Labels) -> Result<Self> {
        let shared = self.set() & other.set();
        let larger = if self.tensor.numel() >= other.tensor.numel() { self } else { other };
        let (batch, inner) = (larger.among(shared & kept), larger.among(shared & !kept));
        let (rows, cols) = (self.among(!shared), other.among(!shared));
        let labels: Sizes = batch.iter().chain(&rows).chain(&cols).copied().collect();
        // Many short dot products are quicker as one product and one sum, where that rounds no more.
        let is_wide = matches!(self.tensor.dtype(), DType::F32 | DType::F64);
        let depth: usize = inner.iter().map(|&label| self.size(label)).product();
        if inner.is_empty() || (is_wide && depth <= SHORT_DOT && rows.len() + cols.len() == 0) {
            let labels: Sizes = labels.iter().chain(&inner).copied().collect();
            let tensor = self.arranged(&labels, &[])?.try_mul(other.arranged(&labels, &[])?)?;
            return Self { tensor, labels }.summed(!kept);
        }
        let (a, b) =
            (self.arranged(&batch, &[&rows, &inner])?, other.arranged(&batch, &[&inner, &cols])?);
        let size = |&label: &usize| {
            if self.dim(label).is_some() { self.size(label) } else { other.size(label) }
        };
        let dims: Sizes = labels.iter().map(size).collect();
        Ok(Self { tensor: a.try_matmul(&b)?.try_reshape(dims)?, labels })
    }
}

/// The labels that only one of `terms` has, and `output` lacks.
fn lone_labels(terms: &[Term], output: &[usize]) -> Labels {
    let [once, twice, _] = by_uses(terms.iter().map(Term::set));
    once & !twice & !set_of(output)
}

/// The product of one or more `terms` of one dtype, summed over the labels that `output` lacks.
#[track_caller]
pub(crate) fn contract(given: Vec<Term>, output: &[usize]) -> Result<Tensor> {
    let (lone, mut sizes, mut terms) = (lone_labels(&given, output), [1; MAX_LABELS], Vec::new());
    let dtype = given[0].tensor.dtype();
    // Halves are rounded once, at the end. A single product or sum does that by itself.
    let has_steps = given.len() + usize::from(lone != 0) > 2;
    for mut term in given {
        if has_steps {
            term.tensor = widen(term.tensor);
        }
        term.labels.iter().for_each(|&label| sizes[label] = term.size(label));
        terms.push(term.summed(lone)?);
    }
    let costs = Costs { sizes: &sizes, output: set_of(output) };
    while terms.len() > 1 {
        let Pair { terms: [a, b], kept } =
            costs.next(&terms.iter().map(Term::set).collect::<Vec<_>>());
        let (b, a) = (terms.remove(b), terms.remove(a));
        // The result's last label goes to the columns, so that the result is row-major if it can be.
        let is_turned =
            output.last().is_some_and(|&last| b.dim(last).is_none() && a.dim(last).is_some());
        terms.push(if is_turned { b.times(&a, kept)? } else { a.times(&b, kept)? });
    }
    Ok(terms[0].arranged(output, &[])?.to_dtype(dtype))
}

#[track_caller]
fn einsum(text: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let shapes: Vec<&[usize]> = operands.iter().map(|operand| operand.dims()).collect();
    let Equation { inputs, output } =
        Equation::new(text, &shapes).map_err(|error| error.context(format_args!("in {text:?}")))?;
    let is_plain_sum = matches!(&inputs[..], [labels] if set_of(labels) != set_of(&output));
    let (mut terms, mut dtype) = (Vec::new(), operands[0].dtype());
    for (&operand, labels) in operands.iter().zip(inputs) {
        dtype = promote(dtype, operand.dtype())?;
        terms.push(Term::new(operand.clone(), labels));
    }
    if is_integral(dtype) && (is_plain_sum || lone_labels(&terms, &output) != 0) {
        dtype = computing(dtype).and(Ok(DType::I64))?;
    }
    for term in &mut terms {
        term.tensor = term.tensor.to_dtype(dtype);
    }
    contract(terms, &output)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The sum of products that `equation` describes in Einstein's notation, as in PyTorch.
    ///
    /// Each operand has a letter for each dim, and `...` stands for dims that broadcast. The result
    /// has the letters after `->`, and is summed over all others. Without `->` it has the dims of
    /// `...` and then the letters that appear once, in ASCII order. A letter that an operand repeats
    /// takes its diagonal, a dim of size 1 broadcasts, and spaces are ignored.
    ///
    /// The operands are multiplied two at a time by [`matmul`](Self::matmul): up to six in the order
    /// that needs the fewest multiplications, and more in a greedy one. Mixed dtypes are promoted.
    /// Integers give `i64` if an operand is summed on its own, as they do in [`sum`](Self::sum).
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let (queries, keys) = (Tensor::ones([8, 5, 16]), Tensor::ones([8, 7, 16]));
    /// assert_eq!(Tensor::einsum("bqd,bkd->bqk", &[&queries, &keys]).dims(), [8, 5, 7]);
    /// assert_eq!(Tensor::einsum("ii", &[Tensor::eye(3)]).value(), 3.0);
    /// ```
    #[track_caller]
    pub fn einsum(equation: &str, operands: &[impl Borrow<Tensor>]) -> Tensor {
        Self::try_einsum(equation, operands).or_panic()
    }

    /// As [`einsum`](Self::einsum), but an equation that is malformed or does not fit the operands
    /// is an `Err`.
    #[track_caller]
    pub fn try_einsum(equation: &str, operands: &[impl Borrow<Tensor>]) -> Result<Tensor> {
        einsum(equation, &borrowed(operands)).in_op("einsum")
    }
}
