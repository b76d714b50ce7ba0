//! Archives that the host unpacks.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use tar::EntryType::{self, Char, Directory, Link, Regular, Symlink};

use super::{MIB, config, described, listed, merged};
use crate::support::server::Server;
use crate::support::{Node, Ran};

/// Each entry is a name, a kind, and the content or the link's target. Names are written as given, however bad.
pub fn tar(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, kind, text) in entries {
        let mut header = tar::Header::new_gnu();
        let content = if *kind == Regular { *text } else { "" };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(if *kind == Regular { "" } else { text }).unwrap();
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn zip(name: &str, content: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(content.as_bytes()).unwrap();
    archive.finish().unwrap().into_inner()
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn zstd(content: &[u8]) -> Vec<u8> {
    zstd::encode_all(content, 1).unwrap()
}

fn unpack(node: &Node, format: &str, archive: &[u8]) -> Ran {
    let server = Server::saying(archive);
    node.configure(config(&[&server], ""));
    node.pull(&listed([merged(described(&server, "out", archive), json!({"archive": format}))]))
}

#[test]
fn every_format_unpacks() {
    let node = Node::offline();
    let entries = [("./", Directory, ""), ("./d/a", Regular, "x"), ("d/soft", Symlink, "a"), ("hard", Link, "./d/a")];
    let plain = tar(&entries);
    let of_tar = &["out/d/a=x", "out/d/soft=x", "out/hard=x"][..];
    for (format, archive, expected) in [
        ("tar.gz", gzip(&plain), of_tar),
        ("tar.zst", zstd(&plain), of_tar),
        ("tar", plain, of_tar),
        ("zip", zip("d/é", "zipped"), &["out/d/é=zipped"]),
        ("gz", [gzip(b"one "), gzip(b"two")].concat(), &["out=one two"]),
        ("zst", [zstd(b"one "), zstd(b"more")].concat(), &["out=one more"]),
    ] {
        assert_eq!(unpack(&node, format, &archive).texts(), expected, "{format}");
    }
}

#[test]
fn an_archive_cannot_escape_or_fill_the_disk() {
    let node = Node::offline();
    let cut = |mut archive: Vec<u8>| archive.drain(..archive.len() - 5).collect::<Vec<u8>>();
    for (format, archive, wanted) in [
        ("tar", tar(&[("../../x", Regular, "")]), "`..` part"),
        ("zip", zip("../x", ""), "`..` part"),
        ("tar", tar(&[("/x", Regular, "")]), "is absolute"),
        ("tar", tar(&[("l", Symlink, "/etc")]), "may lead out"),
        ("tar", tar(&[("l", Symlink, "../..")]), "may lead out"),
        ("tar", tar(&[("l", Symlink, ".."), ("l/x", Regular, "")]), "both a file and a folder"),
        ("tar", tar(&[("h", Link, "/etc/passwd")]), "is absolute"),
        ("tar", tar(&[("d/l", Symlink, "../.."), ("h", Link, "d/l")]), "no earlier file"),
        ("tar", tar(&[("null", Char, "")]), "a device"),
        ("gz", gzip(&vec![0; MIB]).repeat(65), "unpacks to more than 64 MiB"),
        ("tar.gz", cut(gzip(&tar(&[("a", Regular, "x")]))), "damaged"),
        ("zst", cut(zstd(b"cut short")), "damaged"),
        ("rar", Vec::new(), "an unknown kind of archive"),
    ] {
        unpack(&node, format, &archive).exits(1).says(wanted);
    }
    assert_eq!(std::fs::read_dir(node.home().join("cache/trees")).unwrap().count(), 0);
}
