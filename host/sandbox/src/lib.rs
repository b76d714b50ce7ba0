//! Loads plugins, and calls them under the operator's grants and limits.
//!
//! Invariants: every call gets a fresh instance; a bundled plugin takes the same path as any other; nothing that a
//! plugin does can fail more than its own call; the node is seen only through traits.

mod admission;
mod bindings;
mod bundled;
mod call;
mod compiled;
mod config;
mod context;
mod contract;
mod failure;
mod file_draft;
mod health;
mod imports;
mod job_host;
mod kind;
mod log;
mod manifest;
mod memo;
mod needs;
mod notifier;
mod operation;
mod outlet;
mod pinned;
mod plugin;
mod port;
pub mod provider;
pub mod publisher;
mod random;
mod registry;
mod resource;
mod runtime;
mod schema;
mod scope;
mod services;
mod source;
mod trust;
mod unknown_kinds;
mod upload;
mod vendor_clock;
mod wasi_http;
mod wit_http;

pub use admission::Decision;
pub use bindings::berth::plugin::http::{Request as PortRequest, Response as PortResponse};
pub use config::{Grants, HttpGrant, Limits, PluginConfig};
pub use context::PluginContext;
pub use contract::Contract;
use contract::WIT_VERSION;
pub use failure::{Failure, FailureKind};
pub use health::{Probe, Probed};
pub use job_host::{Container, JobHost, MAX_VOLUME_FILE_BYTES, Started};
pub use kind::Kind;
pub use manifest::{Manifest, is_plugin_name};
pub use needs::{Declared, Exposed, FolderMount, Gpus, HealthCheck, Image, Needs};
pub use notifier::Notifier;
pub use plugin::{CallCounts, Plugin, Sandbox};
pub use port::{Port, Target};
pub use registry::{Entry, Plugins, State, completed};
pub use resource::ResourceSource;
pub use schema::{Schema, SchemaKey, SettingFault, SettingsSchema, TypeSchema, job_schema};
pub use scope::{CheckFindings, Findings, OpInput, SpecInput};
pub use services::HostServices;
pub use source::{MAX_COMPONENT_BYTES, digest_of};
pub use trust::check_signer;
