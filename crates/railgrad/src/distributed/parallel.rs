//! Keeping the ranks' copies of a model the same while each learns from its own samples.

use super::buckets::Buckets;
use super::roster::Roster;
use super::sparse;
use super::world::World;
use crate::autograd::{Held, HookHandle, Signature};
use crate::backend::Result;
use crate::failure::Outcome;
use crate::nn::{self, Buffer, Module, Param};
use crate::{Generator, Tensor, random};
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};

/// A bucket's default size, for each rank: what it sends to each other one. Larger messages hide more
/// latency, and smaller ones leave earlier.
const BUCKET_BYTES_PER_RANK: usize = 512 << 10;

/// Where the default size stops growing.
const MAX_BUCKET_BYTES: usize = 32 << 20;

/// Averages a model's gradients over the ranks, so that their optimizers all take the same step.
///
/// It holds the model's cells, as an optimizer does, and wraps nothing: call the model as before, and
/// [`backward`](Self::backward) in place of the loss's. See [the module](super) for a whole loop.
#[must_use]
pub struct DataParallel {
    world: World,
    params: Vec<(String, Param)>,
    /// The numbers of the parameters, in the order in which rank 0's last pass finished them.
    order: Vec<usize>,
    /// The numbers of those that some rank has had a sparse gradient for. They go in no bucket.
    tables: BTreeSet<usize>,
    /// Each with the value that all ranks last had. Holding that makes any write show as a new address.
    buffers: Vec<(Buffer, Tensor)>,
    bucket_bytes: usize,
}

impl DataParallel {
    /// Gives every rank the parameters and buffers of rank 0, and random numbers of its own.
    ///
    /// # Errors
    /// On every rank, if the models differ in a name, a shape, a dtype, a format, a tie or what is
    /// frozen. The error names the parameter, and nothing is changed.
    pub fn new(world: &World, model: &(impl Module + ?Sized)) -> Result<Self> {
        let (params, buffers) = (model.named_parameters(), model.named_buffers());
        let roster = roster_of(model, &params, &buffers);
        world.progress.run(move |link| roster.check(link, "DataParallel::new")).in_op(NAME)?;
        let mut parallel = Self {
            world: world.clone(),
            // Layers are mostly declared in the order of their use.
            order: (0..params.len()).rev().collect(),
            params,
            tables: BTreeSet::new(),
            buffers: buffers
                .into_iter()
                .map(|(_, buffer)| (buffer.clone(), buffer.get()))
                .collect(),
            bucket_bytes: MAX_BUCKET_BYTES.min(BUCKET_BYTES_PER_RANK * world.size()),
        };
        parallel.copy_first_rank().in_op(NAME)?;
        Ok(parallel)
    }

    /// How many bytes of gradients are gathered before they are sent: by default 512 KiB for each
    /// rank, up to 32 MiB. It changes the speed, and never the result.
    pub fn bucket_bytes(self, bucket_bytes: usize) -> Self {
        Self { bucket_bytes, ..self }
    }

    /// Runs `loss.backward(None)`, and replaces each gradient by its mean over the ranks. Buckets
    /// travel while the pass goes on. Every rank then takes the buffers of rank 0.
    ///
    /// `samples` is how many this rank's loss is the mean of, and is the rank's weight. So uneven
    /// shares give the gradient of the whole batch, and a rank with 0 does not count.
    ///
    /// What earlier passes have accumulated is averaged too: to send once for several batches, call the
    /// loss's own `backward` for all but the last. A parameter that no rank has a gradient for gets
    /// none, and a frozen one is left alone. A [sparse gradient](Param::sparse_grad) stays sparse, and from
    /// the second step on only its rows travel, after the pass.
    ///
    /// # Panics
    /// As [`Tensor::backward`]; or if the ranks' models have come to differ, or a rank has left.
    #[track_caller]
    pub fn backward(&mut self, loss: &Tensor, samples: usize) {
        self.step(Some(loss), samples).or_panic_in(NAME);
    }

    /// As [`backward`](Self::backward), for the gradients that are there already. A rank that has no
    /// loss may call this while the others call that.
    #[track_caller]
    pub fn average_gradients(&mut self, samples: usize) {
        self.step(None, samples).or_panic_in(NAME);
    }

    fn copy_first_rank(&mut self) -> Result<()> {
        let params = || self.params.iter().map(|(_, param)| param);
        let values = || params().map(as_sent).collect();
        let values = self.world.copy_of_first("the weights", values)?;
        if self.world.rank() != 0 {
            params().zip(values).try_for_each(|(param, value)| receive(param, &value))?;
        }
        self.copy_buffers(&Vec::from_iter(0..self.buffers.len()))?;
        let first = &self.world.gather_words("the generators", Generator::current().state())?[0];
        random::follow(Generator::from_state([first[0], first[1]]));
        Ok(())
    }

    fn copy_buffers(&mut self, which: &[usize]) -> Result<()> {
        if which.is_empty() {
            return Ok(());
        }
        let values = || which.iter().map(|&buffer| self.buffers[buffer].0.get()).collect();
        for (&buffer, value) in which.iter().zip(self.world.copy_of_first("the buffers", values)?) {
            let (buffer, known) = &mut self.buffers[buffer];
            buffer.update(|own| *own = value);
            *known = buffer.get();
        }
        Ok(())
    }

    #[track_caller]
    fn step(&mut self, loss: Option<&Tensor>, samples: usize) -> Result<()> {
        let roster = Roster::of_params(&self.params);
        let is_bucketed =
            |at: &usize| self.params[*at].1.requires_grad() && !self.tables.contains(at);
        let learned: Vec<usize> = self.order.iter().copied().filter(is_bucketed).collect();
        let holds = |is_so: fn(&Held) -> bool, param: &Param| {
            samples > 0 && param.with_grad(|grad, _| is_so(grad))
        };
        let params: Vec<Param> = learned.iter().map(|&at| self.params[at].1.clone()).collect();
        let mut buckets =
            Buckets::new(&self.world, roster, params.clone(), self.bucket_bytes, samples);
        if let Some(loss) = loss {
            buckets = fill(buckets, &params, loss);
        }
        buckets.flush()?;

        // The others' streams follow from rank 0's, so that must move on even if nothing draws from it.
        random::draw_seed();
        let own = Report {
            generator: Generator::current(),
            is_stale: buckets.is_stale,
            has_grad: params.iter().map(|param| holds(Held::is_some, param)).collect(),
            is_sparse: params.iter().map(|param| holds(Held::is_sparse, param)).collect(),
            is_changed: self.buffers.iter().map(|(now, was)| !is_same(&now.get(), was)).collect(),
            arrivals: buckets
                .arrivals()
                .map(|nth| nth.map_or(u64::MAX, |nth| nth as u64))
                .collect(),
        };
        let averages = buckets.receive()?;
        let all = own.merged(&self.world)?;
        if all.is_stale {
            return self.step(None, samples);
        }

        for (nth, (param, average)) in params.iter().zip(averages).enumerate() {
            if all.is_sparse[nth] {
                self.tables.insert(learned[nth]);
            } else {
                param.with_grad(|grad, _| *grad = all.has_grad[nth].then_some(average).into());
            }
        }
        for table in self.tables.iter().map(|&at| &self.params[at].1) {
            if table.requires_grad() {
                let average = sparse::average(&self.world, table, samples)?;
                table.with_grad(|grad, _| *grad = average);
            }
        }
        random::follow(all.generator);
        let arrivals: HashMap<_, _> = learned.into_iter().zip(all.arrivals).collect();
        self.order.sort_by_key(|at| arrivals.get(at).copied().unwrap_or(u64::MAX));
        self.copy_buffers(&Vec::from_iter((0..self.buffers.len()).filter(|&at| all.is_changed[at])))
    }
}

const NAME: &str = "DataParallel";

fn roster_of(
    model: &(impl Module + ?Sized),
    params: &[(String, Param)],
    buffers: &[(String, Buffer)],
) -> Roster {
    let mut roster = Roster::of_params(params);
    for (name, buffer) in buffers {
        roster.add(name, format_args!("a buffer of {}", Signature::of(buffer.get().array())));
    }
    for (name, first) in nn::ties(model) {
        roster.add(&name, format_args!("tied to `{}`", first.escape_debug()));
    }
    roster
}

/// The value of a parameter as it travels, which for a quantised one is its bytes.
#[track_caller]
fn as_sent(param: &Param) -> Tensor {
    #[cfg(feature = "quant")]
    if let Some(matrix) = param.quantized_matrix() {
        return Tensor::from_array(matrix.blocks.to_bytes().or_panic_in(NAME));
    }
    param.0.value()
}

fn receive(param: &Param, value: &Tensor) -> Result<()> {
    #[cfg(feature = "quant")]
    if param.format().is_some() {
        return param.set_blocks(&value.to_vec::<u8>());
    }
    let value = param.0.conform(value)?;
    *param.0.write() = value;
    Ok(())
}

fn is_same(a: &Tensor, b: &Tensor) -> bool {
    (a.as_ptr(), a.dims(), a.strides()) == (b.as_ptr(), b.dims(), b.strides())
}

/// Runs the backward pass, and hands `buckets` each gradient as it is finished.
#[track_caller]
fn fill(buckets: Buckets, params: &[Param], loss: &Tensor) -> Buckets {
    /// They last for one pass, which also puts them after the user's own.
    struct Hooks(Vec<HookHandle>);
    impl Drop for Hooks {
        fn drop(&mut self) {
            self.0.drain(..).for_each(HookHandle::remove);
        }
    }
    let shared = Arc::new(Mutex::new(Some(buckets)));
    let hook = |(slot, param): (usize, &Param)| {
        let shared = shared.clone();
        param.register_hook(move |grad| {
            shared.lock().ok()?.as_mut()?.arrive(slot, grad).or_panic_in(NAME);
            None
        })
    };
    let _hooks = Hooks(params.iter().enumerate().map(hook).collect());
    loss.backward(None);
    shared.lock().ok().and_then(|mut buckets| buckets.take()).expect("no hook has panicked")
}

/// What a rank tells the others at the end of a step.
struct Report {
    generator: Generator,
    is_stale: bool,
    /// For each learned parameter.
    has_grad: Vec<bool>,
    /// For each learned parameter.
    is_sparse: Vec<bool>,
    /// For each buffer.
    is_changed: Vec<bool>,
    /// For each learned parameter, its place in the backward pass.
    arrivals: Vec<u64>,
}

impl Report {
    /// The flags that any rank has set, and the rest from rank 0.
    fn merged(mut self, world: &World) -> Result<Self> {
        let flags = self
            .has_grad
            .iter()
            .chain(&self.is_sparse)
            .chain(&self.is_changed)
            .chain([&self.is_stale]);
        let mut words: Vec<u64> = flags.map(|&flag| flag.into()).collect();
        if world.rank() == 0 {
            words.extend(self.generator.state().iter().chain(&self.arrivals));
        }
        let all = world.gather_words("the end of a training step", words)?;
        let flags = self
            .has_grad
            .iter_mut()
            .chain(&mut self.is_sparse)
            .chain(&mut self.is_changed)
            .chain([&mut self.is_stale]);
        let set = |(at, flag): (usize, &mut bool)| *flag = all.iter().any(|words| words[at] != 0);
        let rest = &all[0][flags.enumerate().map(set).count()..];
        let generator = Generator::from_state([rest[0], rest[1]]);
        Ok(Self { generator, arrivals: rest[2..].to_vec(), ..self })
    }
}

impl fmt::Debug for DataParallel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(NAME)
            .field("world", &self.world)
            .field("params", &self.params.len())
            .field("bucket_bytes", &self.bucket_bytes)
            .finish_non_exhaustive()
    }
}
