//! One vector for each image, such that similar images have near ones.

use crate::ImageNetwork;
use crate::media::image::Preparation;
use crate::pretrained::source::Source;
use railgrad::Result;
use railgrad::autograd::NoGradTrack;
use railgrad::prelude::*;
use std::path::Path;

/// The pixels in a batch: eight images of 224×224. Larger ones take more memory and no less time.
const BATCH_PIXELS: usize = 8 * 224 * 224;

/// A network for images with the way that those are prepared. It is a [`Module`] with the network's
/// weights.
///
/// ```no_run
/// let encoder = railgrad_models::ImageEncoder::from_pretrained("facebook/dinov2-small")?;
/// let embeddings = encoder.embed(&["cat.jpg", "dog.png"])?;
/// println!("{}", embeddings.cosine_similarity(&embeddings.narrow(0, 0, 1), 1));
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct ImageEncoder {
    /// The network. Fine-tune it through [`ImageNetwork::pooled`].
    #[module(flatten)]
    pub model: ImageNetwork,
    #[module(skip)]
    preparation: Preparation,
}

impl ImageEncoder {
    /// The model in a folder, or of a name such as `facebook/dinov2-small`; see
    /// [Loading](crate#loading). A classifier serves too, without its head.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            let config = source.config("config.json")?;
            ImageNetwork::check(&config, "embed images")?;
            let preparation = Preparation::load(source, config.clone())?;
            Ok(Self { model: ImageNetwork::load(source, config)?, preparation })
        })
    }

    /// Writes the network and the way that its images are prepared; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(folder)
    }

    /// As [`ImageClassifier::prepare`](crate::ImageClassifier::prepare).
    pub fn prepare(&self, path: impl AsRef<Path>) -> Result<Tensor> {
        self.preparation.of_file(path.as_ref())
    }

    /// As [`prepare`](Self::prepare), for the bytes of such a file.
    pub fn prepare_bytes(&self, bytes: &[u8]) -> Result<Tensor> {
        self.preparation.of_bytes(bytes)
    }

    /// The embeddings `[images, width]` of any number of JPEG or PNG files, which are read a batch at
    /// a time. They are the network's pooled output, and not of unit length.
    ///
    /// # Errors
    /// If a file cannot be [prepared](Self::prepare).
    pub fn embed(&self, paths: &[impl AsRef<Path>]) -> Result<Tensor> {
        self.embed_files(&paths.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    fn embed_files(&self, paths: &[&Path]) -> Result<Tensor> {
        let [rows, cols] = self.preparation.size();
        if paths.is_empty() {
            return Ok(self.embed_prepared(&Tensor::zeros([0, 3, rows, cols])));
        }
        let batch = |paths: &[&Path]| {
            let images = paths.iter().map(|path| self.prepare(path)).collect::<Result<Vec<_>>>()?;
            let pooled = self.embed_prepared(&Tensor::stack(&images, 0));
            // A lone image's is a view, which would keep the states of all its patches alive.
            Ok(pooled.copy())
        };
        let batches = paths.chunks((BATCH_PIXELS / (rows * cols)).max(1)).map(batch);
        Ok(Tensor::cat(&batches.collect::<Result<Vec<_>>>()?, 0))
    }

    /// The embeddings of one batch of [prepared](Self::prepare) images. It is evaluated in either
    /// mode, and records no graph.
    ///
    /// # Panics
    /// If the images are not `[batch, 3, rows, columns]`.
    #[track_caller]
    pub fn embed_prepared(&self, images: &Tensor) -> Tensor {
        let _untracked = NoGradTrack::new();
        self.model.inferred_pooled(images)
    }
}
