//! A training run, stopped: all from which it goes on exactly.

mod format;

use crate::backend::{ensure, error};
use crate::data::progress::{self, Identity, Position, Positions};
use crate::failure::Outcome;
use crate::io::safetensors::Metadata;
use crate::nn::{self, LoadOptions, Module, Param, StateDict, Visitor};
use crate::optim::Optimizer;
use crate::{DType, Generator, Result, Tensor, random};
use std::collections::{BTreeMap, BTreeSet, HashMap};

// The names that `capture` gives its two parts.
const MODEL: &str = "model";
const OPTIMIZER: &str = "optimizer";

// Keys of the tensors that belong to no part. Those of a part have a dot.
const GENERATOR: &str = "generator";
const LOADERS: &str = "loaders";

/// All that a run needs to go on bit for bit: the weights, the optimizers' state and settings, the
/// thread's random generator, the epochs of its seeded loaders, and your own notes. Needs the feature
/// `io`.
///
/// ```
/// use railgrad::{Checkpoint, prelude::*};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
/// let mut model = nn::Linear::new(3, 1);
/// let mut optimizer = optim::AdamW::new(model.parameters(), 1e-3);
/// Checkpoint::capture(&model, &optimizer).with_metadata("epoch", 7).save(&path)?;
///
/// let checkpoint = Checkpoint::load(&path)?;
/// checkpoint.restore(&mut model, &mut optimizer)?;
/// assert_eq!(checkpoint.metadata("epoch"), Some("7"));
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checkpoint {
    tensors: StateDict,
    contents: Contents,
}

/// What a checkpoint holds beside its tensors.
#[derive(Clone, Debug)]
struct Contents {
    modules: BTreeSet<String>,
    optimizers: BTreeMap<String, StoredOptimizer>,
    notes: Metadata,
}

#[derive(Clone, Debug)]
struct StoredOptimizer {
    /// The name of its algorithm.
    kind: String,
    /// What the modules call each of its parameters.
    parameters: Vec<String>,
}

impl Checkpoint {
    /// A snapshot, to be taken between steps: gradients are not part of it. It copies nothing until
    /// training goes on, so it can be saved by another thread.
    #[track_caller]
    pub fn capture(model: &(impl Module + ?Sized), optimizer: &(impl Optimizer + ?Sized)) -> Self {
        Self::of(Modules(vec![(MODEL, &model)]), &[(OPTIMIZER, optimizer)])
    }

    /// As [`capture`](Self::capture), for any number of modules and optimizers, each under a name.
    ///
    /// ```
    /// use railgrad::{Checkpoint, prelude::*};
    ///
    /// let mut generator = nn::Linear::new(2, 8);
    /// let mut critic = nn::Linear::new(8, 1);
    /// let mut adam = optim::Adam::new(generator.parameters(), 1e-3);
    /// let mut sgd = optim::Sgd::new(critic.parameters(), 1e-2);
    /// let checkpoint = Checkpoint::capture_all(
    ///     &[("generator", &generator), ("critic", &critic)],
    ///     &[("adam", &adam), ("sgd", &sgd)],
    /// );
    /// checkpoint.restore_all(
    ///     &mut [("generator", &mut generator), ("critic", &mut critic)],
    ///     &mut [("adam", &mut adam), ("sgd", &mut sgd)],
    /// )?;
    /// # Ok::<(), railgrad::Error>(())
    /// ```
    ///
    /// # Panics
    /// If a name is empty, holds a dot, or is given twice.
    #[track_caller]
    pub fn capture_all(
        modules: &[(&str, &dyn Module)],
        optimizers: &[(&str, &dyn Optimizer)],
    ) -> Self {
        Self::of(Modules(modules.to_vec()), optimizers)
    }

    #[track_caller]
    fn of<O: Optimizer + ?Sized>(modules: Modules, optimizers: &[(&str, &O)]) -> Self {
        let names = modules.names().chain(optimizers.iter().map(|(name, _)| *name));
        check_names(names).or_panic_in("Checkpoint");
        let mut tensors = modules.qualified_state();
        let generator = Generator::current().state().map(u64::cast_signed).to_vec();
        tensors.insert(GENERATOR.into(), Tensor::from(generator));
        tensors.extend(progress::positions().map(|all| (LOADERS.into(), loader_table(&all))));
        let mut stored = BTreeMap::new();
        for &(name, optimizer) in optimizers {
            let state = optimizer.state_dict().into_iter();
            tensors.extend(state.map(|(key, value)| (format!("{name}.{key}"), value)));
            let parameters = modules.names_of(&optimizer.parameters());
            stored
                .insert(name.into(), StoredOptimizer { kind: optimizer.name().into(), parameters });
        }
        let modules = modules.names().map(String::from).collect();
        Self { tensors, contents: Contents { modules, optimizers: stored, notes: Metadata::new() } }
    }

    /// Adds a note of your own, such as the epoch.
    pub fn with_metadata(mut self, key: &str, value: impl ToString) -> Self {
        self.contents.notes.insert(key.into(), value.to_string());
        self
    }

    /// The note that was added under `key`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.contents.notes.get(key).map(String::as_str)
    }

    /// The model's state dict alone, for [`Module::load_state_dict`]. If there are several modules,
    /// each key starts with its module's name, as in a struct that has them as fields.
    pub fn weights(&self) -> StateDict {
        let mut weights = StateDict::new();
        for name in &self.contents.modules {
            let state = self.section(name).into_iter();
            weights.extend(state.map(|(key, value)| match self.contents.modules.len() {
                1 => (key, value),
                _ if key.is_empty() => (name.clone(), value),
                _ => (format!("{name}.{key}"), value),
            }));
        }
        weights
    }

    /// The state dict of the module that was captured under `name`.
    pub fn weights_of(&self, name: &str) -> Option<StateDict> {
        self.contents.modules.contains(name).then(|| self.section(name))
    }

    /// Gives `model`, `optimizer`, and this thread's generator and seeded loaders the captured state,
    /// and drops the gradients. What is code, such as the schedule, the mode and what is frozen, stays
    /// as you built it. In a distributed job, each rank but 0 gets a generator of its own, derived from
    /// the captured one.
    ///
    /// # Errors
    /// If the model has other keys or shapes, or a dtype that would round the weights; if the optimizer
    /// is of another kind or holds other parameters; or if other parts were captured. The error names
    /// the difference, and nothing is changed.
    pub fn restore(
        &self,
        mut model: &mut (impl Module + ?Sized),
        mut optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Result<()> {
        self.restore_all(&mut [(MODEL, &mut model)], &mut [(OPTIMIZER, &mut optimizer)])
    }

    /// As [`restore`](Self::restore), for all that [`capture_all`](Self::capture_all) was given, under
    /// the same names and in any order.
    pub fn restore_all(
        &self,
        modules: &mut [(&str, &mut dyn Module)],
        optimizers: &mut [(&str, &mut dyn Optimizer)],
    ) -> Result<()> {
        let modules = modules.iter().map(|(name, module)| (*name, &**module as &dyn Module));
        self.restore_parts(Modules(modules.collect()), optimizers)
            .in_op("cannot restore the checkpoint")
    }

    fn restore_parts(
        &self,
        modules: Modules,
        optimizers: &mut [(&str, &mut dyn Optimizer)],
    ) -> Result<()> {
        let optimizer_names = || optimizers.iter().map(|(name, _)| *name);
        check_names(modules.names().chain(optimizer_names()))?;
        check_parts("modules", self.contents.modules.iter(), modules.names())?;
        check_parts("optimizers", self.contents.optimizers.keys(), optimizer_names())?;
        let weights = nn::stage(&modules, &self.weights(), LoadOptions::new().exact())?;
        let mut params = modules.parameters();
        for (name, optimizer) in &*optimizers {
            let own = optimizer.parameters();
            self.contents.optimizers[*name].check(
                name,
                optimizer.name(),
                &modules.names_of(&own),
            )?;
            params.extend(own);
        }
        let generator = self.generator()?;
        let loaders = self.loaders()?;
        // The last thing that can fail, and the first that changes anything.
        self.load_optimizers(optimizers)?;
        weights.commit();
        params.zero_grad();
        random::follow(generator);
        if let Some(param) = params.first() {
            progress::restore(loaders, param.0.downgrade());
        }
        Ok(())
    }

    /// Loads all of `optimizers`, or none.
    fn load_optimizers(&self, optimizers: &mut [(&str, &mut dyn Optimizer)]) -> Result<()> {
        let Some(((name, optimizer), rest)) = optimizers.split_first_mut() else { return Ok(()) };
        let before = (!rest.is_empty()).then(|| optimizer.state_dict());
        optimizer.load_state_dict(&self.section(name)).in_op(name)?;
        let outcome = self.load_optimizers(rest);
        if let (Err(_), Some(before)) = (&outcome, before) {
            optimizer.load_state_dict(&before)?;
        }
        outcome
    }

    /// The tensors of the part that is called `name`.
    fn section(&self, name: &str) -> StateDict {
        let prefix = format!("{name}.");
        let entries = self.tensors.range(prefix.clone()..);
        entries.map_while(|(key, x)| Some((key.strip_prefix(&prefix)?.into(), x.clone()))).collect()
    }

    fn generator(&self) -> Result<Generator> {
        let state =
            self.tensors.get(GENERATOR).filter(|x| x.dtype() == DType::I64 && x.dims() == [2]);
        let state = state.ok_or_else(|| error!(Format, "it has no generator"))?;
        Ok(Generator::from_state([0, 1].map(|i| state.get_as::<i64>(&[i]).cast_unsigned())))
    }

    fn loaders(&self) -> Result<Positions> {
        let Some(table) = self.tensors.get(LOADERS) else { return Ok(None) };
        let is_table = table.dtype() == DType::I64 && matches!(table.dims(), [_, 4]);
        ensure!(is_table, Format, "its table of loaders is {} {}", table.dtype(), table.shape());
        let loader = |row: &[i64; 4]| {
            let [seed, samples, next_epoch, batches_left] = row.map(i64::cast_unsigned);
            (Identity { seed, samples }, Position { next_epoch, batches_left })
        };
        Ok(Some(table.to_vec::<i64>().as_chunks().0.iter().map(loader).collect()))
    }
}

fn loader_table(loaders: &[(Identity, Position)]) -> Tensor {
    let row = |&(Identity { seed, samples }, Position { next_epoch, batches_left })| {
        [seed, samples, next_epoch, batches_left].map(u64::cast_signed)
    };
    Tensor::from(Vec::from_iter(loaders.iter().flat_map(row))).reshape([loaders.len(), 4])
}

fn check_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for name in names {
        let is_word = !name.is_empty() && !name.contains('.');
        ensure!(is_word, Value, "a part's name cannot be empty or hold a dot, but is {name:?}");
        ensure!(seen.insert(name), Value, "two parts have the name {name:?}");
    }
    Ok(())
}

fn check_parts<'a>(
    what: &str,
    stored: impl Iterator<Item = &'a String>,
    given: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let stored: BTreeSet<_> = stored.map(String::as_str).collect();
    let given: BTreeSet<_> = given.collect();
    ensure!(stored == given, Value, "it holds the {what} {stored:?}, but was given {given:?}");
    Ok(())
}

impl StoredOptimizer {
    /// Whether the optimizer called `name` is of this kind, and holds these parameters.
    fn check(&self, name: &str, kind: &str, parameters: &[String]) -> Result<()> {
        ensure!(self.kind == kind, Value, "its {name} is {}, but this one is {kind}", self.kind);
        for position in 0..self.parameters.len().max(parameters.len()) {
            let (was, is) = (self.parameters.get(position), parameters.get(position));
            ensure!(
                was == is,
                Value,
                "parameter {position} of its {name} is {}, but that of this one is {}",
                was.map_or("absent", |name| name),
                is.map_or("absent", |name| name)
            );
        }
        Ok(())
    }
}

/// The modules of a run as one, whose keys are those of [`Checkpoint::weights`]. So weights that are
/// tied across modules are seen as such.
struct Modules<'a>(Vec<(&'a str, &'a dyn Module)>);

impl Module for Modules<'_> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match &self.0[..] {
            [(_, only)] => only.visit(visitor),
            // In the order of the names, so that the first name of a tie does not depend on the caller.
            all => BTreeMap::from_iter(all.iter().copied()).visit(visitor),
        }
    }
}

impl Modules<'_> {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| *name)
    }

    /// The state, with each key after its module's name and a dot.
    #[track_caller]
    fn qualified_state(&self) -> StateDict {
        let qualified = |(key, value): (String, Tensor)| match &self.0[..] {
            [(name, _)] => (format!("{name}.{key}"), value),
            _ if key.contains('.') => (key, value),
            _ => (format!("{key}."), value),
        };
        self.state_dict().into_iter().map(qualified).collect()
    }

    /// What the modules call each of `params`. One from elsewhere goes by its shape.
    fn names_of(&self, params: &[Param]) -> Vec<String> {
        let named = self.named_parameters();
        let names: HashMap<_, _> = named.iter().map(|(name, param)| (param.0.id(), name)).collect();
        let name_of = |param: &Param| match names.get(&param.0.id()) {
            Some(&name) => name.clone(),
            None => format!("a {:?} outside the model", &param.signature().dims[..]),
        };
        params.iter().map(name_of).collect()
    }
}
