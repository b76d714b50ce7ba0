//! Why a call to the engine failed.

use berth_job::{Code, Diagnostic};

const ULIMITS_HELP: &str =
    "lower `containers.ulimits` to what the engine itself may have; `nofile = -1` is the most open files";

#[derive(Debug, Clone, thiserror::Error)]
pub enum EngineError {
    #[error("found no Docker or Podman socket (tried {tried})")]
    NoSocket { tried: String },
    /// The engine did not answer. The request may or may not have taken effect.
    #[error("cannot reach the container engine at {address}: {cause}")]
    Unreachable { address: String, cause: String, is_forbidden: bool },
    #[error("{message}")]
    Refused { status: Option<u16>, message: String },
    /// The engine works, but not as this call needs.
    #[error(transparent)]
    Unsuitable(Diagnostic),
}

impl From<EngineError> for Diagnostic {
    fn from(error: EngineError) -> Self {
        let unreachable = |help| Self::new(Code::EngineUnreachable, &error).with_help(help);
        match &error {
            EngineError::Unsuitable(diagnostic) => diagnostic.clone(),
            EngineError::Refused { status, message } => {
                let help = message.contains("rlimit").then(|| ULIMITS_HELP.into());
                Self { status: *status, help, ..Self::new(Code::EngineRefused, &error) }
            }
            EngineError::Unreachable { is_forbidden: true, .. } => {
                unreachable("run Berth as root, or as a member of the socket's group")
            }
            _ => unreachable("start Docker or `podman system service`, or name its socket with --docker or --podman"),
        }
    }
}

impl EngineError {
    /// Whether the name is already in use. Neither engine has one code for this, so the message is matched.
    /// Podman has a second message for a container that is half removed: gone from its storage, but not its database.
    pub fn is_name_taken(&self) -> bool {
        let Self::Refused { message, .. } = self else { return false };
        message.contains("already in use") || message.ends_with("container already exists")
    }

    /// Whether Podman has the volume already. It has no code for this, so the message is matched.
    pub(crate) fn is_volume_there(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.ends_with("volume already exists"))
    }

    /// Whether the thing asked for does not exist. Podman gives no 404 for a container that goes while it is being
    /// looked at.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Refused { status, message } if *status == Some(404) || message.ends_with("no such container"))
    }

    /// Whether the engine could not give a GPU, for which neither has a code.
    pub fn is_about_gpus(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if ["GPU", "CDI", "cdi", "nvidia"].iter().any(|word| message.contains(word)))
    }

    /// Whether Podman's init is not installed. It has no code for this, so the message is matched.
    pub(crate) fn is_init_missing(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains("init binary"))
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { *status } else { None }
    }
}

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

/// Turns "no such thing" into `None`.
pub(crate) fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_gone() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_name_is_known_by_each_engines_words() {
        let is_taken = |message: &str| EngineError::Refused { status: None, message: message.into() }.is_name_taken();
        assert!(is_taken(r#"Conflict. The container name "/a-0" is already in use by container "7cb1"."#));
        assert!(is_taken(r#"the container name "a-0" is already in use by 3d36: that name is already in use"#));
        assert!(is_taken(r#"name "a-0" is in use: container already exists"#));
        assert!(!is_taken("volume with name a-0 already exists: volume already exists"));
    }
}
