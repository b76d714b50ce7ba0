//! Reads a job's weights into the page cache while its container starts, so that the disk is busy before the job's
//! program asks for them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use tokio_util::sync::{CancellationToken, DropGuard};

/// How much is read between two looks at whether to go on.
const STEP_BYTES: u64 = 32 << 20;

/// Starts to read the files in `folders`, until the guard is dropped. It stops at half of the machine's memory, since
/// more would push out what it has read.
pub(crate) fn read_ahead(folders: Vec<PathBuf>) -> DropGuard {
    let cancelled = CancellationToken::new();
    let guard = cancelled.clone().drop_guard();
    let machine = rustix::system::sysinfo();
    let limit = machine.totalram.saturating_mul(machine.mem_unit.into()) / 2;
    tokio::task::spawn_blocking(move || {
        if let Err(cause) = read_files(folders, limit, &cancelled) {
            tracing::debug!("cannot read ahead: {cause}");
        }
    });
    guard
}

/// Reads up to `limit` bytes of the files in `pending`, in the order of their names, and gives the count.
fn read_files(mut pending: Vec<PathBuf>, limit: u64, cancelled: &CancellationToken) -> io::Result<u64> {
    // The kernel moves a file's pages there without copying them.
    let mut sink = File::options().write(true).open("/dev/null")?;
    let mut done = 0;
    while let Some(path) = pending.pop().filter(|_| done < limit && !cancelled.is_cancelled()) {
        let kind = fs::symlink_metadata(&path)?.file_type();
        if kind.is_dir() {
            let mut entries = fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            entries.sort_unstable_by(|a, b| b.cmp(a));
            pending.extend(entries);
        } else if kind.is_file() {
            let file = File::open(&path)?;
            while !cancelled.is_cancelled() {
                match io::copy(&mut (&file).take(STEP_BYTES.min(limit - done)), &mut sink)? {
                    0 => break,
                    count => done += count,
                }
            }
        }
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_every_file_up_to_the_limit_and_follows_no_link() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("shards")).unwrap();
        fs::write(folder.path().join("config"), [0; 100]).unwrap();
        fs::write(folder.path().join("shards/1"), [0; 5000]).unwrap();
        std::os::unix::fs::symlink("/dev/zero", folder.path().join("link")).unwrap();
        let token = CancellationToken::new();
        let read = |limit| read_files(vec![folder.path().into()], limit, &token).unwrap();
        assert_eq!([read(1 << 20), read(600)], [5100, 600]);
        token.cancel();
        assert_eq!(read(1 << 20), 0);
    }
}
