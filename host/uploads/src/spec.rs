//! The value of `--upload`, and the rules for its target.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use berth_files::path_fault;
use berth_job::container::{is_kernel_path, is_mount_path};
use berth_job::quote;

/// A file or folder of this machine, and where containers get it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UploadSpec {
    pub local: PathBuf,
    pub target: String,
}

/// What is wrong with a target, as the rest of a sentence about it.
pub(crate) fn target_fault(target: &str) -> Option<&'static str> {
    match target.strip_prefix('/') {
        None => Some("is not an absolute path"),
        Some("") => Some("would hide the whole image"),
        Some(_) if !is_mount_path(target) => Some("holds a control character, `,`, `:` or `\"`"),
        Some(_) if is_kernel_path(target) => Some("lies in /dev, /proc or /sys"),
        Some(path) => path_fault(path),
    }
}

impl FromStr for UploadSpec {
    type Err = String;

    /// Splits at the last colon, since a target has none.
    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once(':').filter(|(local, target)| !local.is_empty() && !target.is_empty());
        let (local, written) = parts.ok_or("expected LOCAL:TARGET, such as ./src:/app")?;
        let target = written.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(written);
        // As with `cp`, a file goes into a target that is written as a folder.
        let name = Path::new(local).file_name().filter(|_| written.ends_with('/') && Path::new(local).is_file());
        let target = name.map_or(target.into(), |name| format!("{written}{}", name.display()));
        match target_fault(&target) {
            Some(fault) => Err(format!("the target {} {fault}; give one such as /app", quote(written))),
            None => Ok(Self { local: local.into(), target }),
        }
    }
}
