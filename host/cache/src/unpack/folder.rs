//! Unpacks into a plain folder that a task may then change. It makes no link of any kind, and programs stay programs.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::unpacker::{Destination, Spend, UnpackLimits, damaged, too_many};
use super::{Compression, Format, unpack};
use crate::error::quote_path;
use crate::paths::{self, PathSet};
use crate::{FetchError, Result};

const PIECE_BYTES: u64 = 256 << 10;

struct PlainFolder<'a> {
    root: &'a Path,
    limits: &'a UnpackLimits,
    paths: PathSet,
    /// How many folders were made. One entry can bring many folders with it, so they have a count of their own.
    folders: usize,
}

/// Unpacks a zip or a tar, which its first bytes tell apart, and leaves out a sole folder at its top.
///
/// `staging` and `to` do not exist yet. After a failure `staging` may, and is the caller's to remove. Blocks.
pub fn unpack_to_folder(archive: &Path, staging: &Path, to: &Path, limits: &UnpackLimits) -> Result<()> {
    let mut start = Vec::new();
    File::open(archive)?.take(8).read_to_end(&mut start)?;
    let format = match start[..] {
        [] => return Err(damaged("it is empty")),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Zip,
        [0x1F, 0x8B, ..] => Format::Tar(Compression::Gzip),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Format::Tar(Compression::Bzip2),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => Format::Tar(Compression::Xz),
        _ => Format::Tar(Compression::None),
    };
    fs::create_dir(staging)?;
    let mut folder = PlainFolder { root: staging, limits, paths: PathSet::default(), folders: 0 };
    unpack(archive, format, 0, limits, &mut folder, &mut |_| Ok(()))?;
    let top = Vec::from_iter(fs::read_dir(staging)?.flatten().take(2).map(|entry| entry.path()));
    match &top[..] {
        [only] if only.is_dir() => fs::rename(only, to).and_then(|()| fs::remove_dir(staging))?,
        _ => fs::rename(staging, to)?,
    }
    Ok(())
}

/// The error for a failed write. It names the entry and not its path on disk, since the message leaves this machine.
fn unwritable(path: &str) -> impl Fn(io::Error) -> FetchError {
    move |cause| FetchError::refused(format!("cannot write {}: {cause}", quote_path(path)))
}

impl PlainFolder<'_> {
    fn make_folders(&mut self, new: &[&str]) -> Result<()> {
        self.folders += new.len();
        if self.folders > self.limits.max_entries {
            return Err(too_many(self.limits));
        }
        new.iter().try_for_each(|path| fs::create_dir(self.root.join(path)).map_err(unwritable(path)))
    }
}

impl Destination for PlainFolder<'_> {
    fn add_folder(&mut self, path: &str) -> Result<()> {
        let new = self.paths.add_folder(path)?;
        self.make_folders(&new)
    }

    /// Writes a file. A later file of the same name takes the place of the earlier, as it does with `tar -x`.
    fn add_file(&mut self, path: &str, is_program: bool, content: &mut dyn Read, spend: Spend<'_>) -> Result<()> {
        let place = self.root.join(path);
        if self.paths.has_file(path) {
            fs::remove_file(&place).map_err(unwritable(path))?;
        } else {
            let new = self.paths.add_file(path)?;
            self.make_folders(&new)?;
        }
        let mode = if is_program { 0o755 } else { 0o644 };
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(mode).open(place).map_err(unwritable(path))?;
        let mut piece = Vec::new();
        while content.take(PIECE_BYTES).read_to_end(&mut piece).map_err(damaged)? > 0 {
            spend(piece.len() as u64)?;
            file.write_all(&piece).map_err(unwritable(path))?;
            piece.clear();
        }
        Ok(())
    }

    fn add_symlink(&mut self, path: &str, target: &str) -> Result<()> {
        let leads_out = |_| FetchError::refused(format!("{} links to the outside", quote_path(path)));
        paths::check_link(path, target).map_err(leads_out)
    }

    fn add_hard_link(&mut self, path: &str, _: &str) -> Result<()> {
        Err(FetchError::refused(format!("{} is a hard link", quote_path(path))))
    }
}
