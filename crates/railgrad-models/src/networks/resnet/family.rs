//! How timm and transformers each name the parts of a ResNet.

/// The full names of a convolution and its batch norm.
#[derive(Clone, Debug)]
pub(super) struct Names {
    pub conv: String,
    pub norm: String,
}

/// Who saved the checkpoint, which decides its names.
#[derive(Clone, Copy, Debug)]
pub(super) enum Family {
    Timm,
    Transformers,
}

impl Family {
    pub fn head(self) -> &'static str {
        match self {
            Self::Timm => "fc",
            Self::Transformers => "classifier.1",
        }
    }

    fn of_transformers(name: &str) -> Names {
        Names {
            conv: format!("resnet.{name}.convolution"),
            norm: format!("resnet.{name}.normalization"),
        }
    }

    pub fn stem(self, nth: usize, count: usize) -> Names {
        let in_sequence = |part: usize| format!("conv1.{}", 3 * nth + part);
        match self {
            Self::Timm => Names {
                conv: if count == 1 { "conv1".into() } else { in_sequence(0) },
                norm: if nth + 1 == count { "bn1".into() } else { in_sequence(1) },
            },
            Self::Transformers => Self::of_transformers("embedder.embedder"),
        }
    }

    pub fn path(self, stage: usize, block: usize, nth: usize) -> Names {
        match self {
            Self::Timm => {
                let name = |part| format!("layer{}.{block}.{part}{}", stage + 1, nth + 1);
                Names { conv: name("conv"), norm: name("bn") }
            }
            Self::Transformers => {
                Self::of_transformers(&format!("encoder.stages.{stage}.layers.{block}.layer.{nth}"))
            }
        }
    }

    pub fn shortcut(self, stage: usize, block: usize, averages: bool) -> Names {
        match self {
            Self::Timm => {
                let first = usize::from(averages);
                let name = |part| format!("layer{}.{block}.downsample.{part}", stage + 1);
                Names { conv: name(first), norm: name(first + 1) }
            }
            Self::Transformers => {
                Self::of_transformers(&format!("encoder.stages.{stage}.layers.{block}.shortcut"))
            }
        }
    }
}
