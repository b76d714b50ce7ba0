//! Gives a publisher a file of a running container, when the node has no room for a copy of it.

use std::fs::File;
use std::io::{self, Read};

use berth_data::Room;
use berth_engine::{ContainerFiles, Engine};
use berth_files::reader_of;
use berth_job::Diagnostic;
use berth_publish::FileStream;
use futures_util::{StreamExt, stream};
use tokio_util::io::ReaderStream;

const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct RunningFile {
    pub engine: Engine,
    pub container: String,
    /// Its absolute path.
    pub path: String,
    pub size: u64,
    pub room: Room,
}

impl FileStream for RunningFile {
    fn open(&self) -> Box<dyn Read + Send> {
        let Self { engine, container, path, size, .. } = self.clone();
        let (mut output, input) = tokio::io::duplex(PIECE_BYTES);
        // It ends once the reader is dropped, since its next write then fails.
        let reading = tokio::spawn(async move {
            ContainerFiles::open(&engine, &container).await?.read(&path, size, &mut output).await?;
            Ok::<_, Diagnostic>(())
        });
        let failure = stream::once(reading).filter_map(async |read| Some(Err(io::Error::other(read.ok()?.err()?))));
        Box::new(reader_of(ReaderStream::with_capacity(input, PIECE_BYTES).chain(failure).boxed()))
    }

    fn temporary_file(&self, bytes: u64) -> io::Result<File> {
        self.room.temporary_file(bytes)
    }
}
