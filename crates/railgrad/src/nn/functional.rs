//! Running a module with other tensors in place of its parameters and buffers.

use super::cell::Replacements;
use super::visit::{AnyModule, Member, walk};
use super::{Module, names};
use crate::autograd::substitute_cells;
use crate::backend::{ensure, error};
use crate::failure::Outcome;
use crate::{Result, StateDict, Tensor};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// `call(module)`, during which the `tensors` stand in for the parameters and buffers of their names.
/// They may be tracked, so gradients of any order flow back to what they were computed from.
///
/// The module itself is never changed. Only this thread sees the tensors, and only until `call`
/// returns or panics; a [`checkpoint`](crate::autograd::checkpoint) in it finds them again in the
/// backward pass. One name of a tied weight replaces all of its uses. Updates of a replaced buffer
/// are dropped.
///
/// ```
/// # use railgrad::{StateDict, prelude::*};
/// let layer = nn::Linear::new(2, 1).without_bias();
/// let scale = Tensor::from(3.0).with_requires_grad();
/// let tensors = StateDict::from([("weight".into(), Tensor::ones([1, 2]) * &scale)]);
/// let y = nn::functional_call(&layer, &tensors, |layer| layer.forward(&Tensor::from([1.0, 4.0])));
/// y.sum().backward(None);
/// assert_eq!(scale.grad().unwrap().value(), 5.0);
/// ```
///
/// # Panics
/// If a name is unknown, a tensor has another shape than what it replaces or cannot be a parameter,
/// or two names of a tied weight get different tensors.
#[track_caller]
pub fn functional_call<M: Module + ?Sized, R>(
    module: &M,
    tensors: &StateDict,
    call: impl FnOnce(&M) -> R,
) -> R {
    let substitutes = substitutes(&module, tensors).or_panic_in("functional_call");
    let _substituted = substitute_cells(substitutes);
    call(module)
}

/// A cell around each of the `tensors`, by the id of the one that it stands in for.
fn substitutes(module: &dyn AnyModule, tensors: &StateDict) -> Result<Replacements> {
    let mut cells = BTreeMap::new();
    walk(module, |name, member| {
        let is_param = matches!(member, Member::Param(_));
        cells.extend(member.cell().map(|cell| (name.to_owned(), (cell.clone(), is_param))));
    });
    let mut firsts = HashMap::new();
    let mut substitutes = Replacements::new();
    for (name, tensor) in tensors {
        let (cell, is_param) = cells.get(name).ok_or_else(|| {
            let nearest = names::nearest(name, cells.keys().map(String::as_str));
            error!(Value, "no parameter or buffer is called {name:?}; {nearest}")
        })?;
        let own = cell.signature().dims;
        let given = tensor.shape();
        ensure!(given.dims() == &own[..], Shape, "{name} is {given} but should be {own:?}");
        let dtype = tensor.dtype();
        ensure!(!is_param || dtype.is_float(), DType, "{name} is a parameter, but got {dtype}");
        let (first, earlier) = *firsts.entry(cell.id()).or_insert((name, tensor));
        ensure!(
            first == name || is_same(earlier, tensor),
            Value,
            "{first} and {name} are tied, but got different tensors"
        );
        substitutes.insert(cell.id(), Arc::new(cell.substitute(tensor)));
    }
    Ok(substitutes)
}

/// Whether two tensors of one shape have the same values and the same place on the graph.
fn is_same(a: &Tensor, b: &Tensor) -> bool {
    let place =
        |x: &Tensor| x.graph_edge().map(|edge| (Arc::as_ptr(&edge.node).addr(), edge.output));
    place(a) == place(b) && super::state::same_values(&a.detach(), &b.detach())
}
