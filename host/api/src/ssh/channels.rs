//! One channel of an SSH connection: a shell, a command or SFTP in a container, or a line to one of the job's ports.

use std::sync::Arc;

use berth_engine::{Engine, Exec, Process, TerminalSize, hang_up};
use berth_job::state::Stream;
use berth_manager::JobManager;
use berth_runner::RunHandle;
use futures_util::StreamExt;
use russh::server::{ChannelOpenHandle, Msg};
use russh::{Channel, ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelWriteHalf};
use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;

use super::backlog::{Backlog, Inflow};
use super::target::SshTarget;
use crate::shell;
use berth_ingress::dial;

/// The exit code to report when a process has none. `ssh` itself exits with this when it fails.
const NO_EXIT_CODE: u32 = 255;
const STANDARD_ERROR: u32 = 1;
/// The name of the only subsystem.
pub(super) const SFTP: &str = "sftp";

/// What a session runs in the container.
enum Program {
    Shell(Exec),
    Sftp,
}

pub(super) struct SshChannel {
    pub manager: Arc<JobManager>,
    pub target: SshTarget,
    pub backlog: Backlog,
    pub _place: OwnedSemaphorePermit,
}

impl SshChannel {
    /// Finds the container of `op`, or else of the op that the client logged in to.
    async fn container(&self, op: Option<&str>) -> Result<(RunHandle, String), String> {
        let SshTarget { job, op: own } = &self.target;
        // A container's host name is `<job>-<position>`.
        let op = op.map(|op| op.strip_prefix(&format!("{job}-")).unwrap_or(op));
        shell::container(&self.manager, job, op.or(own.as_deref())).await
    }

    pub async fn forward(self, channel: Channel<Msg>, reply: ChannelOpenHandle, host: String, port: u32) {
        let op = Some(host.as_str()).filter(|host| !["localhost", "127.0.0.1", "::1"].contains(host));
        let Ok((run, container)) = self.container(op).await else {
            return reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
        };
        let line = async { dial(run.address_of(&container, port.try_into().ok()?).await.ok()??).await.ok() };
        let Some(mut line) = line.await else { return reply.reject(ChannelOpenFailure::ConnectFailed).await };
        drop(run);
        reply.accept().await;
        let (heard, said) = channel.split();
        let (from_service, mut to_service) = line.split();
        let mut heard = self.backlog.take_from(heard);
        let (finished, is_finished) = tokio::sync::oneshot::channel();
        let inward = async {
            while let Some(ChannelMsg::Data { data }) = heard.next().await
                && to_service.write_all(&data).await.is_ok()
            {}
            to_service.shutdown().await.ok();
            finished.send(()).ok();
            while heard.next().await.is_some() {}
        };
        let outward = async {
            said.data(from_service).await.and(said.eof().await).ok();
            is_finished.await.ok();
        };
        tokio::select! { () = inward => {}, () = outward => {} }
        said.close().await.ok();
    }

    pub async fn run_session(self, channel: Channel<Msg>, reply: ChannelOpenHandle) {
        reply.accept().await;
        let (mut heard, said) = channel.split();
        let Some(program) = requested_program(&mut heard).await else { return };
        let has_terminal = matches!(&program, Program::Shell(exec) if exec.terminal.is_some());
        let engine = self.manager.node().engine.clone();
        let code = match self.start(&engine, program).await {
            Ok(process) => converse(&engine, process, has_terminal, self.backlog.take_from(heard), &said).await,
            Err(reason) => {
                drop(heard);
                said.extended_data_bytes(STANDARD_ERROR, format!("berth: {reason}\r\n")).await.ok().and(None)
            }
        };
        said.exit_status(code.and_then(|code| code.try_into().ok()).unwrap_or(NO_EXIT_CODE)).await.ok();
        said.eof().await.and(said.close().await).ok();
    }

    /// The error is worded for the job's owner, so it has nothing of the engine's own.
    async fn start(&self, engine: &Engine, program: Program) -> Result<Process, String> {
        let (_, container) = self.container(None).await?;
        match program {
            Program::Shell(exec) => {
                engine.exec(&container, exec).await.map_err(|_| "no shell can be started in the container".into())
            }
            Program::Sftp => engine.start_sftp(&container).await.map_err(|cause| {
                tracing::warn!(job = self.target.job, "cannot serve SFTP: {cause}");
                "no SFTP server can be started in the container; it needs a free process, and `/.berth` as Berth made it".into()
            }),
        }
    }
}

/// Waits until the client says what to run. `None` if it closes the channel first.
async fn requested_program(heard: &mut ChannelReadHalf) -> Option<Program> {
    let mut terminal = None;
    let script = loop {
        match heard.wait().await? {
            ChannelMsg::RequestPty { term, col_width, row_height, .. } => {
                terminal = Some((TerminalSize::asked(col_width, row_height), term))
            }
            ChannelMsg::RequestShell { .. } => break None,
            ChannelMsg::Exec { command, .. } => break Some(String::from_utf8_lossy(&command).into_owned()),
            ChannelMsg::RequestSubsystem { name, .. } if name == SFTP => return Some(Program::Sftp),
            ChannelMsg::Close => return None,
            _ => {}
        }
    };
    Some(Program::Shell(Exec::shell(script, terminal.as_ref().map(|(size, kind)| (*size, kind.as_str())))))
}

async fn converse(
    engine: &Engine,
    process: Process,
    has_terminal: bool,
    mut heard: Inflow,
    said: &ChannelWriteHalf<Msg>,
) -> Option<i32> {
    let Process { id, mut input, mut output } = process;
    let typing = async {
        while let Some(message) = heard.next().await {
            match message {
                ChannelMsg::Data { data } => drop(input.write_all(&data).await),
                // An engine ends a terminal's output with its input.
                ChannelMsg::Eof if !has_terminal => drop(input.shutdown().await),
                ChannelMsg::WindowChange { col_width, row_height, .. } => {
                    engine.resize_exec(&id, TerminalSize::asked(col_width, row_height)).await
                }
                _ => {}
            }
        }
        if has_terminal {
            hang_up(&mut input).await;
        }
    };
    let showing = async {
        while let Some(Ok((stream, bytes))) = output.next().await {
            match stream {
                Stream::Stdout => said.data_bytes(bytes).await.ok()?,
                _ => said.extended_data_bytes(STANDARD_ERROR, bytes).await.ok()?,
            }
        }
        engine.exec_exit_code(&id).await
    };
    tokio::select! { () = typing => None, code = showing => code }
}
