//! `berth exec`.

use std::io::{self, IsTerminal, Read, Write};

use berth_client::{Shell, ShellInput, ShellOutput, ShellRequest, Terminal};
use berth_job::Diagnostic;
use berth_job::state::Stream;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::args::{self, Global, Place};
use crate::client::{self, Subject};
use crate::exit::Exit;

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

/// The terminal's columns and rows, if both the input and the output are one.
fn terminal_size() -> Option<(u32, u32)> {
    let size = tcgetwinsize(io::stdout()).ok().filter(|_| io::stdin().is_terminal())?;
    Some((size.ws_col.into(), size.ws_row.into()))
}

pub async fn exec(global: &Global, options: &args::Exec) -> Result<Exit, Diagnostic> {
    let place = Place { worker: options.worker.clone(), ..Place::default() };
    let target = client::choose(global, &place, Subject::Job(&options.id)).await?;
    let job = target.client().find(&options.id).await?;
    let term = std::env::var("TERM").unwrap_or("xterm".into());
    let terminal = terminal_size().map(|(cols, rows)| Terminal { cols, rows, term });
    let has_terminal = terminal.is_some();
    let request = ShellRequest { op: options.op.clone(), command: options.command.clone(), terminal };
    let Shell { input, output } = target.client().exec(&job, request).await?;
    let raw = has_terminal.then(RawMode::enter).flatten();
    tokio::spawn(send_sizes(input.clone()));
    std::thread::spawn(move || send_input(&input));
    let code = show(output).await;
    drop(raw);
    std::process::exit(code?.unwrap_or(Exit::Failed as i32))
}

/// Passes the standard input on, until its end. Blocks.
fn send_input(input: &mpsc::Sender<ShellInput>) {
    let mut buffer = vec![0; 32 << 10];
    while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
        && input.blocking_send(ShellInput::Data(buffer.iter().take(count).copied().collect())).is_ok()
    {}
    input.blocking_send(ShellInput::Eof).ok();
}

async fn send_sizes(input: mpsc::Sender<ShellInput>) -> Option<()> {
    let mut changes = signal(SignalKind::window_change()).ok()?;
    loop {
        let (cols, rows) = changes.recv().await.and(terminal_size())?;
        input.send(ShellInput::Resize { cols, rows }).await.ok()?;
    }
}

/// Prints the command's output, and gives its exit code if that becomes known.
async fn show(mut output: mpsc::Receiver<ShellOutput>) -> Result<Option<i32>, Diagnostic> {
    while let Some(item) = output.recv().await {
        match item {
            ShellOutput::Ready => {}
            ShellOutput::Data { stream, bytes } => {
                let outlet: &mut dyn Write =
                    if stream == Stream::Stdout { &mut io::stdout() } else { &mut io::stderr() };
                if outlet.write_all(&bytes).and_then(|()| outlet.flush()).is_err() {
                    break;
                }
            }
            ShellOutput::Exit { code } => return Ok(code),
            ShellOutput::Error(error) => return Err(error.into()),
        }
    }
    Ok(None)
}
