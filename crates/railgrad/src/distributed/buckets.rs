//! One averaging of a model's gradients: they are joined into buckets, which leave as they fill.

use super::progress_thread::Ticket;
use super::reduce::{ReduceOp, all_reduce};
use super::roster::Roster;
use super::world::{World, row_major};
use crate::Tensor;
use crate::autograd::Signature;
use crate::backend::{Array, Layout, Result, copy, ensure};
use crate::nn::Param;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// A parameter's part in it.
struct Slot {
    param: Param,
    signature: Signature,
    /// From when it is whole until its bucket leaves.
    grad: Option<Tensor>,
    /// How many others were whole before it.
    arrival: Option<usize>,
}

impl Slot {
    fn len(&self) -> usize {
        self.signature.dims.iter().product()
    }

    /// A missing gradient counts as zeros.
    fn take_flat(&mut self) -> Result<Array> {
        let Some(grad) = self.grad.take() else {
            return copy::full(&[self.len()], 0.into(), self.signature.dtype);
        };
        let grad = row_major(grad)?;
        Ok(view(&grad, grad.layout().offset(), &[self.len()]))
    }
}

fn view(array: &Array, start: usize, dims: &[usize]) -> Array {
    array.with_layout(Layout::contiguous(dims).expect("a parameter's shape").shifted(start))
}

pub(super) struct Buckets {
    world: World,
    samples: usize,
    checked: Ticket<Result<()>>,
    /// Set once the ranks are seen to have the same buckets. Otherwise none is sent.
    agreed: Arc<OnceLock<()>>,
    slots: Vec<Slot>,
    /// The slots of each bucket. Buckets leave in this order on every rank, whichever fills first.
    ranges: Vec<Range<usize>>,
    sent: Vec<Ticket<Result<Array>>>,
    arrivals: usize,
    /// The slots before this one are all whole.
    whole: usize,
    /// Whether a gradient grew after it was taken for whole, as a nested backward pass makes it.
    pub is_stale: bool,
}

impl Buckets {
    /// Buckets of one dtype each, which end as soon as they hold `bytes`. The `roster` of the whole
    /// model is checked first, since parameters may have been frozen or cast since the last step.
    pub fn new(
        world: &World,
        roster: Roster,
        params: Vec<Param>,
        bytes: usize,
        samples: usize,
    ) -> Self {
        let agreed = Arc::new(OnceLock::new());
        let agreement = agreed.clone();
        let checked = world.progress.post(move |link| {
            roster.check(link, "a training step").map(|()| *agreement.get_or_init(|| ()))
        });
        let slot =
            |param: Param| Slot { signature: param.signature(), param, grad: None, arrival: None };
        let slots: Vec<_> = params.into_iter().map(slot).collect();
        let (mut ranges, mut start, mut held) = (Vec::new(), 0, 0);
        for (end, slot) in (1..).zip(&slots) {
            let dtype = slot.signature.dtype;
            held += slot.len() * dtype.size();
            if held >= bytes || slots.get(end).is_none_or(|next| next.signature.dtype != dtype) {
                ranges.push(start..end);
                (start, held) = (end, 0);
            }
        }
        let (world, sent) = (world.clone(), Vec::new());
        Self {
            world,
            samples,
            checked,
            agreed,
            slots,
            ranges,
            sent,
            arrivals: 0,
            whole: 0,
            is_stale: false,
        }
    }

    /// Takes the last term of a slot's gradient, before it accumulates, and sends what is full.
    pub fn arrive(&mut self, slot: usize, term: &Tensor) -> Result<()> {
        let slot = &mut self.slots[slot];
        if slot.arrival.is_some() {
            self.is_stale = true;
            return Ok(());
        }
        slot.grad = Some(slot.param.grad().map_or_else(|| term.clone(), |earlier| earlier + term));
        slot.arrival = Some(self.arrivals);
        self.arrivals += 1;
        self.whole += self.slots[self.whole..].iter().map_while(|slot| slot.arrival).count();
        self.send_up_to(self.whole)
    }

    /// Sends the buckets that are left, with the gradients that their parameters have now.
    pub fn flush(&mut self) -> Result<()> {
        let unsent = self.ranges.get(self.sent.len()).map_or(self.slots.len(), |range| range.start);
        self.slots[unsent..].iter_mut().for_each(|slot| slot.grad = slot.param.grad());
        self.send_up_to(self.slots.len())
    }

    fn send_up_to(&mut self, end: usize) -> Result<()> {
        while let Some(range) = self.ranges.get(self.sent.len()).filter(|range| range.end <= end) {
            let parts = self.slots[range.clone()].iter_mut().map(Slot::take_flat);
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let mut bucket = copy::cat(&Vec::from_iter(&parts), 0, parts[0].dtype())?;
            copy::make_exclusive(&mut bucket)?;
            let (call, samples) = (format!("gradient bucket {}", self.sent.len()), self.samples);
            let agreed = self.agreed.clone();
            self.sent.push(self.world.progress.post(move |link| {
                ensure!(agreed.get().is_some(), Value, "the ranks' models differ");
                all_reduce(link, &call, bucket, ReduceOp::Mean, samples)
            }));
        }
        Ok(())
    }

    /// For each slot, how many gradients were whole before its own, if the pass reached it.
    pub fn arrivals(&self) -> impl Iterator<Item = Option<usize>> {
        self.slots.iter().map(|slot| slot.arrival)
    }

    /// Waits for each slot's average, which is a view of its bucket.
    pub fn receive(self) -> Result<Vec<Tensor>> {
        self.world.progress.wait(self.checked)?;
        let mut averages = Vec::with_capacity(self.slots.len());
        for (ticket, range) in self.sent.into_iter().zip(self.ranges) {
            let (bucket, mut start) = (self.world.progress.wait(ticket)?, 0);
            for slot in &self.slots[range] {
                averages.push(Tensor::from_array(view(&bucket, start, &slot.signature.dims)));
                start += slot.len();
            }
        }
        Ok(averages)
    }
}
