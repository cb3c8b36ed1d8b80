//! The likeliest classes of an image.

use crate::media::image::Preparation;
use crate::pipelines::labels::{Labels, with_imagenet_names};
use crate::pretrained::job::Job;
use crate::pretrained::source::Source;
use crate::{ClassifierNetwork, ImageNetwork};
use railgrad::Result;
use railgrad::prelude::*;
use std::path::Path;

/// A [`ResNet`](crate::ResNet) or a [`Vit`](crate::Vit) with the way that its images are prepared. It
/// is a [`Module`] with the network's weights.
#[derive(Debug, Module)]
pub struct ImageClassifier {
    /// The network.
    #[module(flatten)]
    pub model: ClassifierNetwork,
    #[module(skip)]
    preparation: Preparation,
    #[module(skip)]
    labels: Labels,
    /// Whether an image may be of several classes at once.
    #[module(skip)]
    is_multi_label: bool,
}

/// A class, and how likely it is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// Its place among the logits.
    pub class: usize,
    /// Its name, if the model has names and the head has not been replaced.
    pub label: Option<String>,
    /// The softmax of the logits, or the sigmoid of its own where the model is multi-label or has one logit.
    pub probability: f32,
}

impl ImageClassifier {
    /// The model in a folder, or of a name such as `timm/resnet18.a1_in1k`; see [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            let config = source.config("config.json")?;
            ImageNetwork::check(&config, "classify images")?;
            Job::ClassifyImages.check(&config)?;
            let preparation = Preparation::load(source, config.clone())?;
            let config = with_imagenet_names(source, config)?;
            let labels = Labels::new(&config);
            let problems =
                [("single_label_classification", false), ("multi_label_classification", true)];
            let is_multi_label = config.clone().choice("problem_type", problems[0].0, &problems)?;
            let model = ClassifierNetwork::new(ImageNetwork::load(source, config)?)?;
            Ok(Self { model, preparation, labels, is_multi_label })
        })
    }

    /// Writes the network and the way that its images are prepared; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(folder)
    }

    /// A JPEG or PNG file as the model takes it, `[3, rows, columns]`: upright, in RGB without alpha,
    /// and resized, cropped and normalised as the config says.
    ///
    /// # Errors
    /// If the file cannot be read, is of another format or damaged, or has over 2²⁸ pixels.
    pub fn prepare(&self, path: impl AsRef<Path>) -> Result<Tensor> {
        self.preparation.of_file(path.as_ref())
    }

    /// As [`prepare`](Self::prepare), for the bytes of such a file.
    pub fn prepare_bytes(&self, bytes: &[u8]) -> Result<Tensor> {
        self.preparation.of_bytes(bytes)
    }

    /// The `count` likeliest classes of a [prepared](Self::prepare) image, the likeliest first. It is
    /// evaluated in either mode, so nothing drops out, and batch norms keep their running statistics.
    ///
    /// # Panics
    /// If the image is not `[3, rows, columns]`.
    #[track_caller]
    pub fn classify(&self, image: &Tensor, count: usize) -> Vec<Prediction> {
        let _untracked = railgrad::autograd::NoGradTrack::new();
        let logits = self.model.inferred_logits(&image.unsqueeze(0)).flatten();
        let is_labelled = self.model.has_its_own_head();
        let are_independent = (self.is_multi_label && is_labelled) || logits.numel() == 1;
        let probabilities = if are_independent { logits.sigmoid() } else { logits.softmax(0) };
        let (probabilities, classes) = probabilities.topk(count.min(logits.numel()));
        let prediction = |(class, probability): (i64, f32)| {
            let label = self.labels.get(class as usize).filter(|_| is_labelled);
            Prediction { class: class as usize, label: label.map(String::from), probability }
        };
        classes.to_vec().into_iter().zip(probabilities.to_vec()).map(prediction).collect()
    }
}
