//! Checkpoints: dropping the tensors that a function's ops save, and computing them again.
//!
//! The first run records the usual graph, but with a [`Ticket`] for each saved tensor. Redeeming one
//! runs the function again, and collects what its ops save this time. So the backward pass is that
//! of a plain run, node for node, whatever the function captures and however it is differentiated.

use super::precision::{autocast_gain, with_gain};
use super::saved::{Saved, prepare_to_keep};
use super::snapshots::Snapshots;
use super::unnest::Unnested;
use super::{Origin, Signature, enable_grad, is_grad_enabled, lock, stand_in};
use crate::backend::gemm::mixed::Gain;
use crate::{Generator, Tensor};
use std::cell::RefCell;
use std::panic::Location;
use std::sync::{Arc, Mutex};

thread_local! {
    /// The run of the innermost checkpoint.
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
}

enum Run {
    /// It has handed out this many tickets.
    First(Arc<Frame>, usize),
    Replay(Vec<Option<Saved>>),
}

type Replayed = Box<dyn Fn(&[Tensor]) + Send + Sync>;

/// All that it takes to run a function again.
struct Frame {
    function: Unnested<Replayed>,
    /// Each with whether it was tracked.
    inputs: Vec<(Saved, bool)>,
    generator: Generator,
    gain: Gain,
    snapshots: Snapshots,
    origin: Origin,
    /// What the last replay saved, until it is redeemed.
    replayed: Mutex<Vec<Option<Saved>>>,
}

/// `function(inputs)`, but the tensors that its ops would keep for the backward pass are dropped,
/// and computed again when that pass needs them. This trades a second forward run for memory.
///
/// Gradients are exactly those of a plain call, to any order, and reach whatever `function` captures
/// too. The second run draws the same random numbers, and finds each parameter, buffer and mode as
/// the first did, even after an optimizer's step; its own updates of them are dropped. Any other
/// state that `function` reads must stay as it is, and any other side effect happens twice.
///
/// ```
/// # use railgrad::{autograd::checkpoint, prelude::*};
/// let layer = nn::Linear::new(4, 4);
/// let shared = layer.share();
/// let y = checkpoint(move |x| shared.forward(&x[0]).tanh().dropout(0.1), &[&Tensor::ones([2, 4])]);
/// y.sum().backward(None);
/// assert!(layer.weight.grad().is_some());
/// ```
#[track_caller]
pub fn checkpoint<R>(
    function: impl Fn(&[Tensor]) -> R + Send + Sync + 'static,
    inputs: &[&Tensor],
) -> R {
    let inputs: Vec<Tensor> = inputs.iter().copied().cloned().collect();
    if !is_grad_enabled() {
        return function(&inputs);
    }
    // An enclosing checkpoint drops these in turn.
    let mut saved: Vec<_> = inputs.iter().map(|x| Saved::Value(x.array().clone())).collect();
    prepare_to_keep(&mut saved);
    let function = Arc::new(function);
    let again = function.clone();
    let frame = Frame {
        function: Unnested::new(Box::new(move |inputs| drop(again(inputs)))),
        inputs: saved.into_iter().zip(inputs.iter().map(Tensor::requires_grad)).collect(),
        generator: Generator::current(),
        gain: autocast_gain(),
        snapshots: Snapshots::default(),
        origin: Location::caller(),
        replayed: Mutex::default(),
    };
    let _recording = frame.snapshots.record();
    let _outer = Outer(RUN.replace(Some(Run::First(Arc::new(frame), 0))));
    function(&inputs)
}

/// Goes back to the enclosing run when it is dropped.
struct Outer(Option<Run>);

impl Drop for Outer {
    fn drop(&mut self) {
        RUN.replace(self.0.take());
    }
}

/// Shows what a node is about to save to the checkpoint that this thread is in, if any.
pub(super) fn intercept(saved: &mut [Saved]) {
    // A thread that is ending may have lost the cell, and is in no checkpoint.
    let _ = RUN.try_with(|run| {
        if let Some(run) = &mut *run.borrow_mut() {
            saved.iter_mut().for_each(|saved| run.see(saved));
        }
    });
}

impl Run {
    fn see(&mut self, saved: &mut Saved) {
        let Some(array) = saved.array() else { return };
        match self {
            Self::First(frame, issued) => {
                let signature = Signature::of(array);
                *saved =
                    Saved::Dropped(Ticket { frame: frame.clone(), number: *issued, signature });
                *issued += 1;
            }
            Self::Replay(collected) => collected.push(Some(saved.clone())),
        }
    }
}

impl Frame {
    fn replay(&self) -> Vec<Option<Saved>> {
        let input = |(saved, tracked): &(Saved, bool)| {
            let saved = if let Saved::Dropped(ticket) = saved { &ticket.redeem() } else { saved };
            let value = Tensor::from_array(saved.array().expect("an input is a tensor").clone());
            if *tracked { stand_in("checkpoint", &value) } else { value }
        };
        let inputs: Vec<Tensor> = self.inputs.iter().map(input).collect();
        let _replaying = self.snapshots.replay();
        let _outer = Outer(RUN.replace(Some(Run::Replay(Vec::new()))));
        let run = || self.generator.clone().run(|| (self.function)(&inputs));
        enable_grad(|| with_gain(self.gain, run));
        let Some(Run::Replay(collected)) = RUN.take() else { unreachable!("runs nest") };
        collected
    }
}

/// A claim to one of the tensors that a checkpoint dropped.
#[derive(Clone)]
pub(super) struct Ticket {
    frame: Arc<Frame>,
    number: usize,
    signature: Signature,
}

impl Ticket {
    #[cold]
    pub fn redeem(&self) -> Saved {
        let take = |replayed: &mut Vec<Option<Saved>>| replayed.get_mut(self.number)?.take();
        let ready = take(&mut lock(&self.frame.replayed));
        let saved = ready.or_else(|| {
            // The user's function runs under no lock.
            let mut replayed = self.frame.replay();
            let saved = take(&mut replayed);
            *lock(&self.frame.replayed) = replayed;
            saved
        });
        match saved {
            Some(saved) if saved.array().is_some_and(|x| Signature::of(x) == self.signature) => {
                saved
            }
            _ => panic!(
                "checkpoint: the function given at {} ran other ops or shapes the second time",
                self.frame.origin
            ),
        }
    }
}
