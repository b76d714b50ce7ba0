//! Packets to and from one SFTP server.
//!
//! Invariant: whatever the server does, a packet has a bounded size and comes in a bounded time.

use std::time::Duration;

use berth_job::state::Stream;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::TryStreamExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWrite, AsyncWriteExt, WriteHalf};

use super::error::SftpError;
use super::protocol::{self, Fields, MAX_PACKET_BYTES, MAX_PATH_BYTES, PROTOCOL_VERSION};
use crate::Output;

const PACKET_TIMEOUT: Duration = Duration::from_secs(60);
const LENGTH_BYTES: usize = 4;
/// The type and the id.
const HEAD_BYTES: usize = 5;

pub(super) struct Connection<I = WriteHalf<TokioIo<Upgraded>>> {
    input: I,
    output: Output,
    /// What has come, and is not a whole packet yet.
    unread: BytesMut,
    /// The id of the last request.
    id: u32,
    /// The longest wait for one whole packet.
    pub timeout: Duration,
}

/// A packet that answers one of Berth's extensions.
pub(super) enum Answer {
    Data(Bytes),
    Records(Bytes),
    Done,
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, SftpError>>,
) -> Result<T, SftpError> {
    tokio::time::timeout(limit, work).await.map_err(|_| SftpError::Stalled)?
}

fn put_string(packet: &mut Vec<u8>, bytes: &[u8]) {
    packet.put_u32(u32::try_from(bytes.len()).unwrap_or(u32::MAX));
    packet.put_slice(bytes);
}

impl<I: AsyncWrite + Unpin> Connection<I> {
    /// Checks that a process is a server with Berth's extensions.
    pub async fn greet(input: I, output: Output) -> Result<Self, SftpError> {
        let mut connection =
            Self { input, output, unread: BytesMut::new(), id: PROTOCOL_VERSION, timeout: PACKET_TIMEOUT };
        connection.send(protocol::INIT, &[]).await?;
        let (kind, body) = connection.receive().await?;
        let mut fields = Fields(&body);
        let words = Vec::from_iter(std::iter::from_fn(|| fields.string().ok()));
        if kind != protocol::VERSION || !words.contains(&protocol::SURVEY) || !words.contains(&protocol::FETCH) {
            return Err(SftpError::Malformed("the greeting of another program"));
        }
        Ok(connection)
    }

    pub fn into_streams(self) -> (I, Output) {
        (self.input, self.output)
    }

    /// Sends a request for an extension. `more` is the fields that follow the path.
    pub async fn request(&mut self, extension: &[u8], path: &str, more: &[u8]) -> Result<(), SftpError> {
        if !path.starts_with('/') || path.len() > MAX_PATH_BYTES {
            return Err(SftpError::BadPath);
        }
        let mut body = Vec::new();
        put_string(&mut body, extension);
        put_string(&mut body, path.as_bytes());
        body.put_slice(more);
        self.id = self.id.wrapping_add(1);
        self.send(protocol::EXTENDED, &body).await
    }

    /// The next packet of the reply. A status that is not success becomes an error.
    pub async fn next_answer(&mut self) -> Result<Answer, SftpError> {
        let (kind, body) = self.receive().await?;
        let mut fields = Fields(&body);
        match kind {
            protocol::DATA => Ok(Answer::Data(body.slice_ref(fields.string()?))),
            protocol::EXTENDED_REPLY => Ok(Answer::Records(body)),
            protocol::STATUS => match fields.u32()? {
                protocol::OK => Ok(Answer::Done),
                code => Err(SftpError::Status { code, message: String::from_utf8_lossy(fields.string()?).into() }),
            },
            _ => Err(SftpError::Malformed("a packet of an unknown type")),
        }
    }

    async fn send(&mut self, kind: u8, body: &[u8]) -> Result<(), SftpError> {
        let mut packet = Vec::new();
        put_string(&mut packet, &[&[kind][..], &self.id.to_be_bytes(), body].concat());
        let sending = async {
            self.input.write_all(&packet).await.map_err(|_| SftpError::Ended)?;
            self.input.flush().await.map_err(|_| SftpError::Ended)
        };
        within(self.timeout, sending).await
    }

    /// The next packet's type, and its fields after the id.
    async fn receive(&mut self) -> Result<(u8, Bytes), SftpError> {
        let packet = within(self.timeout, self.next_packet()).await?;
        let mut fields = Fields(&packet);
        let kind = fields.u8()?;
        if fields.u32()? != self.id {
            return Err(SftpError::Malformed("the reply to another request"));
        }
        Ok((kind, packet.slice_ref(fields.0)))
    }

    async fn next_packet(&mut self) -> Result<Bytes, SftpError> {
        self.fill(LENGTH_BYTES).await?;
        let length = Fields(&self.unread).u32()? as usize;
        if !(HEAD_BYTES..=MAX_PACKET_BYTES).contains(&length) {
            return Err(SftpError::Malformed("something that is no SFTP packet"));
        }
        self.unread.advance(LENGTH_BYTES);
        self.unread.reserve(length.saturating_sub(self.unread.len()));
        self.fill(length).await?;
        Ok(self.unread.split_to(length).freeze())
    }

    async fn fill(&mut self, length: usize) -> Result<(), SftpError> {
        while self.unread.len() < length {
            if let (Stream::Stdout, bytes) = self.output.try_next().await?.ok_or(SftpError::Ended)? {
                self.unread.extend_from_slice(&bytes);
            }
        }
        Ok(())
    }
}
