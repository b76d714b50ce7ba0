//! A probe's way to the port under test. The plugin never names an address.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use berth_job::units::Span;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::bindings::berth::plugin::http::{Request, Response};
use crate::wit_http::wit_headers;
use crate::{Failure, FailureKind};

const MAX_READ_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
/// An engine's proxy hangs up well within this time when nothing listens behind it.
const PROXY_HANG_UP: Duration = Duration::from_millis(300);

/// The port under test.
#[derive(Debug, Clone)]
pub struct Target {
    pub address: SocketAddr,
    /// The engine accepts connections at this address, whether or not the service does.
    pub is_proxied: bool,
    /// `name:number`, as the job's containers write it.
    pub authority: String,
    pub connect_timeout: Duration,
}

/// A probe's way to the port under test. Connections are known by their numbers.
#[async_trait]
pub trait Port: Send {
    fn authority(&self) -> String;
    async fn connect(&mut self) -> Result<usize, Failure>;
    async fn write(&mut self, connection: usize, bytes: &[u8]) -> Result<(), Failure>;
    async fn read(&mut self, connection: usize, wait: Duration) -> Result<Option<Vec<u8>>, Failure>;
    async fn send(&mut self, request: Request) -> Result<Response, Failure>;

    /// Makes sure, after a probe has passed, that the service took its connection, and not only the engine's proxy.
    async fn confirm(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    fn reached_service(&self) -> bool {
        true
    }
}

impl Target {
    pub fn port(&self) -> Box<dyn Port> {
        Box::new(Line::new(self.clone()))
    }
}

struct Line {
    target: Target,
    connections: Vec<TcpStream>,
    reached_service: bool,
}

fn unavailable(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unavailable, message)
}

fn refused() -> Failure {
    unavailable("connection refused")
}

impl Line {
    pub fn new(target: Target) -> Self {
        Self { target, connections: Vec::new(), reached_service: false }
    }

    async fn dial(&mut self) -> Result<TcpStream, Failure> {
        let limit = self.target.connect_timeout;
        let stream = match tokio::time::timeout(limit, TcpStream::connect(self.target.address)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(cause)) if cause.kind() == ErrorKind::ConnectionRefused => return Err(refused()),
            Ok(Err(cause)) => return Err(unavailable(format!("cannot connect: {cause}"))),
            Err(_) => return Err(unavailable(format!("no connection in {}", Span(limit)))),
        };
        stream.set_nodelay(true).ok();
        self.reached_service |= !self.target.is_proxied;
        Ok(stream)
    }

    /// The failure for a broken connection. Through a proxy, one that breaks before its first byte is a refusal.
    fn broken(&self, cause: impl std::fmt::Display) -> Failure {
        if self.reached_service { unavailable(format!("the connection failed: {cause}")) } else { refused() }
    }

    fn connection(&mut self, number: usize) -> Result<&mut TcpStream, Failure> {
        self.connections.get_mut(number).ok_or_else(|| Failure::new(FailureKind::Invalid, "no such connection"))
    }

    fn outgoing(&self, Request { method, url, headers, body }: Request) -> Result<http::Request<Full<Bytes>>, Failure> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Failure::new(FailureKind::Invalid, format!("the probe's request is malformed: {cause}"))
        };
        let usual = [("host", self.target.authority.as_str()), ("accept", "*/*"), ("user-agent", "berth-health-check")];
        let is_given = |usual: &str| headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(usual));
        let given = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let request = http::Request::builder().method(method.as_str()).uri(url);
        (usual.into_iter().filter(|(name, _)| !is_given(name)).chain(given))
            .fold(request, |request, (name, value)| request.header(name, value))
            .body(Full::new(body.into()))
            .map_err(|cause| invalid(&cause))
    }
}

#[async_trait]
impl Port for Line {
    fn authority(&self) -> String {
        self.target.authority.clone()
    }

    fn reached_service(&self) -> bool {
        self.reached_service
    }

    async fn connect(&mut self) -> Result<usize, Failure> {
        let stream = self.dial().await?;
        self.connections.push(stream);
        Ok(self.connections.len() - 1)
    }

    async fn write(&mut self, number: usize, bytes: &[u8]) -> Result<(), Failure> {
        self.connection(number)?.write_all(bytes).await.map_err(|cause| self.broken(cause))
    }

    async fn read(&mut self, number: usize, wait: Duration) -> Result<Option<Vec<u8>>, Failure> {
        let mut bytes = Vec::with_capacity(MAX_READ_BYTES);
        let read = tokio::time::timeout(wait, self.connection(number)?.read_buf(&mut bytes)).await;
        match read {
            Ok(Err(cause)) => return Err(self.broken(cause)),
            Ok(Ok(0)) if !self.reached_service => return Err(refused()),
            Ok(Ok(_)) => self.reached_service = true,
            Err(_) => self.reached_service |= wait >= PROXY_HANG_UP,
        }
        Ok(read.is_ok().then_some(bytes))
    }

    async fn confirm(&mut self) -> Result<(), Failure> {
        match self.connections.len().checked_sub(1).filter(|_| !self.reached_service) {
            Some(last) => self.read(last, PROXY_HANG_UP).await.map(drop),
            None => Ok(()),
        }
    }

    async fn send(&mut self, request: Request) -> Result<Response, Failure> {
        let url = request.url.clone();
        let request = self.outgoing(request)?;
        let stream = TokioIo::new(self.dial().await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(|cause| self.broken(cause))?;
        let exchange = async {
            let (head, mut body) = sender.send_request(request).await?.into_parts();
            self.reached_service = true;
            let mut bytes = Vec::new();
            while bytes.len() < MAX_BODY_BYTES
                && let Some(frame) = body.frame().await
            {
                bytes.extend_from_slice(frame?.data_ref().map_or(&[], |data| &data[..]));
            }
            bytes.truncate(MAX_BODY_BYTES);
            hyper::Result::Ok(Response {
                status: head.status.as_u16(),
                headers: wit_headers(&head.headers),
                body: bytes,
                url,
            })
        };
        let driving = async {
            // Its errors reach the exchange too.
            connection.await.ok();
            std::future::pending().await
        };
        let outcome = tokio::select! { outcome = exchange => outcome, never = driving => never };
        self.reached_service |= outcome.as_ref().is_err_and(hyper::Error::is_parse);
        outcome.map_err(|cause| self.broken(cause))
    }
}
