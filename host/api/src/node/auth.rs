//! Who may do what: the operator everything, and a job's owner that job.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use berth_job::units::now_ms;
use berth_node::Node;
use berth_node::daemon::{Daemon, ServeSettings};
use http::StatusCode;
use http::header::{AUTHORIZATION, HeaderMap};
use http::request::Parts;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use super::failure::{Answer, Failure};
use super::signed::{Denial, Header, Message, SHORT_AGE_MS, is_signed_by};

/// For a job with no timeout.
const LONG_AGE_MS: u64 = 24 * 3_600_000;

/// What a header is offered for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Channel {
    Route,
    /// The route that ends the whole job.
    StopRoute,
    LogSocket,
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

/// Whether the node's settings admit this form of message on this channel.
fn check_form(settings: &ServeSettings, message: Message, channel: Channel) -> Result<(), Denial> {
    let admits_greeting = settings.nosana_greeting && matches!(channel, Channel::LogSocket | Channel::StopRoute);
    match message {
        Message::Job | Message::Greeting if settings.strict_auth => Err(Denial::Untimed),
        Message::Greeting if !admits_greeting => Err(Denial::Greeting),
        _ => Ok(()),
    }
}

/// For a header that is not the operator's. Until the signature has passed, no denial depends on whether the job exists.
pub(super) fn check_owner(node: &Node, job: &str, header: &str, channel: Channel) -> Answer<Result<(), Denial>> {
    let order = node.store.order(job)?;
    let now = now_ms();
    let own_address = node.key.address();
    Ok(Header::parse(header).and_then(|header| {
        let message = header.message_for(job, now)?;
        check_form(&node.config.serve, message, channel)?;
        let order = order.ok_or(Denial::Wrong)?;
        let keys = [&order.owner].into_iter().chain((channel == Channel::StatusSocket).then_some(&own_address));
        // Others hold the untimed messages of the node's own key: a job's `logistics` endpoints get its id, and
        // Nosana's backend gets the greeting from a wallet.
        let mut keys = keys.filter(|key| **key != own_address || message == Message::JobAndTime);
        if !keys.any(|key| is_signed_by(key, header.message, &header.signature)) {
            return Err(Denial::Wrong);
        }
        let max_age = match channel {
            Channel::Route | Channel::StopRoute => order.timeout_ms.unwrap_or(LONG_AGE_MS).max(SHORT_AGE_MS),
            Channel::LogSocket | Channel::StatusSocket => SHORT_AGE_MS,
        };
        if header.is_older_than(max_age, now) { Err(Denial::Expired) } else { Ok(()) }
    }))
}

pub(super) struct Operator;

/// A job of this node's that the client may reach, with the rest of the path.
pub(super) struct Owned {
    pub job: String,
    pub group: String,
    pub op: Option<String>,
}

/// The id of a job that the client may stop.
pub(super) struct Stoppable(pub String);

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
        Self::check(parts, daemon, Channel::Route).await
    }
}

impl FromRequestParts<Arc<Daemon>> for Stoppable {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Answer<Self> {
        Ok(Self(Owned::check(parts, daemon, Channel::StopRoute).await?.job))
    }
}

impl Owned {
    async fn check(parts: &mut Parts, daemon: &Arc<Daemon>, channel: Channel) -> Answer<Self> {
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, daemon).await;
        let Path(mut path) = path.map_err(|_| Failure::bad_request("the path is not UTF-8"))?;
        let (node, header, job) = (daemon.node(), header_of(&parts.headers), path.remove("job").unwrap_or_default());
        if is_operator(&node, &header) {
            node.store.job(&job)?.ok_or_else(|| Failure::not_found("this node has no such job"))?;
        } else if let Err(denial) = check_owner(&node, &job, &header, channel)? {
            return Err(Failure::Sentence(StatusCode::UNAUTHORIZED, denial.to_string()));
        }
        Ok(Self { job, group: path.remove("group").unwrap_or_default(), op: path.remove("op") })
    }
}
