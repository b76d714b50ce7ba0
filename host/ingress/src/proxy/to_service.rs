//! Passes a request on to one of a service's replicas.
//!
//! Invariant: a request that its credentials do not admit is neither held nor counted, so it wakes nothing.

use std::io::ErrorKind;

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, HeaderValue, ORIGIN,
};
use http::{Method, Request, Response, StatusCode};
use tokio::time::Instant;

use super::client::{Exchange, is_openai_path};
use super::reply::{Refusal, Reply};
use super::upload::Upload;
use super::upstream::SendError;
use crate::services::{Listing, MAX_HELD, NotAdmitted};

/// The failures to connect that a replica causes. Any other is the node's own, such as having no descriptor left.
const REPLICAS_FAULTS: [ErrorKind; 5] = [
    ErrorKind::ConnectionRefused,
    ErrorKind::ConnectionReset,
    ErrorKind::TimedOut,
    ErrorKind::HostUnreachable,
    ErrorKind::NetworkUnreachable,
];
const ANY_ORIGIN: HeaderValue = HeaderValue::from_static("*");

/// The answer to a browser's CORS preflight, which cannot bring a key. It lets any page send a key that the page has.
/// It does not allow credentials, so no page can use a password that the browser has stored.
pub(super) fn answer_preflight(request: &Request<Upload>) -> Option<Response<Reply>> {
    let asked = request.headers();
    let method = asked.get(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method() == Method::OPTIONS)?;
    let names = asked.get(ACCESS_CONTROL_REQUEST_HEADERS)?;
    let mut listed = names.to_str().ok()?.split(',').map(str::trim);
    listed.find(|name| ["authorization", "x-berth-token"].iter().any(|own| own.eq_ignore_ascii_case(name)))?;
    let mut response = Reply::own(StatusCode::NO_CONTENT, "text/plain", String::new());
    response.headers_mut().extend([
        (ACCESS_CONTROL_ALLOW_ORIGIN, ANY_ORIGIN),
        (ACCESS_CONTROL_ALLOW_METHODS, method.clone()),
        (ACCESS_CONTROL_ALLOW_HEADERS, names.clone()),
        (ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600")),
    ]);
    Some(response)
}

impl From<NotAdmitted> for Refusal {
    fn from(why: NotAdmitted) -> Self {
        match why {
            NotAdmitted::Refused(reason) => Self::unavailable(reason),
            NotAdmitted::TooManyHeld => Self::over_limit(format!("{MAX_HELD} requests wait for this service already")),
            NotAdmitted::TimedOut => {
                Self::unavailable("the service did not become ready in time; `berth service show` says why")
            }
        }
    }
}

impl Exchange {
    /// Whether the request comes from a page that has sent a key itself, and so may read the reply.
    pub fn is_from_page_with_key(&self, request: &Request<Upload>) -> bool {
        self.credentials.key.is_some() && !self.credentials.is_ambient && request.headers().contains_key(ORIGIN)
    }

    pub async fn send_to_service(self, service: &Listing, request: Request<Upload>) -> Response<Reply> {
        let as_openai = is_openai_path(&request);
        if self.credentials.open(service) {
            return self.send_to_replica(service, request, as_openai).await;
        }
        let refusal = self.credentials.refusal(service).reply(as_openai);
        match service.needs_key {
            true => answer_preflight(&request).unwrap_or(let_page_read(refusal, self.is_from_page_with_key(&request))),
            false => refusal,
        }
    }

    /// Serves a request whose credentials open `service`.
    pub async fn send_to_replica(
        self,
        service: &Listing,
        request: Request<Upload>,
        as_openai: bool,
    ) -> Response<Reply> {
        let began = Instant::now();
        let may_read = service.needs_key && self.is_from_page_with_key(&request);
        let response = self.try_replicas(service, request, began).await.unwrap_or_else(|it| it.reply(as_openai));
        service.pool.traffic.count(response.status(), began.elapsed());
        let_page_read(response, may_read)
    }

    async fn try_replicas(
        mut self,
        service: &Listing,
        mut request: Request<Upload>,
        began: Instant,
    ) -> Result<Response<Reply>, Refusal> {
        self.claim(&service.owner, &service.name)?;
        self.prepare(&mut request);
        loop {
            let ticket = service.pool.admit(began).await?;
            match self.client.upstreams.send(ticket.address, request).await {
                Ok(response) => return self.finish(response, Some(ticket)),
                Err(SendError::NoReply(what)) => return Err(Refusal::bad_gateway(&what)),
                Err(SendError::NotSent(unsent, cause)) if REPLICAS_FAULTS.contains(&cause) => request = *unsent,
                Err(SendError::NotSent(..)) => {
                    return Err(Refusal::unavailable("the node cannot open another connection"));
                }
            }
            ticket.report_refusal();
        }
    }
}

/// Lets a page of any origin read a reply, if `may_read` and the service has no rule of its own.
pub(super) fn let_page_read(mut response: Response<Reply>, may_read: bool) -> Response<Reply> {
    if may_read {
        response.headers_mut().entry(ACCESS_CONTROL_ALLOW_ORIGIN).or_insert(ANY_ORIGIN);
    }
    response
}
