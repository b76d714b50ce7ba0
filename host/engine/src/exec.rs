//! Another process in a running container.
//!
//! Its stream is read here and not by bollard, which would take a terminal's bytes 0 to 2 for a frame's head.

use std::time::Duration;

use berth_job::state::Stream;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio_util::io::ReaderStream;

use crate::connect::text;
use crate::exec_relay::relay;
use crate::{Engine, EngineError, Output, Result};

const MAX_FRAME_BYTES: u32 = 16 << 20;
/// How often to ask whether the process has ended, since an engine has no call that waits for that.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_CELLS: u16 = 1000;
const MAX_LOOKS: usize = 250;
/// How long the engine may take to say whether a process runs.
const INSPECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

impl TerminalSize {
    /// The size for a client's request. Zero, which a client sends when it does not know, means the default.
    pub fn asked(columns: u32, rows: u32) -> Self {
        let cells = |asked: u32, usual| {
            if asked == 0 { usual } else { u16::try_from(asked).unwrap_or(u16::MAX).min(MAX_CELLS) }
        };
        Self { columns: cells(columns, 80), rows: cells(rows, 24) }
    }
}

pub struct Exec {
    pub command: Vec<String>,
    /// The environment variables, each as `NAME=value`.
    pub env: Vec<String>,
    pub terminal: Option<TerminalSize>,
}

pub struct Process {
    pub id: String,
    /// The process's standard input. Shut it down to end the input.
    pub input: DuplexStream,
    pub output: Output,
}

impl Exec {
    /// Runs `script`, or else the best interactive shell that the image has. `terminal` comes with its `TERM`.
    pub fn shell(script: Option<String>, terminal: Option<(TerminalSize, &str)>) -> Self {
        let script = script.unwrap_or_else(|| "command -v bash > /dev/null && exec bash; exec /bin/sh".into());
        // An engine sizes a terminal only once its process runs, which is too late for a short one.
        let sizing = terminal.map(|(it, _)| format!("stty cols {} rows {} 2> /dev/null; ", it.columns, it.rows));
        Self {
            command: vec!["/bin/sh".into(), "-c".into(), sizing.unwrap_or_default() + &script],
            env: Vec::from_iter(terminal.map(|(_, kind)| format!("TERM={}", kind.replace(char::is_control, "")))),
            terminal: terminal.map(|(size, _)| size),
        }
    }
}

/// Types Ctrl-C and Ctrl-D, which end most programs. An engine leaves a process running when its client goes.
pub async fn hang_up(input: &mut (impl AsyncWrite + Unpin)) {
    let pause = Duration::from_millis(100);
    for key in [b"\x03", b"\x04"] {
        tokio::join!(tokio::time::timeout(pause, input.write_all(key)), tokio::time::sleep(pause)).0.ok();
    }
}

fn is_zombie(pid: u64) -> bool {
    // The state follows the program's name, which is in brackets and need not be UTF-8.
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit(|byte| *byte == b')').next().is_some_and(|fields| fields.starts_with(b" Z"))
}

async fn next_frame(reader: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Option<(Stream, Bytes)>> {
    let mut head = [0; 4];
    if reader.read_exact(&mut head).await.is_err() {
        return Ok(None);
    }
    let mut bytes = vec![0; reader.read_u32().await?.min(MAX_FRAME_BYTES) as usize];
    reader.read_exact(&mut bytes).await?;
    Ok(Some((if let [1, ..] = head { Stream::Stdout } else { Stream::Stderr }, bytes.into())))
}

impl Engine {
    pub async fn exec(&self, container: &str, Exec { command, env, terminal }: Exec) -> Result<Process> {
        let has_terminal = terminal.is_some();
        let request = json!({
            "Cmd": command, "Env": env, "Tty": has_terminal, "AttachStdin": true, "AttachStdout": true, "AttachStderr": true,
        });
        let created = self.call(Method::POST, &format!("/containers/{container}/exec"), Some(request)).await?;
        let id = text(&created, "/Id").unwrap_or_default().to_owned();
        let start = Request::post(format!("/exec/{id}/start")).header("connection", "Upgrade").header("upgrade", "tcp");
        let opened = self.address.open(start, json!({"Tty": has_terminal}).to_string().into()).await;
        let (reply, _) = opened.map_err(|cause| self.address.unreachable(cause.as_ref()))?;
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            let message = format!("the engine would not start the process: it answered {}", reply.status());
            return Err(EngineError::Refused { status: Some(reply.status().as_u16()), message });
        }
        let line = hyper::upgrade::on(reply).await.map_err(|cause| self.address.unreachable(&cause))?;
        let (reader, input) = tokio::io::split(TokioIo::new(line));
        let address = self.address.clone();
        let frames = if has_terminal {
            ReaderStream::new(reader).map_ok(|bytes| (Stream::Stdout, bytes)).boxed()
        } else {
            let next = |mut reader| async { next_frame(&mut reader).await.map(|it| it.map(|frame| (frame, reader))) };
            futures_util::stream::try_unfold(reader, next).boxed()
        };
        if let Some(size) = terminal {
            self.resize_exec(&id, size).await;
        }
        let frames = frames.map_err(move |cause| address.unreachable(&cause)).boxed();
        let engine = self.clone();
        let process = id.clone();
        let (input, output) = relay(input, frames, move || engine.clone().has_exec_ended(process.clone()));
        Ok(Process { id, input, output })
    }

    /// No answer counts as an end, since an engine may hold the record's lock while it waits to write the last output.
    async fn has_exec_ended(self, id: String) -> bool {
        let path = format!("/exec/{id}/json");
        let record = tokio::time::timeout(INSPECT_TIMEOUT, self.call(Method::GET, &path, None)).await;
        let Ok(Ok(record)) = record else { return true };
        // Podman learns of an exit only after the output has been written. Until then the process is a zombie.
        let local_pid = record.get("Pid").and_then(Value::as_u64).filter(|_| self.is_local());
        record.get("Running") != Some(&Value::Bool(true)) || local_pid.is_some_and(is_zombie)
    }

    /// Resizes a process's terminal. Errors are ignored, since this fails for a process that has ended.
    pub async fn resize_exec(&self, id: &str, TerminalSize { columns, rows }: TerminalSize) {
        self.call(Method::POST, &format!("/exec/{id}/resize?h={rows}&w={columns}"), None).await.ok();
    }

    /// The exit code of a process whose output has ended. `None` if the engine does not say, as when its container has
    /// gone.
    pub async fn exec_exit_code(&self, id: &str) -> Option<i32> {
        for _ in 0..MAX_LOOKS {
            let record = self.call(Method::GET, &format!("/exec/{id}/json"), None).await.ok()?;
            if record.get("Running") != Some(&Value::Bool(true)) {
                return record.get("ExitCode")?.as_i64()?.try_into().ok();
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        None
    }
}
