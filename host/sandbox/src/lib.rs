//! Loads plugins, and calls them under the operator's grants and limits.
//!
//! Invariants: every call gets a fresh instance; a bundled plugin takes the same path as any other; nothing that a
//! plugin does can fail more than its own call; the node is seen only through traits.

mod bundled;
mod call;
mod compiled;
mod config;
mod contract;
mod failure;
mod health;
mod imports;
mod manifest;
mod needs;
mod operation;
mod pinned;
mod plugin;
pub mod provider;
mod registry;
mod resource;
mod runtime;
mod services;
mod source;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package berth:host; world all {
            include berth:plugin/operation-plugin@0.1.0;
            include berth:plugin/resource-plugin@0.1.0;
            include berth:plugin/health-plugin@0.1.0;
            include berth:plugin/provider-plugin@0.1.0;
        }",
        imports: {
            "berth:plugin/http.send": async | trappable,
            "berth:plugin/ops.[method]job.create-volume": async | trappable,
            "berth:plugin/ops.[method]job.start": async | trappable,
            "berth:plugin/ops.[method]job.wait-any": async | trappable,
            "berth:plugin/ops.[method]container.wait": async | trappable,
            "berth:plugin/probes.[method]port.connect": async | trappable,
            "berth:plugin/probes.[method]port.send": async | trappable,
            "berth:plugin/probes.[method]connection.write": async | trappable,
            "berth:plugin/probes.[method]connection.read": async | trappable,
            default: trappable,
        },
        exports: { default: async },
        with: {
            "berth:plugin/ops.container-spec": berth_job::container::ContainerSpec,
            "berth:plugin/resources.file": crate::imports::resources::FileDraft,
            "berth:plugin/ops.container": crate::Started,
        },
    });
}

pub use bindings::berth::plugin::http::{Request as PortRequest, Response as PortResponse};
pub use config::{Grants, HttpGrant, Limits, PluginConfig};
pub use contract::Contract;
use contract::WIT_VERSION;
pub use failure::{Failure, FailureKind};
pub use health::{CheckFindings, Port, Probe, Probed, Target};
pub use manifest::{Kind, Manifest, is_plugin_name};
pub use needs::{Declared, Exposed, Gpus, HealthCheck, Image, Needs};
pub use operation::{Container, JobHost, OpInput, Started};
pub use plugin::{CallCounts, Plugin, Sandbox};
pub use registry::{Entry, Plugins, State, completed};
pub use resource::{Findings, ResourceSource, SpecInput};
pub use services::HostServices;
pub use source::{MAX_COMPONENT_BYTES, digest_of};
