//! An op's `volumes` and `folders`.

use berth_sdk::{Field, Object, quote};

use crate::process::absolute_path;

#[derive(Default)]
pub struct Mounts {
    pub volumes: Vec<Mount>,
    pub folders: Vec<Mount>,
}

pub struct Mount {
    pub name: String,
    pub name_at: String,
    pub dest: String,
    /// Whether this is a volume that outlives the job.
    pub is_kept: bool,
}

impl Mounts {
    pub fn read(args: &Object<'_>) -> Self {
        let mut mounts = Self::default();
        for field in args.items("volumes") {
            let volume = mounts.read_one(&field, "volume", &["name", "dest", "keep"]);
            mounts.volumes.extend(volume);
        }
        for field in args.items("folders") {
            let folder = mounts.read_one(&field, "folder", &["name", "dest"]);
            mounts.folders.extend(folder);
        }
        mounts
    }

    fn read_one(&self, field: &Field<'_>, noun: &str, keys: &[&str]) -> Option<Mount> {
        let mount = field.object(keys)?;
        let name_field = mount.require("name");
        let dest_field = mount.require("dest");
        let name = name_field.as_ref().and_then(Field::text);
        let is_kept = mount.flag("keep");
        let dest_field = dest_field?;
        let dest = absolute_path(&dest_field)?.trim_end_matches('/');
        if dest.is_empty() {
            return dest_field.fail(format!("a {noun} cannot be mounted at `/`"), "name a folder, such as `/data`");
        }
        if dest.contains([',', ':', '"']) {
            return dest_field
                .fail("engines misread a mount point with `,`, `:` or `\"` in it", "choose a plainer path");
        }
        if self.volumes.iter().chain(&self.folders).any(|mount| mount.dest == dest) {
            let message = format!("two volumes or folders are mounted at {}", quote(dest));
            return dest_field.fail(message, "give each its own `dest`");
        }
        Some(Mount { name: name?.into(), name_at: name_field?.at().into(), dest: dest.into(), is_kept })
    }
}
