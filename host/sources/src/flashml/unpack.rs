//! Unpacks an input by FlashML's rules, into a folder that no task has seen yet. It makes no link of any kind.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use berth_cache::paths;
use berth_job::quote;
use berth_job::units::Size;
use tar::EntryType;

const MOST_MEMBERS: usize = 20_000;
/// What a tar stream may have beside its files: two blocks and a long name for each member.
const MOST_HEADER_BYTES: u64 = 64 << 20;
const MOST_XZ_KIBIBYTES: u32 = 128 << 10;

struct Unpacker<'a> {
    root: &'a Path,
    most: Size,
    bytes: u64,
    members: usize,
}

enum Member {
    Folder,
    File { is_program: bool },
    Link(String),
    Refused(&'static str),
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("it is damaged, or no zip or tar archive: {cause}")
}

/// `staging` and `to` do not exist yet. A sole folder at the top is left out. Blocks.
pub(super) fn unpack(archive: &Path, staging: &Path, to: &Path, most: Size) -> Result<(), String> {
    let local = |cause: io::Error| format!("the node cannot use its own files: {cause}");
    let mut input = fs::create_dir(staging).and_then(|()| File::open(archive)).map(BufReader::new).map_err(local)?;
    let mut unpacker = Unpacker { root: staging, most, bytes: 0, members: 0 };
    match input.fill_buf().map_err(local)? {
        [] => Err(damaged("it is empty")),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => unpacker.zip(input),
        [0x1F, 0x8B, ..] => unpacker.tar(flate2::bufread::MultiGzDecoder::new(input)),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => unpacker.tar(bzip2::bufread::MultiBzDecoder::new(input)),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => {
            unpacker.tar(lzma_rust2::XzReader::new_mem_limit(input, true, MOST_XZ_KIBIBYTES))
        }
        _ => unpacker.tar(input),
    }?;
    let top = Vec::from_iter(fs::read_dir(staging).map_err(local)?.flatten().take(2).map(|entry| entry.path()));
    match &top[..] {
        [only] if only.is_dir() => fs::rename(only, to).and_then(|()| fs::remove_dir(staging)),
        _ => fs::rename(staging, to),
    }
    .map_err(local)
}

impl Unpacker<'_> {
    fn add(&mut self, name: &str, member: Member, content: &mut dyn Read) -> Result<(), String> {
        self.members += 1;
        if self.members > MOST_MEMBERS {
            return Err("it has more than 20,000 members".into());
        }
        let parts = Vec::from_iter(name.split('/').filter(|part| !matches!(*part, "" | ".")));
        let path = if name.starts_with('/') { name.into() } else { parts.join("/") };
        if path.is_empty() {
            return Ok(());
        }
        paths::check(&path).map_err(|error| error.message)?;
        let (place, failed) = (self.root.join(&path), |cause: io::Error| format!("{}: {cause}", quote(&path)));
        match member {
            Member::Folder => fs::create_dir_all(place).map_err(failed),
            Member::Link(target) => {
                paths::check_link(&path, &target).map_err(|_| format!("{} links to the outside", quote(&path)))
            }
            Member::Refused(kind) => Err(format!("{} is {kind}", quote(&path))),
            Member::File { is_program } => {
                place.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
                let mode = if is_program { 0o755 } else { 0o644 };
                let mut file = OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(mode)
                    .open(place)
                    .map_err(failed)?;
                self.bytes += io::copy(&mut content.take((self.most.0 - self.bytes).saturating_add(1)), &mut file)
                    .map_err(failed)?;
                let surplus = || format!("it unpacks to more than this node's `flashml.max-unpacked` of {}", self.most);
                if self.bytes > self.most.0 { Err(surplus()) } else { Ok(()) }
            }
        }
    }

    fn tar(&mut self, input: impl Read) -> Result<(), String> {
        let mut archive = tar::Archive::new(input.take(self.most.0.saturating_add(MOST_HEADER_BYTES)));
        for entry in archive.entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let name = String::from_utf8(entry.path_bytes().into()).map_err(|_| "a member's name is not UTF-8")?;
            let member = match entry.header().entry_type() {
                EntryType::XGlobalHeader => continue,
                EntryType::Directory => Member::Folder,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    Member::File { is_program: entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0) }
                }
                EntryType::Symlink => {
                    Member::Link(String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into())
                }
                EntryType::Link => Member::Refused("a hard link"),
                _ => Member::Refused("a device or a pipe"),
            };
            self.add(&name, member, &mut entry)?;
        }
        // Reading to the end is what checks a compressed stream's checksum.
        let mut rest = archive.into_inner();
        io::copy(&mut rest, &mut io::sink()).map_err(damaged)?;
        if rest.limit() == 0 { Err(damaged("it has too much data outside its files")) } else { Ok(()) }
    }

    fn zip(&mut self, input: BufReader<File>) -> Result<(), String> {
        let mut archive = zip::ZipArchive::new(input).map_err(damaged)?;
        for position in 0..archive.len() {
            let mut entry = archive.by_index(position).map_err(damaged)?;
            let (name, mut target) = (entry.name().map_err(damaged)?.to_string(), String::new());
            let member = match () {
                () if entry.is_dir() => Member::Folder,
                () if entry.is_symlink() => (&mut entry)
                    .take(4096)
                    .read_to_string(&mut target)
                    .map(|_| Member::Link(target))
                    .map_err(damaged)?,
                () => Member::File { is_program: entry.unix_mode().is_some_and(|mode| mode & 0o111 != 0) },
            };
            self.add(&name, member, &mut entry)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The outcome, and every file below the scratch folder. Each member is its name, its kind and its link's target.
    fn unpacked(members: &[(&str, EntryType, &str)], most: u64) -> (Result<(), String>, Vec<String>) {
        let (scratch, mut archive) = (tempfile::tempdir().unwrap(), tar::Builder::new(Vec::new()));
        for (name, kind, target) in members {
            let (mut header, content) = (tar::Header::new_gnu(), if kind.is_file() { &b"text"[..] } else { b"" });
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, content).unwrap();
        }
        let [file, staging, to] = ["archive", "a/b/staging", "a/b/to"].map(|name| scratch.path().join(name));
        fs::create_dir_all(scratch.path().join("a/b")).and(fs::write(&file, archive.into_inner().unwrap())).unwrap();
        let (outcome, mut found) = (unpack(&file, &staging, &to, Size(most)), Vec::new());
        let listing = super::super::folder::Folder(scratch.path().into()).walk("", |path, stat| {
            found.extend((stat.st_mode & 0o170_000 != 0o040_000).then(|| path.display().to_string()));
            Ok(())
        });
        found.retain(|path| path != "archive");
        (listing.map_err(|error| error.to_string()).and(outcome), found)
    }

    #[test]
    fn a_sole_top_folder_and_harmless_links_go_and_other_oddities_fail() {
        let file = ("./top/file", EntryType::Regular, "");
        assert_eq!(
            unpacked(&[file, ("top/link", EntryType::Symlink, "file")], 4),
            (Ok(()), vec!["a/b/to/file".into()])
        );
        for (odd, said) in [
            (("top/more", EntryType::Regular, ""), "max-unpacked"),
            (("top/link", EntryType::Symlink, "../.."), "links to the outside"),
            (("top/link", EntryType::Link, "top/file"), "hard link"),
            (("top/pipe", EntryType::Fifo, ""), "a pipe"),
            (("/top/x", EntryType::Directory, ""), "absolute"),
        ] {
            assert!(unpacked(&[file, odd], 7).0.unwrap_err().contains(said), "{said}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn nothing_lands_outside(members in prop::collection::vec((r"((x|\.|\.\.)/){0,3}x", any::<bool>(), r"(\.\./){0,3}x?"), 1..5)) {
            let kind = |is_link| if is_link { EntryType::Symlink } else { EntryType::Regular };
            let members = Vec::from_iter(members.iter().map(|(name, is_link, target)| (&**name, kind(*is_link), &**target)));
            let found = unpacked(&members, 99).1;
            prop_assert!(found.iter().all(|path| path.starts_with("a/b/to/") || path.starts_with("a/b/staging/")), "{found:?}");
        }
    }
}
