//! Sources of random numbers, and the one that each thread draws from.

use crate::backend::random::Stream;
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
