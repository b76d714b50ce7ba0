use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Cursor, Write};
use std::os::unix::fs::FileExt;

use ::tar::{Builder, EntryType, GnuExtSparseHeader, Header};
use ::zip::ZipWriter;
use ::zip::write::SimpleFileOptions;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const MIB: u64 = 1 << 20;

fn limits(max_bytes: u64) -> UnpackLimits {
    UnpackLimits { max_bytes, max_entries: 100, too_large: FetchError::refused("too large") }
}

/// Builds a tar header. The name and the link's target are written as given, however bad.
fn header(name: &str, kind: EntryType, target: &str, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

/// Builds a tar archive. Each entry is a name, a kind, and the content or the link's target.
fn tar_of(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for &(name, kind, text) in entries {
        let (target, content) = if kind.is_symlink() || kind.is_hard_link() { (text, "") } else { ("", text) };
        archive.append(&header(name, kind, target, content.len() as u64), content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip_of(files: impl IntoIterator<Item = (String, String)>) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        let stored = SimpleFileOptions::default().compression_method(::zip::CompressionMethod::Stored);
        archive.start_file(name, stored).unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Unpacks `archive`. Returns the outcome, and all that is not a folder below the scratch folder, with its content.
fn unpacked(archive: &[u8], max_bytes: u64) -> (Result<(), String>, BTreeMap<String, String>) {
    let scratch = tempfile::tempdir().unwrap();
    let [file, staging, to] = ["archive", "a/b/staging", "a/b/to"].map(|name| scratch.path().join(name));
    fs::create_dir_all(scratch.path().join("a/b")).unwrap();
    fs::write(&file, archive).unwrap();
    let outcome = unpack_to_folder(&file, &staging, &to, &limits(max_bytes)).map_err(|error| error.message);
    fs::remove_file(file).unwrap();
    let mut found = BTreeMap::new();
    crate::tree::walk(scratch.path(), |path, metadata| {
        if !metadata.is_dir() {
            found.insert(path.display().to_string(), fs::read_to_string(scratch.path().join(path))?);
        }
        io::Result::Ok(())
    })
    .unwrap();
    (outcome, found)
}

#[track_caller]
fn assert_unpacks_to(archive: &[u8], name: &str, content: &str) {
    assert_eq!(unpacked(archive, MIB), (Ok(()), [(format!("a/b/to/{name}"), content.into())].into()));
}

#[track_caller]
fn assert_refused(archive: &[u8], max_bytes: u64, wanted: &str) {
    let message = unpacked(archive, max_bytes).0.unwrap_err();
    assert!(message.contains(wanted), "wanted {wanted:?} in {message:?}");
}

struct Counted<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.set(self.1.get() + count as u64);
        Ok(count)
    }
}

/// Takes folders and nothing else, which is all that gets as far as a destination in the tests that use it.
struct OnlyFolders;

impl Destination for OnlyFolders {
    fn add_folder(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    fn add_file(&mut self, path: &str, _: bool, _: &mut dyn Read, _: Spend<'_>) -> Result<()> {
        panic!("{path} was not refused")
    }

    fn add_symlink(&mut self, path: &str, _: &str) -> Result<()> {
        panic!("{path} was not refused")
    }

    fn add_hard_link(&mut self, path: &str, _: &str) -> Result<()> {
        panic!("{path} was not refused")
    }
}

/// Why the tar stream is refused, and how much of it had been read by then.
fn refusal_of(stream: impl Read) -> (String, u64) {
    let read = Cell::new(0);
    let limits = limits(MIB);
    let mut unpacker = Unpacker {
        destination: &mut OnlyFolders,
        limits: &limits,
        take_space: &mut |_| Ok(()),
        strip: 0,
        bytes: 0,
        entries: 0,
        has_files: false,
    };
    let message = super::tar::read(Counted(stream, &read), &mut unpacker).unwrap_err().message;
    (message, read.get())
}

/// A sparse file of zeros that ends in `end`, with this many more blocks of 21 holes in its map.
fn sparse_tar(map_blocks: u64) -> Vec<u8> {
    let holes = 21 * map_blocks;
    let mut head = header("sparse", EntryType::GNUSparse, "", 3);
    let gnu = head.as_gnu_mut().unwrap();
    gnu.set_real_size(holes + 3);
    gnu.set_is_extended(true);
    head.set_cksum();
    let mut archive = head.as_bytes().to_vec();
    for number in 0..map_blocks {
        let mut block = GnuExtSparseHeader::new();
        for (piece, offset) in block.sparse.iter_mut().zip(21 * number + 1..) {
            piece.set_offset(offset);
            piece.set_length(if offset == holes { 3 } else { 0 });
        }
        block.set_is_extended(number + 1 < map_blocks);
        archive.extend(block.as_bytes());
    }
    archive.extend(b"end");
    archive.extend([0; 509 + 1024]);
    archive
}

#[test]
fn a_sole_top_folder_and_harmless_links_go_and_other_oddities_fail() {
    let file = ("./top//file", EntryType::Regular, "text");
    assert_unpacks_to(&tar_of(&[file, ("top/link", EntryType::Symlink, "file")]), "file", "text");
    for (odd, wanted) in [
        (("top/more", EntryType::Regular, "text"), "too large"),
        (("top/link", EntryType::Symlink, "../.."), "links to the outside"),
        (("top/link", EntryType::Link, "top/file"), "hard link"),
        (("top/pipe", EntryType::Fifo, ""), "a pipe"),
        (("top/file/below", EntryType::Regular, ""), "both a file and a folder"),
        (("/top/x", EntryType::Directory, ""), "absolute"),
    ] {
        assert_refused(&tar_of(&[file, odd]), 7, wanted);
    }
}

#[test]
fn the_last_file_of_a_name_stands() {
    assert_unpacks_to(&tar_of(&[("a", EntryType::Regular, "older"), ("a", EntryType::Regular, "new")]), "a", "new");
    let mut zip = zip_of([("name-1".into(), "older".into()), ("name-2".into(), "new".into())]);
    while let Some(at) = zip.windows(6).position(|bytes| bytes == b"name-2") {
        zip[at + 5] = b'1';
    }
    assert_unpacks_to(&zip, "name-1", "new");
}

#[test]
fn a_huge_header_of_any_kind_is_refused_after_one_mebibyte() {
    use EntryType::{Directory, GNULongLink, GNULongName, XGlobalHeader, XHeader};
    for kind in [GNULongName, GNULongLink, XHeader, XGlobalHeader, Directory] {
        let head = header("name", kind, "", 190 * MIB);
        let (message, read) = refusal_of(head.as_bytes().chain(io::repeat(b'a')));
        assert!(message.contains("headers pass 1 MiB") && read < MIB + 1024, "{kind:?}: {message} after {read}");
    }
}

#[test]
fn many_large_headers_are_refused_by_their_sum() {
    let mut entry = header("name", EntryType::Directory, "", MIB / 2).as_bytes().to_vec();
    entry.resize(512 + (1 << 19), 0);
    let (message, read) = refusal_of(&entry.repeat(40)[..]);
    assert!(message.contains("16 MiB") && read < 17 * MIB, "{message} after {read}");
}

#[test]
fn a_long_name_and_a_sparse_file_of_usual_size_unpack() {
    let name = "n".repeat(200);
    let mut archive = Builder::new(Vec::new());
    archive.append_data(&mut header("", EntryType::Regular, "", 1), &name, &b"x"[..]).unwrap();
    assert_unpacks_to(&archive.into_inner().unwrap(), &name, "x");
    assert_unpacks_to(&sparse_tar(2), "sparse", &format!("{}end", "\0".repeat(42)));
}

#[test]
fn a_sparse_file_is_refused_if_it_is_vast_or_would_come_out_wrong() {
    assert_refused(&sparse_tar(2), 44, "too large");
    assert!(refusal_of(&sparse_tar(600)[..]).0.contains("10,000 holes"));
    assert!(refusal_of(&sparse_tar(2100)[..]).0.contains("headers pass 1 MiB"));
    let pax = tar_of(&[("x", EntryType::XHeader, "22 GNU.sparse.major=1\n"), ("a", EntryType::Regular, "1\n0\n0\n")]);
    assert_refused(&pax, MIB, "in the PAX form");
}

#[test]
fn entries_and_the_folders_that_they_bring_are_counted() {
    let names = Vec::from_iter((0..101).map(|number| number.to_string()));
    let files = Vec::from_iter(names.iter().map(|name| (name.as_str(), EntryType::Regular, "")));
    assert_eq!(unpacked(&tar_of(&files[..100]), 0).1.len(), 100);
    assert_refused(&tar_of(&files), 0, "more than 100 files");
    let deep = ["a", "b", "c"].map(|top| format!("{top}/").repeat(40));
    assert_refused(&tar_of(&deep.each_ref().map(|name| (&**name, EntryType::Directory, ""))), 0, "more than 100");
    // A zip's directory says so at once, before anything is written.
    let (outcome, found) = unpacked(&zip_of(names.into_iter().map(|name| (name, String::new()))), 0);
    assert!(outcome.unwrap_err().contains("more than 100 files") && found.is_empty());
}

#[test]
fn zip_entries_that_share_their_bytes_are_refused() {
    let mut zip = zip_of([("a".into(), "x".repeat(1000)), ("b".into(), String::new())]);
    let [first, second] = Vec::from_iter((0..zip.len()).filter(|at| zip[*at..].starts_with(b"PK\x01\x02")))[..] else {
        panic!("the directory has two entries");
    };
    // All but the name: the checksum, the sizes and where the content is.
    zip.copy_within(first..first + 46, second);
    assert_refused(&zip, MIB, "overlap");
}

#[test]
fn a_huge_zip64_end_record_is_refused_unread() {
    for length in [32 * MIB, 1 << 40] {
        let scratch = tempfile::tempdir().unwrap();
        let [path, staging, to] = ["archive", "staging", "to"].map(|name| scratch.path().join(name));
        let record = [&b"PK\x03\x04PK\x06\x06"[..], &(length - 16).to_le_bytes(), &[45, 0, 45, 0]].concat();
        let locator = [&b"PK\x06\x07"[..], &[0; 4], &4_u64.to_le_bytes(), &1_u32.to_le_bytes()].concat();
        let end = [&b"PK\x05\x06"[..], &[0; 4], &[0xFF; 12], &[0; 2]].concat();
        // The file is sparse, so it takes no space.
        let file = File::create(&path).unwrap();
        file.write_all_at(&record, 0).unwrap();
        file.write_all_at(&[locator, end].concat(), length).unwrap();
        let message = unpack_to_folder(&path, &staging, &to, &limits(MIB)).unwrap_err().message;
        assert!(message.contains("directory passes 256 MiB"), "{length}: {message}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 64, ..Config::default() })]

    #[test]
    fn nothing_lands_outside(entries in prop::collection::vec((r"((x|\.|\.\.)/){0,3}x", any::<bool>(), r"(\.\./){0,3}x?"), 1..5)) {
        let kind = |is_link| if is_link { EntryType::Symlink } else { EntryType::Regular };
        let entries = Vec::from_iter(entries.iter().map(|(name, is_link, text)| (&**name, kind(*is_link), &**text)));
        let found = unpacked(&tar_of(&entries), 99).1;
        prop_assert!(found.keys().all(|path| path.starts_with("a/b/to/") || path.starts_with("a/b/staging/")), "{found:?}");
    }
}
