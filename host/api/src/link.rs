//! How a command reaches the daemon of its folder.

use std::error::Error;
use std::time::Duration;

use berth_store::Home;
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::net::UnixStream;

use crate::OpenError;

/// Checking a job may have to compile a plugin first.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Posts as the operator, and gives the status and the reply. `None` if no daemon runs.
pub async fn call_daemon(home: &Home, target: &str, body: &[u8]) -> Result<Option<(u16, Value)>, OpenError> {
    let Ok((_folder, path)) = home.daemon_socket() else { return Ok(None) };
    let stream = match UnixStream::connect(path).await {
        Ok(stream) => stream,
        Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
            return Err(OpenError::new(format!("cannot reach the daemon: {cause}"), "run this as the daemon's user"));
        }
        Err(_) => return Ok(None),
    };
    let token = home.api_token().map_err(|error| OpenError::new(error.to_string(), error.help()))?;
    let exchange = async {
        let request = Request::post(target).header("host", "daemon");
        let request = request.header("authorization", format!("Bearer {}", token.expose_secret()));
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) =
            sender.send_request(request.body(Full::new(Bytes::copy_from_slice(body)))?).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let as_text = |_| serde_json::json!({"error": String::from_utf8_lossy(&body)});
        Ok::<_, Box<dyn Error>>((head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_else(as_text)))
    };
    let outcome = tokio::time::timeout(LONGEST_WAIT, exchange).await.unwrap_or_else(|late| Err(late.into()));
    outcome
        .map(Some)
        .map_err(|cause| OpenError::new(format!("the daemon gave no answer: {cause}"), "see its log, and `berth jobs`"))
}
