//! Sources of random numbers, and the one that each thread draws from.

use crate::backend::random::Stream;
use crate::failure::Outcome;
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

thread_local! {
    static CURRENT: Cell<Stream> = Cell::new(Generator::new(RandomState::new().hash_one(0)).0);
}

/// Seeds this thread's random numbers. Without it they differ from run to run.
///
/// What follows a seed depends on neither other threads, nor the thread count, nor the CPU.
pub fn manual_seed(seed: u64) {
    Generator::new(seed).make_current();
}

/// A seeded source of random numbers. A clone goes on to give the same ones.
///
/// Whatever is random draws from the thread's [`current`](Self::current) generator. To draw from
/// another, be it a tensor, a dropout mask or a whole model's weights, wrap the call in
/// [`run`](Self::run).
///
/// ```
/// # use railgrad::{Generator, Tensor};
/// let mut generator = Generator::new(7);
/// let state = generator.state();
/// let noise = generator.run(|| Tensor::randn([3]));
/// assert_eq!(Generator::from_state(state).run(|| Tensor::randn([3])).data(), noise.data());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Generator(pub(crate) Stream);

impl Generator {
    /// The generator that [`manual_seed`] sets for this seed.
    pub fn new(seed: u64) -> Self {
        Self::from_state([seed, 0])
    }

    /// A copy of the generator that this thread draws from.
    pub fn current() -> Self {
        Self(CURRENT.get())
    }

    /// Makes this thread draw from here on.
    pub fn make_current(self) {
        CURRENT.set(self.0);
    }

    /// Runs `body` with this as the thread's generator, and advances it by what `body` draws. The
    /// thread's own generator is left as it was. Calls may nest.
    pub fn run<R>(&mut self, body: impl FnOnce() -> R) -> R {
        struct SwapBack<'a>(&'a mut Stream);
        impl Drop for SwapBack<'_> {
            fn drop(&mut self) {
                *self.0 = CURRENT.replace(*self.0);
            }
        }
        self.0 = CURRENT.replace(self.0);
        let _swap_back = SwapBack(&mut self.0);
        body()
    }

    /// All that there is to store: the seed, and the position in its stream.
    pub fn state(&self) -> [u64; 2] {
        [self.0.seed, self.0.drawn]
    }

    /// The generator that had this [`state`](Self::state). Any two numbers are valid.
    pub fn from_state([seed, drawn]: [u64; 2]) -> Self {
        Self(Stream { seed, drawn })
    }
}

/// Draws from this thread's stream. A failure leaves that where it was.
pub(crate) fn draw<T, E>(sample: impl FnOnce(&mut Stream) -> Result<T, E>) -> Result<T, E> {
    let mut stream = CURRENT.get();
    sample(&mut stream).inspect(|_| CURRENT.set(stream))
}

/// One of the unrelated seeds that `seed` stands for.
pub(crate) fn nth_seed(seed: u64, n: u64) -> u64 {
    /// Far more of the stream than one seed takes.
    const SPACING: u64 = 1 << 8;
    Generator::from_state([seed, n.wrapping_mul(SPACING)]).run(draw_seed)
}

pub(crate) fn draw_seed() -> u64 {
    let seed = draw(|stream| stream.integers(&[], 0, i64::MAX)).or_panic();
    seed.read::<i64>(0) as u64
}

/// This process's rank in a distributed job.
#[cfg(feature = "mpi")]
static RANK: std::sync::OnceLock<usize> = std::sync::OnceLock::new();

#[cfg(feature = "mpi")]
pub(crate) fn set_rank(rank: usize) {
    RANK.get_or_init(|| rank);
}

/// Makes this thread go on from `first`, the generator of rank 0. Any other rank of a distributed job
/// gets a stream of its own that depends on nothing else, so one stored state serves any number of them.
#[cfg(any(feature = "io", feature = "mpi"))]
pub(crate) fn follow(first: Generator) {
    #[cfg(feature = "mpi")]
    if let Some(&rank @ 1..) = RANK.get() {
        let [seed, drawn] = first.state();
        return manual_seed(nth_seed(nth_seed(seed, drawn), rank as u64));
    }
    first.make_current();
}
