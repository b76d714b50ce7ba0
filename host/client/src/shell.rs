//! A command in a job's container, as two channels. It is the same whether the engine is here or behind a node's API.

use berth_engine::{Engine, Exec, Process, TerminalSize, hang_up};
use berth_job::state::{OpState, Stream};
use berth_job::{Diagnostic, quote};
use berth_net::Bytes;
use berth_store::Store;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::Result;
use crate::replies::ErrorReply;

/// What to run, and where. On the `/exec` socket it is the body of the first frame, beside `jobAddress`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ShellRequest {
    /// The op's id. `None` is the first op that runs.
    pub op: Option<String>,
    /// The program and its arguments. With none, it is a shell.
    pub command: Vec<String>,
    pub terminal: Option<Terminal>,
}

#[derive(Serialize, Deserialize)]
pub struct Terminal {
    pub cols: u32,
    pub rows: u32,
    /// The value of `TERM`.
    pub term: String,
}

/// What a client sends. On the socket, data is a binary frame and the rest is JSON.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ShellInput {
    #[serde(skip)]
    Data(Bytes),
    Resize {
        cols: u32,
        rows: u32,
    },
    /// The standard input has ended.
    Eof,
}

/// What a client gets. On the socket, data is a binary frame that starts with 1 for stdout or 2 for stderr.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ShellOutput {
    /// The command has started. Only the socket says so.
    Ready,
    #[serde(skip)]
    Data {
        stream: Stream,
        bytes: Bytes,
    },
    /// The command has ended. The engine does not know its code if the container has gone.
    Exit {
        code: Option<i32>,
    },
    Error(ErrorReply),
}

/// A running command. Dropping it hangs up.
pub struct Shell {
    pub input: mpsc::Sender<ShellInput>,
    pub output: mpsc::Receiver<ShellOutput>,
}

/// The ends of a [`Shell`]'s channels that face the command.
pub(crate) struct FarEnd {
    pub input: mpsc::Receiver<ShellInput>,
    pub output: mpsc::Sender<ShellOutput>,
}

/// The id of the container in which `request` is to run.
pub fn container_for(store: &Store, job: &str, request: &ShellRequest) -> Result<String> {
    let wanted = request.op.as_ref();
    let is_fit = |op: &OpState| op.outcome.is_none() && wanted.is_none_or(|id| *id == op.operation_id);
    store.ops(job)?.into_iter().filter(is_fit).find_map(|op| op.provider_id.flatten()).ok_or_else(|| {
        let of_op = wanted.map(|id| format!(" for an op {}", quote(id))).unwrap_or_default();
        Diagnostic::invalid(
            format!("job {job} has no running container{of_op}"),
            format!("`berth jobs {job}` shows its ops"),
        )
    })
}

impl Shell {
    pub(crate) fn pair() -> (Self, FarEnd) {
        let (input, far_input) = mpsc::channel(1);
        let (far_output, output) = mpsc::channel(1);
        (Self { input, output }, FarEnd { input: far_input, output: far_output })
    }

    pub async fn on_engine(engine: Engine, container: &str, request: ShellRequest) -> Result<Self> {
        let terminal = request.terminal.as_ref().map(|it| (TerminalSize::asked(it.cols, it.rows), it.term.as_str()));
        let mut exec = Exec::shell(None, terminal);
        if !request.command.is_empty() {
            exec.command = request.command;
        }
        let has_terminal = terminal.is_some();
        let process = engine.exec(container, exec).await?;
        let (shell, far_end) = Self::pair();
        tokio::spawn(async move { converse(&engine, process, far_end, has_terminal).await });
        Ok(shell)
    }
}

async fn converse(engine: &Engine, process: Process, mut client: FarEnd, has_terminal: bool) {
    let Process { id, mut input, mut output } = process;
    let typing = async {
        while let Some(typed) = client.input.recv().await {
            pass_on(engine, &id, &mut input, typed, has_terminal).await;
        }
        std::future::pending().await
    };
    let showing = async {
        while let Some(frame) = output.next().await {
            match frame {
                Ok((stream, bytes)) => client.output.send(ShellOutput::Data { stream, bytes }).await.ok()?,
                // Output is missing, so the command's own exit code must not vouch for it.
                Err(cause) => return client.output.send(ShellOutput::Error(Diagnostic::from(cause).into())).await.ok(),
            }
        }
        client.output.send(ShellOutput::Exit { code: engine.exec_exit_code(&id).await }).await.ok()
    };
    let has_exited = tokio::select! {
        shown = showing => shown.is_some(),
        () = client.output.closed() => false,
        never = typing => never,
    };
    if has_terminal && !has_exited {
        hang_up(&mut input).await;
    }
}

/// Gives the process one input. A process may have closed its input, and that is no error.
async fn pass_on(
    engine: &Engine,
    id: &str,
    input: &mut (impl AsyncWrite + Unpin),
    typed: ShellInput,
    has_terminal: bool,
) {
    match typed {
        ShellInput::Data(bytes) => drop(input.write_all(&bytes).await),
        ShellInput::Resize { cols, rows } => engine.resize_exec(id, TerminalSize::asked(cols, rows)).await,
        ShellInput::Eof if has_terminal => {}
        ShellInput::Eof => drop(input.shutdown().await),
    }
}
