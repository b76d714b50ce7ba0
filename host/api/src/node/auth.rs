//! Who may do what: the operator everything, and a job's owner that job.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use berth_job::units::now_ms;
use berth_node::Node;
use berth_node::daemon::{Daemon, is_job_id};
use ed25519_dalek::{Signature, VerifyingKey};
use http::StatusCode;
use http::header::{AUTHORIZATION, HeaderMap};
use http::request::Parts;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use super::failure::{Answer, Failure};

/// On sockets, and under the strict setting.
const SHORT_AGE_MS: u64 = 300_000;
/// For a job with no timeout.
const LONG_AGE_MS: u64 = 24 * 3_600_000;
/// Decoding base58 takes quadratic time.
const MOST_SIGNATURE_CHARACTERS: usize = 88;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Denial {
    #[error("Unauthorized Request: Invalid signature.")]
    Malformed,
    #[error("Unauthorized Request: Authorization has expired.")]
    Expired,
    #[error("Unauthorized Request: this node wants the signed message `JOB UNIX-MILLISECONDS`.")]
    Unbound,
    /// Also for a job that is unknown, so that no stranger learns which are here.
    #[error("Unauthorized Request")]
    Wrong,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Channel {
    Route,
    Socket,
    /// The node's own key opens it too.
    StatusSocket,
}

struct Header<'a> {
    message: &'a str,
    signature: Vec<u8>,
}

impl<'a> Header<'a> {
    /// The time is not signed, and one that is no number passes, as in Nosana's own check.
    fn parse(text: &'a str, now: i64, most_age_ms: u64) -> Result<Self, Denial> {
        let mut parts = text.split(':');
        let (message, signature) = parts.next().zip(parts.next()).ok_or(Denial::Malformed)?;
        let signature =
            Some(signature).filter(|it| !message.is_empty() && (1..=MOST_SIGNATURE_CHARACTERS).contains(&it.len()));
        let signature = signature.and_then(|it| bs58::decode(it).into_vec().ok()).ok_or(Denial::Malformed)?;
        match parts.next().and_then(|time| time.parse::<i64>().ok()) {
            Some(time) if time <= now && now.abs_diff(time) >= most_age_ms => Err(Denial::Expired),
            _ => Ok(Self { message, signature }),
        }
    }

    fn check_binding(&self, job: &str, now: i64) -> Result<(), Denial> {
        let time = self.message.strip_prefix(job).and_then(|rest| rest.strip_prefix(' ')?.parse::<i64>().ok());
        if now.abs_diff(time.ok_or(Denial::Unbound)?) < SHORT_AGE_MS { Ok(()) } else { Err(Denial::Expired) }
    }
}

pub(super) fn is_signed_by(address: &str, message: &str, signature: &[u8]) -> bool {
    let key = bs58::decode(address).into_vec().ok().and_then(|key| VerifyingKey::try_from(&key[..]).ok());
    key.zip(Signature::from_slice(signature).ok())
        .is_some_and(|(key, it)| key.verify_strict(message.as_bytes(), &it).is_ok())
}

pub(super) fn header_of(headers: &HeaderMap) -> String {
    headers.get(AUTHORIZATION).map(|value| String::from_utf8_lossy(value.as_bytes()).into()).unwrap_or_default()
}

/// The file is read each time, so a new token counts at once.
pub(super) fn is_operator(node: &Node, header: &str) -> bool {
    let given = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let token = || node.home.api_token().inspect_err(|cause| tracing::error!("{cause}; {}", cause.help())).ok();
    given.is_some_and(|(_, given)| {
        token().is_some_and(|token| given.trim().as_bytes().ct_eq(token.expose_secret().as_bytes()).into())
    })
}

/// For a header that is not the operator's.
pub(super) fn check_owner(node: &Node, job: &str, header: &str, channel: Channel) -> Answer<Result<(), Denial>> {
    let (order, now, own_address) = (node.store.order(job)?, now_ms(), node.key.address());
    let most_age = match channel {
        Channel::Route => order.as_ref().and_then(|order| order.timeout_ms).unwrap_or(LONG_AGE_MS).max(SHORT_AGE_MS),
        Channel::Socket | Channel::StatusSocket => SHORT_AGE_MS,
    };
    Ok(Header::parse(header, now, most_age).and_then(|header| {
        node.config.serve.strict_auth.then(|| header.check_binding(job, now)).transpose()?;
        let owner = &order.as_ref().ok_or(Denial::Wrong)?.owner;
        let keys = [owner].into_iter().chain((channel == Channel::StatusSocket).then_some(&own_address));
        // The node signs a job's id for that job's endpoints, which must get no credential from it.
        let mut keys = keys.filter(|key| **key != own_address || !is_job_id(header.message));
        if keys.any(|key| is_signed_by(key, header.message, &header.signature)) { Ok(()) } else { Err(Denial::Wrong) }
    }))
}

pub(super) struct Operator;

/// A job of this node's that the client may reach, with the rest of the path.
pub(super) struct Owned {
    pub job: String,
    pub group: String,
    pub op: Option<String>,
}

impl FromRequestParts<Arc<Daemon>> for Operator {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Answer<Self> {
        let refusal =
            || Failure::new(StatusCode::UNAUTHORIZED, "this needs `Authorization: Bearer` and the node's `api-token`");
        is_operator(&daemon.node(), &header_of(&parts.headers)).then_some(Self).ok_or_else(refusal)
    }
}

impl FromRequestParts<Arc<Daemon>> for Owned {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Answer<Self> {
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, daemon).await;
        let Path(mut path) = path.map_err(|_| Failure::bad_request("the path is not UTF-8"))?;
        let (node, header, job) = (daemon.node(), header_of(&parts.headers), path.remove("job").unwrap_or_default());
        if is_operator(&node, &header) {
            node.store.job(&job)?.ok_or_else(|| Failure::not_found("this node has no such job"))?;
        } else if let Err(denial) = check_owner(&node, &job, &header, Channel::Route)? {
            return Err(Failure::Sentence(StatusCode::UNAUTHORIZED, denial.to_string()));
        }
        Ok(Self { job, group: path.remove("group").unwrap_or_default(), op: path.remove("op") })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const KEY: &str = "GmaDrppBC7P5ARKV8g3djiwP89vz1jLK23V2GBjuAEGB";
    const HEADER: &str = "4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi:\
        42r3xbT3Kz8ohaF7Dro2UdvZ9ocjzyUikdhGGpwoswRBNByZg9cv5ZPa5zFCF5WaUTu4EEiUPaRPXBxfDp41j6mp";
    const NOW: i64 = 1_800_000_000_000;

    fn verdict(text: &str) -> Result<bool, Denial> {
        Header::parse(text, NOW, SHORT_AGE_MS).map(|it| is_signed_by(KEY, it.message, &it.signature))
    }

    #[test]
    fn a_header_is_judged_as_nosana_judges_it() {
        for time in ["", ":abc", ":99999999999999", ":1799999700001"] {
            assert_eq!(verdict(&format!("{HEADER}{time}")), Ok(true));
        }
        assert_eq!(verdict(&format!("{HEADER}:1799999700000")), Err(Denial::Expired));
        assert_eq!(verdict(&format!("x{HEADER}")), Ok(false));
        assert_eq!(verdict("no signature"), Err(Denial::Malformed));
    }

    #[test]
    fn a_bound_message_names_this_job_and_about_now() {
        let check = |message: &str| Header { message, signature: Vec::new() }.check_binding("job", NOW);
        assert_eq!(check("job 1800000100000"), Ok(()));
        assert_eq!([check("job 1700000000000"), check("job 1900000000000")], [Err(Denial::Expired); 2]);
        assert_eq!([check("job"), check("jobs 1800000000000")], [Err(Denial::Unbound); 2]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_header_passes_with_a_character_changed(at in 0..HEADER.len(), new: char) {
            let changed: String = HEADER.chars().enumerate().map(|(its, old)| if its == at { new } else { old }).collect();
            prop_assert!(changed == HEADER || verdict(&changed) != Ok(true));
        }
    }
}
