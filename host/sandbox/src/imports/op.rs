//! The handles `op`, which a plugin reads, and `needs`, which its `check` fills.

use berth_job::container::{PortRange, RegistryLogin};
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::berth::plugin::{ops, types};
use crate::call::Call;
use crate::needs::FolderMount;
use crate::scope::OpScope;
use crate::{Declared, Exposed, Gpus, HealthCheck, Image, Needs, OpInput};

type Op = Resource<ops::Op>;
type Handle = Resource<ops::Needs>;

impl Call {
    pub(super) fn scope(&mut self) -> Result<&mut OpScope> {
        self.op.as_mut().ok_or_else(|| wasmtime::format_err!("this call is not about an op"))
    }

    fn input<T: Clone>(&mut self, field: impl FnOnce(&OpInput) -> &T) -> Result<T> {
        Ok(field(&self.scope()?.input).clone())
    }

    /// The needs, after counting the text that is about to be added to them.
    fn needs<'a>(&mut self, texts: impl IntoIterator<Item = &'a String>) -> Result<&mut Needs> {
        self.hold(texts)?;
        Ok(&mut self.scope()?.needs)
    }
}

impl ops::HostOp for Call {
    fn type_name(&mut self, _: Op) -> Result<String> {
        self.input(|op| &op.type_name)
    }

    fn id(&mut self, _: Op) -> Result<String> {
        self.input(|op| &op.id)
    }

    fn args(&mut self, _: Op) -> Result<String> {
        self.input(|op| &op.args)
    }

    fn global(&mut self, _: Op) -> Result<String> {
        self.input(|op| &op.global)
    }

    fn job_id(&mut self, _: Op) -> Result<Option<String>> {
        self.input(|op| &op.job_id)
    }

    fn unresolved(&mut self, _: Op) -> Result<Vec<String>> {
        self.input(|op| &op.unresolved)
    }

    fn drop(&mut self, _: Op) -> Result<()> {
        Ok(())
    }
}

impl ops::HostNeeds for Call {
    fn problem(&mut self, _: Handle, problem: types::Problem) -> Result<()> {
        let problem = self.hold_problem(problem)?;
        self.scope().map(|op| op.needs.problems.push(problem))
    }

    fn image(&mut self, _: Handle, at: String, reference: String, login: Option<ops::RegistryLogin>) -> Result<()> {
        let of_login =
            login.iter().flat_map(|login| [&login.username, &login.password].into_iter().chain(&login.server));
        let needs = self.needs([&at, &reference].into_iter().chain(of_login))?;
        let login = login.map(|ops::RegistryLogin { username, password, server }| RegistryLogin {
            username,
            password: password.into(),
            server,
        });
        needs.images.push(Declared { at, need: Image { reference, login } });
        Ok(())
    }

    fn volume(&mut self, _: Handle, at: String, name: String) -> Result<()> {
        self.needs([&at, &name]).map(|needs| needs.volumes.push(Declared { at, need: name }))
    }

    fn kept_volume(&mut self, _: Handle, at: String, name: String) -> Result<()> {
        let needs = self.needs([&at, &name, &at, &name])?;
        let volume = Declared { at, need: name };
        needs.kept_volumes.push(volume.clone());
        needs.volumes.push(volume);
        Ok(())
    }

    fn folder(&mut self, _: Handle, at: String, name: String, path: String) -> Result<()> {
        self.needs([&at, &name, &path])
            .map(|needs| needs.folders.push(Declared { at, need: FolderMount { name, path } }))
    }

    fn output(&mut self, _: Handle, at: String, spec: String) -> Result<()> {
        self.needs([&at, &spec]).map(|needs| needs.outputs.push(Declared { at, need: spec }))
    }

    fn result(&mut self, _: Handle, at: String, name: String) -> Result<()> {
        self.needs([&at, &name]).map(|needs| needs.results.push(Declared { at, need: name }))
    }

    fn gpus(&mut self, _: Handle, at: String, count: Option<u32>) -> Result<()> {
        self.needs([&at]).map(|needs| needs.gpus = Some(Declared { at, need: count.map_or(Gpus::All, Gpus::Count) }))
    }

    fn gpu_memory(&mut self, _: Handle, at: String, mebibytes: u64) -> Result<()> {
        self.needs([&at]).map(|needs| needs.gpu_memory = Some(Declared { at, need: mebibytes }))
    }

    fn cpus(&mut self, _: Handle, at: String, thousandths: u32) -> Result<()> {
        self.needs([&at]).map(|needs| needs.cpus = Some(Declared { at, need: thousandths.into() }))
    }

    fn memory(&mut self, _: Handle, at: String, bytes: u64) -> Result<()> {
        self.needs([&at]).map(|needs| needs.memory = Some(Declared { at, need: bytes }))
    }

    fn disk(&mut self, _: Handle, at: String, bytes: u64) -> Result<()> {
        self.needs([&at]).map(|needs| needs.disk = Some(Declared { at, need: bytes }))
    }

    fn expose(&mut self, _: Handle, at: String, ports: ops::PortRange, private: bool) -> Result<()> {
        let need = Exposed { ports: PortRange { first: ports.first, last: ports.last }, private };
        self.needs([&at]).map(|needs| needs.exposed.push(Declared { at, need }))
    }

    fn health_check(&mut self, _: Handle, at: String, port: u16, spec: String) -> Result<()> {
        self.needs([&at, &spec])
            .map(|needs| needs.health_checks.push(Declared { at, need: HealthCheck { port, spec } }))
    }

    fn resource(&mut self, _: Handle, at: String, spec: String) -> Result<()> {
        self.needs([&at, &spec]).map(|needs| needs.resources.push(Declared { at, need: spec }))
    }

    fn trusted_execution(&mut self, _: Handle, at: String, kind: String) -> Result<()> {
        self.needs([&at, &kind]).map(|needs| needs.trusted_execution = Some(Declared { at, need: kind }))
    }

    fn drop(&mut self, _: Handle) -> Result<()> {
        Ok(())
    }
}
