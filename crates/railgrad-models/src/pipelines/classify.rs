//! The likeliest classes of an image.

use crate::ResNet;
use crate::failure::{ensure, in_file};
use crate::media::image::Preparation;
use crate::pretrained::config::Config;
use crate::pretrained::source::Source;
use railgrad::Result;
use railgrad::prelude::*;
use serde_json::Value;
use std::fs::File;
use std::io::{BufReader, Cursor};
use std::path::Path;

/// A [`ResNet`] with the way that its images are prepared. It is a [`Module`] with the network's weights.
#[derive(Debug, Module)]
pub struct ImageClassifier {
    /// The network.
    #[module(flatten)]
    pub model: ResNet,
    #[module(skip)]
    preparation: Preparation,
    /// A list, or an object with the classes as its keys.
    #[module(skip)]
    labels: Value,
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
    /// Its name, if the config has one and the head has not been replaced. Those of timm's ImageNet models do not.
    pub label: Option<String>,
    /// The softmax of the logits, or the sigmoid of its own where the model is multi-label or has one logit.
    pub probability: f32,
}

fn settings(source: &Source, mut config: Config) -> Result<(Preparation, Value)> {
    if config.has("architecture") {
        config.check(config.has("pretrained_cfg"), "`pretrained_cfg` is missing")?;
        let mut pretrained = config.section_or_empty("pretrained_cfg")?;
        let labels = config.get("label_names", pretrained.get("label_names", Value::Null)?)?;
        return Ok((Preparation::of_timm(pretrained)?, labels));
    }
    config.family(&["resnet"], "classify images")?;
    let preparation = Preparation::of_transformers(source.config("preprocessor_config.json")?)?;
    Ok((preparation, config.get("id2label", Value::Null)?))
}

impl ImageClassifier {
    /// The model in a folder, or of a name such as `timm/resnet18.a1_in1k`; see [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            let config = source.config("config.json")?;
            let (preparation, labels) = settings(source, config.clone())?;
            let problems =
                [("single_label_classification", false), ("multi_label_classification", true)];
            let is_multi_label = config.clone().choice("problem_type", problems[0].0, &problems)?;
            let model = ResNet::load(source, config)?;
            let channels = model.channels();
            ensure!(
                channels == 3,
                Unsupported,
                "preparing images of {channels} channels is not implemented"
            );
            Ok(Self { model, preparation, labels, is_multi_label })
        })
    }

    /// Writes the network and the way that its images are prepared; see [`ResNet::save_pretrained`].
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(folder)
    }

    /// A JPEG or PNG file as the model takes it, `[3, rows, columns]`: upright, in RGB without alpha,
    /// and resized, cropped and normalised as the config says.
    ///
    /// # Errors
    /// If the file cannot be read, is of another format or damaged, or has over 2²⁸ pixels.
    pub fn prepare(&self, path: impl AsRef<Path>) -> Result<Tensor> {
        let path = path.as_ref();
        let image = File::open(path).map_err(in_file(path)).and_then(|file| {
            self.preparation
                .apply(BufReader::new(file))
                .map_err(|error| error.context(path.display()))
        });
        image.map_err(|error| error.context("cannot read the image"))
    }

    /// As [`prepare`](Self::prepare), for the bytes of such a file.
    pub fn prepare_bytes(&self, bytes: &[u8]) -> Result<Tensor> {
        self.preparation
            .apply(Cursor::new(bytes))
            .map_err(|error| error.context("cannot read the image"))
    }

    /// The `count` likeliest classes of a [prepared](Self::prepare) image, the likeliest first. It is
    /// evaluated in either mode, so the batch norms use their running statistics and keep them.
    ///
    /// # Panics
    /// If the image is not `[3, rows, columns]`.
    #[track_caller]
    pub fn classify(&self, image: &Tensor, count: usize) -> Vec<Prediction> {
        let _untracked = railgrad::autograd::NoGradTrack::new();
        let features = self.model.inferred_features(&image.unsqueeze(0));
        let logits = self.model.head.forward(&features).flatten();
        let is_labelled = self.model.has_its_own_head();
        let are_independent = (self.is_multi_label && is_labelled) || logits.numel() == 1;
        let probabilities = if are_independent { logits.sigmoid() } else { logits.softmax(0) };
        let (probabilities, classes) = probabilities.topk(count.min(logits.numel()));
        let prediction = |(class, probability): (i64, f32)| {
            let label = self.labels.get(class as usize).or(self.labels.get(class.to_string()));
            let label = label.and_then(Value::as_str).filter(|_| is_labelled);
            Prediction { class: class as usize, label: label.map(String::from), probability }
        };
        classes.to_vec().into_iter().zip(probabilities.to_vec()).map(prediction).collect()
    }
}
