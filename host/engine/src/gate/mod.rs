//! The gate, a small program of Berth's that runs a daemon's command in its container. It supplies two facts that the
//! engines do not record. Its source is in this crate's `gate` folder.
//!
//! - Whether the command has run. Docker records a start only after the process runs, and forgets the start if it exits
//!   in between. So a closed gate waits for input, which the node sends once the start is on record. Podman ends a
//!   container's input with the first connection to it, so there the gate is open from the start.
//! - Whether the command was told to stop, as in a shutdown. It may then exit with 0, though its work is not done.
//!   Only the first process can tell a signal from outside, so the gate takes the place of the engine's init.
//!
//! Invariant: the command behind a closed gate has not run unless the gate was opened.

pub(crate) mod protocol;

use bollard::query_parameters::AttachContainerOptions;
use http::Method;
use tokio::io::AsyncWriteExt;

use crate::connect::text;
use crate::container::Input;
use crate::files::NewFile;
use crate::{Address, ContainerRecord, Engine, EngineError, Kind, Output, Result};

pub(crate) const FOLDER: &str = "/.berth";
const PATH: &str = "/.berth/gate";
const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gate"));
/// Docker's name for the processor that [`PROGRAM`] is for.
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Whether a container's command was told to stop from outside, in its last run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopRecord {
    NotTold,
    Told,
    /// The container's first process was not the gate.
    Missing,
}

/// The gate's command line, which the container's own follows. `stop_signal` is the image's, as a name or a number.
pub(crate) fn entrypoint(kind: Kind, is_init: bool, stop_signal: &str) -> Vec<String> {
    let stop_signal = stop_signal.to_uppercase();
    let is_stop_signal =
        |(name, number)| stop_signal.trim_start_matches("SIG") == name || stop_signal.parse() == Ok(number);
    let words = [
        Some(PATH),
        (kind == Kind::Docker).then_some(protocol::WAIT),
        is_init.then_some(protocol::INIT),
        protocol::STEERING_SIGNALS.into_iter().any(is_stop_signal).then_some(protocol::ANY_SIGNAL_STOPS),
        Some(protocol::END_OF_OPTIONS),
    ];
    words.into_iter().flatten().map(String::from).collect()
}

/// A closed gate. Keep it for as long as the output that came with it is read, since the engine ends both together.
pub struct Gate {
    input: Input,
    address: Address,
}

impl Gate {
    /// Lets the command run. Opening a gate again does nothing.
    pub async fn open(&mut self) -> Result<()> {
        let sent = async {
            self.input.write_all(b"\n").await?;
            self.input.flush().await
        };
        sent.await.map_err(|cause| self.address.unreachable(&cause))
    }
}

impl Engine {
    /// Whether the engine's machine can run the gate. It is built for Berth's processor, and a remote engine may have
    /// another.
    pub(crate) async fn can_run_gate(&self) -> Result<bool> {
        let has_same_processor = async || {
            let version = self.call(Method::GET, "/version", None).await?;
            Ok(text(&version, "/Arch") == Some(ARCHITECTURE))
        };
        self.has_same_processor.get_or_try_init(has_same_processor).await.copied()
    }

    /// Writes the gate and its stop record into a container. Where the root is read-only, the container must have a
    /// volume at [`FOLDER`].
    pub(crate) async fn install_gate(&self, id: &str, has_read_only_root: bool) -> Result<()> {
        let record = protocol::STOP_RECORD.to_string_lossy();
        // The gate runs as the image's user, who may be anyone.
        let files = [
            NewFile { path: PATH, mode: 0o755, content: PROGRAM },
            NewFile { path: &record, mode: 0o666, content: b"" },
        ];
        self.write_files(id, if has_read_only_root { FOLDER } else { "/" }, &files).await
    }

    pub(crate) async fn stop_record(&self, id: &str) -> Result<StopRecord> {
        Ok(match self.file_size(id, &protocol::STOP_RECORD.to_string_lossy()).await? {
            Some(size) if size == protocol::NOT_TOLD.len() => StopRecord::NotTold,
            Some(size) if size == protocol::TOLD.len() => StopRecord::Told,
            _ => StopRecord::Missing,
        })
    }

    /// Whether the gate of a container that has ended saw a request to stop from outside it.
    pub async fn was_told_to_stop(&self, id: &str) -> Result<bool> {
        Ok(self.stop_record(id).await? == StopRecord::Told)
    }

    /// Attaches to a container with a closed gate, and starts it. `before` is its record from before the first try.
    ///
    /// After a start that was cut short, Docker may call a container running though it has taken away its input and its
    /// network. The record then has no new start time, and this refuses the container.
    pub async fn start_up_to_gate(&self, before: &ContainerRecord) -> Result<(Output, Gate)> {
        let options =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let (output, input) = self.attach_with(&before.id, options).await?;
        self.start_container(&before.id).await?;
        // Docker stops a container whose start ends during its shutdown. By then it takes no new call, such as this.
        let after = self.find_container(&before.id).await?;
        if after.is_some_and(|after| after.started_at == before.started_at) {
            return Err(EngineError::Refused { status: None, message: "Docker has not recorded its start".into() });
        }
        Ok((output, Gate { input, address: self.address.clone() }))
    }

    /// Opens a gate again, in case the connection that first opened it broke too soon.
    pub(crate) async fn open_gate_again(&self, id: &str) -> Result<()> {
        let options = AttachContainerOptions { stream: true, stdin: true, ..Default::default() };
        let (_output, input) = self.attach_with(id, options).await?;
        Gate { input, address: self.address.clone() }.open().await
    }
}

#[cfg(test)]
pub(crate) mod tests;
