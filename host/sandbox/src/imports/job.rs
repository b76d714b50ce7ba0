//! The handles `job` and `container`: the right to act, on what `check` declared and nothing else.

use std::sync::Arc;
use std::time::Duration;

use berth_fields::quote;
use berth_job::container::ContainerSpec;
use berth_job::state::Stream;
use serde_json::{Map, Value};
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::berth::plugin::{ops, types};
use crate::call::Call;
use crate::{FailureKind, JobHost, MAX_VOLUME_FILE_BYTES, Needs, Started};

const MAX_NAME_BYTES: usize = 64;
const MAX_RESULT_BYTES: usize = 64 << 10;
/// A result ends up inside larger documents, which their readers must still be able to parse.
const MAX_RESULT_DEPTH: usize = 32;

type Job = Resource<ops::Job>;

fn undeclared(what: &str, name: &str) -> (FailureKind, String) {
    (FailureKind::Denied, format!("may not use the {what} {}, which its `check` did not declare", quote(name)))
}

fn undeclared_volume(needs: &Needs, name: &str) -> Option<(FailureKind, String)> {
    (!needs.volumes.iter().any(|volume| volume.need == name)).then(|| undeclared("volume", name))
}

fn objection(needs: &Needs, name: &str, spec: &ContainerSpec) -> Option<(FailureKind, String)> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Some((
            FailureKind::Invalid,
            format!("gave a container a name that is not 1 to {MAX_NAME_BYTES} bytes"),
        ));
    }
    if !needs.images.iter().any(|image| image.need.reference == spec.image) {
        return Some(undeclared("image", &spec.image));
    }
    let invalid =
        || spec.fault().map(|fault| (FailureKind::Invalid, format!("asked for a container in which {fault}")));
    spec.volumes.iter().find_map(|mount| undeclared_volume(needs, &mount.name)).or_else(invalid)
}

fn objection_to_file(needs: &Needs, volume: &str, path: &str, bytes: usize) -> Option<(FailureKind, String)> {
    let fault = match berth_files::path_fault(path) {
        Some(fault) => Some(format!("named a file whose path, {}, {fault}", quote(path))),
        None if bytes > MAX_VOLUME_FILE_BYTES => Some(format!("may not write over 1 MiB to {}", quote(path))),
        None => None,
    };
    undeclared_volume(needs, volume).or(fault.map(|deed| (FailureKind::Invalid, deed)))
}

fn result_of(needs: &Needs, name: &str, json: &str) -> Result<Map<String, Value>, (FailureKind, String)> {
    let invalid = |fault| (FailureKind::Invalid, format!("set the result {} to {fault}", quote(name)));
    if !needs.results.iter().any(|result| result.need == name) {
        return Err(undeclared("result", name));
    }
    if json.len() > MAX_RESULT_BYTES {
        return Err(invalid("more than 64 KiB"));
    }
    match serde_json::from_str(json) {
        Ok(value) if depth(&value) > MAX_RESULT_DEPTH => Err(invalid("something nested more than 32 levels deep")),
        Ok(Value::Object(fields)) => Ok(fields),
        _ => Err(invalid("something that is not a JSON object")),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn stream_of(output: ops::Output) -> Stream {
    if output == ops::Output::Stdout { Stream::Stdout } else { Stream::Stderr }
}

impl Call {
    async fn wait_for_one(
        &mut self,
        handles: Vec<Resource<Started>>,
        timeout: Option<Duration>,
    ) -> Result<Result<Option<u32>, types::Error>> {
        if handles.len() > self.plugin.config.limits.handles || (handles.is_empty() && timeout.is_none()) {
            let deed = format!("waited for one of {} containers", handles.len());
            return Ok(Err(self.refusal(FailureKind::Invalid, deed).into()));
        }
        let containers = handles.iter().map(|handle| self.table.get(handle).cloned()).collect::<Result<Vec<_>, _>>()?;
        Ok(match self.job()?.wait_any(&containers, timeout).await {
            Ok(position) => Ok(position.map(u32::try_from).transpose()?),
            Err(failure) => Err(failure.into()),
        })
    }

    fn job(&mut self) -> Result<Arc<dyn JobHost>> {
        self.scope()?.job.clone().ok_or_else(|| wasmtime::format_err!("this call may not act on the job"))
    }
}

impl ops::HostJob for Call {
    async fn create_volume(&mut self, _: Job, name: String) -> Result<Result<(), types::Error>> {
        if let Some((kind, deed)) = undeclared_volume(&self.scope()?.needs, &name) {
            return Ok(Err(self.refusal(kind, deed).into()));
        }
        Ok(self.job()?.create_volume(&name).await.map_err(Into::into))
    }

    async fn start(
        &mut self,
        _: Job,
        name: String,
        spec: Resource<ContainerSpec>,
    ) -> Result<Result<Resource<Started>, types::Error>> {
        let spec = self.table.get(&spec)?.clone();
        if let Some((kind, deed)) = objection(&self.scope()?.needs, &name, &spec) {
            return Ok(Err(self.refusal(kind, deed).into()));
        }
        Ok(match self.job()?.start(&name, spec).await {
            Ok(container) => Ok(self.table.push(Started { name, container })?),
            Err(failure) => Err(failure.into()),
        })
    }

    async fn wait_any(&mut self, _: Job, handles: Vec<Resource<Started>>) -> Result<Result<u32, types::Error>> {
        // Without a timeout there is always a position.
        Ok(self.wait_for_one(handles, None).await?.map(Option::unwrap_or_default))
    }

    async fn wait_any_for(
        &mut self,
        _: Job,
        handles: Vec<Resource<Started>>,
        timeout_ms: u64,
    ) -> Result<Result<Option<u32>, types::Error>> {
        self.wait_for_one(handles, Some(Duration::from_millis(timeout_ms))).await
    }

    async fn read_file(
        &mut self,
        _: Job,
        volume: String,
        path: String,
    ) -> Result<Result<Option<Vec<u8>>, types::Error>> {
        if let Some((kind, deed)) = objection_to_file(&self.scope()?.needs, &volume, &path, 0) {
            return Ok(Err(self.refusal(kind, deed).into()));
        }
        Ok(self.job()?.read_file(&volume, &path).await.map_err(Into::into))
    }

    async fn write_file(
        &mut self,
        _: Job,
        volume: String,
        path: String,
        content: Vec<u8>,
    ) -> Result<Result<(), types::Error>> {
        if let Some((kind, deed)) = objection_to_file(&self.scope()?.needs, &volume, &path, content.len()) {
            return Ok(Err(self.refusal(kind, deed).into()));
        }
        Ok(self.job()?.write_file(&volume, &path, content).await.map_err(Into::into))
    }

    fn set_result(&mut self, _: Job, name: String, value: String) -> Result<Result<(), types::Error>> {
        let value = self.log.without_secrets(&value);
        Ok(match result_of(&self.scope()?.needs, &name, &value) {
            Ok(value) => {
                self.job()?.set_result(&name, value);
                Ok(())
            }
            Err((kind, deed)) => Err(self.refusal(kind, deed).into()),
        })
    }

    fn print(&mut self, _: Job, output: ops::Output, line: String) -> Result<()> {
        self.log.spend(line.len())?;
        self.job().map(|job| job.print(stream_of(output), &self.log.without_secrets(&line)))
    }

    fn drop(&mut self, _: Job) -> Result<()> {
        Ok(())
    }
}

impl ops::HostContainer for Call {
    async fn wait(&mut self, handle: Resource<Started>) -> Result<Result<i32, types::Error>> {
        let container = self.table.get(&handle)?.container.clone();
        Ok(container.wait().await.map_err(Into::into))
    }

    async fn read_lines(
        &mut self,
        handle: Resource<Started>,
        output: ops::Output,
    ) -> Result<Result<Vec<String>, types::Error>> {
        let container = self.table.get(&handle)?.container.clone();
        Ok(container.read_lines(stream_of(output)).await.map_err(Into::into))
    }

    fn stop(&mut self, handle: Resource<Started>) -> Result<()> {
        self.table.get(&handle)?.container.stop();
        Ok(())
    }

    fn drop(&mut self, handle: Resource<Started>) -> Result<()> {
        Ok(self.table.delete(handle).map(drop)?)
    }
}
