//! An exponential moving average of a module.

use super::cell::{Cell, Handle};
use super::locks::{read_all, write_all};
use super::visit::{Member, distinct};
use super::{Layer, Module, Share, Visitor};
use crate::backend::dtype::is_half;
use crate::backend::optim::{Grad, Lerp, Rule, State, Update, step};
use crate::backend::{Result, copy, ensure};
use crate::failure::Outcome;
use crate::{DType, Tensor};
use std::fmt;

/// A copy of a module whose weights follow that module's, slowly: a diffusion model for sampling, or a
/// target network.
///
/// It holds the cells that it follows, as an optimizer does. It is a module with the same names, so it
/// is saved, evaluated and put in a checkpoint as one. The copy of a half is `f32`, since its steps
/// would round away.
///
/// ```
/// # use railgrad::prelude::*;
/// let model = nn::Linear::from_params(nn::Param::new(Tensor::zeros([1, 1])), None);
/// let mut average = optim::Ema::new(&model, 0.75);
/// model.weight.update(|weight| *weight += 4.0);
/// average.update();
/// assert_eq!(average.forward(&Tensor::ones([1])).data(), [1.0]);
/// ```
#[doc(alias("AveragedModel", "get_ema_multi_avg_fn", "polyak"))]
#[must_use]
pub struct Ema<M> {
    module: M,
    links: Links,
}

/// All that does not depend on the module's type.
struct Links {
    pairs: Vec<Pair>,
    decay: f64,
    use_buffers: bool,
}

struct Pair {
    name: String,
    is_param: bool,
    source: Handle<Cell>,
    average: Handle<Cell>,
}

impl<M: Module + Share> Ema<M> {
    /// An average that starts as a [`deep_copy`](Module::deep_copy) of `model`, and of which each
    /// update keeps the share `decay`.
    ///
    /// # Panics
    /// If `decay` is not in `[0, 1]`.
    #[track_caller]
    pub fn new(model: &M, decay: f64) -> Self {
        let module = model.deep_copy();
        let links = Links::new(model, &module, checked(decay));
        Self { module, links }
    }
}

impl<M> Ema<M> {
    /// Whether the float buffers, such as running means, are averaged too. By default each update
    /// copies them, as it does all other buffers.
    pub fn use_buffers(mut self, use_buffers: bool) -> Self {
        self.links.use_buffers = use_buffers;
        self
    }

    /// Changes the decay of the later updates, as for a warm-up.
    #[track_caller]
    pub fn set_decay(&mut self, decay: f64) {
        self.links.decay = checked(decay);
    }

    /// Moves the average towards the model's current values, in place and in one pass.
    ///
    /// # Panics
    /// If a value that is averaged has come to differ in shape from the model's.
    #[doc(alias = "update_parameters")]
    #[track_caller]
    pub fn update(&mut self) {
        self.links.update().or_panic_in("Ema");
    }

    /// The averaged module.
    pub fn module(&self) -> &M {
        &self.module
    }

    /// The averaged module, which no longer follows.
    pub fn into_module(self) -> M {
        self.module
    }
}

#[track_caller]
fn checked(decay: f64) -> f64 {
    assert!((0.0..=1.0).contains(&decay), "Ema: decay must be in [0, 1], but is {decay}");
    decay
}

impl Links {
    #[track_caller]
    fn new(model: &dyn Module, copy: &dyn Module, decay: f64) -> Self {
        let mut averages = distinct(copy, |_, member| member.cell().cloned()).into_iter();
        let pairs = distinct(model, |name, member| {
            Some(Pair {
                name: name.to_owned(),
                is_param: matches!(member, Member::Param(_)),
                source: member.cell()?.clone(),
                average: averages.next()?,
            })
        });
        let links = Self { pairs, decay, use_buffers: false };
        links.widen();
        links
    }

    #[track_caller]
    fn widen(&self) {
        for Pair { average, .. } in &self.pairs {
            if is_half(average.signature().dtype) {
                average.cast(DType::F32);
            }
        }
    }

    #[track_caller]
    fn update(&self) -> Result<()> {
        // The average may have been cast since.
        self.widen();
        // A quantised weight is its own average, and a write would make it a tensor.
        let moves = |pair: &&Pair| !pair.source.form().shares_blocks_with(&pair.average.form());
        let pairs = Vec::from_iter(self.pairs.iter().filter(moves));
        let sources = read_all(pairs.iter().map(|pair| &*pair.source));
        let mut averages = write_all(pairs.iter().map(|pair| &*pair.average));
        let mut no_states = vec![State::default(); sources.len()];
        let mut updates = Vec::with_capacity(sources.len());
        let mut copies = Vec::new();
        let values = sources.into_iter().zip(&mut averages).zip(&mut no_states);
        for (pair, ((source, average), state)) in pairs.iter().zip(values) {
            let average: &mut Tensor = average;
            let is_float = source.dtype().is_float() && average.dtype().is_float();
            if !(is_float && (pair.is_param || self.use_buffers)) {
                let dtype = if is_float { average.dtype() } else { source.dtype() };
                copies.push((average, copy::into_dtype(source.into_array(), dtype)?));
                continue;
            }
            ensure!(
                source.dims() == average.dims(),
                Shape,
                "`{}` has the shape {}, but its average has {}",
                pair.name,
                source.shape(),
                average.shape()
            );
            // A weight that never changes, such as a frozen one, goes on sharing its memory.
            if source.as_ptr() == average.as_ptr() && source.strides() == average.strides() {
                continue;
            }
            updates.push(Update {
                param: average.array_mut(),
                master: None,
                grad: Grad::Whole(source.into_array()),
                state,
                maximize: false,
                weight_decay: 0.0,
                rule: Rule::Lerp(Lerp { weight: 1.0 - self.decay }),
            });
        }
        step(&mut updates)?;
        copies.into_iter().for_each(|(average, value)| *average = Tensor::from_array(value));
        Ok(())
    }
}

impl<M: Module> Module for Ema<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.module.visit(visitor);
    }
}

impl<M: Layer> Layer for Ema<M> {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.module.forward(x)
    }
}

impl<M: fmt::Debug> fmt::Debug for Ema<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ema")
            .field("module", &self.module)
            .field("decay", &self.links.decay)
            .field("use_buffers", &self.links.use_buffers)
            .finish()
    }
}
