//! A command in a job's container, over the `/exec` socket.

use std::time::Duration;

use berth_job::Diagnostic;
use berth_job::state::Stream;
use berth_net::{Policy, Upgraded};
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{HttpClient, Peer};
use crate::shell::FarEnd;
use crate::{Result, Shell, ShellInput, ShellOutput, ShellRequest};

/// A node pings twice a minute, so one that is silent for this long has gone.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);

type Socket = WebSocketStream<Upgraded>;

/// The next thing that the node says. A socket that closes before the command's exit is an error.
async fn hear<E>(
    frames: &mut (impl futures_util::Stream<Item = Result<Message, E>> + Unpin),
    peer: &Peer,
) -> ShellOutput {
    let error = loop {
        match tokio::time::timeout(SILENCE_TIMEOUT, frames.next()).await.ok().flatten().and_then(Result::ok) {
            Some(Message::Binary(bytes)) if !bytes.is_empty() => {
                let stream = if bytes.starts_with(&[1]) { Stream::Stdout } else { Stream::Stderr };
                return ShellOutput::Data { stream, bytes: bytes.slice(1..) };
            }
            Some(Message::Text(text)) => match serde_json::from_str(&text) {
                Ok(output) => return output,
                Err(_) => break peer.garbled(),
            },
            Some(Message::Close(Some(frame))) => {
                let message = format!("{} closed the connection: {}", peer.subject(), frame.reason);
                break Diagnostic::invalid(message, "see `berth jobs`; a node of release 0.1 cannot run this remotely");
            }
            Some(Message::Close(None)) | None => break peer.lost(),
            Some(_) => {}
        }
    };
    ShellOutput::Error(error.into())
}

async fn relay(socket: Socket, mut client: FarEnd, peer: Peer) {
    let (mut sink, mut frames) = socket.split();
    let typing = async {
        while let Some(input) = client.input.recv().await {
            let frame = match input {
                ShellInput::Data(bytes) => Message::Binary(bytes),
                other => Message::text(json!(other).to_string()),
            };
            // The other half tells of a connection that has broken.
            sink.send(frame).await.ok();
        }
        std::future::pending().await
    };
    let showing = async {
        loop {
            let output = hear(&mut frames, &peer).await;
            let is_last = matches!(output, ShellOutput::Exit { .. } | ShellOutput::Error(_));
            if client.output.send(output).await.is_err() || is_last {
                return;
            }
        }
    };
    tokio::select! { () = showing => {}, never = typing => never }
}

impl HttpClient {
    pub(super) async fn open_shell(&self, job: &str, request: ShellRequest) -> Result<Shell> {
        let connection = self.client.open_websocket(&Policy::anywhere(), &self.origin, &generate_key()).await;
        let connection = connection.map_err(|cause| self.peer.no_answer(cause))?;
        let mut socket = Socket::from_raw_socket(connection, Role::Client, None).await;
        let ShellRequest { op, command, terminal } = request;
        let body = json!({"jobAddress": job, "op": op, "command": command, "terminal": terminal});
        let greeting = json!({"path": "/exec", "header": self.authorization(), "body": body});
        socket.send(Message::text(greeting.to_string())).await.map_err(|cause| self.peer.no_answer(cause))?;
        match hear(&mut socket, &self.peer).await {
            ShellOutput::Ready => {}
            ShellOutput::Error(refusal) => return Err(refusal.into()),
            _ => return Err(self.peer.garbled()),
        }
        let (shell, far_end) = Shell::pair();
        tokio::spawn(relay(socket, far_end, self.peer.clone()));
        Ok(shell)
    }
}
