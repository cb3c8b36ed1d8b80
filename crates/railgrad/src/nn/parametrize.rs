//! Weight norm and spectral norm, which make a parameter a function of others.

use super::parametrization::{Parametrization, SpectralNorm, WeightNorm};
use super::value::Value;
use super::visit::{AnyModule, Member, is_training, walk};
use super::{Module, Param, names};
use crate::backend::{ensure, error};
use crate::failure::Outcome;
use crate::{DType, Result, Tensor, no_grad};
use std::sync::Arc;

/// The options of [`weight_norm_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct WeightNormOptions {
    name: String,
    dim: Option<i64>,
}

impl Default for WeightNormOptions {
    fn default() -> Self {
        Self { name: "weight".into(), dim: Some(0) }
    }
}

impl WeightNormOptions {
    /// PyTorch's defaults: the parameter `weight`, with a norm for each position along dim 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// The parameter, by its dotted name in the module.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The dim along which each position has a norm of its own. `None` gives the whole tensor one
    /// norm, and so does -1, as in PyTorch.
    pub fn dim(self, dim: impl Into<Option<i64>>) -> Self {
        Self { dim: dim.into().filter(|&dim| dim != -1), ..self }
    }
}

/// The options of [`spectral_norm_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SpectralNormOptions {
    name: String,
    n_power_iterations: usize,
    eps: f64,
    dim: Option<i64>,
}

impl Default for SpectralNormOptions {
    fn default() -> Self {
        Self { name: "weight".into(), n_power_iterations: 1, eps: 1e-12, dim: None }
    }
}

impl SpectralNormOptions {
    /// PyTorch's defaults: the parameter `weight`, one iteration, and an `eps` of 1e-12.
    pub fn new() -> Self {
        Self::default()
    }

    /// The parameter, by its dotted name in the module.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The steps of the power method that each use of the weight takes while training.
    pub fn n_power_iterations(self, n_power_iterations: usize) -> Self {
        Self { n_power_iterations, ..self }
    }

    /// The least norm by which a singular vector is divided.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The dim of the outputs. It is 0 by default, or 1 in a transposed convolution.
    pub fn dim(self, dim: i64) -> Self {
        Self { dim: Some(dim), ..self }
    }
}

/// The layer, whose `weight` is from now on `g * v / ‖v‖` with a learned length `g` and direction `v`
/// (Salimans and Kingma, 2016). Its value stays. Pass `&mut layer` to change one in place.
///
/// As in PyTorch, `g` and `v` are `parametrizations.weight.original0` and `original1`, and the older
/// names `weight_g` and `weight_v` load too. They are what an optimizer takes, so make that afterwards.
///
/// ```
/// # use railgrad::prelude::*;
/// let layer = nn::weight_norm(nn::Conv1d::new(4, 8, 3));
/// assert_eq!(layer.state_dict()["parametrizations.weight.original0"].dims(), [8, 1, 1]);
/// assert_eq!(layer.weight.get().dims(), [8, 4, 3]);
/// ```
///
/// # Panics
/// If there is no such parameter, it is normed already, or it lacks the dim.
#[track_caller]
pub fn weight_norm<M: Module>(module: M) -> M {
    weight_norm_with(module, WeightNormOptions::new())
}

/// As [`weight_norm`], with options.
#[track_caller]
pub fn weight_norm_with<M: Module>(module: M, options: WeightNormOptions) -> M {
    add_weight_norm(&module, options).or_panic_in("weight_norm");
    module
}

/// The layer, whose `weight` is from now on divided by its largest singular value (Miyato and others,
/// 2018). In training mode, each use of the weight refines that by the power method.
///
/// As in PyTorch, the learned weight is `parametrizations.weight.original`, and the singular vectors
/// are the buffers `parametrizations.weight.0._u` and `_v`. All else is as for [`weight_norm`].
///
/// ```
/// # use railgrad::prelude::*;
/// let critic = nn::Sequential::new().then(nn::spectral_norm(nn::Linear::new(8, 1)));
/// assert!(critic.state_dict().contains_key("0.parametrizations.weight.0._u"));
/// ```
#[track_caller]
pub fn spectral_norm<M: Module>(module: M) -> M {
    spectral_norm_with(module, SpectralNormOptions::new())
}

/// As [`spectral_norm`], with options.
#[track_caller]
pub fn spectral_norm_with<M: Module>(module: M, options: SpectralNormOptions) -> M {
    add_spectral_norm(&module, options).or_panic_in("spectral_norm");
    module
}

/// Makes each normed weight in `module` a plain parameter again, with the value that it has now.
#[doc(alias("remove_weight_norm", "remove_spectral_norm"))]
#[track_caller]
pub fn remove_parametrizations(module: &mut (impl Module + ?Sized)) {
    let mut computed = Vec::new();
    walk(module, |_, member| {
        if let Member::Computed(param) = member {
            computed.push(param.clone());
        }
    });
    for param in computed {
        let frozen = !param.requires_grad();
        param.0.reset(Value::Tensor(no_grad(|| param.get()).detach()), frozen);
    }
}

#[track_caller]
fn add_weight_norm(module: &dyn AnyModule, options: WeightNormOptions) -> Result<()> {
    let param = find(module, &options.name)?;
    let weight = value_of(&param);
    let dim = options.dim.map(|dim| dim_of(&weight, dim)).transpose()?;
    install(&param, Parametrization::Weight(WeightNorm::new(weight, dim)));
    Ok(())
}

#[track_caller]
fn add_spectral_norm(module: &dyn AnyModule, options: SpectralNormOptions) -> Result<()> {
    let SpectralNormOptions { name, n_power_iterations, eps, dim } = options;
    ensure!(n_power_iterations > 0, Value, "n_power_iterations must be at least 1");
    ensure!(
        (0.0..f64::INFINITY).contains(&eps),
        Value,
        "eps must be finite and at least 0, but is {eps}"
    );
    let param = find(module, &name)?;
    let weight = value_of(&param);
    let (layer, own) = names::split(&name);
    let mut has_inputs_first = false;
    walk(module, |name, member| {
        has_inputs_first |=
            matches!(member, Member::InputsFirst) && name == layer && own == "weight";
    });
    let dim = dim_of(&weight, dim.unwrap_or(has_inputs_first.into()))?;
    let mut norm = SpectralNorm::new(weight, dim, n_power_iterations, eps);
    norm.set_training(is_training(module).unwrap_or(true));
    install(&param, Parametrization::Spectral(norm));
    Ok(())
}

/// The plain parameter of that `name`.
fn find(module: &dyn AnyModule, name: &str) -> Result<Param> {
    let mut params = Vec::new();
    walk(module, |name, member| {
        if let Member::Param(param) | Member::Computed(param) = member {
            params.push((name.to_owned(), param.clone()));
        }
    });
    let (_, param) = params.iter().find(|(known, _)| known == name).ok_or_else(|| {
        let nearest = names::nearest(name, params.iter().map(|(name, _)| name.as_str()));
        error!(Value, "no parameter is called {name:?}; {nearest}")
    })?;
    let is_original = name.split('.').any(|part| part == "parametrizations");
    ensure!(param.parametrization().is_none() && !is_original, Value, "{name} is normed already");
    Ok(param.clone())
}

/// The value in the dtype in which it would be trained.
#[track_caller]
fn value_of(param: &Param) -> Tensor {
    let value = param.0.value();
    if param.0.state().widens { value.to_dtype(DType::F32) } else { value }
}

fn dim_of(weight: &Tensor, dim: i64) -> Result<usize> {
    let rank = weight.rank() as i64;
    let fits = (-rank..rank).contains(&dim);
    ensure!(fits, Shape, "a weight of shape {} has no dim {dim}", weight.shape());
    Ok(dim.rem_euclid(rank) as usize)
}

#[track_caller]
fn install(param: &Param, mut parametrization: Parametrization) {
    if !param.requires_grad() {
        parametrization.freeze();
    }
    param.0.reset(Value::Computed(Arc::new(parametrization)), false);
}
