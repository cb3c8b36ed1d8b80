//! Reading and replacing a small file.

use crate::failure::in_file;
use railgrad::Result;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// The text of a file, without a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut text = fs::read_to_string(path).map_err(in_file(path))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

/// Replaces a file in one step, since another process may be reading it. A link is replaced, not followed.
pub fn replace(path: &Path, mut contents: impl Read) -> Result<()> {
    let mut write = || {
        let parent = path.parent().unwrap_or(path);
        fs::create_dir_all(parent)?;
        // A plain temporary file could be read by its owner alone.
        let mut draft = tempfile::Builder::new().make_in(parent, |path| File::create_new(path))?;
        io::copy(&mut contents, draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(in_file(path))
}
