//! What peers say to each other over HTTP.
//!
//! `GET /files/ID` with a `Range` asks for bytes, and without one for the file's SHA-256. The answer is 206 with as much
//! of the range as has arrived, 200 with the digest, 202 if the peer is still waiting for that itself, or 404.

use std::ops::Range;

use http::HeaderMap;

use crate::digest::is_hex;
use crate::fingerprint;

pub const FILES_PATH: &str = "/files/";
/// Shows that the asker knows the file's key, which it can have only from the origin's listing.
pub const PROOF: &str = "berth-proof";
/// The rank of the asker's download.
pub const RANK: &str = "berth-rank";
/// Is there if a job waits for the asker's download.
pub const URGENT: &str = "berth-urgent";
/// With 206: is there if the peer has checked the whole file.
pub const WHOLE: &str = "berth-whole";
/// With 200: the file's digest.
pub const SHA256: &str = "berth-sha256";

const FILE_ID_LENGTH: usize = 16;

/// What a file is called between nodes: the start of its key, which does not give the rest away.
pub(crate) fn file_id(key: &str) -> String {
    format!("{key:.FILE_ID_LENGTH$}")
}

pub(crate) fn is_file_id(text: &str) -> bool {
    is_hex(text, FILE_ID_LENGTH)
}

/// The proof that is due to one peer. It is of no use to that peer in asking another.
pub(crate) fn proof(key: &str, peer_identity: &str) -> String {
    fingerprint(["peer", key, peer_identity])
}

/// A peer's request for a file.
#[derive(Debug, PartialEq, Eq)]
pub struct PeerRequest {
    pub(crate) file_id: String,
    pub(crate) proof: String,
    pub(crate) rank: u64,
    pub(crate) is_urgent: bool,
    /// The bytes that are wanted, or `None` for the digest.
    pub(crate) range: Option<Range<u64>>,
}

/// Reads `FIRST-LAST`.
fn parse_span(text: &str) -> Option<Range<u64>> {
    let (first, last) = text.split_once('-')?;
    Some(first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?).filter(|range| !range.is_empty())
}

/// Reads a `Content-Range`: the bytes that follow, and the size of the file.
pub(crate) fn parse_content_range(text: &str) -> Option<(Range<u64>, u64)> {
    let (span, size) = text.strip_prefix("bytes ")?.split_once('/')?;
    parse_span(span).zip(size.parse().ok())
}

impl PeerRequest {
    pub fn parse(path: &str, headers: &HeaderMap) -> Option<Self> {
        let header = |name| headers.get(name)?.to_str().ok();
        let range = match header("range") {
            Some(text) => Some(parse_span(text.strip_prefix("bytes=")?)?),
            None => None,
        };
        Some(Self {
            file_id: path.strip_prefix(FILES_PATH).filter(|id| is_file_id(id))?.into(),
            proof: header(PROOF)?.into(),
            rank: header(RANK)?.parse().ok()?,
            is_urgent: headers.contains_key(URGENT),
            range,
        })
    }

    pub(crate) fn path(&self) -> String {
        format!("{FILES_PATH}{}", self.file_id)
    }

    pub(crate) fn headers(&self) -> Vec<(String, String)> {
        let range = self.range.as_ref().map(|range| ("range", format!("bytes={}-{}", range.start, range.end - 1)));
        let urgent = self.is_urgent.then(|| (URGENT, "1".into()));
        let all = [(PROOF, self.proof.clone()), (RANK, self.rank.to_string())].into_iter().chain(range).chain(urgent);
        all.map(|(name, value)| (name.into(), value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sent(headers: &[(String, String)]) -> HeaderMap {
        berth_net::Request::parse("GET", "https://peer.example", headers, Vec::new()).unwrap().headers
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_request_reads_back_as_it_was_made(rank: u64, is_urgent: bool, span: Option<(u32, u32)>) {
            let range = span.map(|(start, length)| u64::from(start)..u64::from(start) + u64::from(length) + 1);
            let key = fingerprint([rank.to_string()]);
            let request = PeerRequest { file_id: file_id(&key), proof: proof(&key, "peer"), rank, is_urgent, range };
            let text = format!("{request:?}");
            prop_assert!(!text.contains(&key));
            prop_assert_eq!(PeerRequest::parse(&request.path(), &sent(&request.headers())), Some(request));
        }

        #[test]
        fn a_range_that_is_read_is_never_empty(text in "(18446744073709551615|[0-9]{0,2}|-|,){1,4}") {
            let headers = [(PROOF, "p"), (RANK, "1"), ("range", &format!("bytes={text}"))].map(|(a, b)| (a.into(), b.into()));
            let request = PeerRequest::parse("/files/0123456789abcdef", &sent(&headers));
            prop_assert!(request.is_none_or(|request| request.range.is_some_and(|range| range.start < range.end)));
        }
    }
}
