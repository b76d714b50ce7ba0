//! Holds a container's command back until Docker has recorded the container's start.
//!
//! Docker records a start only after the process runs. If it exits in between, it later calls the container never
//! started, whether or not the command has run. So the image's shell waits for a line of input before it becomes the
//! command, and the node sends that line once the start is on record.
//!
//! Invariant: the command of a gated container has not run unless its gate was opened.

use bollard::query_parameters::AttachContainerOptions;
use tokio::io::AsyncWriteExt;

use crate::container::Input;
use crate::{Address, Engine, Output, Result};

pub(crate) const SHELL: &str = "/bin/sh";
const SCRIPT: &str = r#"read -r berth_gate && exec "$@" < /dev/null"#;
/// Variables to which a shell gives values of its own.
const SHELLS_OWN: [&str; 6] = ["IFS", "OLDPWD", "OPTIND", "PPID", "PWD", "SHLVL"];
/// What the shell's own messages begin with.
pub(crate) const NAME: &str = "berth-gate";

/// The container's command line follows this.
pub(crate) fn entrypoint() -> Vec<String> {
    [SHELL, "-c", SCRIPT, NAME].map(String::from).into()
}

/// Whether a shell hands these variables on. Some drop one whose name is not an identifier, such as `node.name`.
pub(crate) fn passes_on<'a>(mut variables: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
    variables.all(|(name, _)| {
        !SHELLS_OWN.contains(&name)
            && !name.starts_with(|first: char| first.is_ascii_digit())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
    })
}

/// Keep it for as long as the output that came with it is read, since the engine ends both together.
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
    /// [`Engine::attach`] for a gated container.
    pub async fn attach_at_gate(&self, id: &str) -> Result<(Output, Gate)> {
        let options =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let (output, input) = self.attach_with(id, options).await?;
        Ok((output, Gate { input, address: self.address.clone() }))
    }

    /// For a gate that was opened on a connection that broke, perhaps too soon.
    pub(crate) async fn open_gate_again(&self, id: &str) -> Result<()> {
        let options = AttachContainerOptions { stream: true, stdin: true, ..Default::default() };
        let (_output, input) = self.attach_with(id, options).await?;
        Gate { input, address: self.address.clone() }.open().await
    }
}
