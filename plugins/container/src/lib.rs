//! `container/run`: runs one container, and gives its exit code.

mod args;
mod expose;
mod mounts;
mod process;
mod size;

use berth_sdk::operation::{ContainerSpec, Job, Needs, Op, Operation};
use berth_sdk::{Error, Manifest, Result, Schema, Schemas};

use crate::args::{Args, Gpus};

struct Container;

impl Operation for Container {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("container").operation("container/run")
    }

    fn check(op: &Op, needs: &Needs) -> Result<()> {
        let global = op.global_value()?;
        let expanded = op.job_id().is_some();
        if let Some(args) = op.check_args(needs, |args| Args::read(&args, &global, expanded))? {
            declare(&args, needs);
        }
        Ok(())
    }

    fn run(op: &Op, job: &Job) -> Result<i32> {
        let global = op.global_value()?;
        let args = op.read_args(|args| Args::read(&args, &global, true))?;
        let spec = describe(&args)?;
        spec.set_env("NOSANA_ID", &op.job_id().unwrap_or_default());
        job.start("main", &spec)?.wait()
    }
}

fn declare(args: &Args, needs: &Needs) {
    if let Some(image) = &args.image {
        needs.image("/image", image, args.login.as_ref());
    }
    for volume in &args.mounts.volumes {
        if volume.is_kept {
            needs.kept_volume(&volume.name_at, &volume.name);
        } else {
            needs.volume(&volume.name_at, &volume.name);
        }
    }
    for folder in &args.mounts.folders {
        needs.folder(&folder.name_at, &folder.name, &folder.dest);
    }
    for output in &args.outputs {
        needs.output(&output.at, &output.json);
    }
    match args.gpus {
        Gpus::None => {}
        Gpus::All => needs.gpus("/gpu", None),
        Gpus::Count(count) => needs.gpus("/gpu", Some(count)),
    }
    if let Some(mebibytes) = args.gpu_memory {
        needs.gpu_memory("/required_vram", mebibytes);
    }
    if let Some(thousandths) = args.millicpus {
        needs.cpus("/cpus", thousandths);
    }
    if let Some(bytes) = args.memory {
        needs.memory("/memory", bytes);
    }
    if let Some(bytes) = args.disk {
        needs.disk("/disk", bytes);
    }
    for exposed in &args.exposed {
        needs.expose(&exposed.at, exposed.ports, args.private);
        for check in &exposed.checks {
            needs.health_check(&check.at, exposed.ports.first, &check.json);
        }
    }
    for resource in &args.resources {
        needs.resource(&resource.at, &resource.json);
    }
    if let Some(kind) = &args.trusted_execution {
        needs.trusted_execution("/trusted_execution_env", kind);
    }
}

fn describe(args: &Args) -> Result<ContainerSpec> {
    let spec = ContainerSpec::new(args.image.as_ref().ok_or_else(|| Error::invalid("`image` is missing"))?);
    let process = &args.process;
    if let Some(command) = &process.command {
        spec.set_command(command);
    }
    if let Some(entrypoint) = &process.entrypoint {
        spec.set_entrypoint(entrypoint);
    }
    if let Some(path) = &process.work_dir {
        spec.set_work_dir(path);
    }
    for (name, value) in &process.env {
        spec.set_env(name, value);
    }
    for volume in &args.mounts.volumes {
        spec.mount_volume(&volume.name, &volume.dest, false);
    }
    spec.mount_resources();
    for alias in &args.aliases {
        spec.add_alias(alias);
    }
    if let Some(bytes) = args.shared_memory {
        spec.set_shared_memory(bytes);
    }
    spec.set_restart(args.restart);
    Ok(spec)
}

impl Schemas for Container {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("args.schema.json")))
    }
}

berth_sdk::operation_plugin!(Container);
berth_sdk::schemas!(Container);
