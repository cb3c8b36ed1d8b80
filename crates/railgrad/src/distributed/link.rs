//! Messages between ranks, and the greeting that opens every collective call.
//!
//! Before any data moves, each rank tells all others which call it is in. So ranks that are out of
//! step, or a rank that has left, give every rank the same error, where MPI would hang or mix up data.

use crate::backend::{Result, ensure, error};
use mpi::request::{self, Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Equivalence, Root, Source};
use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// A greeting is the hash of the call's text, a number, and as much of the text as fits.
const GREETING_BYTES: usize = 128;

/// The call of a rank that is done.
const LEAVING: &str = "the end of its program";

/// How long a blocked rank looks out for a late one without sleeping. It covers the usual jitter of a
/// training step, and no core is burnt while, say, rank 0 writes a file.
const STAY_AWAKE: Duration = Duration::from_millis(20);

/// The shortest and longest sleep between two looks. Shorter ones move data sooner, and interrupt the
/// computation that shares the core more often.
const NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(1)];

/// The time that a rank which left early gets to print why, before the others end the job.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// The exit status of a job that is ended: that of a panic.
const FAILURE: i32 = 101;

/// What other threads tell the one that talks to MPI.
#[derive(Default)]
pub(super) struct Signals {
    /// The threads that can do nothing until a call is done.
    pub blocked: AtomicUsize,
    /// Whether to end the whole job now.
    pub abort: AtomicBool,
}

/// This rank's connection to all others.
pub(super) struct Link {
    pub rank: usize,
    pub size: usize,
    /// Memory that one call leaves for the next.
    pub scratch: Box<dyn Any>,
    comm: SimpleCommunicator,
    signals: Arc<Signals>,
    /// Why no call can succeed any more.
    broken: Option<String>,
}

/// What a wait is for.
#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    /// Other ranks, which may take any time.
    Ranks,
    /// Data, which moves only while MPI is called.
    Data,
}

impl Link {
    pub fn new(comm: SimpleCommunicator, signals: Arc<Signals>) -> Self {
        let (rank, size) = (comm.rank() as usize, comm.size() as usize);
        Self { rank, size, scratch: Box::new(()), comm, signals, broken: None }
    }

    /// Waits until all ranks are in the call that `call` describes, and gives each one's `number`.
    pub fn greet(&mut self, call: &str, number: u64) -> Result<Vec<u64>> {
        if let Some(cause) = &self.broken {
            return Err(error!(Io, "{cause}"));
        }
        let mut own = bytes_of([hash(call), number]);
        own.extend(call.bytes());
        own.resize(GREETING_BYTES, 0);
        let mut all = vec![0; GREETING_BYTES * self.size];
        request::scope(|scope| {
            let request = self.comm.immediate_all_gather_into(scope, &own[..], &mut all[..]);
            self.wait(request, Awaited::Ranks);
        });

        let greetings: Vec<_> = all.chunks(GREETING_BYTES).map(Greeting::read).collect();
        let Some(other) = greetings.iter().position(|other| other.hash != hash(call)) else {
            return Ok(greetings.iter().map(|greeting| greeting.number).collect());
        };
        let (rank, theirs) = (self.rank, String::from_utf8_lossy(greetings[other].text));
        let theirs = theirs.trim_end_matches('\0');
        let left = greetings.iter().position(|other| other.hash == hash(LEAVING));
        self.broken = left.map(|left| format!("rank {left} has left the job early"));
        ensure!(
            left.is_some(),
            Value,
            "the ranks are out of step: rank {rank} is in {call}, but rank {other} in {theirs}"
        );
        self.greet(call, number)
    }

    /// Makes every later call fail, after one that this rank could not finish.
    pub fn give_up(&mut self, cause: impl ToString) {
        self.broken = Some(cause.to_string());
    }

    /// Tells the others that this rank is done, and gives whether they all are. If not, they fail,
    /// and this rank goes on, so that its program can say why it stopped.
    pub fn leave(&mut self) -> bool {
        if self.broken.is_some() {
            self.abort();
        }
        self.greet(LEAVING, 0).is_ok()
    }

    /// Ends the job if another thread has asked for that.
    pub fn heed_abort(&self) {
        if self.signals.abort.load(Relaxed) {
            self.abort();
        }
    }

    /// Ends every rank, with a status of failure.
    pub fn abort(&self) -> ! {
        if let Some(cause) = &self.broken {
            eprintln!("railgrad: rank {} ends the job: {cause}", self.rank);
            thread::sleep(LAST_WORDS);
        }
        self.comm.abort(FAILURE)
    }

    /// Every rank's `own` bytes, which are few.
    pub fn gather(&mut self, call: &str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lens = self.greet(call, own.len() as u64)?;
        let mut all: Vec<_> = lens.iter().map(|&len| vec![0; len as usize]).collect();
        self.exchange(|_| own, all.iter_mut().map(Vec::as_mut_slice));
        all[self.rank].copy_from_slice(own);
        Ok(all)
    }

    /// Sends each other rank `outgoing` of its number, and fills its place in `incoming` with what it
    /// sends back. This rank's own place is left alone.
    pub fn exchange<'a, T: Equivalence + 'a>(
        &self,
        outgoing: impl Fn(usize) -> &'a [T],
        incoming: impl Iterator<Item = &'a mut [T]>,
    ) {
        let peer = |rank: usize| self.comm.process_at_rank(rank as i32);
        request::scope(|scope| {
            let mut requests = Vec::with_capacity(2 * self.size);
            for (rank, place) in incoming.enumerate() {
                if rank != self.rank && !place.is_empty() {
                    requests.push(peer(rank).immediate_receive_into(scope, place));
                }
            }
            // Each rank starts with its neighbour, so that not all send to the same one at once.
            for rank in (self.rank + 1..self.size).chain(0..self.rank) {
                if !outgoing(rank).is_empty() {
                    requests.push(peer(rank).immediate_send(scope, outgoing(rank)));
                }
            }
            requests.into_iter().for_each(|request| self.wait(request, Awaited::Data));
        });
    }

    /// Overwrites `block` with that of `root`.
    pub fn broadcast(&self, root: usize, block: &mut [u8]) {
        request::scope(|scope| {
            let root = self.comm.process_at_rank(root as i32);
            self.wait(root.immediate_broadcast_into(scope, block), Awaited::Data);
        });
    }

    /// MPI's own wait would spin, on a core that the backward pass needs.
    fn wait<'a, D: ?Sized, S: Scope<'a>>(&self, mut request: Request<'a, D, S>, awaited: Awaited) {
        /// MPI does one step of its protocol at each look.
        const LOOKS: usize = 8;
        let start = Instant::now();
        loop {
            for _ in 0..LOOKS {
                match request.test() {
                    Ok(_) => return,
                    Err(pending) => request = pending,
                }
            }
            self.heed_abort();
            let waited = if awaited == Awaited::Ranks { start.elapsed() } else { Duration::ZERO };
            if self.signals.blocked.load(Relaxed) > 0 && waited < STAY_AWAKE {
                thread::yield_now();
            } else {
                thread::park_timeout((waited / 4).clamp(NAPS[0], NAPS[1]));
            }
        }
    }
}

struct Greeting<'a> {
    hash: u64,
    number: u64,
    text: &'a [u8],
}

impl<'a> Greeting<'a> {
    fn read(bytes: &'a [u8]) -> Self {
        let (head, text) = bytes.split_at(2 * size_of::<u64>());
        let words = words_of(head);
        Self { hash: words[0], number: words[1], text }
    }
}

/// The same on every rank of one program.
pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub(super) fn bytes_of(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

pub(super) fn words_of(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
