//! Tools for a plugin's author: start one, build it, and test it alone.
//!
//! Invariants: a test calls the built component through the node's own sandbox, under the grants and limits that a
//! node would enforce; only a recording reaches a network, an engine or a real secret.

mod build;
pub mod cases;
mod project;
mod scaffold;

use std::path::Path;

pub use build::build;
pub use project::{COMPONENT, Language, Project};
pub use scaffold::scaffold;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct AuthoringError {
    pub message: String,
    pub help: String,
    /// The author's code is at fault, and not the command or the machine.
    pub is_in_code: bool,
}

impl AuthoringError {
    fn new(message: impl ToString, help: impl ToString) -> Self {
        Self { message: message.to_string(), help: help.to_string(), is_in_code: false }
    }

    fn in_code(message: impl ToString, help: impl ToString) -> Self {
        Self { is_in_code: true, ..Self::new(message, help) }
    }

    fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::new(format!("cannot use {}: {cause}", path.display()), "check the path and its permissions")
    }
}

type Result<T, E = AuthoringError> = std::result::Result<T, E>;

/// As an editor saved it.
fn read_text(path: &Path) -> Result<String> {
    use std::io::Read;
    const MOST_BYTES: u64 = 32 << 20;
    let (mut bytes, fault) = (Vec::new(), |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display()));
    let read = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(AuthoringError::io(path))? as u64 > MOST_BYTES {
        return Err(AuthoringError::new(fault(&"it is larger than the limit of 32 MiB"), "make it shorter"));
    }
    berth_job::text::decode(&bytes).map_err(|cause| AuthoringError::new(fault(&cause), "it must be text"))
}

fn write_file(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    folder.and_then(|()| std::fs::write(path, content)).map_err(AuthoringError::io(path))
}
