//! The temporary file that a save renames to its target, and the removal of those left by killed saves.
//!
//! A draft is locked while its save runs, and the system frees the lock when the process dies. No
//! name is used twice, so a name that was seen unlocked never comes to stand for a live draft.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// Characters of the target's name that go into its draft's, which must fit in 255 bytes.
const NAME_CHARS: usize = 50;
/// A draft is called `.NAME.railgrad-TOKEN.tmp`, which no file of the user's is.
const MARKER: &str = ".railgrad-";
const TOKEN_DIGITS: usize = 16;
const SUFFIX: &str = ".tmp";

/// The entries of a folder that a save lists, on average. A larger folder is swept only now and
/// then, or filling it would take quadratic time.
const LISTED_PER_SAVE: usize = 1000;

/// For each large folder, the saves of this process that are still to pass before the next sweep.
static SAVES_UNTIL_SWEEP: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());

/// It is removed when it is dropped, unless it has become the target.
pub(super) struct Draft {
    pub file: File,
    path: PathBuf,
}

impl Draft {
    pub fn beside(target: &Path) -> io::Result<Self> {
        let name = target.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().take(NAME_CHARS).collect();
        loop {
            let token = RandomState::new().hash_one(&name);
            let path =
                target.with_file_name(format!(".{name}{MARKER}{token:0TOKEN_DIGITS$x}{SUFFIX}"));
            let draft = Self { file: File::create_new(&path)?, path };
            // Until it is locked, another save may take it for dead. Where there are no locks,
            // none does.
            let is_contested = matches!(draft.file.try_lock(), Err(TryLockError::WouldBlock));
            if !is_contested && draft.path.try_exists()? {
                return Ok(draft);
            }
        }
    }

    pub fn rename_to(self, target: &Path) -> io::Result<()> {
        fs::rename(&self.path, target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Removes the drafts in `folder` that no running save holds. One that will not go stops no save.
pub(super) fn sweep(folder: &Path) {
    let waits = || SAVES_UNTIL_SWEEP.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(saves @ 1..) = waits().get_mut(folder) {
        *saves -= 1;
        return;
    }
    let mut listed = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        listed += 1;
        if entry.file_name().to_str().is_some_and(is_draft_name)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(draft) = File::open(entry.path())
            && draft.try_lock_shared().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    if listed >= LISTED_PER_SAVE {
        waits().insert(folder.to_owned(), listed / LISTED_PER_SAVE);
    }
}

fn is_draft_name(name: &str) -> bool {
    let parts = name.strip_suffix(SUFFIX).and_then(|name| name.rsplit_once(MARKER));
    parts.is_some_and(|(start, token)| {
        start.starts_with('.')
            && token.len() == TOKEN_DIGITS
            && token.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_folder_is_swept_less_often_but_still_swept() {
        let folder = tempfile::tempdir().unwrap();
        for number in 0..LISTED_PER_SAVE {
            File::create(folder.path().join(number.to_string())).unwrap();
        }
        sweep(folder.path());
        let dead = folder.path().join(".x.railgrad-0123456789abcdef.tmp");
        File::create(&dead).unwrap();
        sweep(folder.path());
        assert!(dead.exists());
        sweep(folder.path());
        assert!(!dead.exists());
    }
}
