//! The requests for one file, and the checks that a reply passes before a byte of it is written.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use berth_net::{Bytes, MOST_REDIRECTS, Request, Response, origin};
use http::{HeaderValue, Method, StatusCode, header};
use tokio::sync::OwnedSemaphorePermit;

use super::Tries;
use crate::error::Hint;
use crate::{Cache, FetchError, FetchErrorKind, Remote, Result, Source};

const MOST_REFUSAL_BYTES: usize = 64 << 10;

pub(crate) struct Requester {
    pub cache: Arc<Cache>,
    pub source: Arc<dyn Source>,
    pub remote: Arc<Remote>,
}

pub(super) struct Reply {
    response: Response,
    _connection: Option<OwnedSemaphorePermit>,
}

/// Where a file's ranges are asked for.
pub(super) enum Location {
    /// At its own URL, each authorized afresh.
    Stable,
    /// Where that redirected to, which will stop working in time.
    Signed(Box<Request>),
}

fn bare(etag: &str) -> &str {
    etag.trim_start_matches("W/").trim_matches('"')
}

fn changed() -> FetchError {
    FetchError::new(FetchErrorKind::Changed, "it changed while it was being downloaded")
}

impl Requester {
    async fn unless_silent<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.cache.settings.stall_timeout;
        tokio::time::timeout(limit.0, work).await.unwrap_or_else(|_| {
            Err(FetchError { hint: Hint::Silence, ..FetchError::down(format!("the server sent nothing for {limit}")) })
        })
    }

    pub(super) async fn chunk(&self, reply: &mut Reply) -> Result<Option<Bytes>> {
        self.unless_silent(async { reply.response.chunk().await.map_err(|cause| FetchError::down(cause.to_string())) })
            .await
    }

    /// Gives the last reply, and the request that got it if that left the file's own origin.
    async fn send(&self, location: &Location, range: Option<&Range<u64>>) -> Result<(Reply, Option<Request>)> {
        let connection = self.cache.connections.clone().acquire_owned().await.ok();
        let Remote { method, url, headers, body, context, digest, etag, .. } = &*self.remote;
        let invalid = |cause: berth_net::NetError| FetchError::refused(cause.to_string());
        let mut request = match location {
            Location::Signed(request) => (**request).clone(),
            Location::Stable => Request::parse(method, url, headers, body.clone()).map_err(invalid)?,
        };
        if let (Location::Stable, Some(context)) = (location, context) {
            request = self.source.authorize(context, request).await?;
        }
        let (home, mut redirected_by) = (request.url.origin(), None);
        for _ in 0..=MOST_REDIRECTS {
            let mut hop = request.clone();
            hop.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            let version = etag.as_ref().filter(|etag| digest.is_none() && range.is_some() && !etag.starts_with("W/"));
            let conditions = [
                (header::RANGE, range.map(|range| format!("bytes={}-{}", range.start, range.end - 1))),
                (header::IF_MATCH, version.map(|etag| format!("\"{}\"", bare(etag)))),
            ];
            hop.headers.extend(conditions.into_iter().filter_map(|(name, value)| Some((name, value?.parse().ok()?))));
            let response = self.unless_silent(self.source.send(hop, redirected_by)).await?;
            if !request.follow(&response).map_err(invalid)? {
                let elsewhere = (request.url.origin() != home).then_some(request);
                return Ok((Reply { response, _connection: connection }, elsewhere));
            }
            redirected_by = Some(origin(response.url()));
        }
        Err(FetchError::refused(format!("it is redirected more than {MOST_REDIRECTS} times")))
    }

    async fn refusal(&self, mut reply: Reply, is_signed: bool) -> FetchError {
        let (status, mut body) = (reply.response.status(), Vec::new());
        while body.len() < MOST_REFUSAL_BYTES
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

    /// With a digest, that decides: a CDN's ETag is its own.
    fn check_version(&self, response: &Response) -> Result<()> {
        let versions =
            self.remote.etag.as_deref().zip(response.header("etag")).filter(|_| self.remote.digest.is_none());
        if versions.is_some_and(|(listed, served)| bare(listed) != bare(served)) { Err(changed()) } else { Ok(()) }
    }

    fn check_whole(&self, reply: Reply) -> Result<Reply> {
        self.check_version(&reply.response)?;
        let served = reply.response.header("content-length").and_then(|length| length.parse::<u64>().ok());
        match self.remote.size.zip(served) {
            Some((listed, served)) if listed != served => Err(FetchError::new(
                FetchErrorKind::Changed,
                format!("it is listed with {listed} bytes and served with {served}"),
            )),
            _ => Ok(reply),
        }
    }

    pub(super) async fn whole(&self) -> Result<Reply> {
        match self.send(&Location::Stable, None).await? {
            (reply, _) if matches!(reply.response.status().as_u16(), 200..=205) => self.check_whole(reply),
            (reply, elsewhere) => Err(self.refusal(reply, elsewhere.is_some()).await),
        }
    }

    /// Asks with no range, since a URL got with one may be signed for that range alone. The reply is the whole file.
    pub(super) async fn locate(&self) -> Result<(Location, Option<Reply>)> {
        let (reply, elsewhere) = self.send(&Location::Stable, None).await?;
        let reply = match reply.response.status() {
            StatusCode::OK => Some(self.check_whole(reply)?),
            // A CDN may serve a very large file only in ranges.
            StatusCode::BAD_REQUEST if elsewhere.is_some() => None,
            _ => return Err(self.refusal(reply, elsewhere.is_some()).await),
        };
        Ok((elsewhere.map_or(Location::Stable, |request| Location::Signed(request.into())), reply))
    }

    pub(super) async fn range(&self, location: &Location, range: Range<u64>, size: u64) -> Result<Reply> {
        let (reply, elsewhere) = self.send(location, Some(&range)).await?;
        let served = reply.response.header("content-range").and_then(|served| {
            let (span, total) = served.strip_prefix("bytes ")?.split_once('/')?;
            Some((span.split_once('-')?.0.parse::<u64>().ok()?, total.parse::<u64>().ok()?))
        });
        match reply.response.status().as_u16() {
            200 | 206 if served == Some((range.start, size)) => self.check_version(&reply.response).map(|()| reply),
            206 if served.is_some_and(|(_, total)| total != size) => Err(changed()),
            200 | 206 => {
                Err(FetchError { hint: Hint::RangesIgnored, ..FetchError::refused("the server ignores ranges") })
            }
            412 | 416 => Err(changed()),
            _ => Err(self.refusal(reply, elsewhere.is_some() || matches!(location, Location::Signed(_))).await),
        }
    }

    /// Whether these credentials may read the file, at the cost of one byte.
    pub async fn prove_access(&self) -> Result<()> {
        let first_byte =
            Some(&(0..1)).filter(|_| self.remote.method == Method::GET.as_str() && self.remote.size != Some(0));
        let mut tries = Tries::default();
        loop {
            let error = match self.send(&Location::Stable, first_byte).await {
                Ok((reply, _)) if reply.response.status().is_success() => return self.check_version(&reply.response),
                Ok((reply, _)) if reply.response.status() == StatusCode::PRECONDITION_FAILED => changed(),
                Ok((reply, elsewhere)) => self.refusal(reply, elsewhere.is_some()).await,
                Err(error) => error,
            };
            tokio::time::sleep(tries.after(error, 0)?).await;
        }
    }
}
