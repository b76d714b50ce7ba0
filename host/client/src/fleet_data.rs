//! The data of a fleet: the outputs of its ended jobs. All else is on its nodes.

use std::path::PathBuf;

use async_trait::async_trait;
use berth_data::{FileHolder, FileLocation, ListedOutput, ListedVolume, path_within};
use berth_files::ByteStream;
use berth_fleet::{FleetOutput, FleetRecord, id_on_node};
use berth_job::output::{OutputState, OutputStatus};
use berth_job::{Code, Diagnostic, quote};

use crate::{DataClient, FleetClient, Result};

fn only_on_nodes<T>(what: &str) -> Result<T> {
    Err(Diagnostic::invalid(format!("a fleet's queue cannot {what}"), "run this on a node, or with that as a remote"))
}

/// The last op's output that holds `path`, with the path within it.
fn output_holding<'a>(record: &'a FleetRecord, op_id: Option<&str>, path: &str) -> Option<(FleetOutput<'a>, PathBuf)> {
    let ops = record.ops.iter().enumerate().rev().filter(|(_, op)| op_id.is_none_or(|id| id == op.operation_id));
    let mut outputs = ops.flat_map(|(op, state)| state.outputs.iter().enumerate().map(move |output| (op, output)));
    outputs.find_map(|(op, (position, state))| {
        let output = FleetOutput { job: &record.flow.id, attempt: record.attempt, op, position, state };
        Some((output, path_within(&state.path, path).filter(|_| state.status != OutputStatus::Missing)?))
    })
}

#[async_trait]
impl DataClient for FleetClient {
    async fn read_files(&self, FileLocation { holder, path }: &FileLocation) -> Result<ByteStream> {
        let FileHolder::Job { id, op: op_id } = holder else { return only_on_nodes("reach volumes") };
        let mut record = self.record(id).await?;
        if record.is_abridged {
            record = self.mirror(id, None).await?.record;
        }
        let on_node = || {
            let node = record.node_name.as_deref().unwrap_or("its node");
            format!("run `berth cp {}:{path} .` on {node}, or with that as a remote", id_on_node(id, record.attempt))
        };
        if record.flow.outcome.is_none() {
            let help = format!("wait for it with `berth wait --nats {id}`, or {}", on_node());
            return Err(Diagnostic::invalid(format!("job {id} has not ended, so the fleet has no files of it"), help));
        }
        let not_found = |message, help| Diagnostic { help: Some(help), ..Diagnostic::new(Code::NotFound, message) };
        let Some((output, within)) = output_holding(&record, op_id.as_deref(), path) else {
            let help = format!("`berth jobs --nats {id}` shows its outputs");
            return Err(not_found(format!("job {id} has no output at {}", quote(path)), help));
        };
        if let OutputState { status: OutputStatus::Published, place, .. } = output.state {
            return Err(not_found(format!("that output was published to {place}"), "fetch it from there".into()));
        }
        match self.fleet().await?.read_output(&output).await? {
            Some(archive) => Ok(berth_files::part_of(archive, within.to_string_lossy().into())),
            None => Err(not_found("the fleet's servers do not have that output".into(), on_node())),
        }
    }

    async fn write_files(&self, _: &FileLocation, _: &str, _: ByteStream) -> Result<()> {
        only_on_nodes("copy into a job")
    }

    async fn volumes(&self, _: Option<&str>) -> Result<Vec<ListedVolume>> {
        only_on_nodes("list volumes")
    }

    async fn has_volume(&self, _: Option<&str>, _: &str) -> Result<bool> {
        Ok(false)
    }

    async fn remove_volume(&self, _: Option<&str>, _: &str) -> Result<()> {
        only_on_nodes("remove volumes")
    }

    async fn outputs(&self, _: Option<&str>) -> Result<Vec<ListedOutput>> {
        only_on_nodes("list outputs")
    }

    async fn remove_outputs(&self, _: &str) -> Result<u64> {
        only_on_nodes("remove outputs")
    }
}
