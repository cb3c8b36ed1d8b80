//! The keys and values that an attention layer has seen so far.

use super::AttentionOptions;
use crate::autograd::enable_grad;
use crate::backend::attention::{fits_f16, write_positions};
use crate::backend::{Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::attention::decoding::attend_to_each;
use crate::ops::attention::scaled_dot_product::check_for_cache;
use crate::{DType, SliceItem::Ellipsis, Tensor, s};
use smallvec::SmallVec;

/// One for each row of a batch, of which a usual one needs no allocation.
type PerRow<T> = SmallVec<[T; 16]>;

/// One attention layer's keys and values `[.., positions, features]`, with room to grow.
///
/// [`attend`](Self::attend) adds new positions and lets their queries see all up to their own, which
/// is what a decoder needs for a prompt, for a part of one and for a single token.
///
/// ```
/// # use railgrad::prelude::*;
/// let mut cache = nn::KvCache::with_capacity(16);
/// for tokens in [5, 1, 1] {
///     let [query, key, value] = [4, 2, 2].map(|heads| Tensor::randn([1, heads, tokens, 32]));
///     let options = nn::AttentionOptions::new().enable_gqa(true);
///     assert_eq!(cache.attend(&query, &key, &value, options).dims(), [1, 4, tokens, 32]);
/// }
/// assert_eq!(cache.len(), 7);
/// ```
///
/// [`append`](Self::append) only adds them, and gives views of all. Either writes only what is new.
/// The earlier positions are copied only when the room is used up, which doubles it, or when a view or
/// a clone of the cache is still alive: those are values, and never change.
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    /// They come with the first call, which tells their shapes and dtypes.
    stores: Option<[Tensor; 2]>,
    len: usize,
    capacity: usize,
    /// Whether the stores hold, or will hold, `f16` in place of `f32`.
    is_half: bool,
    /// The first position whose gradient is recorded.
    first_tracked: Option<usize>,
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty cache that makes room for so many `positions` when it is first used.
    pub fn with_capacity(positions: usize) -> Self {
        Self { capacity: positions, ..Self::default() }
    }

    /// Whether keys and values of `f32` are held as `f16`, which halves their memory and the time to
    /// read them. Attention still computes in `f32`.
    ///
    /// The cache goes over to `f32` for good when it is given what `f16` would spoil: keys or values
    /// whose largest magnitude is above 65,504 or below 2⁻¹⁴ but not 0, or that need a gradient.
    ///
    /// # Panics
    /// If the cache has been used.
    #[must_use]
    #[track_caller]
    pub fn half(self, half: bool) -> Self {
        assert!(self.stores.is_none(), "KvCache::half: the cache has been used already");
        Self { is_half: half, ..self }
    }

    /// Whether it still rounds to `f16`; see [`half`](Self::half).
    pub fn is_half(&self) -> bool {
        self.is_half
    }

    /// The number of positions that it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds no position.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of positions that it can hold before it has to move them.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Forgets all but the first `len` positions, and keeps the room. The others get no gradient through it.
    pub fn truncate(&mut self, len: usize) {
        if len >= self.len {
            return;
        }
        self.len = len;
        let keeps_none_tracked = self.first_tracked.take_if(|first| len <= *first).is_some();
        for store in self.stores.iter_mut().flatten().filter(|store| store.requires_grad()) {
            match keeps_none_tracked {
                true => *store = store.detach(),
                false => enable_grad(|| store.slice_assign(s![Ellipsis, len.., ..], 0)),
            }
        }
    }

    /// Adds positions at the end, and gives all keys and all values. Gradients flow through it. A
    /// [`half`](Self::half) cache gives copies in `f32`, which [`attend`](Self::attend) mostly spares for one token.
    ///
    /// # Panics
    /// If `keys` and `values` have different numbers of positions, or differ from those of the first
    /// call in their dtype or in another dim. The cache then holds what it held.
    #[track_caller]
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> (Tensor, Tensor) {
        self.check([keys, values]).or_panic_in("KvCache::append");
        let all = self.push([keys, values]).or_panic_in("KvCache::append");
        if self.is_half { all.map(|x| x.to_dtype(DType::F32)) } else { all }.into()
    }

    /// [Appends](Self::append) `key` and `value`, and gives the
    /// [attention](Tensor::scaled_dot_product_attention_with) of `query` to all that the cache then
    /// holds. The queries belong to the last of the new positions, and each sees those up to its own.
    ///
    /// # Panics
    /// As those two do, and if there are more queries than new positions, or the options have a mask.
    #[track_caller]
    pub fn attend(
        &mut self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Tensor {
        attend(&mut [self], [query, key, value], options).or_panic_in("KvCache::attend")
    }

    /// As [`attend`](Self::attend), where each row of `[rows, heads, positions, features]` has one of
    /// the `caches`, and so a length of its own. The threads share the work of all rows. A lone cache
    /// takes all rows.
    #[track_caller]
    pub fn attend_each<'a>(
        caches: impl IntoIterator<Item = &'a mut KvCache>,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Tensor {
        attend(&mut PerRow::from_iter(caches), [query, key, value], options)
            .or_panic_in("KvCache::attend_each")
    }

    /// Checks that the `new` keys and values can follow those that it holds.
    fn check(&self, new @ [keys, values]: [&Tensor; 2]) -> Result<()> {
        let [count, other] = new.map(|x| x.dims().iter().rev().nth(1));
        ensure!(
            count.is_some() && count == other,
            Shape,
            "keys {} and values {} need the same number of positions, in dim -2",
            keys.shape(),
            values.shape()
        );
        for (store, x) in self.stores.iter().flatten().zip(new) {
            let own = if self.is_half { DType::F32 } else { store.dtype() };
            let given = x.dtype();
            ensure!(own == given, DType, "cannot append {given} to {own}");
            let held = shape::replaced(store.dims(), store.rank() - 2, self.len);
            let fits = shape::replaced(x.dims(), x.rank() - 2, self.len) == held;
            ensure!(fits, Shape, "cannot append shape {} to {held:?}", x.shape());
        }
        Ok(())
    }

    /// Adds `new` positions that have been checked, and gives views of all as they are held.
    #[track_caller]
    fn push(&mut self, new: [&Tensor; 2]) -> Result<[Tensor; 2]> {
        let start = self.len;
        let end = start.saturating_add(new[0].dim_size(-2));
        let is_half = self.is_half && survives_f16(new[0])? && survives_f16(new[1])?;
        if self.stores.is_none() || end > self.capacity || is_half != self.is_half {
            let doubled = end.max(self.capacity.saturating_mul(2));
            self.reserve(if end > self.capacity { doubled } else { self.capacity }, new, is_half)?;
        }
        if new.iter().any(|x| x.is_recorded()) {
            self.first_tracked.get_or_insert(start);
        }
        let stores = self.stores.as_mut().expect("reserved above");
        for (store, x) in stores.iter_mut().zip(new) {
            let is_recorded = x.is_recorded() || store.is_recorded();
            if is_recorded || !write_positions(store.array_mut(), start, x.array()) {
                store.try_slice_assign(s![Ellipsis, start..end, ..], x)?;
            }
        }
        self.len = end;
        Ok([stores[0].narrow(-2, 0, end), stores[1].narrow(-2, 0, end)])
    }

    /// Moves to stores of that `capacity`, for tensors `like` those.
    #[track_caller]
    fn reserve(&mut self, capacity: usize, like: [&Tensor; 2], is_half: bool) -> Result<()> {
        let [keys, values] = like.map(|x| {
            Tensor::try_zeros_with(
                &shape::replaced(x.dims(), x.rank() - 2, capacity)[..],
                if is_half { DType::F16 } else { x.dtype() },
            )
        });
        let mut stores = [keys?, values?];
        for (store, old) in stores.iter_mut().zip(self.stores.iter().flatten()) {
            // What is held keeps its gradient, also if the new positions come under `no_grad`.
            let held = s![Ellipsis, ..self.len, ..];
            enable_grad(|| store.try_slice_assign(held, old.narrow(-2, 0, self.len)))?;
        }
        *self = Self { stores: Some(stores), capacity, is_half, ..*self };
        Ok(())
    }
}

/// Whether a half cache can take `x`. A gradient through `f16` could overflow or vanish unseen.
fn survives_f16(x: &Tensor) -> Result<bool> {
    Ok(x.dtype() == DType::F32 && !x.is_recorded() && fits_f16(x.array())?)
}

/// No cache changes unless all take their rows.
#[track_caller]
fn attend(
    caches: &mut [&mut KvCache],
    inputs @ [q, k, v]: [&Tensor; 3],
    options: AttentionOptions,
) -> Result<Tensor> {
    let options = options.causal(false).causal_lower_right(true);
    check_for_cache(inputs, &options)?;
    if let [cache] = caches {
        cache.check([k, v])?;
        return attend_to_each(q, &[cache.push([k, v])?.each_ref()], &options);
    }
    let count = caches.len();
    for x in inputs {
        let fits = count > 0 && matches!(x.dims(), &[rows, _, _, _] if rows == count);
        ensure!(fits, Shape, "{count} caches need four dims and a row each, but got {}", x.shape());
    }
    let rows = PerRow::from_iter((0..count).map(|nth| [k, v].map(|x| x.narrow(0, nth, 1))));
    caches.iter().zip(&rows).try_for_each(|(cache, row)| cache.check(row.each_ref()))?;
    let mut pasts = PerRow::new();
    for (cache, row) in caches.iter_mut().zip(rows) {
        pasts.push(cache.push(row.each_ref())?);
    }
    attend_to_each(q, &PerRow::from_iter(pasts.iter().map(|past| past.each_ref())), &options)
}
