//! The arguments of `berth plugin` and `berth secret`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

#[derive(Subcommand)]
pub enum Plugin {
    /// List the plugins, with their sources and types, and why any is off or broken
    List,
    /// Show what a plugin is, what it imports, and the grants that it asks for and has
    Inspect(super::InspectPlugin),
    /// Show the keys of a plugin's types and settings, with examples
    Docs {
        /// A plugin's name, one of its types, or a .wasm file
        #[arg(value_name = "NAME|FILE")]
        plugin: String,
    },
    /// Install a plugin, after showing what it asks for
    Add(AddPlugin),
    /// Change an installed plugin's settings
    Configure(super::ConfigurePlugin),
    /// Bring back the version before the last upgrade, with its own grants and settings
    Rollback(super::RollbackPlugin),
    /// Make a key to sign plugins with
    Keygen {
        /// The file for the private key; the public one goes into FILE.pub
        file: PathBuf,
    },
    /// Sign a built plugin with an OpenSSH key
    Sign(super::SignPlugin),
    /// Put a built plugin into an OCI registry
    Push(super::PushPlugin),
    /// Take a plugin that was added out of berth.toml
    Remove { name: String },
    /// Start a plugin in a new folder, with its WIT, a README and passing cases
    New(NewPlugin),
    /// Write the WIT that plugins are built against to a folder, or renew the copy there
    Wit {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Build the plugin in this folder into plugin.wasm, if anything has changed
    Build {
        /// The plugin's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
        /// Run the toolchain even if nothing seems to have changed
        #[arg(long)]
        force: bool,
    },
    /// Build and test the plugin in this folder, and again whenever a file is saved
    Dev {
        /// The plugin's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Run the cases of the plugin in this folder; needs no engine or network
    Test(TestPlugin),
}

#[derive(Args)]
pub struct AddPlugin {
    /// A .wasm file, a URL, or oci://REGISTRY/NAME:TAG [default: fetch those that berth.toml names and the node lacks]
    pub source: Option<String>,
    /// Grant what it asks for without a question
    #[arg(short, long)]
    pub yes: bool,
    /// Its name in berth.toml [default: the name in its manifest]
    #[arg(long, requires = "source")]
    pub name: Option<String>,
    /// Refuse it unless the component, or its manifest in a registry, has this digest
    #[arg(long, value_name = "sha256:HEX", requires = "source")]
    pub digest: Option<String>,
    /// Refuse it, and its upgrades, unless this key has signed them: an OpenSSH public key, or its file
    #[arg(long, requires = "source", allow_hyphen_values = true)]
    pub key: Option<String>,
    /// Give up the installed plugin's key for that of --key, or for none
    #[arg(long, requires = "source")]
    pub change_key: bool,
    /// Take it for a new version of the installed plugin, though it comes from another source
    #[arg(long, requires = "source")]
    pub upgrade: bool,
    /// Use it in place of the plugins that have its name or its types, with none of their grants or settings
    #[arg(long, requires = "source")]
    pub replace: bool,
    /// Give one of its settings a value, as JSON if the setting takes no text; may be repeated
    #[arg(long, value_name = "KEY=TEXT", value_parser = setting, requires = "source")]
    pub set: Vec<(String, String)>,
    /// Take a setting of the installed version away; may be repeated
    #[arg(long, value_name = "KEY", requires = "source")]
    pub unset: Vec<String>,
    /// Log in to the registry; the password comes from a prompt or standard input [default: `docker login`'s]
    #[arg(long)]
    pub username: Option<String>,
}

pub(super) fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=TEXT")
}

#[derive(Args)]
pub struct NewPlugin {
    /// Of the plugin, its folder and its type: lower-case letters, digits and `-`
    pub name: String,
    #[arg(long)]
    pub kind: Kind,
    #[arg(long)]
    pub lang: Language,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    /// A type of op
    Operation,
    /// A source of files to mount
    Resource,
    /// A type of health check
    Health,
    /// A cloud to rent machines from
    Provider,
    /// A store to send a job's outputs to
    Publisher,
    /// A way to tell someone of the node's events
    Notifier,
    /// A rule for which jobs the node takes
    Admission,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Rust,
    C,
    Python,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "typescript")]
    Ts,
    /// Any other: the WIT, cases and a build command of your own
    None,
}

#[derive(Args)]
pub struct TestPlugin {
    /// Cases, or folders of them [default: the folder `cases`, and the checks that every plugin must pass]
    #[arg(value_name = "CASE")]
    pub cases: Vec<PathBuf>,
    /// The built plugin
    #[arg(long, value_name = "FILE", default_value = berth_authoring::COMPONENT)]
    pub component: PathBuf,
    /// Make this case's call for real, and write the host's answers and the outcome into it, without secrets; in a folder, each case but those whose `expect` was written by hand
    #[arg(long, value_name = "CASE|FOLDER", conflicts_with = "cases")]
    pub record: Option<PathBuf>,
    /// Also download the files that each `resolve` case lists, as a node does, and check their sizes and digests
    #[arg(long)]
    pub fetch: bool,
    /// The service that a recorded probe looks at
    #[arg(long, value_name = "ADDRESS:PORT", requires = "record", value_parser = service)]
    pub service: Option<SocketAddr>,
}

#[derive(Args, Default)]
pub struct TriedPlugins {
    /// Use this plugin without installing it, in place of those that have its name or its types; may be repeated
    #[arg(id = "plugin", long = "plugin", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Give a setting of such a plugin a value; may be repeated
    #[arg(id = "plugin_set", long = "plugin-set", value_name = "KEY=TEXT", value_parser = setting, requires = "plugin")]
    pub settings: Vec<(String, String)>,
}

fn service(text: &str) -> Result<SocketAddr, &'static str> {
    berth_config::listen_address(text).ok_or("write an address and port, such as 127.0.0.1:8080")
}

#[derive(Subcommand)]
pub enum Secret {
    /// Store a secret, encrypted; its value comes from a prompt or standard input
    Set {
        name: String,
        /// Caught so that the error does not repeat it.
        #[arg(hide = true)]
        value: Vec<String>,
    },
    /// List the names of the secrets, and the plugins that may read them
    List,
    /// Delete a stored secret
    Remove { name: String },
}

impl From<Kind> for berth_sandbox::Kind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Operation => Self::Operation,
            Kind::Resource => Self::Resource,
            Kind::Health => Self::Health,
            Kind::Provider => Self::Provider,
            Kind::Publisher => Self::Publisher,
            Kind::Notifier => Self::Notifier,
            Kind::Admission => Self::Admission,
        }
    }
}

impl From<Language> for berth_authoring::Language {
    fn from(language: Language) -> Self {
        match language {
            Language::C => Self::C,
            Language::None => Self::Other,
            Language::Rust => Self::Rust,
            Language::Python => Self::Python,
            Language::Js => Self::JavaScript,
            Language::Ts => Self::TypeScript,
        }
    }
}
