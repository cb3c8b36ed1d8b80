//! ResNet (He and others, 2015) and its wide, grouped and deep-stemmed kin, from timm or transformers.

mod backbone;
mod family;
mod folded;
mod plan;
mod unit;

use crate::networks::classes::{OwnHead, relabel};
use crate::pretrained::config::Config;
use crate::pretrained::files::Files;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use backbone::Backbone;
use family::Family;
use folded::Cache;
use plan::Plan;
use railgrad::Result;
use railgrad::autograd::is_grad_enabled;
use railgrad::nn::{Param, Share, Visitor};
use railgrad::prelude::*;
use std::path::Path;
use std::sync::Arc;
use unit::Unit;

/// A residual network. As a [`Layer`], it maps images `[batch, channels, rows, columns]` to logits
/// `[batch, classes]`.
///
/// While it evaluates with no gradient to record, under [`no_grad`] or with all but its head frozen,
/// it runs on [prepacked](nn::PackedConv2d) convolutions with the batch norms folded in. The first
/// such call makes those, and so does the first after any change of a weight or a buffer. They take
/// up to eight times the memory of the weights, depending on the images that they have met, until
/// training leaves them behind. With a forward hook on a convolution or a batch norm, it runs its own layers.
#[derive(Debug)]
pub struct ResNet {
    backbone: Backbone<Unit>,
    /// Shared by all handles to the backbone's cells.
    folded: Arc<Cache>,
    /// The last layer. Replace it to learn other classes.
    pub head: nn::Linear,
    pub(crate) own_head: OwnHead,
    family: Family,
    mode: nn::Mode,
    origin: Origin,
}

impl ResNet {
    /// The model in a folder, or of a name such as `timm/resnet18.a1_in1k` or `microsoft/resnet-50`;
    /// see [Loading](crate#loading). Its convolutions are widened to `f32`.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| Self::load(source, source.config("config.json")?))
    }

    pub(crate) fn load(source: &Source, config: Config) -> Result<Self> {
        let published = config.to_object();
        let plan = Plan::new(config)?;
        let family = plan.family;
        let mut weights = Weights::load(source)?;
        let backbone = plan.load(&mut weights)?;
        let head = weights.linear(family.head(), [plan.features(), plan.classes], true)?;
        weights.finish()?;
        let files = match family {
            Family::Timm => Files::default(),
            Family::Transformers => Files::of_images(source),
        };
        let own_head = OwnHead::new(&head);
        let origin = Origin::new(published, files);
        let folded = Arc::default();
        let mut model =
            Self { backbone, folded, head, own_head, family, mode: nn::Mode::new(), origin };
        model.eval();
        Ok(model)
    }

    /// Writes a folder that loads again, here and in timm or transformers, whichever it came from; see
    /// [Saving](crate#saving). A replaced head is saved with its own number of classes, and no labels.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut config = self.origin.config();
        let mut weights = self.state_dict();
        let head = self.head.weight.get();
        let classes = head.dim_size(0);
        if !self.own_head.is(&self.head) {
            relabel(&mut config, classes);
        }
        if matches!(self.family, Family::Transformers) {
            config.insert("architectures".into(), ["ResNetForImageClassification"].into());
        }
        // Python's heads always have a bias.
        let bias = weights.entry(format!("{}.bias", self.family.head()));
        bias.or_insert_with(|| Tensor::zeros_with([classes], head.dtype()));
        self.origin.save(folder.as_ref(), &weights, config)
    }

    /// Visits it as if that were its `head`.
    pub(crate) fn visit_with(&self, head: &nn::Linear, visitor: &mut Visitor<'_>) {
        for Unit { names, conv, norm, .. } in self.backbone.units() {
            visitor.child(&names.conv, conv);
            visitor.child(&names.norm, norm);
        }
        visitor.child(self.family.head(), head);
        visitor.child("mode", &self.mode);
    }

    /// The channels of the images that it takes.
    pub(crate) fn channels(&self) -> usize {
        self.backbone.stem[0].conv.weight.get().dim_size(1)
    }

    /// What the head is given, `[batch, features]`, for images `[batch, channels, rows, columns]`.
    #[track_caller]
    pub fn features(&self, images: &Tensor) -> Tensor {
        let mut parameters = self.backbone.units().flat_map(Unit::parameters);
        let is_recorded =
            is_grad_enabled() && (images.requires_grad() || parameters.any(Param::requires_grad));
        if !(self.mode.is_training() || is_recorded || self.is_hooked()) {
            return self.inferred_features(images);
        }
        check_rank(images);
        self.folded.drop_if_stale(&self.backbone);
        self.backbone.features(images)
    }

    /// [`features`](Self::features) as in evaluation mode, with no gradient for the weights.
    #[track_caller]
    pub(crate) fn inferred_features(&self, images: &Tensor) -> Tensor {
        check_rank(images);
        if self.is_hooked() {
            return no_grad(|| self.backbone.map(Unit::evaluating).features(images));
        }
        self.folded.get(&self.backbone).features(images)
    }

    /// Whether a hook waits for the output of a layer that folding would bypass.
    fn is_hooked(&self) -> bool {
        self.backbone
            .units()
            .any(|unit| unit.conv.has_forward_hooks() || unit.norm.has_forward_hooks())
    }
}

#[track_caller]
fn check_rank(images: &Tensor) {
    assert!(
        images.rank() == 4,
        "ResNet: needs images [batch, channels, rows, columns], but got shape {}",
        images.shape()
    );
}

impl Module for ResNet {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.visit_with(&self.head, visitor);
    }
}

impl Share for ResNet {
    fn share_fields(&self) -> Self {
        let backbone = self.backbone.map(Unit::share);
        // A deep copy has cells of its own.
        let is_shared = backbone.stem[0].conv.weight.is_tied_to(&self.backbone.stem[0].conv.weight);
        Self {
            backbone,
            folded: if is_shared { self.folded.clone() } else { Arc::default() },
            head: self.head.share(),
            own_head: self.own_head.clone(),
            family: self.family,
            mode: self.mode.clone(),
            origin: self.origin.clone(),
        }
    }
}

impl Layer for ResNet {
    #[track_caller]
    fn forward(&self, images: &Tensor) -> Tensor {
        self.head.forward(&self.features(images))
    }
}
