//! One file's way into the cache. It gets its name there only once it is whole and checked.

use super::client::{Client, Remote};
use super::{make_parent, retry};
use crate::failure::{ensure, error, in_file};
use crate::files::replace;
use crate::progress::Progress;
use railgrad::Result;
use sha2::{Digest, Sha256};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread;

/// The attempts in a row that may bring no new byte, before a download is given up.
const ATTEMPTS: u32 = 3;

const BUFFER_BYTES: usize = 1 << 18;

/// The least size of a file whose progress is worth showing.
const SHOWN_BYTES: u64 = 1 << 20;

/// Brings `remote` into the blobs of a model's `folder`, unless it is there, and makes the `link` to it.
pub(super) fn fetch(client: &Client, remote: &Remote, folder: &Path, link: &Path) -> Result<()> {
    let blob = folder.join("blobs").join(&remote.etag);
    let locks = folder.with_file_name(".locks").join(folder.file_name().unwrap_or_default());
    let lock = locks.join(format!("{}.lock", remote.etag));
    [&blob, &lock, link].into_iter().try_for_each(make_parent)?;
    let held = File::create(&lock).map_err(in_file(&lock))?;
    if let Err(TryLockError::WouldBlock) = held.try_lock() {
        client.show(format_args!("waiting for another download of {}\n", remote.title));
        held.lock().map_err(in_file(&lock))?;
    }
    if !blob.is_file() {
        let partial = blob.with_added_extension("incomplete");
        complete(client, remote, &partial)
            .map_err(|error| error.context(format_args!("cannot download {}", remote.title)))?;
        fs::rename(&partial, &blob).map_err(in_file(&blob))?;
    }
    if link.is_file() {
        return Ok(());
    }
    // It may be there still, and lead to a blob that has been deleted.
    _ = fs::remove_file(link);
    let up = "../".repeat(link.components().count() - folder.components().count() - 1);
    if client.makes_symlinks && symlink(format!("{up}blobs/{}", remote.etag), link).is_ok() {
        return Ok(());
    }
    // Some disks, such as FAT and many network shares, have no links of either kind.
    fs::hard_link(&blob, link)
        .or_else(|_| replace(link, File::open(&blob).map_err(in_file(&blob))?))
}

/// Windows asks for a privilege that few users have.
#[cfg(not(unix))]
fn symlink(_: String, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Adds what the `partial` file lacks, and checks it.
fn complete(client: &Client, remote: &Remote, partial: &Path) -> Result<()> {
    let mut file =
        File::options().create(true).append(true).open(partial).map_err(in_file(partial))?;
    let len =
        |file: &File| file.metadata().map(|metadata| metadata.len()).map_err(in_file(partial));
    let mut furthest = len(&file)?;
    let mut attempts = 0;
    while let start = len(&file)?
        && start < remote.size
    {
        let outcome = match client.request(remote, start) {
            // A refusal is final, since the request has waited for a busy server already.
            Ok(response) => {
                append(client, remote, &mut file, client.read(remote, start, response)?)
            }
            Err(cause) => Err(cause),
        };
        let reached = len(&file)?;
        (furthest, attempts) =
            if reached > furthest { (reached, 0) } else { (furthest, attempts + 1) };
        if attempts == ATTEMPTS {
            let cause = outcome.err().unwrap_or_else(|| error!(Io, "the server sends too little"));
            return Err(error!(
                Io,
                "{cause}; the next try resumes after {reached} of {} bytes", remote.size
            ));
        }
        if attempts > 0 {
            thread::sleep(retry::backoff(attempts - 1));
        }
    }
    file.sync_all().map_err(in_file(partial))?;
    let is_whole = len(&file)? == remote.size
        && (remote.etag.len() != 64 || sha256(partial).map_err(in_file(partial))? == remote.etag);
    if !is_whole {
        drop(file);
        fs::remove_file(partial).map_err(in_file(partial))?;
    }
    ensure!(is_whole, Format, "it arrived damaged: its size or checksum is wrong; try again");
    Ok(())
}

/// Appends the bytes of a `reader` that starts after so many are `done`, as far as they come.
fn append(
    client: &Client,
    remote: &Remote,
    file: &mut File,
    (mut done, reader): (u64, impl Read),
) -> Result<()> {
    if done < file.metadata()?.len() {
        file.set_len(done)?;
    }
    let mut reader = reader.take(remote.size - done);
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut progress = Progress::default();
    loop {
        if client.shows_progress {
            show(&mut progress, remote, done);
        }
        match reader
            .read(&mut buffer)
            .map_err(|cause| error!(Io, "the connection broke ({cause})"))?
        {
            0 => return Ok(()),
            len => {
                file.write_all(&buffer[..len])?;
                done += len as u64;
            }
        }
    }
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hash = Sha256::new();
    let mut buffer = vec![0; BUFFER_BYTES];
    while let len @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..len]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// A log gets a line for each quarter of a large file, and one for the whole of a small one.
fn show(progress: &mut Progress, remote: &Remote, done: u64) {
    let Remote { title, size, .. } = remote;
    if *size >= SHOWN_BYTES || done == *size {
        let percent = (done as f64 / *size as f64 * 100.0) as u64;
        let megabytes = *size as f64 / 1e6;
        let message = format!("downloading {title}: {percent}% of {megabytes:.1} MB");
        progress.update(done, Some(*size), percent / 25, message);
    }
}
