//! Writes each change and each refusal to the node's log, with who asked.
//!
//! Invariant: a line has a request's path and nothing of its query, headers or body, which may hold secrets.

use std::sync::Arc;

use http::{Method, StatusCode};

use crate::session::{Asker, Session};

const MAX_PATH_CHARACTERS: usize = 300;

impl Asker {
    fn name(&self) -> &str {
        self.caller.as_ref().map(|caller| caller.name()).or(self.signer.as_deref()).unwrap_or("unknown")
    }

    fn place(&self) -> String {
        self.address.map_or("this machine".into(), |address| address.to_string())
    }

    /// Logs that a socket or an SSH login has opened a shell in a job, or was refused for `refusal`.
    pub fn log_opening(&self, path: &str, job: &str, refusal: Option<&str>) {
        let job = format!("{job:.MAX_PATH_CHARACTERS$}");
        match refusal {
            Some(reason) => tracing::warn!(user = self.name(), from = self.place(), path, job, reason, "refused"),
            None => tracing::info!(user = self.name(), from = self.place(), path, job, "opened a shell"),
        }
    }
}

/// A request on its way. It is logged when it is dropped, since a client that hangs up may still have changed something.
pub(crate) struct AuditedRequest {
    session: Arc<Session>,
    /// The asker as the request began. A handler may learn of a signer, and may make the session forget its caller.
    asker: Asker,
    method: Method,
    path: String,
    pub status: Option<StatusCode>,
}

impl AuditedRequest {
    pub fn new(session: Arc<Session>, method: &Method, path: &str) -> Self {
        // Someone may give a whole key where its id belongs.
        let path = match path.split_once("/keys/").filter(|_| path.starts_with("/services/")) {
            Some((service, key)) => format!("{service}/keys/{}", berth_services::key_id(key)),
            None => path.into(),
        };
        let path = format!("{path:.MAX_PATH_CHARACTERS$}");
        Self { asker: session.asker(), session, method: method.clone(), path, status: None }
    }
}

impl Drop for AuditedRequest {
    fn drop(&mut self) {
        let Self { session, asker, method, path, status } = self;
        asker.signer = session.asker().signer;
        let is_change = !method.is_safe() && path != "/validate";
        let is_refused = status.is_some_and(|status| match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => true,
            // That is what a user is told of another's job.
            StatusCode::NOT_FOUND if asker.caller.as_ref().is_some_and(|caller| !caller.is_admin()) => true,
            other => is_change && !other.is_success(),
        });
        let user = asker.name();
        let method = method.as_str();
        let status = status.map(|status| status.as_u16());
        if is_refused {
            tracing::warn!(user, from = asker.place(), method, path, status, "refused");
        } else if is_change {
            tracing::info!(user, from = asker.place(), method, path, status, "changed");
        }
    }
}
