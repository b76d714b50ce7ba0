//! Writes the WIT that the binary holds, for a toolchain that Berth does not drive.

use std::path::{Path, PathBuf};

use berth_job::Diagnostic;

use crate::files::{Result, read_text, write_file};
use crate::scaffold::files_below;

/// Writes the contract's files to `folder`, over those of an earlier copy, and gives their paths.
pub fn write_wit(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut present = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let has_wit = present.any(|path| path.extension().is_some_and(|ending| ending == "wit"));
    let is_copy = read_text(&folder.join("plugin.wit")).is_ok_and(|text| text.contains("package berth:plugin@"));
    if has_wit && !is_copy {
        let help = format!("a folder holds one package; name another, such as {}", folder.join("deps/berth").display());
        return Err(Diagnostic::invalid(format!("{} holds WIT that is not Berth's", folder.display()), help));
    }
    let write = |(name, text)| {
        let path = folder.join(name);
        write_file(&path, text).map(|()| path)
    };
    files_below("wit").map(write).collect()
}
