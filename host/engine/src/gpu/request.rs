//! Asks an engine for GPUs in the way that it understands, and checks that it took the request.
//!
//! Invariant: a container that was meant to have GPUs gets them or does not start.

use bollard::models::DeviceRequest;
use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::connect::{items, text};
use crate::{Engine, EngineError, Kind, Result};

const CDI_KIND: &str = "nvidia.com/gpu";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GpuDriver {
    /// The Container Device Interface.
    Cdi,
    /// Docker's own, which runs NVIDIA's hook.
    Nvidia,
}

#[derive(Debug, Clone)]
pub struct GpuRequest {
    pub driver: GpuDriver,
    pub uuids: Vec<String>,
}

fn cdi_name(uuid: &str) -> String {
    format!("{CDI_KIND}={uuid}")
}

impl GpuRequest {
    pub(crate) fn ids(&self) -> Vec<String> {
        self.uuids
            .iter()
            .map(|uuid| if self.driver == GpuDriver::Cdi { cdi_name(uuid) } else { uuid.clone() })
            .collect()
    }

    fn driver_name(&self) -> &'static str {
        if self.driver == GpuDriver::Cdi { "cdi" } else { "nvidia" }
    }

    pub(crate) fn for_docker(&self) -> DeviceRequest {
        DeviceRequest {
            driver: Some(self.driver_name().into()),
            device_ids: Some(self.ids()),
            capabilities: (self.driver == GpuDriver::Nvidia).then(|| vec![vec!["gpu".into()]]),
            ..Default::default()
        }
    }

    /// The value of `NVIDIA_VISIBLE_DEVICES`, which NVIDIA's hook reads. With CDI it is `void`, so that a hook that
    /// runs as well adds nothing.
    pub(crate) fn visible_devices(request: Option<&Self>) -> String {
        request.filter(|it| it.driver == GpuDriver::Nvidia).map_or_else(|| "void".into(), |it| it.uuids.join(","))
    }

    /// How to set the engine up, for an error that may come from the lack of it.
    pub fn help(&self) -> &'static str {
        match self.driver {
            GpuDriver::Cdi => {
                "the engine needs a CDI spec that names GPUs by UUID; write one with \
                 `nvidia-ctk cdi generate --device-name-strategy=uuid --output=/etc/cdi/nvidia.yaml`"
            }
            GpuDriver::Nvidia => "install the NVIDIA Container Toolkit, and restart Docker",
        }
    }

    fn is_in_docker_record(&self, record: &Value) -> bool {
        items(record, "/HostConfig/DeviceRequests").any(|taken| {
            text(taken, "/Driver") == Some(self.driver_name())
                && items(taken, "/DeviceIDs").filter_map(Value::as_str).eq(self.ids())
        })
    }
}

/// Whether Docker's CDI specs name all of these GPUs. Docker 28.2 lists their devices. Before that, only the files
/// tell.
fn docker_has_cdi(about: &Value, uuids: &[String]) -> bool {
    let listed = items(about, "/DiscoveredDevices").filter_map(|device| text(device, "/ID")).map(String::from);
    let folders = items(about, "/CDISpecDirs").filter_map(|folder| std::fs::read_dir(folder.as_str()?).ok());
    let specs = folders.flatten().flatten().filter_map(|file| std::fs::read_to_string(file.path()).ok());
    let known: Vec<String> = if about.get("DiscoveredDevices").is_some() { listed.collect() } else { specs.collect() };
    uuids.iter().all(|uuid| known.iter().any(|text| text.contains(CDI_KIND) && text.contains(uuid)))
}

impl Engine {
    /// Decides how to ask the engine for these GPUs. `chosen` is the operator's setting, which applies only to Docker.
    pub async fn gpu_request(&self, uuids: Vec<String>, chosen: Option<GpuDriver>) -> Result<GpuRequest> {
        let driver = match (self.kind, chosen) {
            (Kind::Podman, _) => GpuDriver::Cdi,
            (Kind::Docker, Some(chosen)) => chosen,
            (Kind::Docker, None) if docker_has_cdi(&self.call(Method::GET, "/info", None).await?, &uuids) => {
                GpuDriver::Cdi
            }
            (Kind::Docker, None) => GpuDriver::Nvidia,
        };
        Ok(GpuRequest { driver, uuids })
    }

    /// Checks that the engine took the request for GPUs, for a container that has been created and not started.
    pub(crate) async fn confirm_gpus(&self, id: &str, request: &GpuRequest) -> Result<()> {
        let is_taken = match self.kind {
            Kind::Docker => {
                request.is_in_docker_record(&self.call(Method::GET, &format!("/containers/{id}/json"), None).await?)
            }
            Kind::Podman => {
                // Podman reads CDI specs only when it sets the container up, which runs nothing of the job's.
                self.call(Method::POST, &format!("/v4.0.0/libpod/containers/{id}/init"), None).await?;
                let record = self.call(Method::GET, &format!("/v4.0.0/libpod/containers/{id}/json"), None).await?;
                items(&record, "/HostConfig/Devices").next().is_some()
            }
        };
        let message = format!("{} accepted the container and dropped its GPUs", self.kind);
        if is_taken { Ok(()) } else { Err(EngineError::Refused { status: None, message }) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn docker_is_asked_through_cdi_only_if_its_specs_name_every_gpu() {
        let uuids = ["GPU-a".to_owned(), "GPU-b".to_owned()];
        let listing = |ids: &[&str]| json!({"DiscoveredDevices": Vec::from_iter(ids.iter().map(|id| json!({"Source": "cdi", "ID": id})))});
        assert!(docker_has_cdi(
            &listing(&["nvidia.com/gpu=0", "nvidia.com/gpu=GPU-a", "nvidia.com/gpu=GPU-b"]),
            &uuids
        ));
        assert!(!docker_has_cdi(&listing(&["nvidia.com/gpu=all", "nvidia.com/gpu=GPU-a"]), &uuids));
        let folder = tempfile::tempdir().unwrap();
        let older = json!({"CDISpecDirs": ["/absent", folder.path()]});
        assert!(!docker_has_cdi(&older, &uuids) && !docker_has_cdi(&json!({}), &uuids));
        std::fs::write(folder.path().join("n.yaml"), "kind: nvidia.com/gpu\ndevices:\n- name: GPU-a\n- name: GPU-b")
            .unwrap();
        assert!(docker_has_cdi(&older, &uuids));
    }

    #[test]
    fn a_request_that_docker_changed_or_dropped_is_noticed() {
        let request = GpuRequest { driver: GpuDriver::Cdi, uuids: vec!["GPU-a".into()] };
        let record = |requests: Value| json!({"HostConfig": {"DeviceRequests": requests}});
        assert!(request.is_in_docker_record(&record(json!([request.for_docker()]))));
        assert!(!request.is_in_docker_record(&record(json!([{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}]))));
        assert!(!request.is_in_docker_record(&record(Value::Null)));
    }
}
