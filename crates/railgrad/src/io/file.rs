//! Opening a file, and replacing one all at once, with the path in every error.

use super::draft::{self, Draft};
use super::target;
use crate::backend::{Error, Result, ensure};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

pub(super) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Calls `read` with the open file.
pub(crate) fn load<T>(path: &Path, read: impl FnOnce(File) -> Result<T>) -> Result<T> {
    let open = || {
        check_is_file(&fs::metadata(path)?)?;
        Ok(File::open(path)?)
    };
    open().and_then(read).map_err(|error| unloaded(path, error))
}

pub(super) fn unloaded(path: &Path, error: Error) -> Error {
    error.context(format_args!("cannot load {}", path.display()))
}

/// Puts what `write` writes at `path`: all of it, or else nothing changes.
pub(crate) fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    replace(path, write).map_err(|error| unsaved(path, error))
}

pub(super) fn unsaved(path: &Path, error: Error) -> Error {
    error.context(format_args!("cannot save {}", path.display()))
}

/// Opening a pipe could wait for ever, and a rename would replace a device.
fn check_is_file(metadata: &fs::Metadata) -> Result<()> {
    ensure!(!metadata.is_dir(), Io, "it is a folder");
    ensure!(metadata.is_file(), Io, "it is not a regular file");
    Ok(())
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    // A link stays a link, and its target is replaced.
    let target = target::resolve(path)?;
    let old = fs::metadata(&target).ok();
    if let Some(old) = &old {
        check_is_file(old)?;
        target::check_is_writable(&target, old)?;
    }
    let folder = target::folder_of(&target);
    let unmade = |error| Error::from(error).context("its folder cannot be made");
    fs::create_dir_all(folder).map_err(unmade)?;
    draft::sweep(folder);
    let draft = Draft::beside(&target)?;
    if let Some(old) = old {
        // Some file systems have no permissions, and refuse.
        let _ = draft.file.set_permissions(old.permissions());
    }
    let mut writer = BufWriter::new(&draft.file);
    write(&mut writer)?;
    writer.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
    draft.rename_to(&target)?;
    // This makes the rename outlast a power cut, where folders can be synced.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(folder: &Path) -> Vec<Vec<u8>> {
        folder.read_dir().unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect()
    }

    #[test]
    fn a_full_disk_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("x".repeat(250));
        save(&path, |writer| Ok(writer.write_all(b"old")?)).unwrap();
        let failure = save(&path, |writer| {
            writer.write_all(&[0; 100_000])?;
            assert_eq!(fs::read(&path).unwrap(), b"old");
            Err(io::Error::from(io::ErrorKind::StorageFull).into())
        });
        assert!(failure.unwrap_err().to_string().starts_with("cannot save "));
        assert_eq!(listing(folder.path()), [b"old"]);
    }

    #[test]
    fn the_draft_of_a_killed_save_goes_and_that_of_a_running_one_stays() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("x");
        fs::write(folder.path().join(".y.railgrad-0123456789abcdef.tmp"), "killed").unwrap();
        let outer = save(&path, |writer| {
            save(&path, |writer| Ok(writer.write_all(b"inner")?))?;
            Ok(writer.write_all(b"outer")?)
        });
        outer.unwrap();
        assert_eq!(listing(folder.path()), [b"outer"]);
    }

    #[test]
    #[cfg(unix)]
    fn links_and_permissions_are_kept() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let [target, link] = ["target", "link"].map(|name| folder.path().join(name));
        fs::write(&target, "old").unwrap();
        fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
        symlink(&target, &link).unwrap();
        save(&link, |writer| Ok(writer.write_all(b"new")?)).unwrap();
        assert!(link.is_symlink() && fs::read(&target).unwrap() == b"new");
        assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
