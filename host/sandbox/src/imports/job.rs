//! The handles `job` and `container`: the right to act, on what `check` declared and nothing else.

use std::sync::Arc;

use berth_fields::quote;
use berth_job::container::ContainerSpec;
use berth_job::state::Stream;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::berth::plugin::{ops, types};
use crate::call::Call;
use crate::{FailureKind, JobHost, Needs, Started};

const MAX_NAME_BYTES: usize = 64;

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

impl Call {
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
        if !(1..=self.plugin.config.limits.handles).contains(&handles.len()) {
            let deed = format!("waited for one of {} containers", handles.len());
            return Ok(Err(self.refusal(FailureKind::Invalid, deed).into()));
        }
        let containers = handles.iter().map(|handle| self.table.get(handle).cloned()).collect::<Result<Vec<_>, _>>()?;
        Ok(match self.job()?.wait_any(&containers).await {
            Ok(position) => Ok(position.try_into()?),
            Err(failure) => Err(failure.into()),
        })
    }

    fn print(&mut self, _: Job, output: ops::Output, line: String) -> Result<()> {
        self.log.spend(line.len())?;
        let stream = if output == ops::Output::Stdout { Stream::Stdout } else { Stream::Stderr };
        self.job().map(|job| job.print(stream, &self.log.without_secrets(&line)))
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

    fn stop(&mut self, handle: Resource<Started>) -> Result<()> {
        self.table.get(&handle)?.container.stop();
        Ok(())
    }

    fn drop(&mut self, handle: Resource<Started>) -> Result<()> {
        Ok(self.table.delete(handle).map(drop)?)
    }
}
