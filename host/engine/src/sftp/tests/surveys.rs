//! The client against the real server.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use berth_job::state::Stream;
use futures_util::StreamExt;
use tokio::io::AsyncWrite;
use tokio::process::{Child, ChildStdin, Command};
use tokio_util::io::ReaderStream;

use super::Folder;
use crate::FileFacts;
use crate::sftp::connection::Connection;
use crate::sftp::error::SftpError;
use crate::sftp::protocol::MAX_DEPTH;

struct Client {
    connection: Connection<ChildStdin>,
    root: String,
    _server: Child,
}

impl Client {
    async fn new(folder: &Folder) -> Self {
        let mut server = Command::from(folder.server()).kill_on_drop(true).spawn().unwrap();
        let output = ReaderStream::new(server.stdout.take().unwrap()).map(|bytes| Ok((Stream::Stdout, bytes.unwrap())));
        let connection = Connection::greet(server.stdin.take().unwrap(), output.boxed()).await.unwrap();
        Self { connection, root: folder.path("").to_str().unwrap().into(), _server: server }
    }

    async fn survey(&mut self, name: &str, max_entries: usize) -> Result<Option<Vec<FileFacts>>, SftpError> {
        self.connection.survey(&format!("{}{name}", self.root), max_entries).await
    }

    async fn paths(&mut self, name: &str) -> Vec<String> {
        self.survey(name, 10_000).await.unwrap().unwrap().into_iter().map(|file| file.path).collect()
    }

    async fn read(&mut self, name: &str, max_bytes: u64) -> Result<(FileFacts, Vec<u8>), SftpError> {
        let mut content = Vec::new();
        let facts = self.connection.fetch(&format!("{}{name}", self.root), max_bytes, &mut content).await?;
        Ok((facts, content))
    }

    /// Another test's child has this process's files open between its fork and its exec, so this waits.
    async fn until_closed(&mut self, name: &str) -> FileFacts {
        let began = Instant::now();
        loop {
            let facts = self.survey(name, 1).await.unwrap().unwrap().remove(0);
            if !facts.open_for_write {
                return facts;
            }
            assert!(began.elapsed() < Duration::from_secs(60), "{name} stays open");
        }
    }
}

#[tokio::test]
async fn a_survey_has_regular_files_alone_and_follows_no_link_below_its_root() {
    let folder = Folder::new();
    fs::create_dir_all(folder.path("out/sub/empty")).unwrap();
    for name in ["out/b", "out/sub/a \n\\é", "out/.hidden", "outside"] {
        fs::write(folder.path(name), "").unwrap();
    }
    fs::write(folder.path("out").join(OsStr::from_bytes(b"\xff")), "").unwrap();
    for (target, link) in [("../outside", "out/file-link"), ("..", "out/folder-link"), ("out", "latest")] {
        symlink(target, folder.path(link)).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.path("out/pipe"), 0o600.into()).unwrap();
    let mut client = Client::new(&folder).await;
    assert_eq!(client.paths("out").await, [".hidden", "b", "sub/a \n\\é"]);
    assert_eq!(client.paths("latest").await.len(), 3);
    assert_eq!(client.paths("out/b").await, [""]);
    assert_eq!(client.paths("out/pipe").await, [""; 0]);
    assert_eq!(client.survey("missing", 1).await.unwrap(), None);
    assert_eq!(client.survey("outside/below", 1).await.unwrap(), None);
    assert!(client.read("out/pipe", 9).await.unwrap_err().to_string().contains("Not a regular file"));
    assert!(matches!(client.connection.survey("relative", 1).await, Err(SftpError::BadPath)));
}

#[tokio::test]
async fn a_survey_spans_packets_and_stops_at_its_limits() {
    let folder = Folder::new();
    fs::create_dir(folder.path("many")).unwrap();
    (0..2500).for_each(|number| fs::write(folder.path(&format!("many/{number:0200}")), "").unwrap());
    let deep = "d/".repeat(MAX_DEPTH);
    fs::create_dir_all(folder.path(&deep)).unwrap();
    fs::write(folder.path(&format!("{deep}file")), "").unwrap();
    let mut client = Client::new(&folder).await;
    assert_eq!(client.paths("d").await.len(), 1);
    assert!(client.survey("", 10_000).await.unwrap_err().to_string().contains("nested too deeply"));
    assert_eq!(client.survey("many", 2500).await.unwrap().unwrap().len(), 2500);
    assert!(matches!(client.survey("many", 2499).await, Err(SftpError::TooManyFiles(2499))));
}

#[tokio::test]
async fn a_file_is_whole_once_its_writer_has_closed_it() {
    let folder = Folder::new();
    let content = Vec::from_iter((0..200_000_u32).flat_map(u32::to_le_bytes));
    let mut writer = File::create(folder.path("file")).unwrap();
    writer.write_all(&content).unwrap();
    let _reader = File::open(folder.path("file")).unwrap();
    let mut client = Client::new(&folder).await;
    assert!(client.survey("", 1).await.unwrap().unwrap()[0].open_for_write);
    assert!(client.read("file", u64::MAX).await.unwrap().0.open_for_write);
    drop(writer);
    let facts = client.until_closed("file").await;
    let stat = fs::metadata(folder.path("file")).unwrap();
    assert_eq!(facts.changed, u64::try_from(stat.ctime() * 1_000_000_000 + stat.ctime_nsec()).unwrap());
    assert!(matches!(client.read("file", 799_999).await, Err(SftpError::TooLarge { size: 800_000, .. })));
    assert!(client.read("file", 800_000).await.unwrap() == (facts, content));
}

#[tokio::test]
#[expect(unsafe_code, reason = "no safe call maps a file")]
async fn a_file_that_is_mapped_for_writing_is_open_without_a_descriptor() {
    const PROT_READ_AND_WRITE: i32 = 3;
    const MAP_SHARED: i32 = 1;
    const MAP_PRIVATE: i32 = 2;
    unsafe extern "C" {
        fn mmap(address: usize, length: usize, protection: i32, flags: i32, file: i32, offset: i64) -> isize;
    }
    let folder = Folder::new();
    for (name, flags) in [("shared array", MAP_SHARED), ("private array", MAP_PRIVATE)] {
        let file = File::create_new(folder.path(name)).unwrap();
        // SAFETY: the kernel chooses a free address, and the mapping is never used.
        assert_ne!(unsafe { mmap(0, 1, PROT_READ_AND_WRITE, flags, file.as_raw_fd(), 0) }, -1);
    }
    let mut client = Client::new(&folder).await;
    client.until_closed("private array").await;
    assert!(client.read("shared array", 0).await.unwrap().0.open_for_write);
}

/// Changes a file when it gets the first of its bytes.
struct Meddler(Option<Box<dyn FnOnce()>>);

impl AsyncWrite for Meddler {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<std::io::Result<usize>> {
        if let Some(meddle) = self.0.take() {
            meddle();
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[tokio::test]
async fn a_change_during_a_read_shows_in_its_facts() {
    let folder = Folder::new();
    let mut client = Client::new(&folder).await;
    let changes: [fn(File) -> std::io::Result<()>; 3] =
        [|mut file| file.write_all(b"x"), |file| file.set_len(1), |file| file.set_len(9 << 20)];
    for change in changes {
        let path = folder.path("file");
        fs::write(&path, vec![0; 8 << 20]).unwrap();
        let before = client.until_closed("file").await;
        // The kernel's clock for files moves in ticks, and the change must fall in a later one.
        let file_clock =
            || fs::write(folder.path("clock"), "x").and_then(|()| folder.path("clock").metadata()?.modified());
        while file_clock().unwrap() <= std::time::UNIX_EPOCH + Duration::from_nanos(before.changed) {
            tokio::task::yield_now().await;
        }
        let name = path.to_str().unwrap().to_owned();
        let mut meddler =
            Meddler(Some(Box::new(move || File::options().write(true).open(path).and_then(change).unwrap())));
        let after = client.connection.fetch(&name, u64::MAX, &mut meddler).await.unwrap();
        // A truncation shows its size before its time.
        let has_changed = after.changed > before.changed || after.size != before.size;
        assert!(after.open_for_write && has_changed, "{before:?} {after:?}");
    }
}
