//! The handle `container-spec`. It only collects; `job.start` judges it.

use berth_job::container::{ContainerSpec, Restart, VolumeMount};
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::berth::plugin::ops;
use crate::call::Call;

type Handle = Resource<ContainerSpec>;

impl Call {
    /// The spec, after counting the text that is about to be added to it.
    fn spec<'a>(&mut self, handle: &Handle, texts: impl IntoIterator<Item = &'a String>) -> Result<&mut ContainerSpec> {
        self.hold(texts)?;
        Ok(self.table.get_mut(handle)?)
    }
}

impl ops::HostContainerSpec for Call {
    fn new(&mut self, image: String) -> Result<Handle> {
        self.hold([&image])?;
        Ok(self.table.push(ContainerSpec { image, ..ContainerSpec::default() })?)
    }

    fn set_command(&mut self, handle: Handle, command: Vec<String>) -> Result<()> {
        self.spec(&handle, &command).map(|spec| spec.command = Some(command))
    }

    fn set_entrypoint(&mut self, handle: Handle, entrypoint: Vec<String>) -> Result<()> {
        self.spec(&handle, &entrypoint).map(|spec| spec.entrypoint = Some(entrypoint))
    }

    fn set_env(&mut self, handle: Handle, name: String, value: String) -> Result<()> {
        self.spec(&handle, [&name, &value])?.env.insert(name, value);
        Ok(())
    }

    fn set_work_dir(&mut self, handle: Handle, path: String) -> Result<()> {
        self.spec(&handle, [&path]).map(|spec| spec.work_dir = Some(path))
    }

    fn mount_volume(&mut self, handle: Handle, name: String, path: String, read_only: bool) -> Result<()> {
        self.spec(&handle, [&name, &path]).map(|spec| spec.volumes.push(VolumeMount { name, path, read_only }))
    }

    fn mount_resources(&mut self, handle: Handle) -> Result<()> {
        self.spec(&handle, []).map(|spec| spec.mounts_resources = true)
    }

    fn add_alias(&mut self, handle: Handle, name: String) -> Result<()> {
        self.spec(&handle, [&name]).map(|spec| spec.aliases.push(name))
    }

    fn set_shared_memory(&mut self, handle: Handle, bytes: u64) -> Result<()> {
        self.spec(&handle, []).map(|spec| spec.shared_memory = Some(bytes))
    }

    fn set_restart(&mut self, handle: Handle, restart: ops::Restart) -> Result<()> {
        self.spec(&handle, [])?.restart = match restart {
            ops::Restart::Never => Restart::Never,
            ops::Restart::Always => Restart::Always,
            ops::Restart::OnFailure(most) => Restart::OnFailure(most),
        };
        Ok(())
    }

    fn drop(&mut self, handle: Handle) -> Result<()> {
        Ok(self.table.delete(handle).map(drop)?)
    }
}
