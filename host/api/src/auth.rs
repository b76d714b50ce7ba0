//! Authorizes requests: the operator and admins may do everything, a user may reach their own jobs, and a
//! signature opens only the job that it names.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use berth_config::ServeSettings;
use berth_job::units::now_ms;
use berth_manager::JobManager;
use berth_runner::Node;
use berth_store::JobRecord;
use http::StatusCode;
use http::header::{AUTHORIZATION, HeaderMap};
use http::request::Parts;

use crate::error::{ApiError, ApiResult};
use crate::session::{Caller, Session};
use crate::signed::{Denial, Header, Message, SHORT_AGE_MS, is_signed_by};

/// How old a signed header may be for a job that has no timeout.
const LONG_AGE_MS: u64 = 24 * 3_600_000;

/// The kind of route or socket that an `Authorization` header is sent to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    Route,
    /// The route that ends the whole job.
    StopRoute,
    LogSocket,
    /// The `/status` socket, which the node's own key opens too.
    StatusSocket,
}

pub(crate) fn header_of(headers: &HeaderMap) -> String {
    headers.get(AUTHORIZATION).map(|value| String::from_utf8_lossy(value.as_bytes()).into()).unwrap_or_default()
}

/// Whether the node's settings admit this form of message on this channel.
fn check_form(settings: &ServeSettings, message: Message, channel: Channel) -> Result<(), Denial> {
    let admits_greeting = settings.nosana_greeting && matches!(channel, Channel::LogSocket | Channel::StopRoute);
    match message {
        Message::Job | Message::Definition | Message::Greeting if settings.strict_auth => Err(Denial::Untimed),
        Message::Greeting if !admits_greeting => Err(Denial::Greeting),
        _ => Ok(()),
    }
}

/// Checks that the job's owner signed `header`, which holds no token, and returns the owner. Until the signature
/// has passed, no denial depends on whether the job exists.
pub(crate) fn check_owner(node: &Node, job: &str, header: &str, channel: Channel) -> ApiResult<Result<String, Denial>> {
    let record = node.store.job(job)?;
    let definition = node.store.payment_of(job)?.map(|payment| payment.definition);
    let now = now_ms();
    let own_address = node.key.address();
    Ok(Header::parse(header).and_then(|header| {
        let message = header.message_for(job, now)?;
        check_form(&node.config.serve, message, channel)?;
        let Some(JobRecord { owner: Some(owner), timeout, .. }) = record else { return Err(Denial::Wrong) };
        if message == Message::Definition && definition.as_deref() != Some(header.message) {
            return Err(Denial::Wrong);
        }
        let timeout_ms = timeout.and_then(|timeout| timeout.as_millis().try_into().ok());
        let keys = [&owner].into_iter().chain((channel == Channel::StatusSocket).then_some(&own_address));
        // Others hold the untimed messages of the node's own key: a job's `logistics` endpoints get its id, and
        // Nosana's backend gets the greeting from a wallet.
        let mut keys = keys.filter(|key| **key != own_address || message == Message::JobAndTime);
        if !keys.any(|key| is_signed_by(key, header.message, &header.signature)) {
            return Err(Denial::Wrong);
        }
        let max_age = match channel {
            Channel::Route | Channel::StopRoute => timeout_ms.unwrap_or(LONG_AGE_MS).max(SHORT_AGE_MS),
            Channel::LogSocket | Channel::StatusSocket => SHORT_AGE_MS,
        };
        if header.is_older_than(max_age, now) { Err(Denial::Expired) } else { Ok(owner.clone()) }
    }))
}

/// A client that has a token: the operator, or any user.
pub(crate) struct Member(pub Caller);

/// The operator, or a user who is an admin.
pub(crate) struct Admin(pub Caller);

/// A job of this node's that the client may reach, with the rest of the path.
pub(crate) struct Owned {
    pub job: String,
    pub group: String,
    pub op: Option<String>,
}

/// The id of a job that the client may stop.
pub(crate) struct Stoppable(pub String);

impl FromRequestParts<Arc<JobManager>> for Member {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<JobManager>) -> ApiResult<Self> {
        let session = Session::of(parts);
        let refusal = "this needs `Authorization: Bearer` and a user's token, or the node's `api-token`";
        let caller = session.asker().caller.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, refusal))?;
        if session.claim_for(&caller) { Ok(Self(caller)) } else { Err(ApiError::OverShare) }
    }
}

impl FromRequestParts<Arc<JobManager>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, manager: &Arc<JobManager>) -> ApiResult<Self> {
        let Member(caller) = Member::from_request_parts(parts, manager).await?;
        if caller.is_admin() { Ok(Self(caller)) } else { Err(ApiError::only_for_admins("this")) }
    }
}

impl FromRequestParts<Arc<JobManager>> for Owned {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, manager: &Arc<JobManager>) -> ApiResult<Self> {
        Self::check(parts, manager, Channel::Route).await
    }
}

impl FromRequestParts<Arc<JobManager>> for Stoppable {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, manager: &Arc<JobManager>) -> ApiResult<Self> {
        Ok(Self(Owned::check(parts, manager, Channel::StopRoute).await?.job))
    }
}

impl Owned {
    async fn check(parts: &mut Parts, manager: &Arc<JobManager>, channel: Channel) -> ApiResult<Self> {
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, manager).await;
        let Path(mut path) = path.map_err(|_| ApiError::bad_request("the path is not UTF-8"))?;
        let node = manager.node();
        let session = Session::of(parts);
        let mut job = path.remove("job").unwrap_or_default();
        if session.asker().caller.is_some() {
            let Member(caller) = Member::from_request_parts(parts, manager).await?;
            job = caller.find_job(&node.store, &job)?;
        } else {
            let unauthorized = |denial: Denial| ApiError::Sentence(StatusCode::UNAUTHORIZED, denial.to_string());
            let owner = check_owner(&node, &job, &header_of(&parts.headers), channel)?.map_err(unauthorized)?;
            if !session.claim_for_signer(&owner) {
                return Err(ApiError::OverShare);
            }
        }
        Ok(Self { job, group: path.remove("group").unwrap_or_default(), op: path.remove("op") })
    }
}
