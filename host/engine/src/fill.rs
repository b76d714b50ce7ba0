//! Fills a new volume with files that belong to an image's user.

use std::io;

use bollard::models::VolumeCreateRequest;
use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::files::ROOT;
use crate::{Engine, Kind, Launch, Mount, Result, User};

/// Where the bare container has the volume. An engine would copy into it whatever the image has there.
const FILLED_AT: &str = "/.berth-fill";

impl Engine {
    /// Creates a job's volume, and unpacks in it the archive that `archive_for` makes for the image's user.
    pub async fn create_filled_volume(
        &self,
        job: &str,
        volume: &str,
        image_id: &str,
        archive_for: impl FnOnce(User) -> BoxStream<'static, io::Result<Bytes>>,
    ) -> Result<()> {
        let user = self.user_of_image(job, image_id).await?;
        self.create_volume_for(user, job, volume).await?;
        let mounts = [Mount { source: volume.into(), target: FILLED_AT.into(), read_only: false }];
        let bare = self.create_unstarted(&Launch::bare("", Some(job), image_id, &mounts)).await?;
        let filled = self.upload(&bare, FILLED_AT, archive_for(user)).await;
        filled.and(self.remove_container(&bare).await)
    }

    /// The numbers of an image's user. One that the image lacks counts as root here, and fails the container's start.
    async fn user_of_image(&self, job: &str, image_id: &str) -> Result<User> {
        let image = self.image_config(image_id).await?;
        let Some(name) = image.user.as_deref().filter(|name| !name.is_empty()) else { return Ok(ROOT) };
        let bare = self.create_unstarted(&Launch::bare("", Some(job), image_id, &[])).await?;
        let user = self.resolve_user(&bare, name).await;
        self.remove_container(&bare).await.and(user).map(|user| user.unwrap_or(ROOT))
    }

    /// Creates a volume that `user` is to have. Podman must be told so now, or it gives the volume the owner of the
    /// image's folder that it hides. On Docker, the user gets it when their container is created.
    async fn create_volume_for(&self, user: User, job: &str, volume: &str) -> Result<()> {
        let owner = [("o".into(), format!("uid={},gid={}", user.id, user.group))];
        let request = VolumeCreateRequest {
            name: Some(volume.into()),
            labels: Some(self.labels(Some(job))),
            driver_opts: (self.kind == Kind::Podman).then(|| owner.into()),
            ..Default::default()
        };
        self.docker.create_volume(request).await.map(drop).map_err(|cause| self.error(cause))
    }
}
