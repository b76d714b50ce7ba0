//! `berth volume` and `berth output`.

use berth_client::replies::RemovedOutputs;
use berth_data::{ListedOutput, ListedVolume};
use berth_job::Diagnostic;
use berth_job::units::Size;
use serde::Serialize;
use serde_json::json;

use crate::args::{Global, Output, Place, Volume, Whose};
use crate::client::{self, Subject};
use crate::display::{self, print_json, print_line, printable, report};
use crate::exit::Exit;

fn print_list<T: Serialize, const N: usize>(
    global: &Global,
    items: Vec<T>,
    head: [&str; N],
    row: impl Fn(T) -> [String; N],
    if_empty: &str,
) -> Result<(), Diagnostic> {
    if global.json {
        return print_json(&items);
    }
    if items.is_empty() {
        return print_line(if_empty);
    }
    let rows = Vec::from_iter([head.map(String::from)].into_iter().chain(items.into_iter().map(row)));
    print_line(&display::table(&rows).join("\n"))
}

pub async fn volume(global: &Global, command: &Volume) -> Result<Exit, Diagnostic> {
    let target = client::choose(global, &Place::default(), Subject::Node).await?;
    match command {
        Volume::List(Whose { owner }) => {
            let row = |it: ListedVolume| {
                let kind = if it.cache { "warm cache" } else { "kept" };
                let used = if it.jobs.is_empty() {
                    display::time(it.last_used)
                } else {
                    format!("now, by {}", it.jobs.join(", "))
                };
                [it.name, kind.into(), it.owner, Size(it.bytes).to_string(), used]
            };
            let volumes = target.data().volumes(owner.as_deref()).await?;
            let if_empty = "no volume is kept; a job keeps one with `volumes: [{name: NAME, dest: PATH, keep: true}]`";
            print_list(global, volumes, ["NAME", "KIND", "OWNER", "SIZE", "USED"], row, if_empty)?;
        }
        Volume::Remove { name, owner } => {
            target.data().remove_volume(owner.as_deref(), name).await?;
            report(global.json, &json!({"name": name}), &format!("removed the volume {}", printable(name)))?;
        }
    }
    Ok(Exit::Success)
}

pub async fn output(global: &Global, command: &Output) -> Result<Exit, Diagnostic> {
    let target = client::choose(global, &Place::default(), Subject::Node).await?;
    match command {
        Output::List(Whose { owner }) => {
            let row = |it: ListedOutput| [it.job, it.op, it.path, Size(it.bytes).to_string()];
            let outputs = target.data().outputs(owner.as_deref()).await?;
            let if_empty = "no output is kept; an op keeps one with `outputs: [{path: PATH}]`";
            print_list(global, outputs, ["JOB", "OP", "PATH", "SIZE"], row, if_empty)?;
        }
        Output::Remove { jobs } => {
            let mut removed = Vec::new();
            for word in jobs {
                let id = target.client().find(word).await?;
                let freed_bytes = target.data().remove_outputs(&id).await?;
                if !global.json {
                    print_line(&format!("removed the outputs of job {id}, and freed {}", Size(freed_bytes)))?;
                }
                removed.push(RemovedOutputs { id, freed_bytes });
            }
            global.json.then(|| print_json(&removed)).transpose()?;
        }
    }
    Ok(Exit::Success)
}
