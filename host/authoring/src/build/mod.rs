//! Runs a language's toolchain in a plugin's folder.

mod python;
mod rust;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Language, Project, Result, scaffold};
use berth_job::Diagnostic;

/// Writes the component to `output`. The tools' own messages go to standard error.
pub fn build(project: &Project, output: &Path) -> Result<()> {
    scaffold::supply_missing_sdk(&project.folder, project.language)?;
    match project.language {
        Language::Rust => rust::build(project, output),
        Language::Python => python::build(project, output),
        Language::JavaScript => build_javascript(project, output),
    }
}

fn build_javascript(project: &Project, output: &Path) -> Result<()> {
    let mut jco = Tool::find(project, "jco", "node_modules/.bin", "run `npm install` here; that takes Node.js 20");
    jco.command.args(["componentize", "plugin.js", "--wit", "wit", "--world-name", &project.world()?]);
    jco.command.args(["--bundle", "--bundle-config", "sdk/js/bundler.js"]);
    jco.command.args(["--disable", "fetch-event", "--out"]).arg(output);
    jco.read().map(drop)
}

struct Tool {
    name: &'static str,
    command: Command,
    how_to_get: String,
}

impl Tool {
    /// Finds a tool: the project's own copy in `local`, or else the one on `PATH`.
    fn find(project: &Project, name: &'static str, local: &str, how_to_get: &str) -> Self {
        let own = Some(project.folder.join(local).join(name)).filter(|path| path.is_file());
        Self::at(project, name, own.unwrap_or(PathBuf::from(name)), how_to_get)
    }

    fn at(project: &Project, name: &'static str, program: PathBuf, how_to_get: &str) -> Self {
        let mut command = Command::new(program);
        command.current_dir(&project.folder).stdin(Stdio::null()).stderr(Stdio::inherit());
        Self { name, command, how_to_get: how_to_get.into() }
    }

    fn run(mut self) -> Result<()> {
        self.command.stdout(std::io::stderr());
        self.read().map(drop)
    }

    /// Runs the tool, and returns its standard output.
    fn read(&mut self) -> Result<String> {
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
