//! Joins streams of bytes to readers and writers that block, with only a few pieces in memory.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::mpsc;

/// How many pieces may wait between the two sides.
const PIECES: usize = 8;

pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

struct ChannelWriter(mpsc::Sender<io::Result<Bytes>>);

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChannelReader {
    pieces: mpsc::Receiver<io::Result<Bytes>>,
    piece: Bytes,
}

impl Read for ChannelReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let Some(piece) = self.pieces.blocking_recv() else { return Ok(0) };
            self.piece = piece?;
        }
        (&mut self.piece).reader().read(buffer)
    }
}

/// The bytes that `write` writes, on a thread that may block. Its error ends the stream.
pub fn produce(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static) -> ByteStream {
    let (sender, mut pieces) = mpsc::channel(PIECES);
    tokio::task::spawn_blocking(move || {
        if let Err(cause) = write(&mut ChannelWriter(sender.clone())) {
            sender.blocking_send(Err(cause)).ok();
        }
    });
    futures_util::stream::poll_fn(move |context| pieces.poll_recv(context)).boxed()
}

/// A reader of a stream, for a thread that may block. The stream is read ahead meanwhile.
pub fn reader_of(mut stream: ByteStream) -> impl Read + Send {
    let (sender, pieces) = mpsc::channel(PIECES);
    tokio::spawn(async move {
        while let Some(piece) = tokio::select! { piece = stream.next() => piece, () = sender.closed() => None }
            && sender.send(piece).await.is_ok()
        {}
    });
    ChannelReader { pieces, piece: Bytes::new() }
}

/// Has `read` read a stream, on a thread that may block.
pub async fn consume<T: Send + 'static>(
    mut stream: ByteStream,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, pieces) = mpsc::channel(PIECES);
    let mut reading = tokio::task::spawn_blocking(move || read(&mut ChannelReader { pieces, piece: Bytes::new() }));
    let feeding = async move {
        while let Some(piece) = stream.next().await
            && sender.send(piece).await.is_ok()
        {}
    };
    tokio::select! {
        read = &mut reading => read?,
        () = feeding => reading.await?,
    }
}
