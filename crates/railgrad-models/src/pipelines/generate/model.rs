//! What generation needs of a network.

use crate::failure::error;
use crate::networks::transformer::token_losses;
use railgrad::Result;
use railgrad::nn::{KvCache, Visitor};
use railgrad::prelude::*;
use std::path::Path;
use std::sync::Arc;

/// A network that predicts the next token. As a [`Layer`], it maps ids `[batch, tokens]` to logits
/// `[batch, tokens, vocabulary]`, in which padding on the right changes no earlier token's.
pub trait LanguageModel: Layer + Send + Sync {
    /// The number of ids.
    fn vocabulary(&self) -> usize;

    /// The most tokens that it takes.
    fn context(&self) -> usize;

    /// The number of its attention layers, each of which needs a cache.
    fn layers(&self) -> usize;

    /// The logits `[batch, vocabulary]` of the token after ids `[batch, tokens]`, which follow those
    /// that the `caches` have seen, and are added to them. This crate's networks drop nothing out
    /// here, in either mode.
    ///
    /// # Panics
    /// If there is not one cache for each layer, or no id, or the tokens do not fit the context.
    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Tensor;

    /// The same, where each row of `ids` has `caches` of its own, and so may be at another position.
    /// Unless this is implemented, the rows go through [`next_logits`](Self::next_logits) one by one.
    fn next_logits_of_each(&self, ids: &Tensor, caches: &mut [&mut [KvCache]]) -> Tensor {
        let sets = caches.len();
        assert!(ids.dim_size(0) == sets, "next_logits_of_each: each row needs its own caches");
        let rows = ids.split(1, 0).into_iter().zip(caches);
        Tensor::cat(&Vec::from_iter(rows.map(|(ids, caches)| self.next_logits(&ids, caches))), 0)
    }

    /// The cross-entropy `[batch, tokens - 1]` of each of the ids `[batch, tokens]` but the first, given
    /// those before it. Under `no_grad`, this crate's networks hold the logits of a few tokens at a time.
    ///
    /// # Panics
    /// If there is no id, one is out of range, or the tokens do not fit the context.
    #[doc(alias("perplexity"))]
    #[track_caller]
    fn losses(&self, ids: &Tensor) -> Tensor {
        token_losses(ids, &self.forward(ids), &Tensor::clone)
    }

    /// Writes the network and its config to a folder, for
    /// [`TextGenerator::save_pretrained`](crate::TextGenerator::save_pretrained).
    ///
    /// # Errors
    /// Always, unless it is implemented.
    fn save_pretrained(&self, _folder: &Path) -> Result<()> {
        Err(error!(Unsupported, "this `LanguageModel` does not implement `save_pretrained`"))
    }

    /// Another handle on the same weights, for a stream to keep.
    /// [`TextGenerator::new`](crate::TextGenerator::new) provides it for a model that has none.
    #[doc(hidden)]
    fn handle(&self) -> Option<Box<dyn LanguageModel>> {
        None
    }
}

/// Gives handles on a model that has none of its own.
pub(super) struct Shared(pub Arc<dyn LanguageModel>);

impl Module for Shared {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
    }
}

impl Layer for Shared {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        self.0.forward(ids)
    }
}

impl LanguageModel for Shared {
    fn vocabulary(&self) -> usize {
        self.0.vocabulary()
    }

    fn context(&self) -> usize {
        self.0.context()
    }

    fn layers(&self) -> usize {
        self.0.layers()
    }

    #[track_caller]
    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Tensor {
        self.0.next_logits(ids, caches)
    }

    #[track_caller]
    fn next_logits_of_each(&self, ids: &Tensor, caches: &mut [&mut [KvCache]]) -> Tensor {
        self.0.next_logits_of_each(ids, caches)
    }

    #[track_caller]
    fn losses(&self, ids: &Tensor) -> Tensor {
        self.0.losses(ids)
    }

    fn save_pretrained(&self, folder: &Path) -> Result<()> {
        self.0.save_pretrained(folder)
    }

    fn handle(&self) -> Option<Box<dyn LanguageModel>> {
        Some(Box::new(Self(self.0.clone())))
    }
}
