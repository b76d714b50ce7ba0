//! Finds the engine and tells which it is; and sends the few requests that bollard cannot.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, ClientVersion, Docker};
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::UCred;
use tokio::net::{TcpStream, UnixStream};

use crate::{Engine, EngineError, Result};

const PING_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const USUAL_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Docker,
    Podman,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Docker { "Docker" } else { "Podman" })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    /// `host:port`, without TLS.
    Tcp(String),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // One socket has one name, since the database tells engines apart by it.
        let socket = |path: &str| Self::Unix(Path::new(path).canonicalize().unwrap_or_else(|_| path.into()));
        match text.split_once("://") {
            None => Ok(socket(text)),
            Some(("unix", path)) => Ok(socket(path)),
            Some(("tcp" | "http", host)) => Ok(Self::Tcp(host.trim_end_matches('/').into())),
            Some((scheme, _)) => Err(format!("{scheme}:// is not supported; give a socket's path, or tcp://HOST:PORT")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp(host) => write!(f, "tcp://{host}"),
        }
    }
}

impl Address {
    /// The first of the usual sockets that takes a connection, or else the first that exists.
    pub fn discover(only: Option<Kind>) -> Result<Self> {
        let under = |variable, path| std::env::var_os(variable).map(|folder| Path::new(&folder).join(path));
        let usual = [
            (Kind::Docker, Some("/var/run/docker.sock".into())),
            (Kind::Docker, under("XDG_RUNTIME_DIR", "docker.sock")),
            (Kind::Docker, under("HOME", ".docker/run/docker.sock")),
            (Kind::Podman, under("XDG_RUNTIME_DIR", "podman/podman.sock")),
            (Kind::Podman, Some("/run/podman/podman.sock".into())),
        ];
        let wanted = usual.into_iter().filter(|(kind, _)| only.is_none_or(|only| only == *kind));
        let paths: Vec<PathBuf> = wanted.filter_map(|(_, path)| path).collect();
        let answering = paths.iter().find(|path| std::os::unix::net::UnixStream::connect(path).is_ok());
        answering.into_iter().chain(&paths).find_map(|path| path.canonicalize().ok()).map(Self::Unix).ok_or_else(|| {
            EngineError::NoSocket {
                tried: paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", "),
            }
        })
    }

    pub(crate) fn unreachable(&self, error: &(dyn Error + 'static)) -> EngineError {
        let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
        let is_forbidden = cause
            .downcast_ref::<std::io::Error>()
            .is_some_and(|cause| cause.kind() == std::io::ErrorKind::PermissionDenied);
        EngineError::Unreachable { address: self.to_string(), cause: cause.to_string(), is_forbidden }
    }

    /// Sends a request on a new connection. Returns the reply with its body unread, and the credentials of the socket's
    /// peer.
    pub(crate) async fn open(
        &self,
        request: http::request::Builder,
        body: Bytes,
    ) -> Result<(Response<Incoming>, Option<UCred>), Box<dyn Error + Send + Sync>> {
        let request =
            request.header("host", "engine").header("content-type", "application/json").body(Full::new(body))?;
        Ok(match self {
            Self::Tcp(host) => (send(TcpStream::connect(host).await?, request).await?, None),
            Self::Unix(path) => {
                let stream = UnixStream::connect(path).await?;
                let peer = stream.peer_cred().ok();
                (send(stream, request).await?, peer)
            }
        })
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        limit: Duration,
    ) -> Result<(Response<Bytes>, Option<UCred>)> {
        let exchange = async {
            let (reply, peer) = self.open(Request::builder().method(method).uri(path), body).await?;
            let (head, body) = reply.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn Error + Send + Sync>>((Response::from_parts(head, body), peer))
        };
        let outcome = tokio::time::timeout(limit, exchange).await.unwrap_or_else(|_| Err("it does not answer".into()));
        outcome.map_err(|cause| self.unreachable(cause.as_ref()))
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, Box<dyn Error + Send + Sync>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

impl Engine {
    /// Connects to the engine at `address`. `node` is the label for everything that this connection makes.
    pub async fn connect(address: Address, node: &str) -> Result<Self> {
        // `/version` and `/info` make the engine run other programs, which costs as much as starting a container.
        let (ping, peer) = address.exchange(Method::GET, "/_ping", Bytes::new(), PING_TIMEOUT).await?;
        let theirs = ping.headers().get("api-version").and_then(|version| {
            let (major, minor) = version.to_str().ok()?.split_once('.')?;
            Some(ClientVersion { major_version: major.parse().ok()?, minor_version: minor.parse().ok()? })
        });
        let theirs = theirs.ok_or_else(|| address.unreachable(&std::io::Error::other("it is not Docker or Podman")))?;
        let version = if theirs < *API_DEFAULT_VERSION { &theirs } else { API_DEFAULT_VERSION };
        let docker = match &address {
            Address::Unix(path) => Docker::connect_with_unix(&path.to_string_lossy(), USUAL_TIMEOUT.as_secs(), version),
            Address::Tcp(host) => Docker::connect_with_http(host, USUAL_TIMEOUT.as_secs(), version),
        };
        let kind = if ping.headers().contains_key("libpod-api-version") { Kind::Podman } else { Kind::Docker };
        Ok(Self {
            docker: docker.map_err(|cause| address.unreachable(&cause))?,
            address,
            kind,
            peer,
            node: node.into(),
            storage_root: Default::default(),
            machine: Default::default(),
            has_same_processor: Default::default(),
        })
    }

    /// Sets how long a call may take, unless it waits for a job.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { docker: self.docker.with_timeout(timeout), ..self }
    }

    pub async fn answers(&self) -> bool {
        let ping = self.address.exchange(Method::GET, "/_ping", Bytes::new(), PING_TIMEOUT).await;
        ping.is_ok_and(|(reply, _)| reply.status().is_success())
    }

    /// The time since the Unix epoch by the engine's clock, in whole seconds.
    pub(crate) async fn clock(&self) -> Result<Duration> {
        let reply = self.request(Method::GET, "/_ping", Bytes::new()).await?;
        let date = reply.headers().get(http::header::DATE).and_then(|date| date.to_str().ok());
        let time = date.and_then(|date| chrono::DateTime::parse_from_rfc2822(date).ok());
        let seconds = time.and_then(|time| u64::try_from(time.timestamp()).ok());
        Ok(seconds.map_or_else(berth_job::units::since_epoch, Duration::from_secs))
    }

    /// How far the engine's clock is ahead of this machine's, to within a second.
    pub async fn clock_lead(&self) -> Result<Duration> {
        Ok(self.clock().await?.saturating_sub(berth_job::units::since_epoch()))
    }

    /// Makes a JSON request without bollard: for Podman's own API, and for replies with values that bollard's types
    /// refuse.
    pub(crate) async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let body = body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
        let reply = self.request(method, path, body).await?;
        Ok(serde_json::from_slice(reply.body()).unwrap_or_default())
    }

    /// Makes one request, on a connection of its own.
    pub(crate) async fn request(&self, method: Method, path: &str, body: Bytes) -> Result<Response<Bytes>> {
        let (reply, _) = self.address.exchange(method, path, body, self.docker.timeout()).await?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        let json = serde_json::from_slice::<Value>(reply.body()).unwrap_or_default();
        let message =
            text(&json, "/message").map_or_else(|| format!("the engine answered {}", reply.status()), String::from);
        Err(EngineError::Refused { status: Some(reply.status().as_u16()), message })
    }
}

pub(crate) fn text<'a>(json: &'a Value, pointer: &str) -> Option<&'a str> {
    json.pointer(pointer)?.as_str()
}

pub(crate) fn items<'a>(json: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    json.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}
