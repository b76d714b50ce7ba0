//! Unpacks into a tree of the cache. Links that stay inside are kept, and all files get one mode.

use std::fs;
use std::io::Read;
use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::unpacker::{Destination, Spend, UnpackLimits, damaged};
use super::{Compression, Format, unpack};
use crate::error::quote_path;
use crate::staging::{Staging, link_or_copy};
use crate::{Archive, FetchError, Result, paths};

/// How many bytes are unpacked between checks for disk space.
const ROOM_STEP_BYTES: u64 = 16 << 20;

struct TreeFolder<'a> {
    staging: &'a Staging,
    /// Where the archive's top is in the tree; empty for the tree's own top.
    folder: &'a str,
}

/// Puts the content of `archive` at `path`, and removes the archive. Blocks.
pub(crate) fn unpack_to_tree(
    staging: &Staging,
    archive: &Path,
    kind: Archive,
    strip: u32,
    path: &str,
    abandoned: &CancellationToken,
) -> Result<()> {
    let (format, folder) = match kind {
        Archive::Zip => (Format::Zip, path),
        Archive::Tar => (Format::Tar(Compression::None), path),
        Archive::TarGzip => (Format::Tar(Compression::Gzip), path),
        Archive::TarZstd => (Format::Tar(Compression::Zstd), path),
        Archive::TarXz => (Format::Tar(Compression::Xz), path),
        Archive::TarBzip2 => (Format::Tar(Compression::Bzip2), path),
        Archive::Gzip => (Format::Single(Compression::Gzip, path), ""),
        Archive::Zstd => (Format::Single(Compression::Zstd, path), ""),
    };
    let packed_bytes = archive.metadata().map_err(FetchError::io(archive))?.len();
    let (max_bytes, too_large) = staging.cache.settings.unpack_limit("the archive", packed_bytes);
    let limits = UnpackLimits { max_bytes, max_entries: paths::MAX_ENTRIES, too_large };
    let mut since_last_step = 0;
    let mut take_space = |bytes: u64| {
        if abandoned.is_cancelled() {
            return Err(FetchError::refused("it is no longer wanted"));
        }
        since_last_step += bytes;
        if since_last_step >= ROOM_STEP_BYTES {
            since_last_step = 0;
            staging.cache.require_room(ROOM_STEP_BYTES)?;
        }
        Ok(())
    };
    unpack(archive, format, strip, &limits, &mut TreeFolder { staging, folder }, &mut take_space)?;
    fs::remove_file(archive).map_err(FetchError::io(archive))
}

impl TreeFolder<'_> {
    fn in_tree(&self, path: &str) -> String {
        if self.folder.is_empty() { path.into() } else { format!("{}/{path}", self.folder) }
    }
}

impl Destination for TreeFolder<'_> {
    fn add_folder(&mut self, path: &str) -> Result<()> {
        self.staging.place_folder(&self.in_tree(path))
    }

    fn add_file(&mut self, path: &str, _: bool, content: &mut dyn Read, spend: Spend<'_>) -> Result<()> {
        self.staging.write(&self.staging.place_file(&self.in_tree(path))?, content, spend)
    }

    fn add_symlink(&mut self, path: &str, target: &str) -> Result<()> {
        let path = self.in_tree(path);
        paths::check_link(&path, target)?;
        let place = self.staging.place_file(&path)?;
        std::os::unix::fs::symlink(target, &place).map_err(FetchError::io(&place))
    }

    fn add_hard_link(&mut self, path: &str, earlier: &str) -> Result<()> {
        // A second name for a symbolic link would point somewhere else.
        let earlier = self.staging.placed(&self.in_tree(earlier)).filter(|place| !place.is_symlink());
        let earlier = earlier.ok_or_else(|| damaged(format!("{} links to no earlier file", quote_path(path))))?;
        let place = self.staging.place_file(&self.in_tree(path))?;
        link_or_copy(&earlier, &place).map_err(FetchError::io(&place))
    }
}
