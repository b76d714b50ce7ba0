//! Named volumes: those of a job, and those that outlive jobs.

use std::path::PathBuf;

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::RemoveVolumeOptions;

use crate::connect::{items, text};
use crate::error::found;
use crate::{Engine, JOB_LABEL, NODE_LABEL, Result};
use crate::{Launch, Mount};

/// How many times the usual timeout the removal of a volume gets, since a volume may hold millions of files.
const SLOWER_FOR_FILES: u32 = 10;

/// Where a volume's holder has it.
pub const HELD_AT: &str = "/volume";

fn holder_of(volume: &str) -> String {
    format!("{volume}-holder")
}

impl Engine {
    /// Creates a volume. It is no error if the volume exists already. One of no job is left alone by every sweep.
    pub async fn create_volume(&self, name: &str, job: Option<&str>) -> Result<()> {
        let request =
            VolumeCreateRequest { name: Some(name.into()), labels: Some(self.labels(job)), ..Default::default() };
        match self.docker.create_volume(request).await.map_err(|cause| self.error(cause)) {
            // A request that was given up may reach the engine beside its repeat, and Podman refuses the slower one.
            Err(error) if error.is_volume_there() => Ok(()),
            other => other.map(drop),
        }
    }

    /// The folder of a volume on the engine's machine. `None` if there is no such volume.
    pub async fn volume_folder(&self, name: &str) -> Result<Option<PathBuf>> {
        let volume = found(self.call(http::Method::GET, &format!("/volumes/{name}"), None).await)?;
        Ok(volume.map(|volume| text(&volume, "/Mountpoint").unwrap_or_default().into()))
    }

    /// Makes sure that a volume has its holder, and gives that container's name. The holder never starts. The volume's
    /// files are reached through it, and it keeps `docker volume prune` from taking the volume for unused.
    pub async fn hold_volume(&self, volume: &str) -> Result<String> {
        let name = holder_of(volume);
        if self.find_container(&name).await?.is_some() {
            return Ok(name);
        }
        let mount = Mount { source: volume.into(), target: HELD_AT.into(), read_only: false };
        match self.create_holder(&name, None, mount).await {
            Err(error) if !error.is_name_taken() => Err(error),
            _ => Ok(name),
        }
    }

    /// Creates a container that has nothing but one mount, and never starts. Gives its id.
    pub(crate) async fn create_holder(&self, name: &str, job: Option<&str>, mount: Mount) -> Result<String> {
        let image = format!("localhost/berth-empty:{}", self.node);
        if found(self.inspect_image(&image).await)?.is_none() {
            self.import(&image, vec![0; 1024]).await?;
        }
        self.create_unstarted(&Launch::bare(name, job, &image, &[mount])).await
    }

    /// Removes a volume with its holder, if it has one.
    pub async fn remove_held_volume(&self, volume: &str) -> Result<()> {
        self.remove_container(&holder_of(volume)).await?;
        self.remove_volume(volume).await
    }

    /// The volumes of this node's jobs: each one's name and job.
    pub async fn owned_volumes(&self) -> Result<Vec<(String, String)>> {
        let query = self.label_query(None);
        let list = self.call(http::Method::GET, &format!("/volumes?{query}"), None).await?;
        let label = |volume, name| text(volume, &format!("/Labels/{name}"));
        // What is listed here may be removed, so the filter is not relied on.
        let own = items(&list, "/Volumes").filter(|volume| label(volume, NODE_LABEL) == Some(&self.node));
        Ok(own.filter_map(|volume| Some((text(volume, "/Name")?.into(), label(volume, JOB_LABEL)?.into()))).collect())
    }

    /// Removes a volume. It is no error if the volume is gone already.
    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        let docker = self.docker.clone().with_timeout(self.docker.timeout().saturating_mul(SLOWER_FOR_FILES));
        let removed = docker.remove_volume(name, None::<RemoveVolumeOptions>).await;
        found(removed.map_err(|cause| self.error(cause))).map(drop)
    }
}
