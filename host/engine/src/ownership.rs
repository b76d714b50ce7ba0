//! Gives an image's user the folders that are made for its container: volumes, the working folder, and the folders
//! above those and above other mounts. An engine would make them root's.
//!
//! Invariant: outside the job's volumes, a folder that the image has keeps its owner.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use crate::files::{FileEntry, Folder};
use crate::image::ImageConfig;
use crate::{Engine, Kind, Launch, Mount, Result, User};

/// Where the bare container has the volumes, each under its position among the mounts.
const VOLUMES: &str = "/.berth-volumes";
const MAX_ACCOUNTS_BYTES: usize = 1 << 20;
/// How many folders deep a path is followed. Folders that lie deeper are left to the engine.
const MAX_DEPTH: usize = 32;
const OWNER_WRITES: u32 = 0o755;
const ALL_WRITE: u32 = 0o777;

/// The fields of the line of `/etc/passwd` or `/etc/group` that has this name or number.
pub(crate) fn account<'a>(table: &'a str, wanted: &str) -> Option<Vec<&'a str>> {
    let mut accounts = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    accounts.find(|fields| fields.first() == Some(&wanted) || fields.get(2) == Some(&wanted))
}

/// The numbers that an image's `USER` stands for.
fn resolve(user: &str, passwd: &str, groups: &str) -> Option<User> {
    let (name, group) = user.split_once(':').unwrap_or((user, ""));
    let field = |table, name, position: usize| account(table, name)?.get(position)?.parse().ok();
    let id = name.parse().ok().or_else(|| field(passwd, name, 2))?;
    let group = match group {
        "" => field(passwd, name, 3).unwrap_or(0),
        group => group.parse().ok().or_else(|| field(groups, group, 2))?,
    };
    Some(User { id, group })
}

/// The working folder, the mount points, and all the folders above them. A folder comes before those within it.
fn needed_folders(launch: &Launch<'_>) -> BTreeSet<PathBuf> {
    let paths = launch.mounts.iter().map(|mount| &mount.target).chain(&launch.spec.work_dir).map(Path::new);
    let mut folders = BTreeSet::new();
    for path in paths.filter(|path| !path.components().any(|part| part == Component::ParentDir)) {
        let mut folder = PathBuf::from("/");
        for part in path.components().filter(|part| *part != Component::RootDir).take(MAX_DEPTH) {
            folder.push(part);
            folders.insert(folder.clone());
        }
    }
    folders
}

/// The innermost mount that holds `folder`: its position, and the folder's path within it.
fn mount_of<'a>(mounts: &[Mount], folder: &'a Path) -> Option<(usize, &'a Path)> {
    let within =
        mounts.iter().enumerate().filter_map(|(at, mount)| Some((at, folder.strip_prefix(&mount.target).ok()?)));
    within.min_by_key(|(_, path)| path.components().count())
}

fn is_writable_volume(mount: &Mount) -> bool {
    !mount.is_bind() && !mount.read_only
}

/// The owner and mode with which `user` can write to a volume's folder. `None` leaves it as it is.
fn opened_to(user: User, found: Option<FileEntry>) -> Option<(User, u32)> {
    match found {
        None => Some((user, OWNER_WRITES)),
        Some(FileEntry { owner, mode, .. }) if owner.id == 0 && mode == OWNER_WRITES => Some((user, mode)),
        // Another op's user has it, and may still be at work there.
        Some(FileEntry { owner, mode, .. }) if owner.id != user.id && mode == OWNER_WRITES => Some((owner, ALL_WRITE)),
        Some(_) => None,
    }
}

impl Engine {
    pub(crate) async fn give_folders_to_user(&self, id: &str, launch: &Launch<'_>, image: &ImageConfig) -> Result<()> {
        let user = image.user.as_deref().unwrap_or_default();
        let is_root = matches!(user.split(':').next(), Some("" | "root" | "0"));
        if is_root || launch.policy.user().is_some() || needed_folders(launch).is_empty() {
            return Ok(());
        }
        // Podman fills a volume from the image only for the first container that is looked into.
        self.is_missing(id, "/").await?;
        let bare = self.create_bare(id, launch).await?;
        let given = self.give_folders(id, &bare, launch, user).await;
        given.and(self.remove_container(&bare).await)
    }

    /// A container that shows what the image itself has, and through which volumes can be changed. It never starts.
    async fn create_bare(&self, id: &str, launch: &Launch<'_>) -> Result<String> {
        let volumes = launch.mounts.iter().enumerate().filter(|(_, mount)| is_writable_volume(mount));
        let mounts =
            Vec::from_iter(volumes.map(|(at, mount)| Mount { target: format!("{VOLUMES}/{at}"), ..mount.clone() }));
        let name = format!("{}-folders-{id:.12}", launch.name);
        self.create_unstarted(&Launch::bare(&name, launch.job, launch.image_id, &mounts)).await
    }

    async fn give_folders(&self, id: &str, bare: &str, launch: &Launch<'_>, user: &str) -> Result<()> {
        // The engine reports a user that the image lacks.
        let Some(user) = self.resolve_user(bare, user).await?.filter(|user| user.id != 0) else { return Ok(()) };
        let mut of_root = Vec::new();
        for folder in needed_folders(launch) {
            let path = folder.to_string_lossy();
            match mount_of(launch.mounts, &folder) {
                Some((at, within)) if launch.mounts.get(at).is_some_and(is_writable_volume) => {
                    self.give_volume_folder(bare, at, &within.to_string_lossy(), user).await?;
                }
                None if !launch.policy.read_only_root && self.is_missing(bare, &path).await? => {
                    of_root.push(Folder { path: path.trim_start_matches('/').into(), owner: user, mode: OWNER_WRITES });
                }
                _ => {}
            }
        }
        self.make_folders(id, "/", &of_root).await
    }

    /// The numbers that `user` stands for in a container.
    pub(crate) async fn resolve_user(&self, id: &str, user: &str) -> Result<Option<User>> {
        let passwd = self.read_accounts(id, "/etc/passwd").await?;
        let groups = self.read_accounts(id, "/etc/group").await?;
        Ok(resolve(user, &passwd, &groups))
    }

    pub(crate) async fn read_accounts(&self, bare: &str, path: &str) -> Result<String> {
        let file = self.read_entry(bare, path, MAX_ACCOUNTS_BYTES).await?;
        Ok(file.map(|file| String::from_utf8_lossy(&file.content).into_owned()).unwrap_or_default())
    }

    /// Lets `user` write to a folder of a volume. `path` lies within the volume at position `at`, and is empty for the
    /// volume itself.
    async fn give_volume_folder(&self, bare: &str, at: usize, path: &str, user: User) -> Result<()> {
        let found = self.read_entry(bare, &format!("{VOLUMES}/{at}/{path}"), 0).await?;
        let Some((owner, mode)) = opened_to(user, found) else { return Ok(()) };
        // Docker leaves the folder that it unpacks into as it is. Podman unpacks into one volume or none.
        let (within, path) = match self.kind {
            Kind::Docker => (VOLUMES.to_owned(), format!("{at}/{path}")),
            Kind::Podman => (format!("{VOLUMES}/{at}"), format!("./{path}")),
        };
        self.make_folders(bare, &within, &[Folder { path, owner, mode }]).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_read_as_the_engines_read_it() {
        let passwd = "root:x:0:0::/:\njovyan:x:1000:100::/home/jovyan:/bin/sh\nbroken\n";
        let resolved = |user| resolve(user, passwd, "users:x:100:\nstaff:x:50:\n").map(|user| user.to_string());
        for (user, numbers) in [
            ("jovyan", "1000:100"),
            ("1000", "1000:100"),
            ("jovyan:staff", "1000:50"),
            ("2000", "2000:0"),
            ("2000:7", "2000:7"),
        ] {
            assert_eq!(resolved(user).as_deref(), Some(numbers), "{user}");
        }
        assert_eq!([resolved("nobody"), resolved("broken"), resolved("jovyan:none")], [None, None, None]);
    }
}
