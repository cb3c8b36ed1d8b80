//! Models from Hugging Face, kept in the cache that Python's `huggingface_hub` uses.
//!
//! A model's folder there has `blobs/ETAG` with the contents, `snapshots/COMMIT/FILE` with links to
//! those, `.no_exist/COMMIT/FILE` for each file that it is known to lack, and `refs/REVISION` with a
//! commit. The hub is asked once which commit a revision is at, and then only for unknown files.

mod client;
mod download;
mod name;
mod retry;
#[cfg(test)]
mod tests;

use crate::failure::{error, in_file, warn};
use crate::files::{read_text, replace};
use crate::source::{Place, Source};
use client::Client;
use name::Name;
use railgrad::Result;
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};

/// Gives the value of an environment variable, unless that is unset or empty.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) struct Hub {
    cache: PathBuf,
    /// None if it is told to stay offline.
    client: Option<Client>,
}

/// One commit of one model.
pub(crate) struct Snapshot {
    name: String,
    commit: String,
    /// The file that was named, if one was.
    pub file: Option<String>,
    folder: PathBuf,
    /// The way to the hub, or why there is none.
    client: Result<Client, String>,
}

fn is_on(variables: Variables, name: &str) -> bool {
    variables(name)
        .is_some_and(|value| ["1", "ON", "TRUE", "YES"].contains(&value.to_uppercase().as_str()))
}

/// Whether `text` is safe as one part of a path and of an address.
fn is_word(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain && (1..=128).contains(&text.len()) && !text.starts_with('.')
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Makes the folder that `path` is in.
fn make_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(in_file(parent)))
}

impl Hub {
    pub fn from_environment() -> Result<Self> {
        Self::new(
            &|name| std::env::var(name).ok().filter(|value| !value.is_empty()),
            ureq::Proxy::try_from_env(),
        )
    }

    fn new(variables: Variables, proxy: Option<ureq::Proxy>) -> Result<Self> {
        let path = |name: &str| {
            let path = PathBuf::from(variables(name)?);
            path.strip_prefix("~")
                .map_or(Some(path.clone()), |rest| Some(std::env::home_dir()?.join(rest)))
        };
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or(caches.map(|caches| caches.join("huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).or(in_home("hub"));
        let saved_token = || read_text(&path("HF_TOKEN_PATH").or(in_home("token"))?).ok();
        let token =
            || variables("HF_TOKEN").or(variables("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token);
        let token = if is_on(variables, "HF_HUB_DISABLE_IMPLICIT_TOKEN") { None } else { token() };
        let is_offline =
            is_on(variables, "HF_HUB_OFFLINE") || is_on(variables, "TRANSFORMERS_OFFLINE");
        Ok(Self {
            cache: cache
                .ok_or_else(|| error!(Io, "there is no home folder to cache it in; set HF_HOME"))?,
            client: (!is_offline).then(|| Client::new(variables, token, proxy)),
        })
    }

    /// What `read` makes of a [`Name`]. That of its file is sent only once the model is known to exist.
    pub fn load<T>(&self, model: &str, read: impl FnOnce(&Source) -> Result<T>) -> Result<T> {
        let Name { model: name, file, revision } = Name::parse(model)?;
        let folder = self.cache.join(format!("models--{}", name.replace('/', "--")));
        let note = folder.join("refs").join(revision);
        let known = match is_commit(revision) {
            true => folder.join("snapshots").join(revision).is_dir().then(|| revision.to_owned()),
            false => read_text(&note)
                .ok()
                .map(|text| text.trim().to_owned())
                .filter(|commit| is_word(commit)),
        };
        let client =
            self.client.clone().ok_or_else(|| error!(Io, "HF_HUB_OFFLINE forbids downloads"));
        let newest = client.and_then(|client| Ok((client.commit(name, revision)?, client)));
        let (commit, client) = match (newest, &known) {
            (Ok((commit, client)), _) => (commit, Ok(client)),
            (Err(cause), Some(commit)) => (commit.clone(), Err(cause.to_string())),
            (Err(cause), None) => {
                let kind = if file.is_some() { "file" } else { "folder" };
                return Err(cause.context(format_args!("it is neither a {kind} nor in the cache")));
            }
        };
        let file = file.map(String::from);
        let snapshot = Snapshot { name: name.into(), commit: commit.clone(), file, folder, client };
        let loaded = read(&Source(Place::Hub(Box::new(snapshot))))?;
        // Only now, so that an update which is interrupted leaves the old commit for use offline.
        if known.as_ref() != Some(&commit) && commit != revision {
            replace(&note, commit.as_bytes()).unwrap_or_else(|cause| {
                warn(format_args!("cannot keep it for offline use: {cause}"))
            });
        }
        Ok(loaded)
    }
}

impl Snapshot {
    /// An object with the name of each file, if Python's `snapshot_download` has left one.
    fn listed_files(&self) -> Option<Value> {
        let text = read_text(&self.folder.join(format!("trees/{}.json", self.commit))).ok()?;
        let mut tree: Value = serde_json::from_str(&text).ok()?;
        (tree["format_version"] == 1).then(|| tree["files"].take()).filter(Value::is_object)
    }

    /// The names of all its files, if the hub gives them.
    pub fn names(&self) -> Vec<String> {
        self.client.iter().flat_map(|client| client.names(&self.name, &self.commit)).collect()
    }

    /// The hub's name for a file, from its `name` in the folder of the one that was named.
    fn full_name(&self, name: &str) -> String {
        let folder = self.file.as_deref().and_then(|file| Some(file.rsplit_once('/')?.0));
        let parts = folder.into_iter().chain(name.split('/').filter(|part| *part != "."));
        parts.collect::<Vec<_>>().join("/")
    }

    /// The first of `names` that is in the cache, or else the first that the hub has, with its path.
    pub fn first_of<'a>(&self, names: &[&'a str]) -> Result<Option<(&'a str, PathBuf)>> {
        let [files, absent] =
            ["snapshots", ".no_exist"].map(|part| self.folder.join(part).join(&self.commit));
        let mut paths = names.iter().map(|&name| (name, files.join(self.full_name(name))));
        if let Some(found) = paths.find(|(_, path)| path.is_file()) {
            return Ok(Some(found));
        }
        let listed = self.listed_files();
        let is_unlisted =
            |name: &str| listed.as_ref().is_some_and(|files| files.get(name).is_none());
        for &asked in names {
            let name = &self.full_name(asked);
            if absent.join(name).exists() || is_unlisted(name) {
                continue;
            }
            // To pass over a file that the model may well have would change the answer.
            let client = self.client.as_ref().map_err(|cause| {
                let advice = match self.file {
                    Some(_) => String::new(),
                    None => format!(
                        "; if the model has no such file, load the folder {}",
                        files.display()
                    ),
                };
                error!(Io, "the cache has no {name}, and {cause}{advice}")
            })?;
            let Some(remote) = client.find(&self.name, &self.commit, name)? else {
                // A cache that cannot be written only costs this question again.
                _ = replace(&absent.join(name), std::io::empty());
                continue;
            };
            download::fetch(client, &remote, &self.folder, &files.join(name))?;
            return Ok(Some((asked, files.join(name))));
        }
        Ok(None)
    }
}
