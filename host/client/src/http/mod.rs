//! A node that is reached through its API: this machine's daemon on its socket, or another node over TLS.

mod data;
mod exec;
mod jobs;
mod logs;
mod node;
mod services;
mod uploads;

use std::fs::File;
use std::io::ErrorKind;
use std::time::Duration;

use berth_job::{Code, Diagnostic};
use berth_net::{Client, NetError, Policy, Request, Response, Settings, Timeout, Url};
use berth_store::Home;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::replies::ErrorReply;

/// The time limit of a call. It is long, since checking a job may have to compile a plugin first.
const CALL_TIMEOUT: Timeout = Timeout::Total(Duration::from_secs(300));
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_REPLY_BYTES: usize = 256 << 20;
/// How often a request is sent while the node says that it comes too soon, and the pause in between.
const MAX_TRIES: usize = 30;
const RATE_PAUSE: Duration = Duration::from_secs(1);

/// What kind of node a client talks to, which decides how messages speak of it.
#[derive(Clone)]
pub(crate) enum Peer {
    Daemon,
    /// The node on the rented worker of this name.
    Worker(String),
    /// The remote of this name.
    Remote(String),
    /// The node at this origin, which `BERTH_URL` names.
    Url(String),
}

impl Peer {
    fn subject(&self) -> String {
        match self {
            Self::Daemon => "the daemon".into(),
            Self::Worker(name) => format!("the node on {name}"),
            Self::Remote(name) => format!("the remote {name}"),
            Self::Url(origin) => origin.clone(),
        }
    }

    fn no_answer(&self, cause: impl std::fmt::Display) -> Diagnostic {
        let error = Diagnostic::new(Code::Unreachable, format!("{} gave no answer: {cause}", self.subject()));
        match self {
            // A rented machine that does not answer is a failure of the cloud, and no mistake of the user's.
            Self::Worker(name) => error.with_code(Code::Failed).with_help(format!("see `berth worker status {name}`")),
            Self::Daemon => error.with_help("see its log, and `berth jobs`"),
            Self::Remote(_) | Self::Url(_) => error.with_help(
                "check the URL's port, whether it is http or https, and that `berth serve --listen` serves it",
            ),
        }
    }

    /// The error for a stream that has broken off. The library's own cause says no more than that.
    fn lost(&self) -> Diagnostic {
        let message = format!("the connection to {} was lost", self.subject());
        let help = "its daemon has stopped, the network has failed or your token has ended; that ends no job, and `berth logs -f ID` follows it again";
        Diagnostic { message, ..self.no_answer("") }.with_help(help)
    }

    pub(crate) fn failure(&self, cause: NetError) -> Diagnostic {
        let help = match self {
            Self::Remote(name) => {
                format!("add the remote with `--fingerprint`, after `berth remote remove {name}` if you have it")
            }
            Self::Url(_) => "set BERTH_FINGERPRINT to that".into(),
            Self::Daemon | Self::Worker(_) => return self.no_answer(cause),
        };
        match cause {
            NetError::Invalid(cause) => Diagnostic::invalid(
                cause,
                format!("ask the operator for the fingerprint that the daemon prints; {help}"),
            ),
            other => self.no_answer(other),
        }
    }

    fn garbled(&self) -> Diagnostic {
        Diagnostic::invalid(format!("the reply of {} is not Berth's", self.subject()), "check its URL; or upgrade it")
    }
}

pub struct HttpClient {
    peer: Peer,
    client: Client,
    origin: Url,
    token: SecretString,
    /// The node's folder, which must stay open for the path of its socket to hold.
    _folder: Option<File>,
}

impl HttpClient {
    /// The name of the stored remote that this is a client of, if it is one.
    pub fn remote_name(&self) -> Option<&str> {
        if let Peer::Remote(name) = &self.peer { Some(name) } else { None }
    }

    /// `client` decides whom it trusts to be at `origin`.
    pub(crate) fn new(peer: Peer, client: Client, origin: Url, token: SecretString) -> Self {
        Self { peer, client, origin, token, _folder: None }
    }

    /// A client of the node on a rented worker.
    pub fn to_worker(worker: &str, client: Client, origin: Url, token: SecretString) -> Self {
        Self::new(Peer::Worker(worker.into()), client, origin, token)
    }

    /// A client of the folder's daemon, or `None` if none runs.
    pub async fn to_daemon(home: &Home) -> Result<Option<Self>> {
        let Ok((folder, path)) = home.daemon_socket() else { return Ok(None) };
        match tokio::net::UnixStream::connect(&path).await {
            Ok(_) => {}
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                return Err(Diagnostic::invalid(
                    format!("cannot reach the daemon: {cause}"),
                    "run this as the daemon's user, or reach it with `berth remote add`",
                ));
            }
            Err(_) => return Ok(None),
        }
        let client = Client::new(Settings { unix_socket: Some(path), ..Settings::default() });
        let origin = berth_net::parse_url("http://daemon").map_err(|cause| Peer::Daemon.no_answer(cause))?;
        Ok(Some(Self { _folder: Some(folder), ..Self::new(Peer::Daemon, client, origin, home.api_token()?) }))
    }

    pub async fn to_running_daemon(home: &Home) -> Result<Self> {
        let message = format!("no daemon runs on {}", home.path().display());
        let help = "start `berth serve`, name its folder with --config, or name another node with --remote";
        Self::to_daemon(home).await?.ok_or_else(|| Diagnostic::invalid(message, help))
    }

    /// What a sentence calls the node.
    pub fn subject(&self) -> String {
        self.peer.subject()
    }

    pub fn is_rented(&self) -> bool {
        matches!(self.peer, Peer::Worker(_))
    }

    fn authorization(&self) -> String {
        format!("Bearer {}", self.token.expose_secret())
    }

    fn request(&self, method: &str, path: &[&str], query: &[(&str, String)]) -> Result<Request> {
        // A URL drops such a part, and the request would reach another route.
        if let Some(part) = path.iter().find(|part| matches!(**part, "" | "." | "..")) {
            return Err(Diagnostic::invalid(format!("`{part}` cannot be a name here"), "use another"));
        }
        let mut url = self.origin.clone();
        url.path_segments_mut().map_err(|()| self.peer.no_answer("it has no address"))?.clear().extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let request =
            Request::parse(method, url.as_str(), &[("authorization".into(), self.authorization())], Vec::new());
        Ok(request.map_err(|cause| Diagnostic::new(Code::Invalid, cause))?.with_timeout(CALL_TIMEOUT))
    }

    fn post_json(&self, path: &[&str], body: &impl Serialize) -> Result<Request> {
        let body = serde_json::to_vec(body).map_err(|cause| Diagnostic::new(Code::Internal, cause))?;
        Ok(Request { body: body.into(), ..self.request("POST", path, &[])? })
    }

    /// Sends a request, at the pace that the node allows. It follows no redirect, so the token goes nowhere else.
    async fn send(&self, request: Request) -> Result<Response> {
        let mut tries = 1;
        loop {
            let sent = self.client.send_once(&Policy::anywhere(), request.clone()).await;
            let response = sent.map_err(|cause| self.peer.failure(cause))?;
            if response.status() != 429 || response.header("retry-after").is_none() || tries == MAX_TRIES {
                return Ok(response);
            }
            tries += 1;
            tokio::time::sleep(RATE_PAUSE).await;
        }
    }

    async fn read<T: DeserializeOwned>(&self, mut response: Response) -> Result<Result<T, ErrorReply>> {
        let body = response.body(MAX_REPLY_BYTES).await.map_err(|cause| self.peer.no_answer(cause))?;
        let status = response.status();
        if status.is_success() {
            return serde_json::from_slice(&body).map(Ok).map_err(|_| self.peer.garbled());
        }
        if status == 401 {
            return Err(self.token_refused());
        }
        let refusal = serde_json::from_slice(&body);
        refusal
            .map(Err)
            .map_err(|_| self.peer.no_answer(format!("status {status}: {:.200}", String::from_utf8_lossy(&body))))
    }

    fn token_refused(&self) -> Diagnostic {
        let error = Diagnostic::new(Code::Unauthorized, format!("{} does not take this token", self.subject()));
        let help = "an admin can give you one with `berth user add NAME`, or a new one with `berth user token NAME`";
        match &self.peer {
            Peer::Remote(name) => {
                error.with_help(format!("{help}; to store it, `berth remote remove {name}` and add it again"))
            }
            _ => error.with_help(help),
        }
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(self.read(self.send(request).await?).await??)
    }
}
