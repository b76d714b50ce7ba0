//! Who is at the other end of a connection.
//!
//! Invariant: a connection that a user's token has opened ends when that token, or its rights, are taken away.

use std::net::IpAddr;
use std::sync::Arc;

use berth_ingress::Seat;
use berth_job::OPERATOR;
use berth_job::filter::JobFilter;
use berth_job::{Code, Diagnostic, quote};
use berth_manager::JobManager;
use berth_runner::Node;
use berth_store::{JobRecord, Keyring, Store};
use http::request::Parts;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use tokio::sync::watch;

/// Someone who has shown a token.
#[derive(Clone)]
pub(crate) enum Caller {
    Operator,
    User { name: String, is_admin: bool, token: SecretString },
}

impl Caller {
    /// Whose token `header` holds. Nothing of that is remembered, so a new token counts at once.
    fn of(node: &Node, header: &str) -> Option<Self> {
        let (_, given) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        let token = SecretString::from(given.trim());
        let operators = node.home.api_token().inspect_err(|cause| tracing::error!("{cause}; {}", cause.help()));
        if operators.is_ok_and(|it| it.expose_secret().as_bytes().ct_eq(token.expose_secret().as_bytes()).into()) {
            return Some(Self::Operator);
        }
        let user = node.store.user_with_token(&token).inspect_err(|cause| tracing::error!("{cause}")).ok()??;
        Some(Self::User { name: user.name, is_admin: user.rights.admin, token })
    }

    /// The user's name, or `None` for the operator.
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Operator => None,
            Self::User { name, .. } => Some(name),
        }
    }

    pub fn name(&self) -> &str {
        self.user().unwrap_or(OPERATOR)
    }

    /// Whether the caller may do everything.
    pub fn is_admin(&self) -> bool {
        !matches!(self, Self::User { is_admin: false, .. })
    }

    /// The one owner whose jobs the caller may see. `None` if the caller may see all.
    pub fn confined_to(&self) -> Option<&str> {
        self.user().filter(|_| !self.is_admin())
    }

    pub fn may_see(&self, job: &JobRecord) -> bool {
        self.confined_to().is_none_or(|name| job.owner.as_deref() == Some(name))
    }

    pub fn keyring<'a>(&'a self, store: &'a Store) -> Keyring<'a> {
        Keyring { store, user: self.user() }
    }

    /// The id of the job that `word` names, as an id or a unique name. Another's job is as one that does not exist.
    pub fn find_job(&self, store: &Store, word: &str) -> Result<String, Diagnostic> {
        if store.job(word)?.is_some_and(|job| self.may_see(&job)) {
            return Ok(word.into());
        }
        let filter =
            JobFilter { name: Some(word.into()), owner: self.confined_to().map(Into::into), ..Default::default() };
        let mut named = store.find_jobs(&filter, None, 2)?;
        if named.len() > 1 {
            let running =
                store.find_jobs(&JobFilter { owner: filter.owner, ..JobFilter::running_replicas_of(word) }, None, 2)?;
            named = if running.is_empty() { named } else { running };
        }
        match &named[..] {
            [] => Err(Diagnostic::new(Code::NotFound, "this node has no such job")),
            [only] => Ok(only.flow.id.clone()),
            _ => Err(Diagnostic::new(Code::Conflict, format!("several jobs are called {}", quote(word)))
                .with_help("give an id")),
        }
    }
}

/// One connection, and what is known of whoever sent its latest request.
#[derive(Default)]
pub(crate) struct Session {
    /// The connection's slot on its port. A connection to the Unix socket has none.
    pub seat: Option<Arc<Seat>>,
    /// Where the connection comes from.
    pub peer: Option<IpAddr>,
    /// Whether the peer is the ingress, which says whom it speaks for.
    pub is_forwarded: bool,
    asker: Mutex<Asker>,
}

#[derive(Clone, Default)]
pub(crate) struct Asker {
    pub address: Option<IpAddr>,
    pub caller: Option<Caller>,
    /// The owner who has signed the request, once that has been checked.
    pub signer: Option<String>,
}

impl Session {
    pub fn new(seat: Arc<Seat>, peer: IpAddr, is_forwarded: bool) -> Self {
        Self { seat: Some(seat), peer: Some(peer), is_forwarded, asker: Mutex::default() }
    }

    pub fn of(parts: &Parts) -> Arc<Self> {
        parts.extensions.get().cloned().unwrap_or_default()
    }

    /// Begins a request, and gives whose token its `Authorization` header holds.
    pub fn identify(&self, node: &Node, header: &str, address: Option<IpAddr>) -> Option<Caller> {
        let caller = Caller::of(node, header);
        *self.asker.lock() = Asker { address, caller: caller.clone(), signer: None };
        caller
    }

    pub fn asker(&self) -> Asker {
        self.asker.lock().clone()
    }

    /// Counts the connection as the caller's. Returns `false` if a user has too many connections.
    pub fn claim_for(&self, caller: &Caller) -> bool {
        let Some(seat) = &self.seat else { return true };
        match caller.confined_to() {
            Some(user) => seat.claim(user, None),
            None => {
                seat.exempt();
                true
            }
        }
    }

    /// Counts the connection as that of an owner who has signed. Returns `false` if they have too many connections.
    pub fn claim_for_signer(&self, owner: &str) -> bool {
        self.asker.lock().signer = Some(owner.into());
        self.seat.as_ref().is_none_or(|seat| seat.claim(owner, None))
    }

    /// Lets the present request be answered although it takes away its own caller's token or rights.
    pub fn spare(&self) {
        self.asker.lock().caller = None;
    }

    /// Waits until the token of the latest request has lost its rights. `changes` must be from before that request.
    pub async fn revoked(&self, manager: &JobManager, mut changes: watch::Receiver<()>) {
        while changes.changed().await.is_ok() {
            if let Some(Caller::User { is_admin, token, .. }) = self.asker().caller {
                let user = manager.node().store.user_with_token(&token).ok().flatten();
                if user.is_none_or(|user| is_admin && !user.rights.admin) {
                    return;
                }
            }
        }
    }
}
