//! Reads the blobs of an image and checks their digests, without keeping a layer.

use std::io::{self, BufReader, Read};
use std::time::Duration;

use berth_net::{Bytes, NetError, Response};
use sha2::{Digest as _, Sha256};
use tokio::sync::mpsc;

use crate::unpack::{Compression, damaged};
use crate::{FetchError, Result};

/// The largest layer that is read, both as it is sent and once it is unpacked.
const MAX_LAYER_BYTES: u64 = 256 << 30;
/// The largest manifest or configuration that is read. Registries take no larger manifest.
const MAX_DOCUMENT_BYTES: usize = 4 << 20;
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_QUEUED_PIECES: usize = 8;

/// A blocking reader of the bytes that another task sends.
struct Pieces {
    receiver: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty()
            && let Some(piece) = self.receiver.blocking_recv()
        {
            self.current = piece;
        }
        self.current.split_to(buffer.len().min(self.current.len())).as_ref().read(buffer)
    }
}

fn confirm(hash: Sha256, digest: &str) -> Result<()> {
    let is_right = digest.strip_prefix("sha256:") == Some(&hex::encode(hash.finalize()));
    if is_right { Ok(()) } else { Err(FetchError::refused("it has other bytes than its digest says")) }
}

fn silent(_: tokio::time::error::Elapsed) -> FetchError {
    FetchError::down("the download has stalled")
}

fn broken(cause: NetError) -> FetchError {
    match cause {
        NetError::Unreachable { .. } => FetchError::down(cause.to_string()),
        _ => FetchError::refused(cause.to_string()),
    }
}

/// Reads a manifest or a configuration, and checks that it has `digest`.
pub async fn read_document(mut response: Response, digest: &str) -> Result<Vec<u8>> {
    let body = tokio::time::timeout(SILENCE_TIMEOUT, response.body(MAX_DOCUMENT_BYTES)).await;
    let body = body.map_err(silent)?.map_err(broken)?;
    confirm(Sha256::new_with_prefix(&body), digest).map(|()| body)
}

/// Hashes a layer's unpacked content. Its first bytes tell the compression, as they do for an engine, whatever its
/// media type says. Blocks.
fn hash_unpacked(pieces: Pieces) -> io::Result<Sha256> {
    let mut input = BufReader::new(pieces);
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    let compression = match start.as_slice() {
        [0x1f, 0x8b, ..] => Compression::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd] => Compression::Zstd,
        _ => Compression::None,
    };
    let whole = io::Cursor::new(start).chain(input);
    let mut hash = Sha256::new();
    io::copy(&mut compression.reader(whole)?.take(MAX_LAYER_BYTES), &mut hash)?;
    Ok(hash)
}

/// Checks that a layer has `digest` as it is sent, and `diff_id` once it is unpacked.
pub async fn check_layer(
    mut response: Response,
    digest: &str,
    diff_id: &str,
    mut on_progress: impl FnMut(u64),
) -> Result<()> {
    let (sender, receiver) = mpsc::channel(MAX_QUEUED_PIECES);
    let unpacking = tokio::task::spawn_blocking(|| hash_unpacked(Pieces { receiver, current: Bytes::new() }));
    let mut hash = Sha256::new();
    let mut received = 0;
    while received <= MAX_LAYER_BYTES {
        let piece = tokio::time::timeout(SILENCE_TIMEOUT, response.chunk()).await;
        let Some(piece) = piece.map_err(silent)?.map_err(broken)? else { break };
        hash.update(&piece);
        received += piece.len() as u64;
        on_progress(received);
        if sender.send(piece).await.is_err() {
            break;
        }
    }
    drop(sender);
    confirm(unpacking.await?.map_err(damaged)?, diff_id)?;
    confirm(hash, digest)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn digest_of(bytes: &[u8]) -> String {
        format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
    }

    fn response(body: &[u8]) -> Response {
        Response::new("http://localhost".parse().unwrap(), http::StatusCode::OK, Default::default(), body.into())
    }

    #[tokio::test]
    async fn a_layer_must_have_both_of_its_digests_however_it_is_packed() {
        let plain = b"the layer's files".repeat(10_000);
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&plain).unwrap();
        let zstd = zstd::encode_all(&plain[..], 1).unwrap();
        let diff_id = digest_of(&plain);
        let other = digest_of(b"other");
        for sent in [plain.clone(), gzip.finish().unwrap(), zstd] {
            let digest = digest_of(&sent);
            assert!(check_layer(response(&sent), &digest, &diff_id, |_| {}).await.is_ok());
            assert!(check_layer(response(&sent), &other, &diff_id, |_| {}).await.is_err());
            assert!(check_layer(response(&sent), &digest, &other, |_| {}).await.is_err());
            assert!(check_layer(response(&sent[..sent.len() / 2]), &digest, &diff_id, |_| {}).await.is_err());
        }
    }
}
