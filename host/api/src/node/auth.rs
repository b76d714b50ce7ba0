//! Who may do what: the operator everything, and a job's owner that job.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use berth_job::units::now_ms;
use berth_node::Node;
use berth_node::daemon::{Daemon, is_job_id};
use http::StatusCode;
use http::header::{AUTHORIZATION, HeaderMap};
use http::request::Parts;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use super::failure::{Answer, Failure};
use super::signed::{Denial, Header, SHORT_AGE_MS, is_signed_by};

/// For a job with no timeout.
const LONG_AGE_MS: u64 = 24 * 3_600_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Channel {
    Route,
    Socket,
    /// The node's own key opens it too.
    StatusSocket,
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
