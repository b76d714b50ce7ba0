//! What every container gets, whatever its plugin asks: the `[containers]` table of `berth.toml`.

use berth_job::units::{Size, Span};
use bollard::models::HostConfig;
use serde::Deserialize;

/// Docker's defaults, less raw sockets (spoofing), device nodes and the audit log.
const CAPABILITIES: [&str; 11] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ContainerPolicy {
    /// For an op that names no size.
    pub shared_memory: Size,
    /// 0 is no limit.
    pub pids: u32,
    pub read_only_root: bool,
    pub cpus: Option<f64>,
    pub memory: Option<Size>,
    pub no_new_privileges: bool,
    pub capabilities: Vec<String>,
    /// The time between asking a container to end and killing it.
    pub stop_grace: Span,
    /// The OCI runtime for ops that ask for a trusted execution environment.
    pub trusted_execution_runtime: Option<String>,
}

impl Default for ContainerPolicy {
    fn default() -> Self {
        Self {
            shared_memory: Size::mebibytes(4096),
            pids: 16_384,
            read_only_root: false,
            cpus: None,
            memory: None,
            no_new_privileges: true,
            capabilities: CAPABILITIES.map(String::from).into(),
            stop_grace: Span::seconds(10),
            trusted_execution_runtime: None,
        }
    }
}

fn signed(bytes: u64) -> i64 {
    i64::try_from(bytes).unwrap_or(i64::MAX)
}

impl ContainerPolicy {
    pub(crate) fn host_config(&self, shared_memory: Option<u64>) -> HostConfig {
        const CPU_PERIOD: i64 = 100_000;
        let memory = self.memory.map(|size| signed(size.0));
        #[expect(clippy::cast_possible_truncation, reason = "saturating is right")]
        let cpu_quota = self.cpus.map(|cpus| (cpus * CPU_PERIOD as f64) as i64);
        HostConfig {
            shm_size: Some(signed(shared_memory.unwrap_or(self.shared_memory.0))),
            ipc_mode: Some("private".into()),
            pids_limit: Some(if self.pids == 0 { -1 } else { self.pids.into() }),
            readonly_rootfs: Some(self.read_only_root),
            cpu_period: cpu_quota.map(|_| CPU_PERIOD),
            cpu_quota,
            memory,
            memory_swap: memory,
            security_opt: self.no_new_privileges.then(|| vec!["no-new-privileges".into()]),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(self.capabilities.clone()),
            ..HostConfig::default()
        }
    }
}
