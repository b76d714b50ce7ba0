//! The handles that a health plugin gets.

use std::time::Duration;

use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::berth::plugin::{http, probes, types};
use crate::call::Call;
use crate::scope::ProbeScope;
use crate::{Failure, FailureKind};

const MAX_CONNECTIONS: usize = 16;

type Spec = Resource<probes::Spec>;
type Port = Resource<probes::Port>;
/// A handle to a probe's connection. Its number is its place on the call's line.
type Connection = Resource<probes::Connection>;
type Answer<T> = Result<std::result::Result<T, types::Error>>;

impl Call {
    fn probe_scope(&mut self) -> Result<&mut ProbeScope> {
        self.probe.as_mut().ok_or_else(|| wasmtime::format_err!("this call is not about a health check"))
    }

    pub(crate) fn line(&mut self) -> Result<&mut Box<dyn crate::Port>> {
        self.probe_scope()?.line.as_mut().ok_or_else(|| wasmtime::format_err!("this call has no port"))
    }

    /// Counts a new connection, and refuses one too many.
    fn objection_to_dial(&mut self) -> Result<Option<types::Error>> {
        let dials = &mut self.probe_scope()?.dials;
        *dials += 1;
        let refusal = || Failure::new(FailureKind::Denied, format!("a probe may connect {MAX_CONNECTIONS} times"));
        Ok((*dials > MAX_CONNECTIONS).then(|| refusal().into()))
    }
}

impl probes::Host for Call {}

impl probes::HostSpec for Call {
    fn type_name(&mut self, _: Spec) -> Result<String> {
        Ok(self.probe_scope()?.input.type_name.clone())
    }

    fn fields(&mut self, _: Spec) -> Result<String> {
        Ok(self.probe_scope()?.input.fields.clone())
    }

    fn unresolved(&mut self, _: Spec) -> Result<Vec<String>> {
        Ok(self.probe_scope()?.input.unresolved.clone())
    }

    fn drop(&mut self, _: Spec) -> Result<()> {
        Ok(())
    }
}

impl probes::HostFindings for Call {
    fn problem(&mut self, _: Resource<probes::Findings>, problem: types::Problem) -> Result<()> {
        let problem = self.hold_problem(problem)?;
        self.probe_scope().map(|scope| scope.findings.problems.push(problem))
    }

    fn set_status_path(&mut self, _: Resource<probes::Findings>, path: String) -> Result<()> {
        self.hold([&path])?;
        self.probe_scope().map(|scope| scope.findings.status_path = Some(path))
    }

    fn drop(&mut self, _: Resource<probes::Findings>) -> Result<()> {
        Ok(())
    }
}

impl probes::HostPort for Call {
    fn authority(&mut self, _: Port) -> Result<String> {
        Ok(self.line()?.authority())
    }

    async fn connect(&mut self, _: Port) -> Answer<Connection> {
        if let Some(refusal) = self.objection_to_dial()? {
            return Ok(Err(refusal));
        }
        Ok(match self.line()?.connect().await {
            Ok(number) => Ok(Resource::new_own(number.try_into()?)),
            Err(failure) => Err(failure.into()),
        })
    }

    async fn send(&mut self, _: Port, request: http::Request) -> Answer<http::Response> {
        if !request.url.starts_with('/') {
            let message = "the probe's request is malformed: its `url` must be a path that starts with `/`";
            return Ok(Err(Failure::new(FailureKind::Invalid, message).into()));
        }
        if let Some(refusal) = self.objection_to_dial()? {
            return Ok(Err(refusal));
        }
        Ok(self.line()?.send(request).await.map_err(Into::into))
    }

    fn drop(&mut self, _: Port) -> Result<()> {
        Ok(())
    }
}

impl probes::HostConnection for Call {
    async fn write(&mut self, connection: Connection, bytes: Vec<u8>) -> Answer<()> {
        Ok(self.line()?.write(connection.rep() as usize, &bytes).await.map_err(Into::into))
    }

    async fn read(&mut self, connection: Connection, wait_ms: u32) -> Answer<Option<Vec<u8>>> {
        let wait = Duration::from_millis(wait_ms.into());
        Ok(self.line()?.read(connection.rep() as usize, wait).await.map_err(Into::into))
    }

    /// Leaves the connection open, since the host may have to confirm it.
    fn drop(&mut self, _: Connection) -> Result<()> {
        Ok(())
    }
}
