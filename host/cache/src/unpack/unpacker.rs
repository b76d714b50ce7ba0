//! Checks each entry of an archive against the limits, and hands it to a [`Destination`].

use std::io::{self, Read};

use crate::{FetchError, Result, paths};

/// About what an entry takes on disk beside its content.
pub(super) const ENTRY_BYTES: u64 = 4096;

pub struct UnpackLimits {
    /// The most bytes in all files together.
    pub max_bytes: u64,
    pub max_entries: usize,
    /// The refusal beyond `max_bytes`, which names the setting to raise.
    pub too_large: FetchError,
}

pub(super) enum Entry<'a> {
    Folder,
    File {
        content: &'a mut dyn Read,
        is_program: bool,
    },
    Symlink {
        target: &'a [u8],
    },
    HardLink {
        target: &'a [u8],
    },
    /// A device, a pipe or a kind that is not known.
    Special,
}

/// A callback that gets the size of each piece of a file before that is written, and may refuse it.
pub(super) type Spend<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

/// Where entries go. Paths are relative to the archive's top, and have passed [`paths::check`].
pub(super) trait Destination {
    fn add_folder(&mut self, path: &str) -> Result<()>;
    fn add_file(&mut self, path: &str, is_program: bool, content: &mut dyn Read, spend: Spend<'_>) -> Result<()>;
    /// Adds a symbolic link. `target` is as the archive has it, unchecked.
    fn add_symlink(&mut self, path: &str, target: &str) -> Result<()>;
    fn add_hard_link(&mut self, path: &str, earlier: &str) -> Result<()>;
}

pub(super) struct Unpacker<'a> {
    pub destination: &'a mut dyn Destination,
    pub limits: &'a UnpackLimits,
    /// The callback for all disk space that is about to be taken.
    pub take_space: Spend<'a>,
    /// How many leading parts are dropped from each path.
    pub strip: u32,
    pub bytes: u64,
    pub entries: usize,
    pub has_files: bool,
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> FetchError {
    FetchError::refused(format!("the archive is damaged: {cause:.300}", cause = cause.to_string()))
}

pub(super) fn too_many(limits: &UnpackLimits) -> FetchError {
    FetchError::refused(format!("the archive has more than {} files and folders", limits.max_entries))
}

/// The checked path of an entry, without its first `strip` parts. `None` if no part is left, as of the top folder.
fn path_of(name: &[u8], strip: u32) -> Result<Option<String>> {
    let name = str::from_utf8(name).map_err(|_| damaged("an entry's name is not UTF-8"))?;
    if name.starts_with('/') || name.split('/').any(|part| part == "..") {
        paths::check(name)?;
    }
    // A `.` counts as a part to strip, as it does to tar.
    let kept = name.split('/').filter(|part| !part.is_empty()).skip(strip as usize);
    let path = Vec::from_iter(kept.filter(|part| *part != ".")).join("/");
    if path.is_empty() {
        return Ok(None);
    }
    paths::check(&path)?;
    Ok(Some(path))
}

impl Unpacker<'_> {
    pub fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        if self.entries > self.limits.max_entries {
            return Err(too_many(self.limits));
        }
        (self.take_space)(ENTRY_BYTES)
    }

    /// Reads past an entry that is left out. Its content counts towards the limit, since it is decompressed all the same.
    fn skip(&mut self, entry: Entry<'_>) -> Result<()> {
        let Entry::File { content, .. } = entry else { return Ok(()) };
        let allowed = self.limits.max_bytes.saturating_sub(self.bytes);
        let skipped = io::copy(&mut content.take(allowed.saturating_add(1)), &mut io::sink()).map_err(damaged)?;
        self.bytes = self.bytes.saturating_add(skipped);
        if skipped > allowed { Err(self.limits.too_large.clone()) } else { Ok(()) }
    }

    pub fn add(&mut self, name: &[u8], entry: Entry<'_>) -> Result<()> {
        self.count_entry()?;
        let Some(path) = path_of(name, self.strip)? else { return self.skip(entry) };
        match entry {
            Entry::Folder => self.destination.add_folder(&path),
            Entry::File { content, is_program } => {
                self.has_files = true;
                let mut spend = |bytes: u64| {
                    self.bytes = self.bytes.saturating_add(bytes);
                    if self.bytes > self.limits.max_bytes {
                        return Err(self.limits.too_large.clone());
                    }
                    (self.take_space)(bytes)
                };
                self.destination.add_file(&path, is_program, content, &mut spend)
            }
            Entry::Symlink { target } => {
                let target = str::from_utf8(target).map_err(|_| damaged("a link is not UTF-8"))?;
                self.destination.add_symlink(&path, target)
            }
            Entry::HardLink { target } => {
                let earlier = path_of(target, self.strip)?
                    .ok_or_else(|| damaged("a hard link names the top folder, or a file that is stripped"))?;
                self.destination.add_hard_link(&path, &earlier)
            }
            Entry::Special => {
                Err(FetchError::refused(format!("{} is a device or a pipe", crate::error::quote_path(&path))))
            }
        }
    }
}
