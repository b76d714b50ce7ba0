//! The arguments of the commands that sign, push, inspect, configure and roll back a plugin.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct InspectPlugin {
    /// A plugin's name, a .wasm file, a URL, or oci://REGISTRY/NAME:TAG
    #[arg(value_name = "NAME|SOURCE")]
    pub plugin: String,
    /// Fail unless this key has signed it: an OpenSSH public key, or its file
    #[arg(long, allow_hyphen_values = true)]
    pub key: Option<String>,
    /// Log in to the registry; the password comes from a prompt or standard input [default: `docker login`'s]
    #[arg(long)]
    pub username: Option<String>,
}

#[derive(Args)]
pub struct RollbackPlugin {
    pub name: String,
    /// Give the earlier grants back without a question
    #[arg(short, long)]
    pub yes: bool,
    /// Go back though the plugin's key has not signed the earlier version, which then has its own key or none
    #[arg(long)]
    pub change_key: bool,
}

#[derive(Args)]
pub struct ConfigurePlugin {
    pub name: String,
    /// Give one of its settings a value; may be repeated
    #[arg(long, value_name = "KEY=TEXT", value_parser = super::plugin::setting, required_unless_present = "unset")]
    pub set: Vec<(String, String)>,
    /// Take a setting away; may be repeated
    #[arg(long, value_name = "KEY")]
    pub unset: Vec<String>,
}

#[derive(Args)]
pub struct SignPlugin {
    /// The built plugin, into which the signature is written
    #[arg(default_value = berth_authoring::COMPONENT)]
    pub file: PathBuf,
    /// An OpenSSH private key; or a public one, if ssh-agent has the private one
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    pub key: PathBuf,
}

#[derive(Args)]
pub struct PushPlugin {
    /// Where it goes
    #[arg(value_name = "oci://REGISTRY/NAME:TAG")]
    pub reference: String,
    /// The built plugin
    #[arg(default_value = berth_authoring::COMPONENT)]
    pub file: PathBuf,
    /// Log in to the registry; the password comes from a prompt or standard input [default: `docker login`'s]
    #[arg(long)]
    pub username: Option<String>,
}
