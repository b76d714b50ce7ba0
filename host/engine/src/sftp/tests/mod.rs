//! Runs the SFTP server outside any container, and the client against it and against servers that misbehave.

mod hostile;
mod requests;
mod surveys;

use std::path::PathBuf;

use tempfile::TempDir;

use super::PROGRAM;
use crate::gate::tests::write_program;

/// A folder with the server's program, and `work` for its files.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir_in(env!("OUT_DIR")).unwrap());
        write_program(&folder.0.path().join("sftp"), PROGRAM);
        std::fs::create_dir(folder.path("")).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join("work").join(name)
    }

    fn server(&self) -> std::process::Command {
        let mut server = std::process::Command::new(self.0.path().join("sftp"));
        server.current_dir(self.path("")).env("HOME", self.path("home"));
        server.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
        server
    }
}

fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

fn packet(kind: u8, id: u32, body: &[u8]) -> Vec<u8> {
    string([&[kind][..], &id.to_be_bytes(), body].concat())
}
