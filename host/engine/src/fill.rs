//! Fills a new volume with files that belong to an image's user.

use std::io;

use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::files::ROOT;
use crate::{Engine, Launch, Mount, Result, User};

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
        let image = self.image_config(image_id).await?;
        self.create_volume(volume, Some(job)).await?;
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
