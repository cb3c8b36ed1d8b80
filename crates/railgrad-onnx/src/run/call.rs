//! What an operator is given: its node, and the tensors of its inputs.

use crate::failure::{ensure, error};
use crate::file::elements::MAX_RANK;
use crate::graph::Node;
use railgrad::{Element, Error, Result, Tensor};
use smallvec::SmallVec;

/// The most numbers in an input that is a list of sizes or settings. `Split` has the longest.
const MAX_LIST_LENGTH: usize = 1 << 20;

pub(crate) struct Call<'a> {
    /// It has the attributes.
    pub node: &'a Node,
    pub(super) inputs: SmallVec<[Option<Tensor>; 4]>,
}

fn missing(position: usize) -> Error {
    error!(Format, "its input {position} is missing")
}

impl Call<'_> {
    pub fn opset(&self) -> i64 {
        self.node.opset
    }

    pub fn input(&self, position: usize) -> Result<&Tensor> {
        self.optional(position).ok_or_else(|| missing(position))
    }

    pub fn optional(&self, position: usize) -> Option<&Tensor> {
        self.inputs.get(position)?.as_ref()
    }

    /// Moves an input out. At its last use that is the only handle, so an op can reuse its memory.
    pub fn take(&mut self, position: usize) -> Result<Tensor> {
        self.inputs.get_mut(position).and_then(Option::take).ok_or_else(|| missing(position))
    }

    /// Moves out all inputs from `first` on.
    pub fn take_from(&mut self, first: usize) -> Result<Vec<Tensor>> {
        (first..self.inputs.len()).map(|position| self.take(position)).collect()
    }

    /// The one element of an input, cast to `T`.
    pub fn number<T: Element>(&self, position: usize) -> Result<Option<T>> {
        let read = self.optional(position).map(number).transpose();
        read.map_err(|cause| cause.context(format_args!("its input {position}")))
    }

    /// The elements of a short input, cast to `T`.
    pub fn list<T: Element>(&self, position: usize) -> Result<Option<Vec<T>>> {
        let Some(input) = self.optional(position) else { return Ok(None) };
        let count = input.numel();
        ensure!(
            count <= MAX_LIST_LENGTH,
            Unsupported,
            "its input {position} lists {count} numbers"
        );
        Ok(Some(input.to_vec()))
    }

    /// Integers that are an input in later opsets, and an attribute in earlier ones.
    pub fn integers(&self, position: usize, attribute: &str) -> Result<Option<Vec<i64>>> {
        match self.node.get::<&[i64]>(attribute)? {
            Some(list) => Ok(Some(list.to_vec())),
            None => self.list(position),
        }
    }

    /// An input that is a shape.
    pub fn shape(&self, position: usize) -> Result<Vec<usize>> {
        let list = self.list::<i64>(position)?.ok_or_else(|| missing(position))?;
        ensure!(list.len() <= MAX_RANK, Unsupported, "a shape has over {MAX_RANK} dims");
        let sizes: Option<_> = list.iter().map(|&size| size.try_into().ok()).collect();
        sizes.ok_or_else(|| error!(Shape, "{list:?} is no shape"))
    }

    /// Whether the node has this output. Work for one that it lacks can be skipped.
    pub fn wants(&self, output: usize) -> bool {
        self.node.output(output).is_some()
    }
}

/// The one element of a tensor of any rank, cast to `T`.
pub(crate) fn number<T: Element>(tensor: &Tensor) -> Result<T> {
    ensure!(tensor.numel() == 1, Shape, "must be one number, but has the shape {}", tensor.shape());
    Ok(tensor.item())
}

/// The dim that an axis names, which counts from the end if it is negative.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let dim = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&dim), Index, "the axis {axis} is not one of {rank} dims");
    Ok(dim as usize)
}
