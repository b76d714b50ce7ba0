//! One program of a language's toolchain.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use berth_job::Diagnostic;

use crate::Project;
use crate::files::Result;

pub(super) struct Tool {
    name: &'static str,
    pub command: Command,
    how_to_get: String,
}

impl Tool {
    /// Finds a tool: the project's own copy in `local`, or else the one on `PATH`.
    pub fn find(project: &Project, name: &'static str, local: &str, how_to_get: &str) -> Self {
        let own = Some(project.folder.join(local).join(name)).filter(|path| path.is_file());
        Self::at(project, name, own.unwrap_or(PathBuf::from(name)), how_to_get)
    }

    pub fn at(project: &Project, name: &'static str, program: PathBuf, how_to_get: &str) -> Self {
        let mut command = Command::new(program);
        command.current_dir(&project.folder).stdin(Stdio::null()).stderr(Stdio::inherit());
        Self { name, command, how_to_get: how_to_get.into() }
    }

    pub fn run(mut self) -> Result<()> {
        self.command.stdout(std::io::stderr());
        self.read().map(drop)
    }

    /// Runs the tool, and returns its standard output.
    pub fn read(&mut self) -> Result<String> {
        let name = self.name;
        match self.command.output() {
            Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
            Ok(output) => {
                Err(Diagnostic::failed(format!("{name} failed ({})", output.status), "see its messages above"))
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                Err(Diagnostic::invalid(format!("{name} is not installed"), &self.how_to_get))
            }
            Err(cause) => Err(Diagnostic::invalid(format!("cannot start {name}: {cause}"), &self.how_to_get)),
        }
    }
}
