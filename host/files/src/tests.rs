//! Trees that go from a reader to a writer, with all that a job could put in them.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tar::EntryType;

use super::*;

/// An archive whose names and targets are written as they are, unchecked.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let mut header = tar::Header::new_old();
        let content = if kind.is_file() { text.as_bytes() } else { &[] };
        header.as_old_mut().name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
        header.as_old_mut().linkname.iter_mut().zip(text.bytes()).for_each(|(to, from)| *to = from);
        header.set_entry_type(*kind);
        header.set_mode(0o4777);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn unpack(bytes: &[u8], into: &Path) -> io::Result<Summary> {
    read_archive(bytes, &mut FolderWriter::new(into, "top".as_ref()).unwrap())
}

fn names(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    let note = |path: &Path, _: &_| {
        names.push(path.display().to_string());
        io::Result::Ok(())
    };
    Folder(folder.into()).walk("", note).unwrap();
    names.sort();
    names
}

#[test]
fn a_tree_comes_through_an_archive_without_what_leads_outside() {
    let scratch = tempfile::tempdir().unwrap();
    let from = scratch.path().join("from");
    let long = "n".repeat(200);
    fs::create_dir_all(from.join("empty")).unwrap();
    fs::write(from.join(&long), "abc").unwrap();
    fs::write(from.join(OsStr::from_bytes(b"caf\xE9\n")), "").unwrap();
    fs::File::create(from.join("sparse")).unwrap().set_len(8 << 20).unwrap();
    symlink(&long, from.join("inward")).unwrap();
    symlink("../secret", from.join("outward")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, from.join("pipe"), rustix::fs::Mode::RWXU).unwrap();

    let mut bytes = Vec::new();
    let mut packer = ArchiveWriter::new(&mut bytes, "any");
    let read = read_path(&from, &mut packer).unwrap();
    packer.finish().unwrap();
    assert_eq!((read.files, read.bytes, read.links, read.left_out), (3, (8 << 20) + 3, 1, 2));

    let mut writer = FolderWriter::new(scratch.path(), "to".as_ref()).unwrap().listing();
    read_archive(&bytes[..], &mut writer).unwrap();
    let to = scratch.path().join("to");
    assert_eq!(names(&to), ["caf%E9\n", "empty", "inward", &long, "sparse"]);
    assert_eq!(fs::read_to_string(to.join("inward")).unwrap(), "abc");
    let sparse = to.join("sparse").metadata().unwrap();
    assert_eq!((sparse.len(), sparse.blocks()), (8 << 20, 0));
    assert_eq!(writer.into_list()[1].sha256, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

#[test]
fn no_link_or_pipe_is_opened() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = Folder(scratch.path().join("work"));
    let host = scratch.path().join("host");
    let out = folder.0.join("out");
    [&out.join("sub"), &host].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
    [host.join("secret"), out.join("sub/own")].into_iter().for_each(|path| fs::write(path, "text").unwrap());
    symlink(host.join("secret"), out.join("file")).and(symlink(&host, out.join("folder"))).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, out.join("pipe"), rustix::fs::Mode::RWXU).unwrap();
    let paths = ["out/sub/own", "out/file", "out/folder/secret", "out/pipe", "out/sub", "../host/secret"];
    assert_eq!(paths.map(|path| folder.open(path).unwrap().is_some()), [true, false, false, false, false, false]);
    fs::rename(&out, folder.0.join("moved")).and(symlink(&host, &out)).unwrap();
    assert!(folder.open("out/secret").unwrap().is_none());
}

#[test]
fn an_archive_that_breaks_off_fails_and_spoils_no_older_file() {
    let bytes = archive(&[(EntryType::Directory, "x/", ""), (EntryType::Regular, "x/file", "new")]);
    for length in [0, 512, 1025, 1536, 2048] {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("top/file");
        fs::create_dir(scratch.path().join("top")).unwrap();
        fs::write(&file, "old").unwrap();
        assert!(unpack(&bytes[..length], scratch.path()).is_err(), "{length}");
        assert_eq!(fs::read_to_string(file).unwrap(), if length < 1536 { "old" } else { "new" });
        assert_eq!(names(scratch.path()), ["top", "top/file"]);
    }
}

#[test]
fn a_writer_that_is_dropped_leaves_an_archive_that_fails() {
    let mut bytes = Vec::new();
    let mut writer = ArchiveWriter::new(&mut bytes, "top");
    writer.add(Entry { path: "", kind: EntryKind::Folder, mode: 0o755, modified: 0 }).unwrap();
    drop(writer);
    assert!(read_archive(&bytes[..], &mut |_: Entry<'_>| Ok(())).is_err());
}

#[test]
fn too_many_entries_are_refused() {
    let mut sink = |_: Entry<'_>| Ok(());
    let mut screen = screen::Screen::new(&mut sink);
    let mut add = |path: &str| screen.add(Entry { path, kind: EntryKind::Folder, mode: 0, modified: 0 });
    add("").unwrap();
    assert_eq!((1..).find(|number| add(&number.to_string()).is_err()), Some(MAX_ENTRIES));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_archive_reads_or_writes_outside_its_folder(entries in prop::collection::vec((
        prop::sample::select(vec![EntryType::Directory, EntryType::Regular, EntryType::Symlink, EntryType::Link, EntryType::Char]),
        "(x/|x/|x/|/|)((a|b|trap|secret|\\.\\.)/){0,2}(a|b|trap|secret)",
        "(x/|/|)((a|b|trap|\\.\\.)/){0,2}(a|secret|\\.\\.)",
    ), 0..12)) {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().join("top");
        let secret = scratch.path().join("secret");
        fs::write(&secret, "kept").unwrap();
        fs::create_dir(&top).unwrap();
        symlink("..", top.join("trap")).unwrap();
        let mut all = vec![(EntryType::Directory, "x/", "")];
        all.extend(entries.iter().map(|(kind, name, text)| (*kind, name.as_str(), text.as_str())));
        unpack(&archive(&all), scratch.path()).ok();

        prop_assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 2);
        prop_assert_eq!(fs::read_to_string(&secret).unwrap(), "kept");
        prop_assert_eq!(secret.metadata().unwrap().nlink(), 1);
        fs::remove_file(top.join("trap")).ok();
        for name in names(&top) {
            let Ok(real) = top.join(&name).canonicalize() else { continue };
            prop_assert!(real.starts_with(&top), "{name}");
            prop_assert_eq!(real.metadata().unwrap().permissions().mode() & 0o7002, 0);
        }
    }
}
