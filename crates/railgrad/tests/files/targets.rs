//! Where a save writes, what it refuses to replace, and what it clears away.

use crate::{assert_refused, assert_same, dict, grid};
use railgrad::io::{self, StateDict};
use railgrad::{DType, Tensor};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

fn weights() -> StateDict {
    dict([("w", grid(DType::F32))])
}

fn listing(folder: &Path) -> Vec<String> {
    let names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn a_save_makes_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("runs/1/x.npz");
    io::save(&path, &weights()).unwrap();
    assert_same(&io::load(&path).unwrap(), &weights());
    assert_refused(io::save(path.join("y.npz"), &weights()), "its folder cannot be made");
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.safetensors");
    fs::write(&path, "old").unwrap();
    let mut permissions = path.metadata().unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    assert_refused(io::save(&path, &weights()), "read-only");
    assert_eq!(fs::read(&path).unwrap(), b"old");
}

#[test]
#[cfg(unix)]
fn a_save_follows_links_to_a_file_that_is_not_there_yet() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let [latest, best, endless] =
        ["latest.npz", "best", "loop.npz"].map(|name| folder.path().join(name));
    symlink("best", &latest).unwrap();
    symlink("runs/1.npz", &best).unwrap();
    io::save(&latest, &weights()).unwrap();
    assert!(latest.is_symlink() && best.is_symlink());
    assert_same(&io::load(folder.path().join("runs/1.npz")).unwrap(), &weights());
    symlink("loop.npz", &endless).unwrap();
    assert_refused(io::save(&endless, &weights()), "loop");
}

#[test]
#[cfg(unix)]
fn no_link_lets_a_save_change_the_hub_cache() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let at = |path: &str| folder.path().join(path);
    let blob = at("models--a--b/blobs/0123");
    let snapshot = at("models--a--b/snapshots/4567");
    fs::create_dir_all(blob.parent().unwrap()).unwrap();
    fs::create_dir_all(&snapshot).unwrap();
    fs::write(&blob, "published").unwrap();
    symlink("../../blobs/0123", snapshot.join("x.npz")).unwrap();
    symlink("../../blobs/89ab", snapshot.join("evicted.npz")).unwrap();
    fs::copy(&blob, snapshot.join("copied.npz")).unwrap();
    symlink(&snapshot, at("model")).unwrap();
    symlink(&blob, at("soft.npz")).unwrap();
    for path in ["model/x.npz", "model/evicted.npz", "model/copied.npz", "soft.npz"] {
        assert_refused(io::save(at(path), &weights()), "Hugging Face cache");
    }
    fs::hard_link(&blob, at("hard.npz")).unwrap();
    io::save(at("hard.npz"), &weights()).unwrap();
    assert_eq!(fs::read(&blob).unwrap(), b"published");
    assert_eq!(listing(blob.parent().unwrap()), ["0123"]);
}

#[test]
fn a_save_clears_the_drafts_of_killed_saves_and_nothing_else() {
    const TARGET: &str = "RAILGRAD_TEST_SLOW_SAVE";
    if let Some(target) = env::var_os(TARGET) {
        // Seconds of copying, which the parent cuts short.
        let slow = Tensor::from([1, 2]).to_dtype(DType::U8).expand([1 << 30, 2]);
        return io::save(target, &dict([("slow", slow)])).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let kept = [".notes.0.tmp", ".x.railgrad-mine.tmp", "x.npz"];
    kept.iter().for_each(|name| fs::write(folder.path().join(name), "mine").unwrap());
    let save = || io::save(folder.path().join("x.npz"), &weights()).unwrap();
    let mut child = Command::new(env::current_exe().unwrap())
        .arg("a_save_clears_the_drafts")
        .env(TARGET, folder.path().join("step1.safetensors"))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let is_written = |name: &String| {
        name.contains("step1")
            && folder.path().join(name).metadata().is_ok_and(|file| file.len() > 0)
    };
    while !listing(folder.path()).iter().any(is_written) && child.try_wait().unwrap().is_none() {
        thread::yield_now();
    }
    save();
    let while_running = listing(folder.path());
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(while_running.len(), kept.len() + 1);
    save();
    assert_eq!(listing(folder.path()), kept);
}

#[test]
fn threads_that_save_to_one_folder_leave_each_others_drafts_alone() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["a.npz", "b.npz", "c.npz"];
    thread::scope(|scope| {
        for path in names.map(|name| folder.path().join(name)) {
            scope.spawn(move || (0..20).for_each(|_| io::save(&path, &weights()).unwrap()));
        }
    });
    assert_eq!(listing(folder.path()), names);
}
