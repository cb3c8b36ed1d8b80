//! A network for images of whichever family a checkpoint turns out to be.

use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::job::{Job, VISION};
use crate::pretrained::source::Source;
use crate::{ResNet, Vit};
use railgrad::Result;
use railgrad::nn::{Share, Visitor};
use railgrad::prelude::*;
use std::path::Path;

/// A network for images. It is a [`Module`] and a [`Layer`] as the one inside is.
#[derive(Debug)]
#[non_exhaustive]
pub enum ImageNetwork {
    /// A residual network.
    ResNet(Box<ResNet>),
    /// A ViT or a DINOv2.
    Vit(Box<Vit>),
}

/// An [`ImageNetwork`] that is sure to have a head. As a [`Layer`], it maps images
/// `[batch, channels, rows, columns]` to logits `[batch, classes]`.
#[derive(Debug)]
pub struct ClassifierNetwork {
    /// The `head` below stands in for this one's own.
    pub(crate) body: ImageNetwork,
    /// The last layer. Replace it to learn other classes.
    pub head: nn::Linear,
}

impl ImageNetwork {
    /// Checks that a `config` is of a family that can do the `task`.
    pub(crate) fn check(config: &Config, task: &str) -> Result<()> {
        if config.has("architecture") { Ok(()) } else { config.family(&VISION, task).map(drop) }
    }

    /// The network of a `config`, which must take RGB images.
    pub(crate) fn load(source: &Source, config: Config) -> Result<Self> {
        let settings = config.to_object();
        let text = |key: &str| settings.get(key).and_then(|name| name.as_str());
        let name = text("architecture").or(text("model_type")).unwrap_or_default();
        let network = match ["deit", "dinov2", "vit"].iter().any(|start| name.starts_with(start)) {
            true => Self::Vit(Box::new(Vit::load(source, config)?)),
            false => Self::ResNet(Box::new(ResNet::load(source, config)?)),
        };
        let channels = match &network {
            Self::ResNet(network) => network.channels(),
            Self::Vit(network) => network.channels(),
        };
        ensure!(
            channels == 3,
            Unsupported,
            "preparing images of {channels} channels is not implemented"
        );
        Ok(network)
    }

    /// As [`ResNet::save_pretrained`] or [`Vit::save_pretrained`].
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        match self {
            Self::ResNet(network) => network.save_pretrained(folder),
            Self::Vit(network) => network.save_pretrained(folder),
        }
    }

    /// One vector for each of the images: [`ResNet::features`] or [`Vit::pooled`].
    #[track_caller]
    pub fn pooled(&self, images: &Tensor) -> Tensor {
        match self {
            Self::ResNet(network) => network.features(images),
            Self::Vit(network) => network.pooled(images),
        }
    }

    /// [`pooled`](Self::pooled) as in evaluation mode.
    #[track_caller]
    pub(crate) fn inferred_pooled(&self, images: &Tensor) -> Tensor {
        match self {
            Self::ResNet(network) => network.inferred_features(images),
            Self::Vit(network) => network.pooled_in_mode(images, false),
        }
    }
}

impl Module for ImageNetwork {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match self {
            Self::ResNet(network) => network.visit(visitor),
            Self::Vit(network) => network.visit(visitor),
        }
    }
}

impl Share for ImageNetwork {
    fn share_fields(&self) -> Self {
        match self {
            Self::ResNet(network) => Self::ResNet(network.share_fields()),
            Self::Vit(network) => Self::Vit(network.share_fields()),
        }
    }
}

impl Layer for ImageNetwork {
    #[track_caller]
    fn forward(&self, images: &Tensor) -> Tensor {
        match self {
            Self::ResNet(network) => network.forward(images),
            Self::Vit(network) => network.forward(images),
        }
    }
}

impl ClassifierNetwork {
    pub(crate) fn new(body: ImageNetwork) -> Result<Self> {
        let head = match &body {
            ImageNetwork::ResNet(network) => Some(network.head.share()),
            ImageNetwork::Vit(network) => network.head.share(),
        };
        let headless = || {
            error!(Unsupported, "it has no head to classify with: {}", Job::EmbedImages.advice())
        };
        Ok(Self { head: head.ok_or_else(headless)?, body })
    }

    /// The network as one of its family, on the same parameters and with the present head.
    pub fn to_network(&self) -> ImageNetwork {
        let mut whole = self.body.share();
        match &mut whole {
            ImageNetwork::ResNet(network) => network.head = self.head.share(),
            ImageNetwork::Vit(network) => network.head = Some(self.head.share()),
        }
        whole
    }

    /// As [`ImageNetwork::save_pretrained`].
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.to_network().save_pretrained(folder)
    }

    /// What the head is given: [`ResNet::features`] or [`Vit::features`].
    #[track_caller]
    pub fn features(&self, images: &Tensor) -> Tensor {
        match &self.body {
            ImageNetwork::ResNet(network) => network.features(images),
            ImageNetwork::Vit(network) => network.features(images),
        }
    }

    /// The logits as in evaluation mode.
    #[track_caller]
    pub(crate) fn inferred_logits(&self, images: &Tensor) -> Tensor {
        self.head.forward(&match &self.body {
            ImageNetwork::ResNet(network) => network.inferred_features(images),
            ImageNetwork::Vit(network) => network.features_in_mode(images, false),
        })
    }

    /// Whether the head is the one that was loaded, tuned or not.
    pub(crate) fn has_its_own_head(&self) -> bool {
        let own = match &self.body {
            ImageNetwork::ResNet(network) => Some(&network.own_head),
            ImageNetwork::Vit(network) => network.own_head.as_ref(),
        };
        own.is_some_and(|own| own.is(&self.head))
    }
}

impl Module for ClassifierNetwork {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match &self.body {
            ImageNetwork::ResNet(network) => network.visit_with(&self.head, visitor),
            ImageNetwork::Vit(network) => network.visit_with(Some(&self.head), visitor),
        }
    }
}

impl Share for ClassifierNetwork {
    fn share_fields(&self) -> Self {
        Self { body: self.body.share_fields(), head: self.head.share_fields() }
    }
}

impl Layer for ClassifierNetwork {
    #[track_caller]
    fn forward(&self, images: &Tensor) -> Tensor {
        self.head.forward(&self.features(images))
    }
}
