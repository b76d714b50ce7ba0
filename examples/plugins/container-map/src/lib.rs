//! `container/map`: runs a container for each item of a list, a few at a time.

use berth_sdk::operation::{Container, ContainerSpec, Job, Needs, Op, Operation, Output};
use berth_sdk::{Field, Manifest, Result};

const MOST_ITEMS: usize = 1000;
/// A node runs no more for one op.
const MOST_PARALLEL: u32 = 64;

struct Args {
    /// `None` while it is a literal.
    image: Option<String>,
    script: String,
    items: Vec<String>,
    parallel: usize,
    volumes: Vec<Volume>,
    /// Each with its place, as JSON.
    resources: Vec<(String, String)>,
}

struct Volume {
    at: String,
    name: String,
    dest: String,
}

fn process_text(field: &Field<'_>) -> Option<String> {
    match field.scalar_text()? {
        text if text.contains('\0') => field.fail("a process cannot be given a NUL character", "remove it"),
        text => Some(text),
    }
}

fn volume(field: &Field<'_>) -> Option<Volume> {
    let volume = field.object(&["name", "dest"])?;
    let (name, dest) = (volume.require("name")?, volume.require("dest")?);
    let path = dest.text()?;
    if !path.starts_with('/') || path.contains(|c: char| c.is_control() || ",:\"".contains(c)) {
        return dest.fail("a volume cannot be mounted there", "write a plain absolute path, such as `/data`");
    }
    Some(Volume { at: name.at().into(), name: name.text()?.into(), dest: path.into() })
}

fn read(args: Field<'_>) -> Option<Args> {
    let args = args.object(&["image", "cmd", "items", "parallel", "volumes", "resources"])?;
    let items = args.require("items").map(|items| items.items()).unwrap_or_default();
    if let Some(surplus) = items.get(MOST_ITEMS) {
        surplus.error(format!("an op may have {MOST_ITEMS} items"), "put several in each");
    }
    Some(Args {
        image: args.require("image").and_then(|image| image.text().map(String::from)),
        script: args.require("cmd").and_then(|cmd| process_text(&cmd)).unwrap_or_default(),
        items: items.iter().filter_map(process_text).collect(),
        parallel: args.get("parallel").and_then(|count| count.whole(1..=MOST_PARALLEL)).unwrap_or(4) as usize,
        volumes: args.items("volumes").iter().filter_map(volume).collect(),
        resources: args.items("resources").iter().map(|it| (it.at().into(), it.value().to_string())).collect(),
    })
}

fn start(job: &Job, args: &Args, index: usize, item: &str) -> Result<Container> {
    let spec = ContainerSpec::new(args.image.as_deref().unwrap_or_default());
    // The item travels as a variable, so the shell never reads it as code.
    spec.set_command(&["/bin/sh".into(), "-c".into(), args.script.clone()]);
    spec.set_env("ITEM", item);
    spec.set_env("INDEX", &index.to_string());
    spec.mount_resources();
    args.volumes.iter().for_each(|volume| spec.mount_volume(&volume.name, &volume.dest, false));
    // With a fixed name for each item, a repeated `run` starts none of them twice.
    job.start(&format!("item-{index}"), &spec)
}

struct Map;

impl Operation for Map {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("container-map").operation("container/map")
    }

    fn check(op: &Op, needs: &Needs) -> Result<()> {
        if let Some(args) = op.check_args(needs, read)? {
            args.image.inspect(|image| needs.image("/image", image, None));
            args.volumes.iter().for_each(|volume| needs.volume(&volume.at, &volume.name));
            args.resources.iter().for_each(|(at, spec)| needs.resource(at, spec));
        }
        Ok(())
    }

    fn run(op: &Op, job: &Job) -> Result<i32> {
        let args = op.read_args(read)?;
        let (mut waiting, mut running) = (args.items.iter().enumerate(), Vec::new());
        loop {
            for (index, item) in waiting.by_ref().take(args.parallel - running.len()) {
                running.push((index, start(job, &args, index, item)?));
            }
            if running.is_empty() {
                return Ok(0);
            }
            let containers: Vec<&Container> = running.iter().map(|(_, container)| container).collect();
            let (index, ended) = running.remove(job.wait_any(&containers)? as usize);
            let code = ended.wait()?;
            if code != 0 {
                job.print(Output::Stderr, &format!("item {index} failed with exit code {code}"));
                // The host stops those that still run.
                return Ok(code);
            }
        }
    }
}

berth_sdk::operation_plugin!(Map);
