//! The twiddle factors and the algorithm for one length, and a bounded LRU cache of such plans.

use super::real::Twiddles;
use super::{Direction, Form, Precision, Transform};
use crate::simd::{SimdLevel, simd_level};
use crate::{ensure, error::Result};
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftPlanner, FftPlannerScalar};
use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex, MutexGuard};

/// The most plans that are kept. More serve programs with many lengths, and lengthen the search.
const MOST_PLANS: usize = 64;

/// The most points that the kept plans may add up to. A longer plan is made for each call.
const MOST_POINTS: usize = 1 << 22;

/// All that a plan depends on.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    precision: TypeId,
    len: usize,
    is_halved: bool,
    direction: FftDirection,
    has_vectors: bool,
}

type Entry = (Key, Arc<dyn Any + Send + Sync>);

/// From the least to the most recently used.
static CACHE: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

fn cache() -> MutexGuard<'static, Vec<Entry>> {
    CACHE.lock().expect("nothing panics under this lock")
}

/// What all lines of one [`Transform`] share.
pub(super) struct Plan<T> {
    /// For real lines it runs forward from them and backward to them, whatever their direction.
    pub fft: Arc<dyn Fft<T>>,
    /// Present for real lines of an even length, whose `fft` has half the points.
    pub twiddles: Option<Twiddles<T>>,
}

impl<T: Precision> Plan<T> {
    pub fn of(transform: Transform) -> Result<Arc<Self>> {
        let Transform { form, direction, len, .. } = transform;
        let key = Key {
            precision: TypeId::of::<T>(),
            len,
            is_halved: form != Form::Complex && len.is_multiple_of(2),
            direction: match (form, direction) {
                (Form::FromReal, _) | (Form::Complex, Direction::Forward) => FftDirection::Forward,
                (Form::ToReal, _) | (Form::Complex, Direction::Inverse) => FftDirection::Inverse,
            },
            has_vectors: !matches!(simd_level(), SimdLevel::Scalar | SimdLevel::Sse2),
        };
        if let Some(plan) = find(key) {
            return Ok(plan.downcast().expect("the key names the precision"));
        }
        let plan = Arc::new(Self::new(key)?);
        keep(key, plan.clone());
        Ok(plan)
    }

    fn new(Key { len, is_halved, direction, has_vectors, .. }: Key) -> Result<Self> {
        let points = if is_halved { len / 2 } else { len };
        // `rustfft` aborts if it runs out of memory, so this asks first.
        let mut trial = Vec::<Complex<T>>::new();
        let has_room = trial.try_reserve_exact(planning_room(points)).is_ok();
        ensure!(has_room, Memory, "cannot allocate the plan for a transform of {len} points");
        drop(std::hint::black_box(trial));

        // A planner keeps all that it has ever planned, so each is used once.
        let fft = match has_vectors {
            true => FftPlanner::new().plan_fft(points, direction),
            false => FftPlannerScalar::new().plan_fft(points, direction),
        };
        Ok(Self { fft, twiddles: is_halved.then(|| Twiddles::new(len, direction)) })
    }
}

/// A bound on the complex numbers that planning holds. Large prime factors may take Bluestein's
/// algorithm, with several tables of up to four times the length.
fn planning_room(points: usize) -> usize {
    let mut rest = points;
    for radix in [2, 3, 5, 7, 11] {
        while rest.is_multiple_of(radix) {
            rest /= radix;
        }
    }
    points.saturating_mul(if rest == 1 { 3 } else { 16 })
}

fn find(key: Key) -> Option<Arc<dyn Any + Send + Sync>> {
    let mut cache = cache();
    let at = cache.iter().rposition(|(kept, _)| *kept == key)?;
    cache[at..].rotate_left(1);
    cache.last().map(|(_, plan)| plan.clone())
}

fn keep(key: Key, plan: Arc<dyn Any + Send + Sync>) {
    if key.len > MOST_POINTS {
        return;
    }
    let mut cache = cache();
    // Another thread may have made the same plan meanwhile.
    cache.retain(|(kept, _)| *kept != key);
    cache.push((key, plan));
    while cache.len() > MOST_PLANS || points_of(&cache) > MOST_POINTS {
        cache.remove(0);
    }
}

fn points_of(entries: &[Entry]) -> usize {
    entries.iter().map(|(key, _)| key.len).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ever_changing_lengths_do_not_fill_the_cache() {
        // No transform has this precision, so none finds these stand-ins.
        let key = |len| Key {
            precision: TypeId::of::<()>(),
            len,
            is_halved: false,
            direction: FftDirection::Forward,
            has_vectors: false,
        };
        for len in (1..200).chain((1..9).map(|step| step * MOST_POINTS / 7)) {
            let plan = Arc::new(());
            keep(key(len), plan.clone());
            assert!(len <= MOST_POINTS || Arc::strong_count(&plan) == 1);
            let cache = cache();
            assert!(cache.len() <= MOST_PLANS && points_of(&cache) <= MOST_POINTS);
        }
        assert!(find(key(1)).is_none());
    }
}
