//! Makes the WIT's requests and responses from the host's.

use berth_net::{Request, Response};

use crate::bindings::berth::plugin::http;

pub(crate) fn wit_headers(headers: &::http::HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

pub(crate) fn wit_request(Request { method, url, headers, body, .. }: &Request) -> http::Request {
    http::Request {
        method: method.to_string(),
        url: url.to_string(),
        headers: wit_headers(headers),
        body: body.to_vec(),
    }
}

pub(crate) fn wit_response(response: &Response, body: Vec<u8>) -> http::Response {
    http::Response {
        status: response.status().as_u16(),
        headers: wit_headers(response.headers()),
        body,
        url: response.url().to_string(),
    }
}
