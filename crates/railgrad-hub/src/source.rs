//! Where a model's files are: in a local folder, or on the hub.

use crate::failure::{ensure, error};
use railgrad::Result;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// A folder of a model's files, of which the caller may have named one.
pub struct Source(pub(crate) Place);

pub(crate) enum Place {
    Folder(PathBuf),
    File(PathBuf),
    #[cfg(feature = "download")]
    Hub(Box<crate::hub::Snapshot>),
}

impl Source {
    /// What `read` makes of the files of `model`, which is a local path if there is one, and else
    /// [a name on the hub](crate). An error opens with `model`.
    pub fn load<T>(model: &Path, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let load = || {
            if model.is_dir() {
                return read(&Self::folder(model));
            }
            if model.is_file() {
                return read(&Self(Place::File(model.into())));
            }
            ensure!(model.symlink_metadata().is_err(), Io, "it is a broken link, or not a file");
            Self::load_by_name(&model.to_string_lossy(), read)
        };
        load().map_err(|error| error.context(format_args!("cannot load `{}`", model.display())))
    }

    #[cfg(feature = "download")]
    fn load_by_name<T>(name: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        crate::hub::Hub::from_environment()?.load(name, read)
    }

    #[cfg(not(feature = "download"))]
    fn load_by_name<T>(_: &str, _: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        Err(error!(Io, "there is no such folder or file, and downloads need the feature `hub`"))
    }

    /// The files of a local folder.
    pub fn folder(path: &Path) -> Self {
        Self(Place::Folder(path.into()))
    }

    /// Whether it was named by a local path.
    pub fn is_local(&self) -> bool {
        matches!(self.0, Place::Folder(_) | Place::File(_))
    }

    /// The file that was named, if one was, as it was named. It is not downloaded.
    pub fn file_name(&self) -> Option<&Path> {
        match &self.0 {
            Place::Folder(_) => None,
            Place::File(path) => Some(path),
            #[cfg(feature = "download")]
            Place::Hub(snapshot) => snapshot.file.as_deref().map(Path::new),
        }
    }

    /// The path of the file that was named, which is downloaded if need be. It is an error if none was.
    pub fn named_file(&self) -> Result<PathBuf> {
        match (&self.0, self.file_name().and_then(Path::file_name)) {
            (Place::File(path), _) => Ok(path.clone()),
            (_, Some(name)) => self.file(&name.to_string_lossy()),
            (_, None) => Err(error!(Value, "this is a folder of files; add the name of one")),
        }
    }

    /// The first of `names` that the model has, with its path. They are relative to the folder of the
    /// file that was named, if one was, and may not leave it, since some come from other files.
    pub fn first_of<'a>(&self, names: &[&'a str]) -> Result<Option<(&'a str, PathBuf)>> {
        let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        for name in names {
            ensure!(
                Path::new(name).components().all(stays),
                Format,
                "the file `{name}` lies outside the model's folder"
            );
        }
        match &self.0 {
            Place::Folder(folder) => first_in(folder, names),
            Place::File(path) => first_in(folder_of(path), names),
            #[cfg(feature = "download")]
            Place::Hub(snapshot) => snapshot.first_of(names),
        }
    }

    /// The path of a file that the model must have; see [`first_of`](Self::first_of).
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.first_of(&[name])?.map(|(_, path)| path).ok_or_else(|| error!(Io, "it has no {name}"))
    }

    /// The names of its files with that `extension`, in order, as far as they can be had: for a message.
    pub fn names_ending_in(&self, extension: &str) -> Vec<String> {
        let mut names = match &self.0 {
            Place::Folder(folder) => names_in(folder),
            Place::File(path) => names_in(folder_of(path)),
            #[cfg(feature = "download")]
            Place::Hub(snapshot) => snapshot.names(),
        };
        names.retain(|name| Path::new(name).extension().is_some_and(|own| own == extension));
        names.sort();
        names
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn first_in<'a>(folder: &Path, names: &[&'a str]) -> Result<Option<(&'a str, PathBuf)>> {
    // To pass over a link that leads nowhere, as in a copy of a snapshot, would change the answer.
    let mut paths = names.iter().map(|&name| (name, folder.join(name)));
    let found = paths.find(|(_, path)| path.symlink_metadata().is_ok());
    if let Some((name, path)) = &found {
        ensure!(path.is_file(), Io, "{name} is a broken link, or not a file");
    }
    Ok(found)
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_those_beside_it_and_no_others() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for name in ["secret", "inner/model.onnx", "inner/data/weights"] {
            crate::replace(&path(name), std::io::empty()).unwrap();
        }
        let check = |source: &Source| {
            assert_eq!(source.named_file()?, path("inner/model.onnx"));
            assert_eq!(source.file("./data/weights")?, path("inner/data/weights"));
            assert_eq!(source.names_ending_in("onnx"), ["model.onnx"]);
            for name in ["../secret", path("secret").to_str().unwrap()] {
                assert!(source.file(name).unwrap_err().to_string().contains("lies outside"));
            }
            Ok(())
        };
        Source::load(&path("inner/model.onnx"), check).unwrap();
        let error = Source::load(&path("inner"), Source::named_file).unwrap_err();
        assert!(error.to_string().contains("add the name of one"), "{error}");
    }
}
