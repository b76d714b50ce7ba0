//! Fetches a file in one stream, and finds out why when that has another size than was listed.
//!
//! Invariant: a file that is shorter than listed is kept only if gzip explains that, since it may have been cut off.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use berth_store::Blob;
use flate2::write::MultiGzDecoder;

use super::etag::Version;
use super::request::{Encoding, Reply, other_size};
use super::{Download, Tries};
use crate::digest::Hasher;
use crate::error::Hint;
use crate::{FetchError, FetchErrorKind, Result};

/// How many bytes a file of unknown size grows between checks for disk space.
const ROOM_STEP_BYTES: u64 = 16 << 20;
/// Gzip can grow a thousand times, so it is unpacked in pieces of this size.
const PACKED_PIECE_BYTES: usize = 4 << 10;
/// What gzip may add to a file that it cannot compress, beside a hundredth of its size.
const GZIP_OVERHEAD_BYTES: u64 = 64 << 10;

/// How the file that is served relates to the size that was listed.
#[derive(Clone, Copy)]
enum Form {
    AsListed,
    /// One of the two is gzip of the other. A store may unpack what was stored as gzip, and a CDN may pack what was not.
    Gzip,
    /// The listing understates it, though the reply's ETag is the listed one.
    Longer,
}

fn corrupt(cause: std::io::Error) -> FetchError {
    FetchError::new(FetchErrorKind::Corrupt, format!("its gzip encoding is damaged: {cause}"))
}

impl Download {
    pub(super) async fn in_one_stream(&self) -> Result<Blob> {
        self.in_form(Form::AsListed).await
    }

    async fn in_form(&self, form: Form) -> Result<Blob> {
        let mut tries = Tries::default();
        let mut furthest = 0;
        loop {
            self.start_over()?;
            let outcome = match form {
                Form::AsListed => self.stream_as_listed().await,
                Form::Gzip => self.stream_gzip().await,
                Form::Longer => self.stream_longer().await,
            };
            let Err(error) = outcome else { return outcome };
            // Every try begins at byte 0, so getting a little further than before is not yet progress.
            furthest = Some(self.counted.load(Relaxed)).filter(|reached| *reached > 2 * furthest).unwrap_or(furthest);
            tokio::time::sleep(tries.after(error, furthest)?).await;
        }
    }

    /// Tries each other [`Form`] for a file whose size was not the listed one. Returns `mismatch` if none fits.
    pub(super) async fn in_another_form(&self, mismatch: FetchError) -> Result<Blob> {
        let forms: &[Form] = if self.is_size_binding() { &[Form::Gzip] } else { &[Form::Gzip, Form::Longer] };
        for form in forms {
            match self.in_form(*form).await {
                Err(error) if error.hint == Hint::OtherSize => {}
                outcome => return outcome,
            }
        }
        Err(mismatch)
    }

    /// Whether the file must end up with just the listed size.
    fn is_size_binding(&self) -> bool {
        self.requester.remote.is_exact || self.requester.remote.digest.is_some()
    }

    fn new_hasher(&self) -> Hasher {
        Hasher::new(self.requester.remote.digest.as_ref(), self.requester.remote.size)
    }

    /// Appends to the file. No space was set aside beyond the listed size, so from there on this checks the free space.
    fn append(&self, bytes: &[u8], hasher: &mut Hasher) -> Result<()> {
        let start = hasher.bytes;
        let end = start + bytes.len() as u64;
        if end > self.requester.remote.size.unwrap_or(0) && start / ROOM_STEP_BYTES != end / ROOM_STEP_BYTES {
            self.requester.cache.require_room(ROOM_STEP_BYTES)?;
        }
        self.write(bytes, start)?;
        hasher.update(bytes);
        Ok(())
    }

    async fn stream_as_listed(&self) -> Result<Blob> {
        let mut reply = self.requester.whole(Encoding::Identity).await?;
        self.requester.check_length(&reply)?;
        let listed = self.requester.remote.size;
        let mut hasher = self.new_hasher();
        while let Some(chunk) = self.requester.chunk(&mut reply).await? {
            if let Some(size) = listed.filter(|size| hasher.bytes + chunk.len() as u64 > *size) {
                return Err(other_size(format!("it is larger than its listed {size} bytes")));
            }
            self.append(&chunk, &mut hasher)?;
        }
        let Some(size) = listed.filter(|size| hasher.bytes < *size) else { return hasher.finish() };
        let short = other_size(format!("it ended after {} of {size} bytes", hasher.bytes));
        // A reply that ends with its connection may just have been dropped, so it is tried again first.
        Err(if reply.marks_its_end() { short } else { FetchError { kind: FetchErrorKind::Down, ..short } })
    }

    /// Downloads the file as gzip and unpacks it here, so that the listed size and gzip's checksum can both be checked.
    async fn stream_gzip(&self) -> Result<Blob> {
        let unexplained = || other_size("gzip does not explain its size");
        let listed = self.requester.remote.size.ok_or_else(unexplained)?;
        let mut reply = self.requester.whole(Encoding::Gzip).await?;
        if !reply.is_gzip() {
            return Err(unexplained());
        }
        let max_packed = listed.saturating_add(listed / 100 + GZIP_OVERHEAD_BYTES);
        let (max_unpacked, too_large) = match self.is_size_binding() {
            true => (listed, unexplained()),
            false => self.requester.cache.settings.unpack_limit("its gzip encoding", listed),
        };
        let mut hasher = self.new_hasher();
        let mut keep = |unpacked: &mut Vec<u8>| {
            if hasher.bytes + unpacked.len() as u64 > max_unpacked {
                return Err(too_large.clone());
            }
            self.append(&std::mem::take(unpacked), &mut hasher)
        };
        let mut decoder = MultiGzDecoder::new(Vec::new());
        let mut packed = 0;
        while let Some(chunk) = self.requester.chunk(&mut reply).await? {
            packed += chunk.len() as u64;
            if packed > max_packed {
                return Err(unexplained());
            }
            for piece in chunk.chunks(PACKED_PIECE_BYTES) {
                decoder.write_all(piece).map_err(corrupt)?;
                keep(decoder.get_mut())?;
            }
        }
        keep(&mut decoder.finish().map_err(corrupt)?)?;
        let is_explained = hasher.bytes == listed || (packed == listed && !self.is_size_binding());
        if is_explained { hasher.finish() } else { Err(unexplained()) }
    }

    async fn stream_longer(&self) -> Result<Blob> {
        let unexplained = || other_size("it is no longer form of the listed version");
        let listed = self.requester.remote.size.ok_or_else(unexplained)?;
        let mut reply = self.requester.whole(Encoding::Identity).await?;
        if !self.can_be_longer(&reply, listed) {
            return Err(unexplained());
        }
        let mut hasher = self.new_hasher();
        while let Some(chunk) = self.requester.chunk(&mut reply).await? {
            self.append(&chunk, &mut hasher)?;
        }
        if hasher.bytes >= listed { hasher.finish() } else { Err(unexplained()) }
    }

    /// Whether the reply may be longer than listed. With no size to go by, the server must vouch for the version and
    /// the end.
    fn can_be_longer(&self, reply: &Reply, listed: u64) -> bool {
        self.requester.version_of(reply) == Version::Same
            && reply.marks_its_end()
            && reply.length().is_none_or(|length| length >= listed)
    }
}
