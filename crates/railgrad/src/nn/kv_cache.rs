//! The keys and values that an attention layer has seen so far.

use crate::backend::{Result, ensure, shape};
use crate::failure::Outcome;
use crate::{SliceItem::Ellipsis, Tensor, s};

/// One attention layer's keys and values `[.., positions, features]`, with room to grow.
///
/// [`append`](Self::append) writes only what is new, and gives views of all. The earlier positions
/// are copied only when the room is used up, which doubles it, or when a view or a clone of the
/// cache is still alive: those are values, and never change.
///
/// ```
/// # use railgrad::prelude::*;
/// let mut cache = nn::KvCache::with_capacity(16);
/// for step in 1..=3 {
///     let [query, key, value] = [(); 3].map(|()| Tensor::randn([1, 4, 1, 8]));
///     let (keys, values) = cache.append(&key, &value);
///     assert_eq!(keys.dims(), [1, 4, step, 8]);
///     let _attended = query.scaled_dot_product_attention(&keys, &values);
/// }
/// ```
///
/// One new query sees all keys, and needs no mask. [`causal`](super::AttentionOptions::causal)
/// counts queries and keys from the first, so it suits only the first call; for `n` queries after
/// `past` positions, the mask is `Tensor::ones_with([n, past + n], DType::Bool).tril(past)`.
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    /// They come with the first call, which tells their shapes and dtypes.
    stores: Option<[Tensor; 2]>,
    len: usize,
    capacity: usize,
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

    /// Forgets all but the first `len` positions, and keeps the room.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Adds positions at the end, and gives all keys and all values. Gradients flow through it.
    ///
    /// # Panics
    /// If `keys` and `values` have different numbers of positions, or differ from those of the first
    /// call in their dtype or in another dim. The cache then holds what it held.
    #[track_caller]
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> (Tensor, Tensor) {
        self.try_append([keys, values]).or_panic_in("KvCache::append").into()
    }

    #[track_caller]
    fn try_append(&mut self, new @ [keys, values]: [&Tensor; 2]) -> Result<[Tensor; 2]> {
        let [count, other] = new.map(|x| x.dims().iter().rev().nth(1));
        ensure!(
            count.is_some() && count == other,
            Shape,
            "keys {} and values {} need the same number of positions, in dim -2",
            keys.shape(),
            values.shape()
        );
        let (start, end) = (self.len, self.len.saturating_add(keys.dim_size(-2)));
        for (store, x) in self.stores.iter().flatten().zip(new) {
            let (own, given) = (store.dtype(), x.dtype());
            ensure!(own == given, DType, "cannot append {given} to {own}");
            let held = shape::replaced(store.dims(), store.rank() - 2, start);
            let fits = shape::replaced(x.dims(), x.rank() - 2, start) == held;
            ensure!(fits, Shape, "cannot append shape {} to {held:?}", x.shape());
        }
        if self.stores.is_none() || end > self.capacity {
            let doubled = end.max(self.capacity.saturating_mul(2));
            self.reserve(if end > self.capacity { doubled } else { self.capacity }, new)?;
        }
        let stores = self.stores.as_mut().expect("reserved above");
        for (store, x) in stores.iter_mut().zip(new) {
            store.try_slice_assign(s![Ellipsis, start..end, ..], x)?;
        }
        self.len = end;
        Ok([stores[0].narrow(-2, 0, end), stores[1].narrow(-2, 0, end)])
    }

    /// Moves to stores of that `capacity`, for tensors `like` those.
    #[track_caller]
    fn reserve(&mut self, capacity: usize, like: [&Tensor; 2]) -> Result<()> {
        let [keys, values] = like.map(|x| {
            Tensor::try_zeros_with(
                &shape::replaced(x.dims(), x.rank() - 2, capacity)[..],
                x.dtype(),
            )
        });
        let mut stores = [keys?, values?];
        for (store, old) in stores.iter_mut().zip(self.stores.iter().flatten()) {
            store.try_slice_assign(s![Ellipsis, ..self.len, ..], old.narrow(-2, 0, self.len))?;
        }
        (self.stores, self.capacity) = (Some(stores), capacity);
        Ok(())
    }
}
