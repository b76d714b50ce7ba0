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
    /// Creates a volume whose top folder keeps the owner that it is given. Unless a volume is made with an owner, Podman
    /// gives it at its first start the owner of the image's folder that it hides.
    async fn create_unchowned_volume(&self, job: &str, volume: &str) -> Result<()> {
        let request = VolumeCreateRequest {
            name: Some(volume.into()),
            labels: Some(self.labels(Some(job))),
            driver_opts: (self.kind == Kind::Podman).then(|| [("o".into(), "uid=0,gid=0".into())].into()),
            ..Default::default()
        };
        self.docker.create_volume(request).await.map(drop).map_err(|cause| self.error(cause))
    }

    /// Creates a job's volume, and unpacks in it the archive that `archive_for` makes for the image's user.
    pub async fn create_filled_volume(
        &self,
        job: &str,
        volume: &str,
        image_id: &str,
        archive_for: impl FnOnce(User) -> BoxStream<'static, io::Result<Bytes>>,
    ) -> Result<()> {
        let image = self.image_config(image_id).await?;
        self.create_unchowned_volume(job, volume).await?;
        let mounts = [Mount { source: volume.into(), target: FILLED_AT.into(), read_only: false }];
        let bare = self.create_unstarted(&Launch::bare("", Some(job), image_id, &mounts)).await?;
        let fill = async {
            let user = match image.user.as_deref().filter(|user| !user.is_empty()) {
                Some(user) => self.resolve_user(&bare, user).await?,
                None => None,
            };
            self.upload(&bare, FILLED_AT, archive_for(user.unwrap_or(ROOT))).await
        };
        let filled = fill.await;
        filled.and(self.remove_container(&bare).await)
    }
}
