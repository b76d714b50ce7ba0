//! Warm caches: volumes under the home of an image's user, for each owner and image repository.
//!
//! Invariant: one is never mounted over anything that the image or another mount has there.

use std::path::Path;

use berth_engine::Mount;
use berth_job::container::ContainerSpec;
use berth_job::image::ImageRef;
use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};

use crate::{Result, Volumes};

fn overlap(one: &str, other: &str) -> bool {
    let tidy = |path| Path::new(path).components().collect::<std::path::PathBuf>();
    let (one, other) = (tidy(one), tidy(other));
    one.starts_with(&other) || other.starts_with(&one)
}

impl Volumes<'_> {
    /// Where a container of this image may get warm caches. The answer is remembered, since it takes a container.
    async fn warm_paths(
        &self,
        job: &str,
        image_id: &str,
        spec: &ContainerSpec,
        folders: &[String],
    ) -> Result<Vec<(String, String)>> {
        let key = hex::encode(Sha256::digest(serde_json::json!([image_id, spec.env.get("HOME"), folders]).to_string()));
        if let Some(paths) = self.store.warm_paths(&key)? {
            return Ok(paths);
        }
        let paths = self.engine.vacant_home_folders(job, image_id, spec, folders).await?;
        self.store.save_warm_paths(&key, &paths)?;
        Ok(paths)
    }

    /// The warm caches for a container whose other mounts are `beside`. `folders` are relative to the home.
    pub async fn warm_mounts(
        &self,
        job: &str,
        owner: &str,
        image_id: &str,
        spec: &ContainerSpec,
        folders: &[String],
        beside: &[Mount],
    ) -> Result<Vec<Mount>> {
        let Some(image) = spec.image.parse::<ImageRef>().ok().filter(|_| !folders.is_empty()) else {
            return Ok(Vec::new());
        };
        let mut mounts: Vec<Mount> = Vec::new();
        for (folder, target) in self.warm_paths(job, image_id, spec, folders).await? {
            if !beside.iter().chain(&mounts).any(|mount| overlap(&mount.target, &target)) {
                let cache = self.record(job, owner, &format!("{}:{folder}", image.repository()), true)?;
                mounts.push(Mount { source: cache.volume, target, read_only: false });
            }
        }
        try_join_all(mounts.iter().map(|mount| self.engine.create_volume(&mount.source, None))).await?;
        Ok(mounts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_overlap_if_one_holds_the_other() {
        let cache = "/root/.cache/huggingface";
        let others = ["/root", "/root//.cache/huggingface/", "/root/.cache/huggingface/hub", "/root/.cache/hugging"];
        assert_eq!(others.map(|other| overlap(cache, other)), [true, true, true, false]);
    }
}
