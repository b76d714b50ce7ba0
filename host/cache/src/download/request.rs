//! The requests for one file, and the checks that a reply passes before a byte of it is written.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use berth_net::{Bytes, Direction, MAX_REDIRECTS, RateLimit, Request, Response, origin};
use http::{HeaderValue, Method, StatusCode, header};
use tokio::sync::OwnedSemaphorePermit;

use super::Tries;
use super::etag::{self, Version, bare};
use crate::error::Hint;
use crate::progress::DownloadProgress;
use crate::{Cache, FetchError, FetchErrorKind, FileSource, Remote, Result};

const MAX_REFUSAL_BYTES: usize = 64 << 10;

pub(crate) struct RangeRequester {
    pub cache: Arc<Cache>,
    pub source: Arc<dyn FileSource>,
    pub remote: Arc<Remote>,
    pub progress: Arc<DownloadProgress>,
}

pub(super) struct Reply {
    response: Response,
    connection: Option<OwnedSemaphorePermit>,
    rate_limit: Option<Arc<RateLimit>>,
}

/// Where a file's ranges are asked for.
pub(super) enum Location {
    /// The file's own URL, where each request is authorized afresh.
    Stable,
    /// The signed URL that the file's own redirected to, which will expire.
    Signed(Box<Request>),
}

/// The content encoding that a request accepts.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Identity,
    Gzip,
}

impl Reply {
    pub fn length(&self) -> Option<u64> {
        self.response.header("content-length")?.parse().ok()
    }

    /// Whether `cache.max-rate` applies, so that being slow says nothing about the connection.
    pub fn is_limited(&self) -> bool {
        self.rate_limit.is_some()
    }

    /// Takes this connection out of the limit for all downloads, and keeps it open.
    pub fn stop_counting(&mut self) {
        self.connection = None;
    }

    /// Whether the body's end can be told from a dropped connection.
    pub fn marks_its_end(&self) -> bool {
        let is_chunked = |coding: &str| coding.eq_ignore_ascii_case("chunked");
        self.length().is_some() || self.response.header("transfer-encoding").is_some_and(is_chunked)
    }

    pub fn is_gzip(&self) -> bool {
        let coding = self.response.header("content-encoding").unwrap_or_default();
        ["gzip", "x-gzip"].iter().any(|name| coding.eq_ignore_ascii_case(name))
    }
}

pub(super) fn other_size(message: impl Into<String>) -> FetchError {
    FetchError { hint: Hint::OtherSize, ..FetchError::new(FetchErrorKind::Changed, message) }
}

fn no_ranges() -> FetchError {
    FetchError { hint: Hint::NoRanges, ..FetchError::refused("the server gives no ranges of the listed version") }
}

/// Whether `status` may mean that the server cannot take a range or its condition, even for an unchanged file.
fn refuses_range(status: StatusCode) -> bool {
    matches!(status.as_u16(), 405 | 412 | 416 | 501)
}

fn changed() -> FetchError {
    FetchError::new(FetchErrorKind::Changed, "it changed while it was being downloaded")
}

impl RangeRequester {
    async fn unless_silent<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.cache.settings.stall_timeout;
        tokio::time::timeout(limit.0, work).await.unwrap_or_else(|_| {
            Err(FetchError { hint: Hint::Silence, ..FetchError::down(format!("the server sent nothing for {limit}")) })
        })
    }

    /// Whether the file's own URL may hold a signature that expires. A plugin that signs each request gives a context.
    pub(super) fn may_be_presigned(&self) -> bool {
        self.remote.context.is_none() && self.remote.url.contains('?')
    }

    pub(super) async fn chunk(&self, reply: &mut Reply) -> Result<Option<Bytes>> {
        let read = async { reply.response.chunk().await.map_err(|cause| FetchError::down(cause.to_string())) };
        let chunk = self.unless_silent(read).await?;
        if let Some(permit) = &mut reply.connection {
            self.cache.connections.release_surplus(permit);
        }
        if let Some((limit, chunk)) = reply.rate_limit.as_ref().zip(chunk.as_ref()) {
            limit.take_when(Direction::In, chunk.len(), || self.progress.urgency.is_urgent()).await;
        }
        Ok(chunk)
    }

    /// Sends a request and follows redirects. Returns the last reply, and its request if it left the file's origin.
    async fn send(
        &self,
        location: &Location,
        range: Option<&Range<u64>>,
        encoding: Encoding,
    ) -> Result<(Reply, Option<Request>)> {
        let connection = self.cache.connections.acquire(|| self.progress.urgency.is_urgent()).await;
        let Remote { method, url, headers, body, context, digest, etag, .. } = &*self.remote;
        let invalid = |cause: berth_net::NetError| FetchError::refused(cause.to_string());
        let mut request = match location {
            Location::Signed(request) => (**request).clone(),
            Location::Stable => Request::parse(method, url, headers, body.clone()).map_err(invalid)?,
        };
        if let (Location::Stable, Some(context)) = (location, context) {
            request = self.source.authorize(context, request).await?;
        }
        let accepted = match encoding {
            Encoding::Identity => "identity",
            Encoding::Gzip => "gzip",
        };
        let home = request.url.origin();
        let mut redirected_by = None;
        for _ in 0..=MAX_REDIRECTS {
            let mut hop = request.clone();
            hop.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(accepted));
            let version = etag.as_ref().filter(|etag| digest.is_none() && range.is_some() && !etag.starts_with("W/"));
            let conditions = [
                (header::RANGE, range.map(|range| format!("bytes={}-{}", range.start, range.end - 1))),
                (header::IF_MATCH, version.map(|etag| format!("\"{}\"", bare(etag)))),
            ];
            hop.headers.extend(conditions.into_iter().filter_map(|(name, value)| Some((name, value?.parse().ok()?))));
            let mut response = self.unless_silent(self.source.send(hop, redirected_by)).await?;
            if !request.follow(&response).map_err(invalid)? {
                let elsewhere = (request.url.origin() != home).then_some(request);
                return Ok((Reply { rate_limit: response.take_rate_limit(), response, connection }, elsewhere));
            }
            redirected_by = Some(origin(response.url()));
        }
        Err(FetchError::refused(format!("it is redirected more than {MAX_REDIRECTS} times")))
    }

    async fn refusal(&self, mut reply: Reply, is_signed: bool) -> FetchError {
        let status = reply.response.status();
        let mut body = Vec::new();
        while body.len() < MAX_REFUSAL_BYTES
            && let Ok(Some(chunk)) = self.chunk(&mut reply).await
        {
            body.extend_from_slice(&chunk);
        }
        let response = &reply.response;
        if is_signed && matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let error =
                FetchError::refused(format!("{}, where it is redirected to, answers {status}", origin(response.url())));
            return FetchError {
                retry_after: Some(Duration::ZERO),
                status: Some(status.as_u16()),
                hint: Hint::Expired,
                ..error
            };
        }
        let mut error = self.source.explain(self.remote.context.as_deref().unwrap_or_default(), response, body).await;
        if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
            error.kind = FetchErrorKind::Down;
        }
        let asked = response.header("retry-after").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        error.retry_after = error.retry_after.max(asked.filter(|_| error.kind == FetchErrorKind::Down));
        FetchError { status: Some(status.as_u16()), ..error }
    }

    /// Compares the reply's ETag with the listed one. A file with a digest is judged by that, since a CDN's ETags are
    /// its own.
    pub(super) fn version_of(&self, reply: &Reply) -> Version {
        let listed = self.remote.etag.as_deref().filter(|_| self.remote.digest.is_none());
        match etag::compare(listed, reply.response.header("etag")) {
            Version::Incomparable if self.remote.is_exact => Version::Other,
            version => version,
        }
    }

    fn check_version(&self, reply: &Reply) -> Result<()> {
        if self.version_of(reply) == Version::Other { Err(changed()) } else { Ok(()) }
    }

    /// Checks the version of a reply that is to be joined with others. An incomparable ETag rules ranges out.
    fn check_pinned(&self, reply: &Reply) -> Result<()> {
        self.check_version(reply)?;
        if self.version_of(reply) == Version::Incomparable { Err(no_ranges()) } else { Ok(()) }
    }

    /// Checks that a reply with the whole file has the listed length.
    pub(super) fn check_length(&self, reply: &Reply) -> Result<()> {
        match self.remote.size.zip(reply.length()) {
            Some((listed, served)) if listed != served => {
                Err(other_size(format!("it is listed with {listed} bytes and served with {served}")))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn whole(&self, encoding: Encoding) -> Result<Reply> {
        let (reply, elsewhere) = self.send(&Location::Stable, None, encoding).await?;
        if !matches!(reply.response.status().as_u16(), 200..=205) {
            return Err(self.refusal(reply, elsewhere.is_some()).await);
        }
        self.check_version(&reply).map(|()| reply)
    }

    /// Finds where to request the file's ranges. Asks with no range, since a URL got with one may be signed for that
    /// range alone. The reply is the whole file.
    pub(super) async fn locate(&self) -> Result<(Location, Option<Reply>)> {
        let (reply, elsewhere) = self.send(&Location::Stable, None, Encoding::Identity).await?;
        let reply = match reply.response.status() {
            StatusCode::OK => {
                self.check_pinned(&reply)?;
                self.check_length(&reply)?;
                // A range stops at its end, so nothing would show that a reply of unstated length goes on.
                Some(reply).filter(|reply| reply.length().is_some() || self.remote.digest.is_some())
            }
            // A CDN may serve a very large file only in ranges.
            StatusCode::BAD_REQUEST if elsewhere.is_some() => None,
            _ => return Err(self.refusal(reply, elsewhere.is_some()).await),
        };
        Ok((elsewhere.map_or(Location::Stable, |request| Location::Signed(request.into())), reply))
    }

    pub(super) async fn range(&self, location: &Location, range: Range<u64>, size: u64) -> Result<Reply> {
        let (reply, elsewhere) = self.send(location, Some(&range), Encoding::Identity).await?;
        let served = reply.response.header("content-range").and_then(|served| {
            let (span, total) = served.strip_prefix("bytes ")?.split_once('/')?;
            Some((span.split_once('-')?.0.parse::<u64>().ok()?, total.parse::<u64>().ok()?))
        });
        let status = reply.response.status();
        match status.as_u16() {
            200 | 206 if served == Some((range.start, size)) => self.check_pinned(&reply).map(|()| reply),
            // The whole file's reply will show whether it has changed, and one stream cannot mix versions.
            200 | 206 => Err(no_ranges()),
            _ if refuses_range(status) => Err(no_ranges()),
            _ => Err(self.refusal(reply, elsewhere.is_some() || matches!(location, Location::Signed(_))).await),
        }
    }

    /// Whether these credentials may read the file, at the cost of one byte, or of a reply that is left unread.
    pub async fn prove_access(&self) -> Result<()> {
        let mut first_byte =
            Some(&(0..1)).filter(|_| self.remote.method == Method::GET.as_str() && self.remote.size != Some(0));
        let mut tries = Tries::default();
        loop {
            let error = match self.send(&Location::Stable, first_byte, Encoding::Identity).await {
                Ok((reply, _)) if reply.response.status().is_success() => return self.check_version(&reply),
                Ok((reply, _)) if first_byte.is_some() && refuses_range(reply.response.status()) => {
                    first_byte = None;
                    continue;
                }
                Ok((reply, elsewhere)) => self.refusal(reply, elsewhere.is_some()).await,
                Err(error) => error,
            };
            tokio::time::sleep(tries.after(error, 0)?).await;
        }
    }
}
