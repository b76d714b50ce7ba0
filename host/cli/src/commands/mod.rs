//! A module for each command.

mod jobs;
mod logs;
mod run;

use std::path::PathBuf;

use berth_node::Purpose;
use serde_json::json;

pub use self::jobs::jobs;
pub use self::logs::logs;
pub use self::run::run;
use crate::args::Global;
use crate::display::{counted, print_json, print_line, printable};
use crate::exit::{Exit, Refusal};
use crate::job_file::JobFile;
use crate::setup::Setup;

pub async fn validate(global: &Global, files: &[PathBuf]) -> Result<Exit, Refusal> {
    let plugins = Setup::load(global)?.plugins().await?;
    let mut verdicts = Vec::new();
    for file in files {
        let (_, verdict) = JobFile::read(file).check(&plugins, Purpose::Verdict).await;
        if !global.json {
            verdict.print_problems();
            print_line(&printable(&verdict.summary()))?;
        }
        verdicts.push(verdict);
    }
    let valid = verdicts.iter().all(|verdict| verdict.valid);
    if global.json {
        print_json(&json!({"valid": valid, "files": verdicts}))?;
    }
    Ok(if valid { Exit::Success } else { Exit::BadInput })
}

pub async fn prune(global: &Global) -> Result<Exit, Refusal> {
    let pruned = Setup::load(global)?.into_node(global).await?.prune().await?;
    if global.json {
        print_json(&pruned)?;
    } else {
        let (jobs, networks) = (counted(pruned.jobs.len(), "dead job"), counted(pruned.networks.len(), "idle network"));
        print_line(&format!("cleaned up {jobs}; removed {networks}"))?;
    }
    Ok(Exit::Success)
}
