//! `berth exec`.

use std::io::{self, IsTerminal, Read, Write};

use berth_client::{LocalClient, NodeClient};
use berth_engine::{Engine, Exec, Process, TerminalSize};
use berth_job::quote;
use berth_job::state::{OpState, Stream};
use futures_util::StreamExt;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::args::{self, Global};
use crate::exit::Exit;
use crate::setup;
use berth_job::Diagnostic;

/// Keeps the terminal in raw mode, which passes every key on, until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}

fn terminal_size() -> Option<TerminalSize> {
    let size = tcgetwinsize(io::stdout()).ok().filter(|_| io::stdin().is_terminal())?;
    Some(if size.ws_col == 0 {
        TerminalSize { columns: 80, rows: 24 }
    } else {
        TerminalSize { columns: size.ws_col, rows: size.ws_row }
    })
}

pub async fn exec(global: &Global, options: &args::Exec) -> Result<Exit, Diagnostic> {
    let client = LocalClient::new(setup::home(global)?);
    let (store, record) = client.record(&client.find(&options.id).await?)?;
    let job = &record.flow.id;
    let wanted = options.op.as_ref();
    let is_fit = |op: &OpState| op.outcome.is_none() && wanted.is_none_or(|id| *id == op.operation_id);
    let container =
        store.ops(job)?.into_iter().filter(is_fit).find_map(|op| op.provider_id.flatten()).ok_or_else(|| {
            let of_op = wanted.map(|id| format!(" for an op {}", quote(id))).unwrap_or_default();
            Diagnostic::invalid(
                format!("job {job} has no running container{of_op}"),
                format!("`berth jobs {job}` shows its ops"),
            )
        })?;
    let address = record.engine.parse().map_err(|cause| Diagnostic::invalid(cause, "the job's record is damaged"))?;
    let engine = Engine::connect(address, store.node_id()).await?;
    let size = terminal_size();
    let kind = std::env::var("TERM").unwrap_or("xterm".into());
    let mut exec = Exec::shell(None, size.map(|size| (size, kind.as_str())));
    if !options.command.is_empty() {
        exec.command.clone_from(&options.command);
    }
    let process = engine.exec(&container, exec).await?;
    let id = process.id.clone();
    let raw = size.and_then(|_| RawMode::enter());
    converse(&engine, process, size.is_some()).await;
    drop(raw);
    std::process::exit(engine.exec_exit_code(&id).await.unwrap_or(Exit::Failed as i32))
}

async fn converse(engine: &Engine, Process { id, mut input, mut output }: Process, has_terminal: bool) {
    let (sender, mut typed) = mpsc::channel::<Vec<u8>>(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 32 << 10];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer.iter().take(count).copied().collect()).is_ok()
        {}
    });
    let typing = async {
        while let Some(bytes) = typed.recv().await
            && input.write_all(&bytes).await.is_ok()
        {}
        if !has_terminal {
            input.shutdown().await.ok();
        }
    };
    let resizing = async {
        let mut changes = signal(SignalKind::window_change()).ok()?;
        while let Some(size) = changes.recv().await.and(terminal_size()) {
            engine.resize_exec(&id, size).await;
        }
        None::<()>
    };
    let showing = async {
        while let Some(Ok((stream, bytes))) = output.next().await {
            let outlet: &mut dyn Write = if stream == Stream::Stdout { &mut io::stdout() } else { &mut io::stderr() };
            outlet.write_all(&bytes).and_then(|()| outlet.flush()).ok()?;
        }
        Some(())
    };
    tokio::select! { _ = showing => {}, _ = async { tokio::join!(typing, resizing, std::future::pending::<()>()) } => {} }
}
