//! All that a plugin can say about a container. There is no way to name a host path, a device or a privilege.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use berth_fields::quote;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ContainerSpec {
    pub image: String,
    pub command: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub work_dir: Option<String>,
    pub volumes: Vec<VolumeMount>,
    pub mounts_resources: bool,
    pub aliases: Vec<String>,
    pub shared_memory: Option<u64>,
    pub restart: Restart,
}

impl ContainerSpec {
    /// Says what in the spec an engine would refuse or, worse, misread.
    pub fn fault(&self) -> Option<String> {
        let mut mount_points = BTreeSet::new();
        let words = self.command.iter().chain(&self.entrypoint).flatten();
        if words.chain(self.env.values()).chain(&self.work_dir).any(|text| text.contains('\0')) {
            Some("an argument, a variable or the working folder holds a NUL character".into())
        } else if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            Some(format!("{} names a variable", quote(name)))
        } else if let Some(path) = self.work_dir.as_ref().filter(|path| !path.starts_with('/')) {
            Some(format!("the working folder {} is not absolute", quote(path)))
        } else if let Some(mount) = self.volumes.iter().find(|mount| !is_mount_path(&mount.path)) {
            Some(format!("the mount point {} is not an absolute path free of `,`, `:` and `\"`", quote(&mount.path)))
        } else if let Some(mount) = self.volumes.iter().find(|mount| !mount_points.insert(Path::new(&mount.path))) {
            Some(format!("two volumes are mounted at {}", quote(&mount.path)))
        } else if let Some(alias) = self.aliases.iter().find(|alias| !is_plain_name(alias, 253)) {
            Some(format!("the alias {} is not a DNS name", quote(alias)))
        } else {
            (self.shared_memory == Some(0)).then(|| "the shared memory is 0 bytes".into())
        }
    }
}

/// Whether `path` is absolute, and has no control character, `,`, `:` or `"`.
/// Engines join a mount's parts with these signs and parse them again, so one in a path could name a host path.
pub fn is_mount_path(path: &str) -> bool {
    path.starts_with('/') && !path.contains(|c: char| c.is_control() || matches!(c, ',' | ':' | '"'))
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VolumeMount {
    /// The job's own name for it.
    pub name: String,
    pub path: String,
    pub read_only: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restart {
    #[default]
    Never,
    Always,
    /// Restarts after a failure, at most this many times.
    OnFailure(Option<u32>),
}

impl Restart {
    pub fn applies(self, exit_code: i32, restarts_so_far: u32) -> bool {
        match self {
            Self::Never => false,
            Self::Always => true,
            Self::OnFailure(most) => exit_code != 0 && most.is_none_or(|most| restarts_so_far < most),
        }
    }
}

#[derive(Debug, Clone)]
pub struct RegistryLogin {
    pub username: String,
    pub password: SecretString,
    pub server: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    /// The ports as a job writes them: a number, or text for a range.
    pub fn to_json(self) -> serde_json::Value {
        if self.first == self.last { self.first.into() } else { self.to_string().into() }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last { write!(f, "{}", self.first) } else { write!(f, "{}-{}", self.first, self.last) }
    }
}

/// Whether both engines take `name` as part of a volume's name, and as a DNS alias.
pub fn is_plain_name(name: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

/// Whether an absolute path lies where the kernel makes a container's files. An engine's archives reach none of those.
pub fn is_kernel_path(path: &str) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|folder| std::path::Path::new(path).starts_with(folder))
}
