//! The public routes, which say what the node is.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use axum::Json;
use axum::extract::State;
use berth_engine::gpu::Gpu;
use berth_job::units::printable_time;
use berth_store::Stage;
use http::HeaderMap;
use serde_json::{Value, json};

use super::Shared;
use super::failure::Answer;

/// Unix milliseconds, as JavaScript writes them. `None` for a number that is no date.
pub(super) fn iso_time(milliseconds: i64) -> Option<String> {
    printable_time(milliseconds).map(|time| humantime::format_rfc3339_millis(time).to_string())
}

/// The node's address, or the job's id at `JOB.DOMAIN`
#[utoipa::path(get, path = "/", responses((status = 200, body = String, content_type = "application/json")))]
pub(super) async fn address(State(daemon): Shared, headers: HeaderMap) -> Answer {
    let (node, host) = (daemon.node(), headers.get(http::header::HOST).and_then(|host| host.to_str().ok()));
    let label = host.and_then(|host| host.split_once('.')).map(|(label, _)| label.to_ascii_lowercase());
    let order = label.map(|label| node.store.order(&label)).transpose()?.flatten();
    Ok(Json(order.map_or_else(|| node.key.address(), |order| order.job).into()))
}

/// The values of `key` in a file of `key: value` lines.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .filter(move |(its, _)| its.trim() == key)
        .map(|(_, it)| it.trim())
}

fn device(gpu: &Gpu) -> Value {
    let number = |text: &str| text.parse::<u32>().ok();
    let (major, minor) = gpu.compute_capability.as_deref().and_then(|it| it.split_once('.')).unzip();
    json!({
        "index": gpu.index.split(':').next().and_then(number), "name": gpu.name, "uuid": gpu.uuid,
        "memory": {"total_mb": gpu.mebibytes},
        "network_architecture": {"major": major.and_then(number), "minor": minor.and_then(number)},
    })
}

/// The node's state and hardware. What Berth does not measure is null
#[utoipa::path(get, path = "/node/info", responses((status = 200, body = Object)))]
pub(super) async fn info(State(daemon): Shared) -> Answer {
    let node = daemon.node();
    let [cpu, memory, kernel] = ["cpuinfo", "meminfo", "sys/kernel/osrelease"]
        .map(|it| read_to_string(format!("/proc/{it}")).unwrap_or_default());
    let cores: BTreeSet<_> = values(&cpu, "physical id").zip(values(&cpu, "core id")).collect();
    let threads = values(&cpu, "processor").count();
    let kibibytes = values(&memory, "MemTotal").next().and_then(|it| it.split(' ').next()?.parse::<u64>().ok());
    let (disk, inventory) = (rustix::fs::statvfs(node.home.path()).ok(), node.gpus().await);
    let state = match () {
        () if !daemon.running().is_empty() || node.store.count_orders(Stage::Queued)? > 0 => "RUNNING_JOB",
        () if daemon.draining.is_cancelled() => "OTHER",
        () => "QUEUED",
    };
    Ok(Json(json!({
        "node": node.key.address(), "uptime": iso_time(daemon.started_at), "state": state,
        "info": {
            "version": env!("CARGO_PKG_VERSION"), "country": null, "system_environment": kernel.trim(), "protocol": "socket",
            "disk_gb": disk.map(|it| it.f_bavail.saturating_mul(it.f_frsize) / 1_000_000_000), "ram_mb": kibibytes.map(|it| it >> 10),
            "cpu": {
                "model": values(&cpu, "model name").next(), "logical_cores": threads,
                "physical_cores": if cores.is_empty() { threads } else { cores.len() },
            },
            "network": {"ping_ms": null, "download_mbps": null, "upload_mbps": null},
            "gpus": {
                "devices": Value::from_iter(inventory.gpus.iter().map(device)), "runtime_version": inventory.cuda_version,
                "cuda_driver_version": inventory.cuda_version, "nvml_driver_version": inventory.driver_version,
            },
        },
        "resources": {"images": node.stock.required_images(), "volumes": Value::from_iter(node.stock.required_resources().iter().map(|it| it.want.name.clone()))},
    })))
}
