//! Which file a save replaces, and whether it may.

use crate::backend::{Result, ensure, error};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// As in Linux.
const MAX_LINKS: usize = 40;

/// How the folder of a repository in the Hugging Face cache starts.
const REPOSITORY_PREFIXES: [&str; 3] = ["models--", "datasets--", "spaces--"];

/// Where the links from `path` end, whether or not a file is there yet.
pub(super) fn resolve(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for followed in 0..=MAX_LINKS {
        let is_taken = followed > 0 || path.symlink_metadata().is_ok();
        ensure!(
            !(is_taken && is_in_hub_cache(&path)),
            Io,
            "it is a file of the Hugging Face cache, which every program takes for the published \
             one; save to another folder"
        );
        if !path.is_symlink() {
            return Ok(path);
        }
        path = folder_of(&path).join(fs::read_link(&path)?);
    }
    Err(error!(Io, "its links form a loop, or a chain of more than {MAX_LINKS}"))
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A rename asks only for the folder's permission, so the file's is looked at here: its mode, which
/// does not bind root, and what this user may do.
pub(super) fn check_is_writable(path: &Path, metadata: &fs::Metadata) -> Result<()> {
    let is_denied = || {
        let opened = File::options().write(true).open(path);
        opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    };
    ensure!(!metadata.permissions().readonly() && !is_denied(), Io, "it is read-only");
    Ok(())
}

fn is_in_hub_cache(path: &Path) -> bool {
    let folder = folder_of(path);
    let folder = fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned());
    let names = Vec::from_iter(folder.iter().map(|name| name.to_string_lossy()));
    names.windows(2).any(|pair| {
        REPOSITORY_PREFIXES.iter().any(|prefix| pair[0].starts_with(prefix))
            && matches!(&*pair[1], "blobs" | "snapshots")
    })
}
