//! The SFTP server, a small program of Berth's through which a running container's files are reached. Its source is in
//! this crate's `sftp` folder. It is copied into a container when it is first needed.
//!
//! Invariants: the host never resolves a job's path, since the server does that in the container, as the container's
//! user. The job can replace the server, so nothing that comes from it is trusted.

mod client;
mod connection;
mod error;
mod protocol;
mod records;

pub use self::client::ContainerFiles;
use self::connection::Connection;
use self::error::SftpError;
pub use self::records::FileFacts;
use crate::files::NewFile;
use crate::{Engine, Exec, Life, Process, Result, gate};

const PATH: &str = "/.berth/sftp";
const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sftp"));

/// When a try to start the server writes its program first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Install {
    IfMissing,
    Always,
}

impl Engine {
    /// Starts the SFTP server in a running container. The process waits for a client's first packet, and ends with its
    /// input.
    pub async fn start_sftp(&self, container: &str) -> Result<Process> {
        let (id, connection) = self.connect_to_sftp(container).await?;
        let (input, output) = connection.into_streams();
        Ok(Process { id, input, output })
    }

    /// Gives the id of the server's process too.
    async fn connect_to_sftp(&self, container: &str) -> Result<(String, Connection)> {
        if !self.can_run_gate().await? {
            return Err(SftpError::OtherProcessor.into());
        }
        // A start fails while another session writes the program, so the second try writes nothing. The third mends a
        // program that the job has damaged, or that another version of Berth left.
        for install in [Install::IfMissing, Install::IfMissing, Install::Always] {
            match self.try_sftp(container, install).await {
                Err(SftpError::Engine(error @ crate::EngineError::Unreachable { .. })) => return Err(error),
                Err(error @ SftpError::Stalled) => return Err(error.into()),
                Err(_) => self.check_running(container).await?,
                Ok(started) => return Ok(started),
            }
        }
        Ok(self.try_sftp(container, Install::IfMissing).await.map_err(|cause| SftpError::NotStarted(cause.into()))?)
    }

    async fn check_running(&self, container: &str) -> Result<()> {
        let record = self.find_container(container).await?;
        if record.is_some_and(|record| record.life == Life::Running) {
            Ok(())
        } else {
            Err(SftpError::NotRunning.into())
        }
    }

    async fn try_sftp(&self, container: &str, install: Install) -> Result<(String, Connection), SftpError> {
        if install == Install::Always || self.file_size(container, PATH).await? != Some(PROGRAM.len()) {
            // Podman would write to such a mount from outside, if the container ended just now.
            if self.file_rules(container).await?.is_read_only(gate::FOLDER) {
                return Err(SftpError::ReadOnly);
            }
            // Where the root is read-only the folder is a volume, and an engine unpacks only into that.
            let within = if self.is_missing(container, gate::FOLDER).await? { "/" } else { gate::FOLDER };
            self.write_files(container, within, &[NewFile { path: PATH, mode: 0o755, content: PROGRAM }]).await?;
        }
        let exec = Exec { command: vec![PATH.into()], env: Vec::new(), terminal: None };
        let Process { id, input, output } = self.exec(container, exec).await?;
        Ok((id, Connection::greet(input, output).await?))
    }
}

#[cfg(test)]
mod tests;
