//! Why the SFTP server could not be used, and the [`Diagnostic`] for each cause.

use berth_job::{Code, Diagnostic, quote};

use super::protocol::{NO_SUCH_FILE, PERMISSION_DENIED, Truncated};
use crate::EngineError;

#[derive(Debug, thiserror::Error)]
pub(super) enum SftpError {
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error("the engine's machine has another processor than Berth's, and cannot run Berth's SFTP server")]
    OtherProcessor,
    #[error("the container is not running")]
    NotRunning,
    #[error("Berth's SFTP server does not start in the container: {0}")]
    NotStarted(Box<Self>),
    #[error("something is mounted read-only at `/.berth`")]
    ReadOnly,
    #[error("the container's SFTP server has ended")]
    Ended,
    #[error("the container's SFTP server does not answer in time")]
    Stalled,
    #[error("the container's SFTP server sent {0}")]
    Malformed(&'static str),
    /// The server's own refusal, after which it takes further requests.
    #[error("the container answered {}", quote(message))]
    Status { code: u32, message: String },
    #[error("the path is not absolute, or is too long")]
    BadPath,
    #[error("it holds more than {0} files")]
    TooManyFiles(usize),
    #[error("the paths of its files take more than {} MiB", .0 >> 20)]
    TooManyPathBytes(usize),
    #[error("it has {size} bytes, and may have {max_bytes}")]
    TooLarge { size: u64, max_bytes: u64 },
    #[error("its copy cannot be written: {0}")]
    Output(std::io::Error),
}

impl From<Truncated> for SftpError {
    fn from(_: Truncated) -> Self {
        Self::Malformed("a packet that ends too soon")
    }
}

impl SftpError {
    /// Whether the server's reply has been read to its end, so that the connection can be used again.
    pub fn leaves_connection_usable(&self) -> bool {
        matches!(self, Self::Status { .. } | Self::TooLarge { .. } | Self::BadPath)
    }

    /// Names what was being done, unless the engine itself failed.
    pub fn during(self, action: &str, path: &str) -> EngineError {
        match EngineError::from(self) {
            EngineError::Unsuitable(diagnostic) => {
                EngineError::Unsuitable(diagnostic.context(format!("cannot {action} {}", quote(path))))
            }
            other => other,
        }
    }
}

impl From<SftpError> for EngineError {
    fn from(error: SftpError) -> Self {
        let (code, help) = match &error {
            SftpError::Engine(error) => return error.clone(),
            SftpError::OtherProcessor => (Code::Conflict, "run Berth on the engine's machine"),
            SftpError::NotRunning => (Code::Conflict, "files can be reached this way only while their op runs"),
            SftpError::NotStarted(_) | SftpError::ReadOnly => {
                (Code::Unreachable, "leave the container a free process, and `/.berth` as it is")
            }
            SftpError::Ended | SftpError::Stalled | SftpError::Malformed(_) => {
                (Code::Unreachable, "if the op still runs, see that it leaves `/.berth/sftp` and its process alone")
            }
            SftpError::Status { code: NO_SUCH_FILE, .. } => (Code::NotFound, "check the path"),
            SftpError::Status { code: PERMISSION_DENIED, .. } => (Code::Forbidden, "let the container's user read it"),
            SftpError::Status { .. } => (Code::Failed, "look at the path with `berth exec`"),
            SftpError::BadPath => (Code::Invalid, "start it with `/`, and keep it under 4,096 bytes"),
            SftpError::TooManyFiles(_) | SftpError::TooManyPathBytes(_) => {
                (Code::Invalid, "pack the files into an archive, or name a smaller folder")
            }
            SftpError::TooLarge { .. } => (Code::Invalid, "make the file smaller"),
            SftpError::Output(cause) if cause.kind() == std::io::ErrorKind::StorageFull => {
                (Code::DiskFull, "free some space on the node's disk")
            }
            SftpError::Output(_) => (Code::Storage, "check the node's disk"),
        };
        Self::Unsuitable(Diagnostic::new(code, &error).with_help(help))
    }
}
