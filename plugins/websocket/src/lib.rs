//! The `websocket` health check: the port completes a handshake, and its reply or its messages hold a text.

mod frame;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_sdk::health::{Connection, Findings, Health, Port, Spec};
use berth_sdk::http::{read_headers, read_path};
use berth_sdk::{Error, Field, Manifest, Result, Schema, Schemas, quote, random};
use sha1::{Digest, Sha1};

use crate::frame::Frame;

/// RFC 6455, section 1.3.
const ACCEPT_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const SILENCE_TIMEOUT_MS: u32 = 10_000;
const FAREWELL_MS: u32 = 50;
const MAX_BYTES: usize = 1 << 20;
const MAX_HEADERS: usize = 100;
const NORMAL_CLOSURE: u16 = 1000;

struct Check {
    path: String,
    headers: Vec<(String, String)>,
    send: Option<String>,
    expected: String,
}

fn read(fields: Field<'_>) -> Option<Check> {
    let fields = fields.object(&["expected_response", "path", "headers", "send"])?;
    Some(Check {
        path: fields.get("path").and_then(|path| read_path(&path)).unwrap_or_else(|| "/".into()),
        headers: fields.get("headers").map(|headers| read_headers(&headers)).unwrap_or_default(),
        send: fields.text("send").map(String::from),
        expected: fields.require("expected_response")?.text()?.into(),
    })
}

struct Socket {
    connection: Connection,
    unread: Vec<u8>,
    received_bytes: usize,
}

impl Socket {
    fn receive(&mut self) -> Result<()> {
        let silent = || Error::unavailable(format!("the service sent nothing for {}s", SILENCE_TIMEOUT_MS / 1000));
        let bytes = self.connection.read(SILENCE_TIMEOUT_MS)?.ok_or_else(silent)?;
        self.received_bytes += bytes.len();
        match bytes.len() {
            0 => Err(Error::unavailable("the service closed the connection")),
            _ if self.received_bytes > MAX_BYTES => Err(Error::unavailable("the service sent more than 1 MiB")),
            _ => {
                self.unread.extend(bytes);
                Ok(())
            }
        }
    }

    fn send(&self, opcode: u8, payload: &[u8]) -> Result<()> {
        let [a, b, c, d, ..] = random::next_u64().to_le_bytes();
        self.connection.write(&frame::encode(opcode, payload, [a, b, c, d]))
    }

    /// Gives the head of the service's reply, less the answer to the key, which is random and could match anything.
    fn shake_hands(&mut self, check: &Check, authority: &str) -> Result<String> {
        let key = BASE64_STANDARD.encode([random::next_u64(), random::next_u64()].map(u64::to_le_bytes).concat());
        let usual = [("Host", authority), ("Upgrade", "websocket"), ("Connection", "Upgrade")];
        let is_given = |usual: &str| check.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(usual));
        let headers = (usual.into_iter().filter(|(name, _)| !is_given(name)))
            .chain([("Sec-WebSocket-Key", key.as_str()), ("Sec-WebSocket-Version", "13")])
            .chain(check.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let lines: String = headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        self.connection.write(format!("GET {} HTTP/1.1\r\n{lines}\r\n", check.path).as_bytes())?;
        let accept = BASE64_STANDARD.encode(Sha1::digest(key + ACCEPT_SUFFIX));
        loop {
            self.receive()?;
            if let Some(length) = accepted_head(&self.unread, &accept)? {
                return Ok(String::from_utf8_lossy(self.unread.drain(..length).as_slice()).replace(&accept, ""));
            }
        }
    }

    fn wait_for(&mut self, expected: &str) -> Result<()> {
        let mut said = Vec::new();
        loop {
            while let Some((Frame { opcode, payload }, length)) = frame::decode(&self.unread) {
                match opcode {
                    frame::CLOSE => return Err(Error::unavailable("the service closed the WebSocket")),
                    frame::PING => self.send(frame::PONG, payload)?,
                    frame::PONG => {}
                    _ => said.extend_from_slice(payload),
                }
                self.unread.drain(..length);
                if String::from_utf8_lossy(&said).contains(expected) {
                    return Ok(());
                }
                said.drain(..said.len().saturating_sub(expected.len()));
            }
            self.receive()?;
        }
    }
}

/// The length of the reply's head, once all of it is there.
fn accepted_head(bytes: &[u8], accept: &str) -> Result<Option<usize>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut reply = httparse::Response::new(&mut headers);
    let parsed = reply.parse(bytes).map_err(|cause| Error::unavailable(format!("the reply is not HTTP: {cause}")))?;
    let httparse::Status::Complete(length) = parsed else { return Ok(None) };
    let status = reply.code.unwrap_or_default();
    if status != 101 {
        return Err(Error::unavailable(format!("WebSocket handshake: expected 101, got {status}")));
    }
    let answer = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case("sec-websocket-accept"));
    if answer.is_none_or(|answer| answer.value != accept.as_bytes()) {
        return Err(Error::unavailable("WebSocket handshake: `Sec-WebSocket-Accept` does not answer the key"));
    }
    Ok(Some(length))
}

struct WebSocket;

impl Health for WebSocket {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("websocket").health("websocket")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        spec.check_fields(findings, read).map(drop)
    }

    fn probe(spec: &Spec, port: &Port) -> Result<()> {
        let check = spec.read_fields(read)?;
        let mut socket = Socket { connection: port.connect()?, unread: Vec::new(), received_bytes: 0 };
        let head = socket.shake_hands(&check, &port.authority())?;
        if check.send.is_some() || !head.contains(&check.expected) {
            if let Some(message) = &check.send {
                socket.send(frame::TEXT, message.as_bytes())?;
            }
            let waiting = format!("waiting for {}", quote(&check.expected));
            socket.wait_for(&check.expected).map_err(|error| error.about(waiting))?;
        }
        // A courtesy, which keeps errors out of the service's log.
        socket
            .send(frame::CLOSE, &NORMAL_CLOSURE.to_be_bytes())
            .and_then(|()| socket.connection.read(FAREWELL_MS))
            .ok();
        Ok(())
    }
}

impl Schemas for WebSocket {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("fields.schema.json")))
    }
}

berth_sdk::health_plugin!(WebSocket);
berth_sdk::schemas!(WebSocket);
