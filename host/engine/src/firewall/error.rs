//! Why a network's rules could not be set.

use crate::EngineError;

#[derive(Debug, Clone, thiserror::Error)]
pub enum FirewallError {
    #[error("the engine's machine has neither `nft` nor `iptables`")]
    NoTool,
    #[error("the network namespace of the rootless Podman was not found")]
    NoNamespace,
    #[error("`{tool}` failed: {message}")]
    Failed { tool: &'static str, message: String },
    #[error(transparent)]
    Engine(#[from] EngineError),
}

impl FirewallError {
    pub fn help(&self) -> &'static str {
        match self {
            Self::NoTool => "install nftables there",
            Self::NoNamespace => "run Berth as Podman's user and outside any container, and install aardvark-dns",
            Self::Failed { .. } | Self::Engine(_) => {
                "run Berth on the engine's machine, as root or as a rootless engine's user, with nftables installed"
            }
        }
    }
}
