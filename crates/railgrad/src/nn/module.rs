//! What holds parameters, and all that can be done with them at once.

use super::locks::read_all;
use super::state::{self, LoadOptions, Unmatched};
use super::visit::{Member, Visitor, distinct, walk};
use super::{
    Buffer, ForwardHookHandle, LoraOptions, Param, Share, hooks, linear, lora, share, summary,
};
use crate::failure::Outcome;
use crate::{DType, Result, StateDict, Tensor};
use std::sync::Arc;

/// Something that holds parameters. Derive it:
///
/// ```
/// use railgrad::prelude::*;
///
/// #[derive(Module)]
/// struct Net {
///     layers: Vec<nn::Linear>,
///     #[module(skip)]
///     scale: f64,
/// }
///
/// let net = Net { layers: vec![nn::Linear::new(4, 2)], scale: 0.5 };
/// let names: Vec<_> = net.named_parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["layers.0.weight", "layers.0.bias"]);
/// ```
///
/// All of a module's state is in shared cells: [`Param`], [`Buffer`] and [`Mode`](super::Mode). So
/// [`visit`](Self::visit) is all that an implementation by hand has to provide.
///
/// A module is not `Clone`, since a clone would share its weights unseen. Say which you mean:
/// [`deep_copy`](Self::deep_copy) for new weights, or [`share`](Self::share) for the same ones.
///
/// ```compile_fail,E0119
/// # use railgrad::prelude::*;
/// #[derive(Clone, Module)]
/// struct Net {
///     weight: nn::Param,
/// }
/// ```
///
/// A field that is no module, and is not skipped, does not compile:
///
/// ```compile_fail,E0277
/// # use railgrad::prelude::*;
/// #[derive(Module)]
/// struct Net {
///     weight: Tensor, // It would never be trained: make it an `nn::Param`.
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module",
    note = "hold a learned tensor in an `nn::Param` and another in an `nn::Buffer`, or mark the field `#[module(skip)]`"
)]
pub trait Module {
    /// Shows `visitor` each field that is a module, with [`Visitor::child`].
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Each parameter with its dotted name, as PyTorch has it. A tied one appears once, under its
    /// first name.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        distinct(self, |name, member| match member {
            Member::Param(param) => Some((name.to_owned(), param.clone())),
            _ => None,
        })
    }

    /// Each parameter, once: what an optimizer takes.
    fn parameters(&self) -> Vec<Param> {
        distinct(self, |_, member| match member {
            Member::Param(param) => Some(param.clone()),
            _ => None,
        })
    }

    /// Each buffer with its dotted name. A tied one appears once, under its first name.
    fn named_buffers(&self) -> Vec<(String, Buffer)> {
        distinct(self, |name, member| match member {
            Member::Buffer(buffer) => Some((name.to_owned(), buffer.clone())),
            _ => None,
        })
    }

    /// The number of values in the parameters, frozen or not.
    fn num_parameters(&self) -> usize {
        self.parameters().iter().map(|param| param.shape().numel()).sum()
    }

    /// Drops the gradient of each parameter.
    fn zero_grad(&self) {
        self.parameters().iter().for_each(Param::zero_grad);
    }

    /// Puts every layer into training mode, in which each starts, or into evaluation mode.
    fn set_training(&mut self, training: bool) {
        walk(self, |_, member| match member {
            Member::Mode(mode) => mode.set(training),
            Member::Param(param) if training => param.prepare_to_train(),
            _ => {}
        });
    }

    /// Turns on dropout, and has batch norms use and track the statistics of each batch. The half
    /// weights of a pretrained network [become `f32`](Param::widening), and packed
    /// ones are unpacked, unless they are frozen.
    fn train(&mut self) {
        self.set_training(true);
    }

    /// Turns off dropout, and has batch norms use their running statistics. Ops are still recorded
    /// outside [`no_grad`](crate::no_grad).
    fn eval(&mut self) {
        self.set_training(false);
    }

    /// Stops learning every parameter; see [`Param::set_requires_grad`].
    fn freeze(&mut self) {
        self.parameters().iter().for_each(|param| param.set_requires_grad(false));
    }

    /// Learns every parameter again. A quantised one becomes a tensor for that.
    fn unfreeze(&mut self) {
        self.parameters().iter().for_each(|param| param.set_requires_grad(true));
    }

    /// Casts every parameter and every float buffer. One that changes loses its gradient. A quantised
    /// weight keeps its blocks.
    ///
    /// # Panics
    /// If `dtype` is not a float.
    #[track_caller]
    fn to_dtype(&mut self, dtype: DType) {
        assert!(dtype.is_float(), "to_dtype: a module's dtype must be a float, but is {dtype}");
        for cell in distinct(self, |_, member| member.cell().cloned()) {
            let own = cell.signature().dtype;
            if own.is_float() && own != dtype {
                cell.cast(dtype);
            }
            cell.state().widens = false;
        }
    }

    /// Holds the weight of each [`Linear`](super::Linear) packed, as this CPU multiplies by it soonest,
    /// in place of its tensor. One that is also used in another way, such as a table tied to a head,
    /// stays as it is.
    ///
    /// Only the speed changes, and with it the order of a product's sums. Values, state dicts and
    /// gradients are as before. An update unpacks a weight for good, and so does
    /// [`train`](Self::train) unless it is frozen.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let mut layer = nn::Linear::new(64, 256);
    /// let before = layer.weight.get();
    /// layer.pack_weights();
    /// assert!(layer.weight.is_packed() && layer.weight.get().equal(&before));
    /// ```
    #[track_caller]
    fn pack_weights(&mut self) {
        linear::pack_weights(self).or_panic_in("pack_weights");
    }

    /// Rounds the weights of the linear and attention layers to `format`, Q8_0 or Q4_0, and those of
    /// large [`Embedding`](super::Embedding)s, with any head that is tied to one, to Q8_0. They are
    /// converted one at a time, and frozen. Needs the feature `quant`.
    ///
    /// A weight stays as it is if its inputs are no multiple of 32, if it has fewer than 32 outputs, if
    /// it is a table of fewer than 10,000 rows that no head shares, if it is normed or quantised
    /// already, or if anything else holds it too. [`summary`](Self::summary) shows the outcome.
    ///
    /// Gradients pass through a quantised layer, so [adapters](Self::add_lora) and all other parameters
    /// can be trained. A state dict has the rounded values as floats, and a load keeps a weight
    /// quantised if its format holds the new values exactly. Any other write makes it a tensor again,
    /// and so does [`unfreeze`](Self::unfreeze).
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// use railgrad::quant::Format;
    ///
    /// let mut model = nn::TransformerEncoderLayer::new(64, 4);
    /// model.quantize(Format::Q8_0)?;
    /// assert_eq!(model.linear1.weight.format(), Some(Format::Q8_0));
    /// # Ok::<(), railgrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the format is another one, or the module has no weight to quantise. And if a weight is not
    /// finite, or too large for the format: those before it are quantised then.
    #[cfg(feature = "quant")]
    #[doc(alias("quantize_", "quantize_dynamic", "quantise"))]
    #[track_caller]
    fn quantize(&mut self, format: crate::quant::Format) -> Result<()> {
        super::quantize::quantize(&&*self, format).in_op("quantize")
    }

    /// A second handle to the same parameters, buffers and modes: what changes one changes both.
    #[must_use]
    fn share(&self) -> Self
    where
        Self: Share,
    {
        self.share_fields()
    }

    /// A copy with parameters, buffers and modes of its own, and no gradients. Weights that are
    /// tied here are tied there. Memory is copied only when either side changes a value. It starts
    /// with the same forward hooks, which their handles remove from the original alone.
    ///
    /// # Panics
    /// If a cell is behind an `Arc` or a reference, where it cannot be replaced.
    #[doc(alias("clone", "deepcopy"))]
    #[track_caller]
    fn deep_copy(&self) -> Self
    where
        Self: Share,
    {
        share::deep_copy(self)
    }

    /// The values of the parameters and buffers by name, untracked. A tied one appears under all of
    /// its names. It is a snapshot that shares their memory: later training does not change it.
    /// Beside a thread that steps an optimizer, it holds the values of one step.
    ///
    /// # Panics
    /// If two different cells have one name.
    #[track_caller]
    fn state_dict(&self) -> StateDict {
        let cells = state::cells(self).or_panic_in("state_dict");
        let values = read_all(cells.values().map(|saved| &*saved.cell));
        cells.into_keys().zip(values).collect()
    }

    /// Takes the values of `state`, each cast to the dtype that it replaces. A tied weight needs only
    /// one of its names.
    ///
    /// # Errors
    /// If keys are missing or unexpected, shapes differ, the names of a tied weight hold different
    /// values, or a value does not fit its new dtype or is the tracked result of an op. The error lists
    /// them, and nothing is changed.
    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        self.load_state_dict_with(state, LoadOptions::new()).map(drop)
    }

    /// As [`load_state_dict`](Self::load_state_dict), with options. It tells which keys had no match.
    fn load_state_dict_with(
        &mut self,
        state: &StateDict,
        options: LoadOptions,
    ) -> Result<Unmatched> {
        Ok(state::stage(self, state, options).in_op("load_state_dict")?.commit())
    }

    /// Writes the [`state_dict`](Self::state_dict) as [`io::save`](crate::io::save) does, in the
    /// format that the extension names. Needs the feature `io`.
    #[cfg(feature = "io")]
    #[track_caller]
    fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()>
    where
        Self: Sized,
    {
        crate::io::save(path, &self.state_dict())
    }

    /// Takes the weights in any file that [`io::load`](crate::io::load) reads, as
    /// [`load_state_dict`](Self::load_state_dict) does: all or nothing. Needs the feature `io`.
    #[cfg(feature = "io")]
    fn load(&mut self, path: impl AsRef<std::path::Path>) -> Result<()>
    where
        Self: Sized,
    {
        let (state, path) = (crate::io::load(&path)?, path.as_ref().display());
        let staged = state::stage(self, &state, LoadOptions::new());
        staged.in_op(&format!("cannot load {path}"))?.commit();
        Ok(())
    }

    /// Has the layer of that dotted `name` call `hook` with its input and its output, in each forward
    /// pass. If `hook` gives a tensor, that takes the output's place. The module itself is `""`.
    ///
    /// Hooks run in the order of their registration. Of several inputs or outputs, they see the first.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let model = nn::Sequential::new().then(nn::Linear::new(2, 3)).then_fn(Tensor::relu);
    /// let hook = model.register_forward_hook("0", |_, output| Some(output.ones_like()))?;
    /// assert_eq!(model.forward(&Tensor::randn([2])).data(), [1.0; 3]);
    /// hook.remove();
    /// # Ok::<(), railgrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the name is not among the [`hook_names`](Self::hook_names). The error lists the nearest.
    fn register_forward_hook(
        &self,
        name: &str,
        hook: impl Fn(&Tensor, &Tensor) -> Option<Tensor> + Send + Sync + 'static,
    ) -> Result<ForwardHookHandle>
    where
        Self: Sized,
    {
        hooks::register(self, name, Arc::new(hook)).in_op("register_forward_hook")
    }

    /// The names that take a forward hook: those with a [`HookPoint`](super::HookPoint).
    #[doc(alias = "named_modules")]
    fn hook_names(&self) -> Vec<String> {
        hooks::points(&self).into_iter().map(|(name, _)| name).collect()
    }

    /// Whether any layer has a forward hook. A fast path that bypasses its layers asks first.
    fn has_forward_hooks(&self) -> bool {
        let mut found = false;
        walk(self, |_, member| {
            found |= matches!(member, Member::Hooks(point) if point.is_hooked())
        });
        found
    }

    /// Removes the forward hooks of every layer.
    fn remove_forward_hooks(&self) {
        walk(self, |_, member| {
            if let Member::Hooks(point) = member {
                point.0.update(|_| None);
            }
        });
    }

    /// Gives each targeted [`Linear`](super::Linear) a low-rank adapter, as Python's `peft` does, and
    /// freezes all else. The output stays as it is until the adapters are trained. They are among the
    /// [`parameters`](Self::parameters), as each layer's `lora_A.weight` and `lora_B.weight`.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let mut model = nn::TransformerEncoderLayer::new(16, 2);
    /// model.add_lora(nn::LoraOptions::new(["linear1", "linear2"]).rank(4))?;
    /// assert_eq!(model.parameters().iter().filter(|param| param.requires_grad()).count(), 4);
    /// # Ok::<(), railgrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a target matches no layer, one of another kind, or one with an adapter. Nothing is changed then.
    #[doc(alias("get_peft_model", "add_adapter"))]
    #[track_caller]
    fn add_lora(&mut self, options: LoraOptions) -> Result<()> {
        lora::add(&&*self, options).in_op("add_lora")
    }

    /// Adds each adapter to its layer's weight, and removes it. A [widening](Param::widening) weight
    /// becomes `f32`, since halves would round much of the update away. A quantised one becomes floats too.
    /// What is frozen stays so.
    ///
    /// # Errors
    /// If there is no adapter, or such a weight is normed or has another use. Nothing is changed then.
    #[doc(alias = "merge_and_unload")]
    #[track_caller]
    fn merge_lora(&mut self) -> Result<()> {
        lora::merge(&&*self).in_op("merge_lora")
    }

    /// Drops the adapters unmerged. What is frozen stays so.
    #[doc(alias = "unload")]
    fn remove_lora(&mut self) {
        lora::remove(&&*self);
    }

    /// Writes the adapters, and any other parameter that is not frozen, as a folder that Python's
    /// `peft` loads. Needs the feature `io`.
    #[cfg(feature = "io")]
    fn save_lora(&self, folder: impl AsRef<std::path::Path>) -> Result<()>
    where
        Self: Sized,
    {
        lora::folder::save(self, folder.as_ref()).in_op("save_lora")
    }

    /// As [`add_lora`](Self::add_lora), with the adapters in a folder of `peft`'s. What else was
    /// learned and saved there, such as a head, is loaded and not frozen. Needs the feature `io`.
    ///
    /// # Errors
    /// If a tensor does not fit, or a setting such as `use_dora` is not implemented. Nothing is changed then.
    #[cfg(feature = "io")]
    #[doc(alias = "load_adapter")]
    fn load_lora(&mut self, folder: impl AsRef<std::path::Path>) -> Result<()>
    where
        Self: Sized,
    {
        lora::folder::load(self, folder.as_ref()).in_op("load_lora")
    }

    /// A table of the parameters and buffers, with their shapes and totals, ready to print.
    fn summary(&self) -> String {
        summary::table(self)
    }
}

/// A module that maps one tensor to another.
pub trait Layer: Module {
    /// The layer's output for `x`.
    fn forward(&self, x: &Tensor) -> Tensor;
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        impl<L: Layer + ?Sized> Layer for $pointer {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                (**self).forward(x)
            }
        }
    )+};
}

pointers!(&L, &mut L, Box<L>, Arc<L>);
