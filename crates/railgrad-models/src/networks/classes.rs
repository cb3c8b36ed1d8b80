//! What ties the labels in an image classifier's config to its head.

use crate::pretrained::json::Object;
use railgrad::nn::{Linear, Param};

/// The head that a checkpoint came with.
#[derive(Clone, Debug)]
pub(crate) struct OwnHead {
    weight: Param,
    classes: usize,
}

impl OwnHead {
    pub fn new(head: &Linear) -> Self {
        Self { weight: head.weight.tied(), classes: head.weight.shape().dims()[0] }
    }

    /// Whether `head` is that one, tuned or not.
    pub fn is(&self, head: &Linear) -> bool {
        head.weight.is_tied_to(&self.weight) && self.weight.shape().dims()[0] == self.classes
    }
}

/// Makes a `config` of timm's or of transformers' describe a new head of so many `classes`, which
/// have no names.
pub(crate) fn relabel(config: &mut Object, classes: usize) {
    let of_old_head = "_num_labels id2label label2id label_descriptions label_names label_offset \
        num_labels problem_type";
    let (key, sections): (_, &[_]) = match config.contains_key("architecture") {
        true => ("num_classes", &["model_args", "pretrained_cfg"]),
        false => ("num_labels", &[]),
    };
    let forget =
        |object: &mut Object| of_old_head.split(' ').for_each(|key| _ = object.remove(key));
    for &name in sections {
        if let Some(section) = config.get_mut(name).and_then(|it| it.as_object_mut()) {
            forget(section);
            section.entry(key).and_modify(|old| *old = classes.into());
        }
    }
    forget(config);
    config.insert(key.into(), classes.into());
}
