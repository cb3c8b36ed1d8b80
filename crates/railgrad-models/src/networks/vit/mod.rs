//! The vision transformer (Dosovitskiy and others, 2020), and DINOv2 (Oquab and others, 2023), which
//! adds LayerScale, SwiGLU and registers to it. From transformers or timm.

mod backbone;
mod load;
mod plan;
mod variant;

use crate::networks::classes::{OwnHead, relabel};
use crate::pretrained::config::Config;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use backbone::Backbone;
use plan::Plan;
use railgrad::Result;
use railgrad::nn::{Share, Visitor};
use railgrad::prelude::*;
use std::path::Path;
use variant::Variant;

/// A ViT or a DINOv2. As a [`Layer`], it maps images `[batch, channels, rows, columns]` to logits
/// `[batch, classes]`, or without a head to their [`features`](Self::features).
///
/// Images may have any size: the learned positions are interpolated to their grid of patches.
#[derive(Debug)]
#[doc(alias = "Dinov2")]
pub struct Vit {
    backbone: Backbone,
    /// The last layer, if it is a classifier. Set it to learn other classes.
    pub head: Option<nn::Linear>,
    pub(crate) own_head: Option<OwnHead>,
    variant: Variant,
    mode: nn::Mode,
    origin: Origin,
}

impl Vit {
    /// The model in a folder, or of a name such as `google/vit-base-patch16-224` or
    /// `facebook/dinov2-small`; see [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| Self::load(source, source.config("config.json")?))
    }

    pub(crate) fn load(source: &Source, config: Config) -> Result<Self> {
        let published = config.to_object();
        let mut model = Plan::new(config)?.load(source, published)?;
        model.eval();
        Ok(model)
    }

    /// Writes a folder that loads again, here and in timm or transformers, whichever it came from; see
    /// [Saving](crate#saving). A new head is saved with its own number of classes, and no labels.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut config = self.origin.config();
        let mut weights = self.state_dict();
        let is_timm = self.variant == Variant::Timm;
        if let Some(head) = &self.head {
            let weight = head.weight.get();
            if !self.own_head.as_ref().is_some_and(|own| own.is(head)) {
                relabel(&mut config, weight.dim_size(0));
            }
            // Python's heads always have a bias.
            let bias = weights.entry(format!("{}.bias", self.variant.names().head));
            bias.or_insert_with(|| Tensor::zeros_with([weight.dim_size(0)], weight.dtype()));
        } else if is_timm {
            relabel(&mut config, 0);
        }
        if !is_timm {
            let architecture = self.variant.architecture(self.head.is_some());
            config.insert("architectures".into(), [architecture].into());
        }
        self.origin.save(folder.as_ref(), &weights, config)
    }

    /// The size of a token's state.
    pub fn width(&self) -> usize {
        self.backbone.class_token.get().dim_size(2)
    }

    /// The channels of the images that it takes.
    pub(crate) fn channels(&self) -> usize {
        self.backbone.patches.weight.get().dim_size(1)
    }

    /// The states `[batch, tokens, width]` for images `[batch, channels, rows, columns]`: the class
    /// token's, the registers' if there are any, and the patches' row by row.
    ///
    /// # Panics
    /// If the images have other channels, or are smaller than a patch.
    #[track_caller]
    pub fn hidden_states(&self, images: &Tensor) -> Tensor {
        self.backbone.states(images, self.mode.is_training())
    }

    /// transformers' `pooler_output`, `[batch, width]`: the class token's state, through the pooler
    /// if the checkpoint has one.
    #[track_caller]
    pub fn pooled(&self, images: &Tensor) -> Tensor {
        self.pooled_in_mode(images, self.mode.is_training())
    }

    /// What a head is given: the class token's state, `[batch, width]`. transformers' DINOv2 has the
    /// mean of the patches' states after it, and so twice the width.
    #[track_caller]
    pub fn features(&self, images: &Tensor) -> Tensor {
        self.features_in_mode(images, self.mode.is_training())
    }

    #[track_caller]
    pub(crate) fn pooled_in_mode(&self, images: &Tensor, is_training: bool) -> Tensor {
        let class = self.backbone.states(images, is_training).slice(s![.., 0]).contiguous();
        match &self.backbone.pooler {
            Some(pooler) => self.backbone.pooler_activation.after(pooler, &class),
            None => class,
        }
    }

    #[track_caller]
    pub(crate) fn features_in_mode(&self, images: &Tensor, is_training: bool) -> Tensor {
        let states = self.backbone.states(images, is_training);
        let class = states.slice(s![.., 0]).contiguous();
        if !self.variant.pools_patches() {
            return class;
        }
        let patches = states.slice(s![.., self.backbone.leading_tokens()..]);
        Tensor::cat(&[class, patches.mean_dims(1, false)], 1)
    }

    /// Visits it as if that were its `head`. Under a head, transformers gives the rest a prefix.
    pub(crate) fn visit_with(&self, head: Option<&nn::Linear>, visitor: &mut Visitor<'_>) {
        match head.and(self.variant.model_type()) {
            Some(prefix) => visitor.child(prefix, &self.backbone),
            None => self.backbone.visit(visitor),
        }
        if let Some(head) = head {
            visitor.child(self.variant.names().head, head);
        }
        visitor.child("mode", &self.mode);
    }
}

impl Module for Vit {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.visit_with(self.head.as_ref(), visitor);
    }
}

impl Share for Vit {
    fn share_fields(&self) -> Self {
        Self {
            backbone: self.backbone.share_fields(),
            head: self.head.share_fields(),
            own_head: self.own_head.clone(),
            variant: self.variant,
            mode: self.mode.clone(),
            origin: self.origin.clone(),
        }
    }
}

impl Layer for Vit {
    #[track_caller]
    fn forward(&self, images: &Tensor) -> Tensor {
        let features = self.features(images);
        match &self.head {
            Some(head) => head.forward(&features),
            None => features,
        }
    }
}
