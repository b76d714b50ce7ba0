//! Finds the home of an image's user, and the folders under it that the image leaves empty.

use std::path::Path;

use berth_job::container::{ContainerSpec, is_mount_path};
use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::TryStreamExt;

use crate::files::FOLDER_BIT;
use crate::ownership::account;
use crate::{Engine, Launch, Result};

/// An empty folder's archive is no larger than this, even with extended attributes.
const MAX_EMPTY_ARCHIVE_BYTES: usize = 16 << 10;

impl Engine {
    /// Those of `folders` that a mount would hide nothing at, each with its absolute path. They are relative to the home
    /// of the image's user, and there are none if that user has no home.
    pub async fn vacant_home_folders(
        &self,
        job: &str,
        image_id: &str,
        spec: &ContainerSpec,
        folders: &[String],
    ) -> Result<Vec<(String, String)>> {
        let image = self.image_config(image_id).await?;
        let of_image = image.env.iter().flatten().find_map(|variable| variable.strip_prefix("HOME="));
        let stated = spec.env.get("HOME").map(String::as_str).or(of_image);
        let bare = self.create_unstarted(&Launch::bare("", Some(job), image_id, &[])).await?;
        let look = async {
            let home = match stated {
                Some(home) => home.to_owned(),
                None => self.home_of(&bare, image.user.as_deref().unwrap_or_default()).await?,
            };
            let home = home.trim_end_matches('/');
            let mut vacant = Vec::new();
            for folder in folders.iter().filter(|_| is_plain_home(home)) {
                let path = format!("{home}/{folder}");
                if self.is_vacant(&bare, &path).await? {
                    vacant.push((folder.clone(), path));
                }
            }
            Ok(vacant)
        };
        let vacant = look.await;
        self.remove_container(&bare).await.and(vacant)
    }

    async fn home_of(&self, bare: &str, user: &str) -> Result<String> {
        let name = user.split(':').next().filter(|name| !name.is_empty()).unwrap_or("0");
        let passwd = self.read_accounts(bare, "/etc/passwd").await?;
        Ok(account(&passwd, name).and_then(|fields| fields.get(5).copied()).unwrap_or_default().into())
    }

    /// Whether `path` is missing or an empty folder, with no link on the way that could lead into another mount.
    async fn is_vacant(&self, bare: &str, path: &str) -> Result<bool> {
        let mut lineage = Vec::from_iter(Path::new(path).ancestors().filter_map(Path::to_str));
        lineage.pop();
        for step in lineage.into_iter().rev() {
            match self.stat(bare, step).await {
                Ok(found) if is_real_folder(&found, step) => {}
                Ok(_) => return Ok(false),
                Err(error) if error.is_gone() => return Ok(true),
                Err(error) => return Err(error),
            }
        }
        let options = DownloadFromContainerOptions { path: path.into() };
        let mut pieces = std::pin::pin!(self.docker.download_from_container(bare, Some(options)));
        let mut archive = Vec::new();
        while let Some(piece) = pieces.try_next().await.map_err(|cause| self.error(cause))? {
            archive.extend_from_slice(&piece);
            if archive.len() > MAX_EMPTY_ARCHIVE_BYTES {
                return Ok(false);
            }
        }
        Ok(tar::Archive::new(&archive[..]).entries().is_ok_and(|entries| entries.count() <= 1))
    }
}

/// Podman describes a link's target in its place, and gives every file a `link_target`.
fn is_real_folder(found: &bollard::container::PathStatResponse, path: &str) -> bool {
    u64::from(found.file_mode) & FOLDER_BIT != 0 && ["", path].contains(&found.link_target.trim_end_matches('/'))
}

/// Whether a home is a place that an engine can mount something under.
fn is_plain_home(home: &str) -> bool {
    let is_special = ["/dev", "/proc", "/sys"].iter().any(|folder| Path::new(home).starts_with(folder));
    is_mount_path(home) && !is_special && !home.split('/').skip(1).any(|part| matches!(part, "" | "." | ".."))
}
