//! `berth gpus`.

use berth_engine::gpu::{Gpu, Inventory};
use berth_job::units::Size;
use berth_store::Store;
use serde::Serialize;
use serde_json::json;

use crate::args::Global;
use crate::display::{print_json, print_line, printable};
use crate::exit::Exit;
use crate::setup::Setup;
use berth_job::Diagnostic;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    #[serde(flatten)]
    gpu: Gpu,
    allowed: bool,
    held_by: Vec<String>,
}

pub fn gpus(global: &Global) -> Result<Exit, Diagnostic> {
    let Setup { home, config, .. } = Setup::load(global)?;
    let Inventory { driver_version, cuda_version, gpus, mut problems } = Inventory::read(&config.gpus.library);
    problems.extend(
        config.gpus.allow.stray(&gpus).map(|name| format!("--gpu or `gpus.allow` names {name}, which is not here")),
    );
    let leases = Store::open_existing(&home)?.map(|store| store.gpu_leases()).transpose()?.unwrap_or_default();
    let list = |gpu: Gpu| {
        let held_by = leases.iter().filter(|lease| lease.uuid == gpu.uuid).map(|lease| lease.job.clone()).collect();
        Listed { allowed: config.gpus.allow.admits(&gpu), held_by, gpu }
    };
    let gpus: Vec<Listed> = gpus.into_iter().map(list).collect();
    if global.json {
        let report =
            json!({"driverVersion": driver_version, "cudaVersion": cuda_version, "gpus": gpus, "problems": problems});
        return print_json(&report).map(|()| Exit::Success);
    }
    let mut lines = Vec::from_iter(driver_version.map(|driver| {
        format!("driver {driver}, CUDA {}", cuda_version.map_or("unknown".into(), |version| version.to_string()))
    }));
    let width = gpus.iter().map(|listed| listed.gpu.name.len()).max().unwrap_or(0);
    let uuid_width = gpus.iter().map(|listed| listed.gpu.uuid.len()).max().unwrap_or(0);
    lines.push(match gpus.len() {
        0 => "no GPUs".into(),
        _ => format!("GPU  {:width$}  {:>9}  COMPUTE  {:uuid_width$}  STATE", "NAME", "MEMORY", "UUID"),
    });
    for Listed { gpu, allowed, held_by } in &gpus {
        let holder = |job: &String| if home.is_job_alive(job) { job.clone() } else { format!("{job} (dead)") };
        let state = match (held_by.is_empty(), allowed) {
            (false, _) => format!("held by {}", held_by.iter().map(holder).collect::<Vec<_>>().join(", ")),
            (true, true) => "free".into(),
            (true, false) => "not allowed".into(),
        };
        let memory = Size(gpu.mebibytes << 20);
        let compute = gpu.compute_capability.as_deref().unwrap_or("?");
        lines.push(format!(
            "{:3}  {:width$}  {memory:>9}  {compute:7}  {:uuid_width$}  {state}",
            gpu.index, gpu.name, gpu.uuid
        ));
    }
    lines.iter().chain(&problems).try_for_each(|line| print_line(&printable(line))).map(|()| Exit::Success)
}
