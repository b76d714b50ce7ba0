//! Where an engine listens, and one request to that socket.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::UCred;
use tokio::net::{TcpStream, UnixStream};

use crate::{EngineError, Result};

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

    pub(crate) async fn exchange(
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
