//! Asks a server for a file's size and version, without fetching the file.

use berth_sdk::http::{Request, Response};
use berth_sdk::{Error, Result};

use crate::spec::UrlSpec;

/// What a server says of a file that it has.
#[derive(Default)]
pub struct Metadata {
    pub size: Option<u64>,
    pub etag: Option<String>,
}

/// Returns `None` if the server takes neither a range nor `HEAD`, so that only a download can tell.
pub fn probe(spec: &UrlSpec) -> Result<Option<Metadata>> {
    let send = |request: Request| request.header("accept-encoding", "identity").send();
    // A GET comes first, since a signed URL is good for that method alone.
    let reply = send(spec.request("GET").header("range", "bytes=0-0"))?;
    if reply.is_success() {
        return Ok(Some(metadata(spec, &reply)));
    }
    let may_refuse_range = matches!(reply.status, 400 | 405 | 416 | 501);
    if !may_refuse_range {
        return Err(refusal(spec, &reply));
    }
    let reply = send(spec.request("HEAD")).ok().filter(Response::is_success);
    Ok(reply.map(|reply| metadata(spec, &reply)))
}

fn metadata(spec: &UrlSpec, reply: &Response) -> Metadata {
    let etag = reply.header("etag").filter(|etag| !etag.is_empty()).map(String::from);
    let size = match reply.status {
        206 => reply.header("content-range").and_then(|range| range.rsplit('/').next()),
        // With no version, the content may be made anew for each request, and have another length next time.
        _ if etag.is_none() && spec.sha256.is_none() => None,
        _ => reply.header("content-length"),
    };
    Metadata { size: size.and_then(|size| size.parse().ok()), etag }
}

pub fn refusal(spec: &UrlSpec, reply: &Response) -> Error {
    // An object store answers 404 for this too, and an optional resource must not take it for a missing file.
    if String::from_utf8_lossy(&reply.body).contains("<Code>NoSuchBucket</Code>") {
        let message = format!("the server answered {}: there is no such bucket", reply.status);
        return Error::invalid(message).with_help("check `url`");
    }
    // A server may repeat a header or the query in its reason.
    let body = if spec.is_public() { reply.body.clone() } else { Vec::new() };
    let error = Response { body, ..reply.clone() }.error(None);
    match reply.status {
        401 | 403 => error.with_help("check the credentials in `headers`; a signed URL may have expired"),
        404 | 410 => error.with_help("check `url`; if the file may be missing, set `optional`"),
        _ => error,
    }
}
