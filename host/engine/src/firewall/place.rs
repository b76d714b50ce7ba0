//! Where the firewall's tools run, which must be the network namespace that has the job's bridge.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Stdio;

use http::Method;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

use super::FirewallError;
use crate::Engine;
use crate::helper::{Rights, ToolOutput};

/// What a shell, and `nsenter`, exit with for a program that is not there.
const NOT_FOUND: i32 = 127;

#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    /// Beside this process, which takes root.
    Here,
    /// In the namespaces of this process of a rootless Podman, which its user may enter.
    RootlessNamespace(u32),
    /// In that Podman's network and user namespaces, which this process holds open.
    HeldNamespaces(&'a [File; 2]),
    /// In a short-lived container on the engine's own network, which belongs to this job.
    Helper { engine: &'a Engine, job: &'a str },
}

impl Place<'_> {
    /// Runs a firewall tool in this place, and returns what it printed.
    pub async fn run(self, tool: &'static str, args: &[&str], input: &str) -> Result<String, FirewallError> {
        let words = [&[tool], args].concat();
        let output = match self {
            Self::Here => spawn(tool, args, input).await?,
            Self::RootlessNamespace(process) => enter(namespace_paths(process), &words, input).await?,
            Self::HeldNamespaces(files) => {
                let path = |file: &File| format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
                enter(files.each_ref().map(path), &words, input).await?
            }
            Self::Helper { engine, job } => {
                /// Stands in for iptables' own lock, which helpers do not share.
                static IPTABLES: Mutex<()> = Mutex::const_new(());
                let _turn = if tool.contains("tables") { Some(IPTABLES.lock().await) } else { None };
                engine.run_in_helper(job, Rights::Network, &words, input).await?
            }
        };
        match output.code {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into()),
            Some(NOT_FOUND) => Err(FirewallError::NoTool),
            _ => Err(FirewallError::Failed { tool, message: output.complaint() }),
        }
    }
}

/// The files of a process's network and user namespaces.
pub(super) fn namespace_paths(process: u32) -> [String; 2] {
    ["net", "user"].map(|kind| format!("/proc/{process}/ns/{kind}"))
}

/// Runs `words` in a network namespace, given its file and that of its user namespace.
async fn enter([network, user]: [String; 2], words: &[&str], input: &str) -> Result<ToolOutput, FirewallError> {
    let network = format!("--net={network}");
    let user = format!("--user={user}");
    // Root has its rights in every namespace, and would lose them as a stranger in the user's.
    let as_owner: &[&str] = if rustix::process::geteuid().is_root() { &[] } else { &[&user, "--preserve-credentials"] };
    spawn("nsenter", &[&[&*network], as_owner, &["--"], words].concat(), input).await
}

async fn spawn(tool: &'static str, args: &[&str], input: &str) -> Result<ToolOutput, FirewallError> {
    let failed = |cause: std::io::Error| match cause.kind() {
        ErrorKind::NotFound if tool != "nsenter" => FirewallError::NoTool,
        _ => FirewallError::Failed { tool, message: cause.to_string() },
    };
    // An ordinary user's PATH lacks the `sbin` folders.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let mut command = tokio::process::Command::new(tool);
    command.args(args).env("PATH", path).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // Its own group keeps Ctrl-C from ending it half way.
    let mut child = command.process_group(0).spawn().map_err(failed)?;
    if let Some(mut stdin) = child.stdin.take() {
        // A tool that exits early says why on standard error.
        stdin.write_all(input.as_bytes()).await.ok();
    }
    let output = child.wait_with_output().await.map_err(failed)?;
    Ok(ToolOutput { code: output.status.code(), stdout: output.stdout, stderr: output.stderr })
}

/// A process that sees `bridge`, in the same user namespace as `monitor`. A job can make namespaces and name
/// interfaces in them, but only within a user namespace of its own.
fn process_beside(bridge: &str, monitor: u64) -> Option<u32> {
    let user_namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/user")).ok();
    let engines = user_namespace(&monitor.to_string())?;
    let processes = std::fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let sees_bridge = |process: &String| {
        let interfaces = std::fs::read_to_string(Path::new("/proc").join(process).join("net/dev")).unwrap_or_default();
        interfaces.lines().any(|line| line.split(':').next().map(str::trim) == Some(bridge))
    };
    // Podman's name server stays for as long as the namespace does, and its other processes there come and go.
    let is_name_server = |process: &String| {
        std::fs::read_to_string(format!("/proc/{process}/comm"))
            .is_ok_and(|name| ["aardvark-dns", "dnsmasq"].contains(&name.trim()))
    };
    let of_engine = processes.filter(|process| user_namespace(process).as_ref() == Some(&engines));
    of_engine.filter(is_name_server).filter(sees_bridge).find_map(|process| process.parse().ok())
}

impl Engine {
    /// Has a rootless Podman set up the network of a container that is about to start, and finds its bridge.
    pub(super) async fn rootless_place(&self, bridge: &str, container: &str) -> Result<Place<'_>, FirewallError> {
        let path = format!("/v4.0.0/libpod/containers/{container}");
        match self.call(Method::POST, &format!("{path}/init"), None).await {
            // Attaching has done it already.
            Err(error) if error.status() == Some(304) => {}
            other => drop(other?),
        }
        let record = self.call(Method::GET, &format!("{path}/json"), None).await?;
        let monitor = record.pointer("/State/ConmonPid").and_then(Value::as_u64);
        let process = monitor.and_then(|monitor| tokio::task::block_in_place(|| process_beside(bridge, monitor)));
        process.map(Place::RootlessNamespace).ok_or(FirewallError::NoNamespace)
    }
}
