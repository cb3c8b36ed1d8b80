//! A GGUF file as a model: finding it, and reading its metadata as settings.

use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::json::Object;
use railgrad::io::Gguf;
use railgrad::io::gguf::Value;
use railgrad::{Error, Result};
use railgrad_hub::Source;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The most files that a message lists.
const LISTED_FILES: usize = 8;

/// Whether the `source` names a GGUF file. One on disk needs no extension, as Ollama's have none.
pub(crate) fn is_named(source: &Source) -> bool {
    let has_magic = |path: &Path| {
        let mut magic = [0; 4];
        File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && magic == *b"GGUF"
    };
    source.file_name().is_some_and(|path| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
            || source.is_local() && has_magic(path)
    })
}

/// What `read` makes of the file that the `source` names, with the other parts of a split one.
pub(crate) fn load<T>(source: &Source, read: impl FnOnce(&Gguf) -> Result<T>) -> Result<T> {
    let path = source.named_file()?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !source.is_local()
        && let Some((stem, rest)) = name.rsplit_once("-00001-of-")
        && let Some(Ok(count)) = rest.strip_suffix(".gguf").map(str::parse::<u32>)
    {
        for part in 2..=count {
            source.file(&format!("{stem}-{part:05}-of-{rest}"))?;
        }
    }
    // The caller names the model, so the reader need not.
    let opening = format!("cannot load {}: ", path.display());
    Gguf::open(&path).and_then(|file| read(&file)).map_err(|error| {
        let text = error.to_string();
        Error::new(error.kind(), text.strip_prefix(&opening).unwrap_or(&text))
    })
}

/// What to tell of a folder that did not load, if it has GGUF files.
pub(crate) fn advice(source: &Source, model: &Path) -> Option<String> {
    let names = source.names_ending_in("gguf");
    let first = names.first()?;
    let model = model.to_string_lossy();
    let example = match model.split_once('@').filter(|_| !source.is_local()) {
        Some((name, revision)) => format!("{name}/{first}@{revision}"),
        None => format!("{}/{first}", model.trim_end_matches('/')),
    };
    let listed = names[..names.len().min(LISTED_FILES)].join(", ");
    let more = if names.len() > LISTED_FILES { " and more" } else { "" };
    Some(format!("it has GGUF files ({listed}{more}): name one of those, as in `{example}`"))
}

/// The error of `save_pretrained` for what came from a GGUF file.
pub(crate) fn unsaved() -> Error {
    error!(
        Unsupported,
        "a model from a GGUF file cannot be saved as a folder; save an adapter with `save_lora`, which loads on the original model too"
    )
}

/// The keys of the metadata under `section`, such as `llama` or `tokenizer.ggml`, without that.
pub(crate) fn settings(file: &Gguf, section: &str) -> Result<Config> {
    let entries = file.metadata().iter().filter_map(|(key, value)| {
        Some((key.strip_prefix(section)?.strip_prefix('.')?.to_owned(), to_json(value)))
    });
    Config::new(format_args!("the metadata under `{section}`"), Object::from_iter(entries).into())
}

/// A size may be given for each layer, so an array that repeats one number is that number. What JSON
/// cannot hold, and any other array, becomes a text that no setting takes.
fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Bool(value) => (*value).into(),
        Value::Unsigned(value) => (*value).into(),
        Value::Signed(value) => (*value).into(),
        Value::Float(value) if value.is_finite() => (*value).into(),
        Value::Array(array) => match array.get(0) {
            None => serde_json::Value::Null,
            Some(first @ (Value::Unsigned(_) | Value::Signed(_)))
                if array.iter().all(|item| item == first) =>
            {
                to_json(&first)
            }
            Some(_) => value.to_string().into(),
        },
        _ => value.to_string().into(),
    }
}

/// The texts in the array under `key`.
pub(crate) fn texts<'a>(
    file: &'a Gguf,
    key: &str,
) -> Result<impl ExactSizeIterator<Item = &'a str> + use<'a>> {
    let texts = file.metadata().get(key).and_then(|value| value.as_array()?.strings());
    texts.ok_or_else(|| error!(Format, "the metadata has no array of texts under `{key}`"))
}

/// The first `len` numbers in the array under `key`, or so many of the `default` if there is none.
pub(crate) fn numbers(file: &Gguf, key: &str, len: usize, default: f32) -> Result<Vec<f32>> {
    let Some(value) = file.metadata().get(key) else { return Ok(vec![default; len]) };
    let items = value.as_array().into_iter().flat_map(|array| array.iter()).take(len);
    let numbers = Vec::from_iter(items.map_while(|item| Some(item.as_f64()? as f32)));
    ensure!(numbers.len() == len, Format, "`{key}` must be an array of {len} numbers");
    Ok(numbers)
}
