//! Carries trees of files out of a container and into it, as tar archives. The engine resolves every path.
//!
//! Docker locks a container for as long as an archive of it is open, so a caller must not be slow with one.

use std::io;

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::Method;
use serde_json::Value;

use crate::connect::{items, text};
use crate::files::{FOLDER_BIT, ROOT, SYMLINK_BIT, unless_refused};
use crate::{Engine, Result, User};

type Archive = BoxStream<'static, io::Result<Bytes>>;

/// What is at a path in a container.
pub struct Located {
    /// The absolute path, with a link at its end followed.
    pub path: String,
    pub is_folder: bool,
}

/// What decides how a container's files are named and written.
pub struct FileRules {
    work_dir: String,
    user: String,
    mounts: Vec<MountPoint>,
}

/// One of a container's mounts, as the engine reports it.
pub struct MountPoint {
    pub path: String,
    pub is_writable: bool,
    /// The name of its volume, if it is one.
    pub volume: Option<String>,
    /// What is mounted, as a path on the engine's machine.
    pub source: String,
}

impl FileRules {
    /// A path as an absolute one with no `.` or `..`. A relative one starts at the working folder.
    pub fn absolute(&self, path: &str) -> String {
        let start = if path.starts_with('/') { "" } else { &self.work_dir };
        let mut parts = Vec::new();
        for part in start.split('/').chain(path.split('/')) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                name => parts.push(name),
            }
        }
        format!("/{}", parts.join("/"))
    }

    /// Whether an absolute path lies in a read-only mount.
    pub fn is_read_only(&self, path: &str) -> bool {
        let holding = self.mounts.iter().filter(|mount| std::path::Path::new(path).starts_with(&mount.path));
        holding.max_by_key(|mount| mount.path.len()).is_some_and(|mount| !mount.is_writable)
    }

    pub fn mounts(&self) -> &[MountPoint] {
        &self.mounts
    }
}

impl Engine {
    pub async fn file_rules(&self, id: &str) -> Result<FileRules> {
        let record = self.call(Method::GET, &format!("/containers/{id}/json"), None).await?;
        let setting = |pointer| text(&record, pointer).unwrap_or_default().to_owned();
        let mount = |mount: &Value| {
            Some(MountPoint {
                path: text(mount, "/Destination")?.into(),
                is_writable: mount.get("RW")?.as_bool()?,
                volume: text(mount, "/Name").map(String::from),
                source: text(mount, "/Source").unwrap_or_default().into(),
            })
        };
        Ok(FileRules {
            work_dir: setting("/Config/WorkingDir"),
            user: setting("/Config/User"),
            mounts: items(&record, "/Mounts").filter_map(mount).collect(),
        })
    }

    /// The numbers of the user whom a container runs as.
    pub async fn user_of(&self, id: &str, rules: &FileRules) -> Result<User> {
        Ok(self.resolve_user(id, &rules.user).await?.unwrap_or(ROOT))
    }

    /// The owner of a file or a folder.
    pub async fn owner_of(&self, id: &str, path: &str) -> Result<User> {
        Ok(self.read_entry(id, path, 0).await?.map_or(ROOT, |entry| entry.owner))
    }

    /// Looks at an absolute path. `None` if nothing is there.
    pub async fn locate(&self, id: &str, path: &str) -> Result<Option<Located>> {
        let Some(found) = unless_refused(self.stat(id, path).await)? else { return Ok(None) };
        let mode = u64::from(found.file_mode);
        if mode & SYMLINK_BIT == 0 {
            return Ok(Some(Located { path: path.into(), is_folder: mode & FOLDER_BIT != 0 }));
        }
        let path = found.link_target;
        let target = unless_refused(self.stat(id, &path).await)?;
        Ok(target.map(|target| Located { path, is_folder: u64::from(target.file_mode) & FOLDER_BIT != 0 }))
    }

    /// Fails unless the engine can read a container's files.
    pub async fn check_readable(&self, id: &str) -> Result<()> {
        self.stat(id, "/").await.map(drop)
    }

    /// An archive of what is at `path`. If the connection breaks, the stream ends with `ConnectionAborted`.
    pub async fn download(&self, id: &str, path: &str) -> Result<Archive> {
        let options = DownloadFromContainerOptions { path: path.into() };
        let mut pieces = self.docker.download_from_container(id, Some(options)).boxed();
        let first = pieces.try_next().await.map_err(|cause| self.error(cause))?;
        let engine = self.clone();
        let rest = pieces.map_err(move |cause| io::Error::new(io::ErrorKind::ConnectionAborted, engine.error(cause)));
        Ok(futures_util::stream::iter(first.map(Ok)).chain(rest).boxed())
    }

    /// Unpacks an archive in a folder. It replaces no folder with a file, and no file with a folder.
    pub async fn upload(&self, id: &str, folder: &str, archive: Archive) -> Result<()> {
        let options = UploadToContainerOptions {
            path: folder.into(),
            no_overwrite_dir_non_dir: Some("true".into()),
            copy_uidgid: Some("false".into()),
        };
        let body = bollard::body_try_stream(archive);
        self.patient().upload_to_container(id, Some(options), body).await.map_err(|cause| self.error(cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_judged_by_the_innermost_mount_that_it_leads_to() {
        let mount = |path: &str, is_writable| MountPoint {
            path: path.into(),
            is_writable,
            volume: None,
            source: String::new(),
        };
        let mounts = vec![mount("/models", false), mount("/models/scratch", true)];
        let rules = FileRules { work_dir: "/app".into(), user: String::new(), mounts };
        assert_eq!(["out/", "", "../../x/./y"].map(|path| rules.absolute(path)), ["/app/out", "/app", "/x/y"]);
        let paths = ["../models/a", "/models/scratch/a", "/models2", "/models/scratch/.."];
        assert_eq!(paths.map(|path| rules.is_read_only(&rules.absolute(path))), [true, false, false, true]);
    }
}
