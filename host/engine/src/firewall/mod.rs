//! Keeps a job's network from reaching the host, private ranges and other jobs.
//!
//! Invariant: every rule sits behind a match on that network's own bridge, so no other traffic is touched. The rules
//! stay with the pooled network, and are checked each time that it is leased.

mod iptables;
mod nftables;
mod rules;

use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;

use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use crate::{Engine, Kind, Network, NetworkSettings};
pub use rules::Allowed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// A job runs even if the rules cannot be set.
    Warn,
    Require,
    Off,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum FirewallError {
    #[error("the engine's networks are not this machine's (it is rootless, remote or in a virtual machine)")]
    Elsewhere,
    #[error("neither `nft` nor `iptables` is installed")]
    NoTool,
    #[error("`{tool}` failed: {message}")]
    Failed { tool: &'static str, message: String },
}

impl Engine {
    /// Call it after the network exists and before a container on it starts.
    pub async fn guard_network(&self, network: &Network, settings: &NetworkSettings) -> Result<(), FirewallError> {
        if !self.shares_our_interfaces(network) {
            return Err(FirewallError::Elsewhere);
        }
        let chains = rules::chains(network, settings, &rules::resolvers());
        match nftables::apply(&network.name, &chains).await {
            Ok(()) => Ok(()),
            Err(FirewallError::NoTool) => iptables::apply(&network.name, &chains).await,
            // A kernel may lack nftables and still have the older tables.
            Err(first) => iptables::apply(&network.name, &chains).await.map_err(|_| first),
        }
    }

    /// Takes a network's rules away, wherever they are. Rules that are not there are no error.
    pub async fn unguard_network(&self, name: &str) {
        tokio::join!(nftables::remove(name), iptables::remove(name));
    }

    pub(crate) fn shares_our_interfaces(&self, network: &Network) -> bool {
        if self.kind == Kind::Docker {
            return Path::new("/proc/sys/net/ipv4/conf").join(&network.name).exists();
        }
        // Podman makes the bridge only when a container starts. An unreadable link means that we are not root,
        // which the tool will report better.
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net"));
        let pid = self.peer.filter(|peer| peer.uid() == 0).and_then(|peer| peer.pid()).filter(|pid| *pid > 0);
        pid.is_some_and(|pid| namespace(&pid.to_string()).map_or(true, |theirs| Some(theirs) == namespace("self").ok()))
    }
}

async fn run(tool: &'static str, args: &[&str], input: &str) -> Result<String, FirewallError> {
    let failed = |cause: std::io::Error| match cause.kind() {
        ErrorKind::NotFound => FirewallError::NoTool,
        _ => FirewallError::Failed { tool, message: cause.to_string() },
    };
    // An ordinary user's PATH lacks these, and "not permitted" says more than "not installed".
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
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("no message").into();
        return Err(FirewallError::Failed { tool, message });
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
