//! Runs one of the machine's own tools through the engine, for a node that lacks root or is not on that machine.
//!
//! The helper container's image is nothing but links into a read-only view of the engine's machine, so it needs no
//! registry. Each helper has only the rights for its one task.
//!
//! Invariant: nothing of a job's runs in it, or reaches its command line.

use std::path::Path;
use std::time::Duration;

use berth_job::state::Stream;
use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountType};
use futures_util::TryStreamExt;
use tokio::sync::Mutex;

use crate::{Engine, EngineError, Result};

/// Where the helper sees the engine's machine.
pub(crate) const MACHINE: &str = "/machine";
const LINKED: [&str; 9] =
    ["bin", "etc/alternatives", "etc/ld.so.cache", "etc/protocols", "lib", "lib64", "nix", "sbin", "usr"];
const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How long a helper may run. Removing millions of files takes minutes.
const RUN_TIMEOUT: Duration = Duration::from_secs(600);

/// How a tool ended.
pub(crate) struct ToolOutput {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl ToolOutput {
    pub fn complaint(&self) -> String {
        String::from_utf8_lossy(&self.stderr).lines().next().unwrap_or("no message").into()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Rights<'a> {
    /// The engine's own network, and the right to change it.
    Network,
    /// All that is in this folder of the engine's machine, which the helper sees as `/folder`.
    Folder(&'a Path),
    /// Reading all of the machine's files, and seeing its processes.
    Inspect,
}

impl Rights<'_> {
    fn host_config(self) -> HostConfig {
        let (network, capabilities, mounts) = match self {
            // The older iptables works through a raw socket.
            Self::Network => ("host", ["NET_ADMIN", "NET_RAW"], None),
            Self::Inspect => ("none", ["DAC_READ_SEARCH", "SYS_PTRACE"], None),
            Self::Folder(folder) => {
                let mount = Mount {
                    typ: Some(MountType::BIND),
                    source: Some(folder.to_string_lossy().into()),
                    target: Some("/folder".into()),
                    ..Default::default()
                };
                ("none", ["DAC_OVERRIDE", "FOWNER"], Some(vec![mount]))
            }
        };
        HostConfig {
            network_mode: Some(network.into()),
            pid_mode: matches!(self, Self::Inspect).then(|| "host".into()),
            userns_mode: Some("host".into()),
            binds: Some(vec![format!("/:{MACHINE}:ro")]),
            mounts,
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(capabilities.map(String::from).into()),
            // SELinux would keep it from the machine's files.
            security_opt: Some(vec!["no-new-privileges".into(), "label=disable".into()]),
            tmpfs: Some([("/run".into(), String::new())].into()),
            init: Some(false),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..Default::default()
        }
    }
}

fn image_archive() -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for path in LINKED {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_size(0);
        header.set_mode(0o777);
        archive.append_link(&mut header, path, format!("{MACHINE}/{path}"))?;
    }
    archive.into_inner()
}

impl Engine {
    fn helper_image(&self) -> String {
        format!("localhost/berth-helper:{}", self.node)
    }

    /// Removes the helper's image. The next helper makes it again.
    pub async fn remove_helper_image(&self) -> Result<()> {
        self.remove_image(&self.helper_image()).await.map(drop)
    }

    /// Removes what containers have made in a folder of the engine's machine, which may belong to any user.
    pub async fn empty_folder(&self, job: &str, folder: &Path) -> Result<()> {
        let words = ["find", "/folder", "-mindepth", "1", "-delete"];
        let output = self.run_in_helper(job, Rights::Folder(folder), &words, "").await?;
        let message = format!("cannot empty {}: {}", folder.display(), output.complaint());
        if output.code == Some(0) { Ok(()) } else { Err(EngineError::Refused { status: None, message }) }
    }

    /// Runs `words` with `input`. The container has the label of `job`, so that a crash leaves it to that job's sweep.
    pub(crate) async fn run_in_helper(
        &self,
        job: &str,
        rights: Rights<'_>,
        words: &[&str],
        input: &str,
    ) -> Result<ToolOutput> {
        let id = self.create_helper(job, rights, words, input).await?;
        let late = |_| EngineError::Refused { status: None, message: "the helper container did not end".into() };
        let output = tokio::time::timeout(RUN_TIMEOUT, self.output_of(&id)).await;
        let removed = self.remove_container(&id).await;
        removed.and(output.map_err(late)?)
    }

    async fn create_helper(&self, job: &str, rights: Rights<'_>, words: &[&str], input: &str) -> Result<String> {
        /// Keeps jobs that start together from each making an image.
        static CREATING: Mutex<()> = Mutex::const_new(());
        let shell = ["/bin/sh", "-c", r#"printf %s "$INPUT" | "$@""#, "sh"];
        let request = ContainerCreateBody {
            image: Some(self.helper_image()),
            cmd: Some(shell.iter().chain(words).map(|word| (*word).to_owned()).collect()),
            env: Some(vec![PATH.into(), format!("INPUT={input}")]),
            labels: Some(self.labels(Some(job))),
            host_config: Some(rights.host_config()),
            ..Default::default()
        };
        let create = async || {
            let created = self.docker.create_container(None, request.clone()).await;
            created.map(|created| created.id).map_err(|cause| self.error(cause))
        };
        let _turn = CREATING.lock().await;
        match create().await {
            Err(error) if error.is_gone() => {
                let unmade = |cause: std::io::Error| EngineError::Refused { status: None, message: cause.to_string() };
                self.import(&self.helper_image(), image_archive().map_err(unmade)?).await?;
                create().await
            }
            other => other,
        }
    }

    async fn output_of(&self, id: &str) -> Result<ToolOutput> {
        let frames = self.attach(id).await?;
        let (frames, ()) = tokio::try_join!(frames.try_collect::<Vec<_>>(), self.start_container(id))?;
        let of = |wanted: Stream| {
            frames.iter().filter(|(stream, _)| *stream == wanted).flat_map(|(_, bytes)| bytes).copied().collect()
        };
        let code = Some(self.wait_for_exit(id).await?.code);
        Ok(ToolOutput { code, stdout: of(Stream::Stdout), stderr: of(Stream::Stderr) })
    }
}
