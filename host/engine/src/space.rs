//! What takes space on the engine's disk.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use http::Method;
use serde_json::Value;

use crate::connect::{items, text};
use crate::{Engine, Result, found};

impl Engine {
    /// The folder of its images and containers, if this process can see it.
    pub async fn storage_root(&self) -> Option<&Path> {
        let ask = || async {
            self.peer?;
            let about = self.call(Method::GET, "/info", None).await.ok()?;
            Some(PathBuf::from(text(&about, "/DockerRootDir")?)).filter(|root| root.exists())
        };
        self.storage_root.get_or_init(ask).await.as_deref()
    }

    /// The bytes in a job's containers, and the folders of `volumes` and of the volumes that its containers have.
    pub async fn writes_of(&self, job: &str, volumes: &[String]) -> Result<(u64, Vec<PathBuf>)> {
        let list = self.list_containers(Some(job), true).await?;
        let bytes = items(&list, "").filter_map(|container| container.get("SizeRw")?.as_u64()).sum();
        let mounted =
            items(&list, "").flat_map(|container| items(container, "/Mounts")).filter_map(|mount| text(mount, "/Name"));
        let names: BTreeSet<&str> =
            mounted.chain(volumes.iter().map(String::as_str)).filter(|name| !name.is_empty()).collect();
        let mut folders = Vec::new();
        for name in names {
            let volume = found(self.call(Method::GET, &format!("/volumes/{name}"), None).await)?.unwrap_or_default();
            folders.extend(text(&volume, "/Mountpoint").map(PathBuf::from));
        }
        Ok((bytes, folders))
    }

    /// What removing `name` would free at most. `None` if it no longer stands for `id`, or is an id that has a tag.
    pub async fn removable_image(&self, name: &str, id: &str) -> Result<Option<u64>> {
        let record = found(self.inspect_image(name).await)?.unwrap_or_default();
        let tags = items(&record, "/RepoTags").count();
        let size = record.get("Size").and_then(Value::as_u64).filter(|_| tags <= 1).unwrap_or(0);
        Ok((text(&record, "/Id") == Some(id) && (name != id || tags == 0)).then_some(size))
    }

    /// `false` if a container uses it.
    pub async fn remove_image(&self, name: &str) -> Result<bool> {
        match found(self.call(Method::DELETE, &format!("/images/{name}"), None).await) {
            Err(error) if error.status() == Some(409) => Ok(false),
            other => other.map(|_| true),
        }
    }
}
