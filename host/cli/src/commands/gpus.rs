//! `berth gpus`.

use berth_client::{GpuReport, ListedGpu};
use berth_job::Diagnostic;
use berth_job::units::Size;
use berth_store::Store;

use crate::args::Global;
use crate::client::{self, Subject};
use crate::display::{print_json, print_line, printable};
use crate::exit::Exit;
use crate::setup::Setup;

pub async fn gpus(global: &Global) -> Result<Exit, Diagnostic> {
    let report = match client::remote(global, Subject::Node).await? {
        Some(client) => client.gpus().await?,
        None => {
            let Setup { home, config, .. } = Setup::load(global)?;
            GpuReport::read(&config.gpus, Store::open_existing(&home)?.as_ref())?
        }
    };
    if global.json {
        return print_json(&report).map(|()| Exit::Success);
    }
    let GpuReport { driver_version, cuda_version, gpus, problems } = report;
    let cuda_version = cuda_version.unwrap_or("unknown".into());
    let mut lines = Vec::from_iter(driver_version.map(|driver| format!("driver {driver}, CUDA {cuda_version}")));
    let width = gpus.iter().map(|gpu| gpu.name.len()).max().unwrap_or(0);
    let uuid_width = gpus.iter().map(|gpu| gpu.uuid.len()).max().unwrap_or(0);
    lines.push(match gpus.len() {
        0 => "no GPUs".into(),
        _ => format!("GPU  {:width$}  {:>9}  COMPUTE  {:uuid_width$}  STATE", "NAME", "MEMORY", "UUID"),
    });
    for gpu @ ListedGpu { allowed, held_by, dead, .. } in &gpus {
        let holder = |job: &String| if dead.contains(job) { format!("{job} (dead)") } else { job.clone() };
        let state = match (held_by.is_empty(), allowed) {
            (false, _) => format!("held by {}", held_by.iter().map(holder).collect::<Vec<_>>().join(", ")),
            (true, true) => "free".into(),
            (true, false) => "not allowed".into(),
        };
        let memory = Size(gpu.mebibytes.saturating_mul(1 << 20));
        let compute = gpu.compute_capability.as_deref().unwrap_or("?");
        lines.push(format!(
            "{:3}  {:width$}  {memory:>9}  {compute:7}  {:uuid_width$}  {state}",
            gpu.index, gpu.name, gpu.uuid
        ));
    }
    lines.iter().chain(&problems).try_for_each(|line| print_line(&printable(line))).map(|()| Exit::Success)
}
