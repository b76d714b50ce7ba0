//! The data of this machine. It is reached through the node's folder and its engine, so none of this needs a daemon.

use async_trait::async_trait;
use berth_config::Config;
use berth_data::{Copier, FileLocation, ListedOutput, ListedVolume};
use berth_files::ByteStream;
use berth_job::{Code, Diagnostic, OPERATOR};
use berth_store::Store;
use tokio::task::block_in_place;

use crate::{DataClient, LocalClient, NodeClient, Result};

impl LocalClient {
    fn used_store(&self) -> Result<&Store> {
        let unused = || Diagnostic::new(Code::NotFound, format!("no job has run on {}", self.name()));
        Ok(self.store()?.ok_or_else(|| unused().with_help("name the node's folder with --config"))?)
    }
}

#[async_trait]
impl DataClient for LocalClient {
    async fn read_files(&self, location: &FileLocation) -> Result<ByteStream> {
        Copier { store: self.used_store()?, config: &Config::load(&self.home)? }.read(location).await
    }

    async fn write_files(&self, location: &FileLocation, name: &str, archive: ByteStream) -> Result<()> {
        Copier { store: self.used_store()?, config: &Config::load(&self.home)? }.write(location, name, archive).await
    }

    async fn volumes(&self, owner: Option<&str>) -> Result<Vec<ListedVolume>> {
        let Some(store) = self.store()? else { return Ok(Vec::new()) };
        berth_data::list_volumes(store, owner).await
    }

    async fn has_volume(&self, owner: Option<&str>, name: &str) -> Result<bool> {
        let Some(store) = self.store()? else { return Ok(false) };
        Ok(store.kept_volumes(owner.or(Some(OPERATOR)))?.iter().any(|volume| volume.name == name))
    }

    async fn remove_volume(&self, owner: Option<&str>, name: &str) -> Result<()> {
        berth_data::remove_volume(self.used_store()?, owner.unwrap_or(OPERATOR), name).await
    }

    async fn outputs(&self, owner: Option<&str>) -> Result<Vec<ListedOutput>> {
        self.store()?.map_or(Ok(Vec::new()), |store| block_in_place(|| berth_data::list_outputs(store, owner)))
    }

    async fn remove_outputs(&self, job: &str) -> Result<u64> {
        berth_data::remove_outputs_of(self.used_store()?, job).await
    }
}
