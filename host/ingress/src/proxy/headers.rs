//! What a proxy reads from a message's head, and changes in it.

use http::header::{
    CONNECTION, CONTENT_TYPE, COOKIE, EXPECT, FORWARDED, HeaderMap, HeaderName, HeaderValue, PROXY_AUTHORIZATION,
    TRANSFER_ENCODING, UPGRADE,
};

/// The first label of `host`, in lower case, if the rest is `domain`.
pub(super) fn route_id(host: &str, domain: &str) -> Option<String> {
    let name = host.split(':').next()?;
    let (id, rest) = name.strip_suffix('.').unwrap_or(name).split_once('.')?;
    rest.eq_ignore_ascii_case(domain).then(|| id.to_ascii_lowercase())
}

pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Whether a request is gRPC. gRPC-Web is not, since it is made for HTTP/1.1.
pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

/// Makes one header of the cookies, which HTTP/2 sends one by one (RFC 9113, section 8.2.3).
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}

/// Removes from a reply what only HTTP/1.1 has.
pub(super) fn fit_to_http2(headers: &mut HeaderMap) {
    headers.remove(CONNECTION);
    headers.remove(TRANSFER_ENCODING);
}

fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let unwanted: Vec<HeaderName> = headers.keys().filter(|name| is_unwanted(name)).cloned().collect();
    for name in unwanted {
        headers.remove(name);
    }
}

/// Removes the hop-by-hop headers (RFC 9110, section 7.6.1). How a body is framed is left to hyper.
pub(super) fn pass_on(headers: &mut HeaderMap, stays_websocket: bool) {
    let listed = headers.remove(CONNECTION);
    let listed = listed.as_ref().and_then(|names| names.to_str().ok()).unwrap_or_default();
    remove_where(headers, |name| {
        [UPGRADE, EXPECT, PROXY_AUTHORIZATION].contains(name)
            || matches!(name.as_str(), "keep-alive" | "proxy-connection")
            || listed.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(name.as_str()))
    });
    if stays_websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Whether a header is one in which a proxy describes its client. `_` counts as `-`, since CGI and WSGI cannot tell
/// them apart.
fn tells_of_client(name: &HeaderName) -> bool {
    let is_ours = |name: &str| name == "x-real-ip" || name.starts_with("x-forwarded-");
    name == FORWARDED || name.as_str().starts_with('x') && is_ours(&name.as_str().replace('_', "-"))
}

/// Sets the `X-Forwarded-*` headers. What a client says of itself is removed, so a service can believe them.
pub(super) fn set_forwarded(headers: &mut HeaderMap, [client, host, scheme, port]: [HeaderValue; 4]) {
    remove_where(headers, tells_of_client);
    headers.insert(const { HeaderName::from_static("x-forwarded-for") }, client);
    headers.insert(const { HeaderName::from_static("x-forwarded-host") }, host);
    headers.insert(const { HeaderName::from_static("x-forwarded-proto") }, scheme);
    headers.insert(const { HeaderName::from_static("x-forwarded-port") }, port);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_label_under_the_domain_is_an_id() {
        for host in ["Ab1.jobs.example", "ab1.JOBS.example:8443", "ab1.jobs.example.:80"] {
            assert_eq!(route_id(host, "jobs.example").as_deref(), Some("ab1"), "{host}");
        }
        for host in ["jobs.example", "a.b.jobs.example", "ab1.jobs.example.org", "ab1.myjobs.example", "[::1]:80", ""] {
            assert_eq!(route_id(host, "jobs.example"), None, "{host}");
        }
    }
}
