//! Unpacks an archive into a tree. Of an entry only its name and content count: no owner, mode, time or device.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use berth_job::units::Size;
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use tar::EntryType;
use tokio_util::sync::CancellationToken;

use crate::error::quote_path;
use crate::staging::{Staging, link_or_copy};
use crate::{Archive, FetchError, Result, paths};

/// What any archive may become, however small it is.
const FREE_BYTES: u64 = 64 << 20;
const ROOM_STEP_BYTES: u64 = 16 << 20;
/// The tar reader holds an entry's long name and extended headers in memory.
const MOST_HEADER_BYTES: u64 = 1 << 20;
const MOST_LINK_BYTES: u64 = 4096;

struct Unpacker<'a> {
    staging: &'a Staging,
    folder: &'a str,
    abandoned: &'a CancellationToken,
    most_bytes: u64,
    bytes: u64,
}

fn damaged(cause: impl std::fmt::Display) -> FetchError {
    FetchError::refused(format!("the archive is damaged: {cause}"))
}

pub(crate) fn unpack(
    staging: &Staging,
    archive: &Path,
    format: Archive,
    path: &str,
    abandoned: &CancellationToken,
) -> Result<()> {
    let file = File::open(archive).map_err(FetchError::io(archive))?;
    let size = file.metadata().map_err(FetchError::io(archive))?.len();
    let most_bytes = size.saturating_mul(staging.cache.settings.unpack_ratio.into()).max(FREE_BYTES);
    let (mut unpacker, input) =
        (Unpacker { staging, folder: path, abandoned, most_bytes, bytes: 0 }, BufReader::new(file));
    match format {
        Archive::Zip => unpacker.zip(input),
        Archive::Tar => unpacker.tar(input),
        Archive::TarGzip => unpacker.tar(MultiGzDecoder::new(input)),
        Archive::TarZstd => unpacker.tar(Zstd::new(input)),
        Archive::Gzip => unpacker.file(path, &mut MultiGzDecoder::new(input)),
        Archive::Zstd => unpacker.file(path, &mut Zstd::new(input)),
    }?;
    fs::remove_file(archive).map_err(FetchError::io(archive))
}

impl Unpacker<'_> {
    /// `None` for the archive's own top folder.
    fn path_of(&self, name: &[u8]) -> Result<Option<String>> {
        let name = str::from_utf8(name).map_err(|_| damaged("an entry's name is not UTF-8"))?;
        let name = name.trim_start_matches("./");
        let name = name.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(name);
        if matches!(name, "" | ".") {
            return Ok(None);
        }
        paths::check(name)?;
        Ok(Some(if self.folder.is_empty() { name.into() } else { format!("{}/{name}", self.folder) }))
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        let before = self.bytes;
        self.bytes = before.saturating_add(bytes);
        if self.abandoned.is_cancelled() {
            return Err(FetchError::refused("it is no longer wanted"));
        }
        if self.bytes > self.most_bytes {
            let message = format!("the archive unpacks to more than {}", Size(self.most_bytes));
            return Err(
                FetchError::refused(message).with_help("if that is expected, raise `cache.unpack-ratio` in berth.toml")
            );
        }
        if before / ROOM_STEP_BYTES == self.bytes / ROOM_STEP_BYTES {
            Ok(())
        } else {
            self.staging.cache.require_room(ROOM_STEP_BYTES)
        }
    }

    fn file(&mut self, path: &str, content: &mut dyn Read) -> Result<()> {
        let staging = self.staging;
        staging.write(&staging.place_file(path)?, content, &mut |bytes| self.spend(bytes))
    }

    fn link(&self, path: &str, target: &[u8]) -> Result<()> {
        let target = str::from_utf8(target).map_err(|_| damaged("a link is not UTF-8"))?;
        paths::check_link(path, target)?;
        let place = self.staging.place_file(path)?;
        std::os::unix::fs::symlink(target, &place).map_err(FetchError::io(&place))
    }

    fn hard_link(&self, path: &str, target: &[u8]) -> Result<()> {
        // A second name for a symbolic link would point somewhere else.
        let earlier =
            self.path_of(target)?.and_then(|target| self.staging.placed(&target)).filter(|it| !it.is_symlink());
        let earlier = earlier.ok_or_else(|| damaged(format!("{} links to no earlier file", quote_path(path))))?;
        let place = self.staging.place_file(path)?;
        link_or_copy(&earlier, &place).map_err(FetchError::io(&place))
    }

    fn tar(&mut self, input: impl Read) -> Result<()> {
        let allowance = Cell::new(MOST_HEADER_BYTES);
        let mut archive = tar::Archive::new(Rationed { input, allowance: &allowance });
        for entry in archive.entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            allowance.set(u64::MAX);
            self.spend(512)?;
            let (kind, target) =
                (entry.header().entry_type(), entry.link_name_bytes().unwrap_or_default().into_owned());
            match (self.path_of(&entry.path_bytes())?, kind) {
                (None, _) | (_, EntryType::XGlobalHeader) => {}
                (Some(path), EntryType::Directory) => self.staging.place_folder(&path)?,
                (Some(path), EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse) => {
                    self.file(&path, &mut entry)?
                }
                (Some(path), EntryType::Symlink) => self.link(&path, &target)?,
                (Some(path), EntryType::Link) => self.hard_link(&path, &target)?,
                (Some(path), _) => {
                    return Err(FetchError::refused(format!("{} is a device or a pipe", quote_path(&path))));
                }
            }
            allowance.set(MOST_HEADER_BYTES);
        }
        // Reading to the end is what checks a compressed stream's checksum.
        allowance.set(FREE_BYTES);
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(damaged)
    }

    fn zip(&mut self, input: BufReader<File>) -> Result<()> {
        let mut archive = zip::ZipArchive::new(input).map_err(damaged)?;
        for position in 0..archive.len() {
            let mut entry = archive.by_index(position).map_err(damaged)?;
            self.spend(512)?;
            let Some(path) = self.path_of(entry.name().map_err(damaged)?.as_bytes())? else { continue };
            if entry.is_dir() {
                self.staging.place_folder(&path)?;
            } else if entry.is_symlink() {
                let mut target = Vec::new();
                entry.take(MOST_LINK_BYTES).read_to_end(&mut target).map_err(damaged)?;
                self.link(&path, &target)?;
            } else {
                self.file(&path, &mut entry)?;
            }
        }
        Ok(())
    }
}

struct Rationed<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("it has too much data outside its files"))?);
        Ok(count)
    }
}

/// Reads every frame of a stream, where ruzstd's own reader stops after the first.
struct Zstd<R> {
    input: R,
    frame: FrameDecoder,
    is_in_frame: bool,
}

impl<R: BufRead> Zstd<R> {
    fn new(input: R) -> Self {
        Self { input, frame: FrameDecoder::new(), is_in_frame: false }
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_in_frame || self.frame.can_collect() == 0 {
            if self.is_in_frame && !self.frame.is_finished() {
                self.frame
                    .decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1))
                    .map_err(io::Error::other)?;
                continue;
            }
            let checksums = self.frame.get_checksum_from_data().zip(self.frame.get_calculated_checksum());
            if std::mem::take(&mut self.is_in_frame) && checksums.is_some_and(|(stated, found)| stated != found) {
                return Err(io::Error::other("its checksum is wrong"));
            }
            if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            }
            match self.frame.reset(&mut self.input) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    io::copy(&mut (&mut self.input).take(length.into()), &mut io::sink())?;
                }
                started => self.is_in_frame = started.map(|()| true).map_err(io::Error::other)?,
            }
        }
        self.frame.read(buffer)
    }
}
