//! The name of a model on the hub, told from a local path that was mistyped before anything is sent.

use super::is_word;
use crate::failure::ensure;
use railgrad::Result;
use std::path::Path;

/// The extensions of models that are one file. A name that ends in one stands for a file.
const EXTENSIONS: [&str; 2] = [".gguf", ".onnx"];

/// The parts of `owner/name/path/to/file@revision`, of which only the name is needed.
pub(super) struct Name<'a> {
    pub model: &'a str,
    pub file: Option<&'a str>,
    pub revision: &'a str,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (path, revision) = text.split_once('@').unwrap_or((text, "main"));
        let slash = path.match_indices('/').nth(1).map(|(at, _)| at);
        let model = &path[..slash.unwrap_or(path.len())];
        let file = slash.map(|at| &path[at + 1..]);
        let has_right_ending = match file {
            Some(file) => Path::new(file).extension().is_some(),
            None => !EXTENSIONS.iter().any(|extension| model.ends_with(extension)),
        };
        let are_words = path.split('/').chain(revision.split('/')).all(is_word);
        ensure!(
            are_words && has_right_ending && !model.contains("--"),
            Io,
            "there is no such folder or file, and it is not a model's name, which is like `owner/name` or `owner/name/file.ext`"
        );
        let owner = model.split('/').next().unwrap_or(model);
        ensure!(
            file.is_none() || text.contains('@') || !Path::new(owner).is_dir(),
            Io,
            "there is no such file in the folder `{owner}`; if it is a name on the hub, add `@main`"
        );
        Ok(Self { model, file, revision })
    }
}
