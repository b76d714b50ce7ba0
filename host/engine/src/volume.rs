//! A job's named volumes.

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::RemoveVolumeOptions;

use crate::{Engine, Result, found};

impl Engine {
    /// One that exists already is no error.
    pub async fn create_volume(&self, name: &str, job: &str) -> Result<()> {
        let request =
            VolumeCreateRequest { name: Some(name.into()), labels: Some(self.labels(Some(job))), ..Default::default() };
        self.docker.create_volume(request).await.map(drop).map_err(|cause| self.error(cause))
    }

    /// One that is gone already is no error.
    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        let removed = self.patient().remove_volume(name, None::<RemoveVolumeOptions>).await;
        found(removed.map_err(|cause| self.error(cause))).map(drop)
    }
}
