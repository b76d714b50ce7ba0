//! Sends the server packets that OpenSSH's clients do not, and input that is not SFTP.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Child;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Folder, packet, string};
use crate::sftp::protocol::{DATA, EXTENDED, EXTENDED_REPLY, Fields, MAX_PACKET_BYTES, STATUS};

const OPEN: u8 = 3;
const CLOSE: u8 = 4;
const READ: u8 = 5;
const WRITE: u8 = 6;
const SETSTAT: u8 = 9;
const FSETSTAT: u8 = 10;
const OPENDIR: u8 = 11;
const READDIR: u8 = 12;
const REALPATH: u8 = 16;
const RENAME: u8 = 18;
const HANDLE: u8 = 102;
const NAME: u8 = 104;
const NO_ATTRIBUTES: [u8; 4] = [0; 4];

struct Session(Child);

impl Drop for Session {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

impl Session {
    fn new(folder: &Folder) -> Self {
        Self(folder.server().spawn().unwrap())
    }

    /// The reply's type and fields.
    fn ask(&mut self, kind: u8, fields: &[&[u8]]) -> (u8, Vec<u8>) {
        self.0.stdin.as_mut().unwrap().write_all(&packet(kind, 7, &fields.concat())).unwrap();
        let output = self.0.stdout.as_mut().unwrap();
        let mut length = [0; 4];
        output.read_exact(&mut length).unwrap();
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        output.read_exact(&mut reply).unwrap();
        assert!(reply.len() <= MAX_PACKET_BYTES);
        assert_eq!(reply[1..5], 7_u32.to_be_bytes());
        (reply[0], reply.split_off(5))
    }

    /// The message of the status that answers a request.
    fn status(&mut self, kind: u8, fields: &[&[u8]]) -> String {
        let (kind, reply) = self.ask(kind, fields);
        assert_eq!(kind, STATUS);
        String::from_utf8(Fields(&reply[4..]).string().unwrap().into()).unwrap()
    }

    fn open(&mut self, name: &str, flags: u32) -> Vec<u8> {
        let (kind, handle) = self.ask(OPEN, &[&string(name), &flags.to_be_bytes(), &NO_ATTRIBUTES]);
        assert_eq!(kind, HANDLE);
        handle
    }

    fn name(&mut self, kind: u8, fields: &[&[u8]]) -> String {
        let (kind, reply) = self.ask(kind, fields);
        assert_eq!(kind, NAME);
        String::from_utf8(Fields(&reply[4..]).string().unwrap().into()).unwrap()
    }
}

#[test]
fn a_file_is_created_appended_to_cut_and_read() {
    let folder = Folder::new();
    let mut session = Session::new(&folder);
    let start = 0_u64.to_be_bytes();
    let create_new = 0x2b_u32;
    let file = session.open("file", create_new);
    assert_eq!(session.status(OPEN, &[&string("file"), &create_new.to_be_bytes(), &NO_ATTRIBUTES]), "File exists");
    assert_eq!(session.status(WRITE, &[&file, &start, &string("abcdef")]), "Success");
    assert_eq!(session.status(FSETSTAT, &[&file, &1_u32.to_be_bytes(), &4_u64.to_be_bytes()]), "Success");
    let appending = session.open("file", 0x06);
    assert_eq!(session.status(WRITE, &[&appending, &start, &string("!")]), "Success");
    assert_eq!(session.ask(READ, &[&file, &start, &u32::MAX.to_be_bytes()]), (DATA, string("abcd!")));
    assert_eq!(session.status(READ, &[&file, &5_u64.to_be_bytes(), &1_u32.to_be_bytes()]), "End of file");
    assert_eq!(session.status(EXTENDED, &[&string("fsync@openssh.com"), &file]), "Success");
    assert_eq!(session.ask(EXTENDED, &[&string("fstatvfs@openssh.com"), &file]).0, EXTENDED_REPLY);
    assert_eq!(session.status(SETSTAT, &[&string("file"), &1_u32.to_be_bytes(), &2_u64.to_be_bytes()]), "Success");
    assert_eq!(fs::read(folder.path("file")).unwrap(), b"ab");
    assert_eq!(session.status(CLOSE, &[&file]), "Success");
    assert_eq!(session.status(CLOSE, &[&file]), "Invalid handle");
}

#[test]
fn only_the_posix_rename_replaces_a_file() {
    let folder = Folder::new();
    ["old", "new"].into_iter().for_each(|name| fs::write(folder.path(name), name).unwrap());
    let mut session = Session::new(&folder);
    let names = [string("old"), string("new")].concat();
    assert_eq!(session.status(RENAME, &[&names]), "File exists");
    assert_eq!(session.status(EXTENDED, &[&string("posix-rename@openssh.com"), &names]), "Success");
    assert_eq!(fs::read(folder.path("new")).unwrap(), b"old");
}

#[test]
fn lsetstat_leaves_a_links_target_alone() {
    let folder = Folder::new();
    fs::write(folder.path("file"), "content").unwrap();
    symlink("file", folder.path("link")).unwrap();
    let mut session = Session::new(&folder);
    let mut set = |words: &[u32]| {
        let attributes = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
        session.status(EXTENDED, &[&string("lsetstat@openssh.com"), &string("link"), &attributes])
    };
    assert_eq!(set(&[8, 5, 5]), "Success");
    assert_eq!(set(&[1, 0, 0]), "Operation not supported");
    assert_eq!(fs::symlink_metadata(folder.path("link")).unwrap().mtime(), 5);
    assert_ne!(fs::metadata(folder.path("file")).unwrap().mtime(), 5);
    assert_eq!(fs::read(folder.path("file")).unwrap(), b"content");
}

#[test]
fn a_path_is_resolved_even_if_its_last_component_is_missing() {
    let folder = Folder::new();
    fs::create_dir(folder.path("home")).unwrap();
    symlink("home", folder.path("link")).unwrap();
    let mut session = Session::new(&folder);
    let absolute = |name| folder.path(name).to_str().unwrap().trim_end_matches('/').to_owned();
    for (path, resolved) in [("", ""), ("link/../link/.", "home"), ("link/new//", "home/new"), ("new", "new")] {
        assert_eq!(session.name(REALPATH, &[&string(path)]), absolute(resolved));
    }
    assert_eq!(session.name(REALPATH, &[&string("/no such name")]), "/no such name");
    assert_eq!(session.status(REALPATH, &[&string("new/deeper")]), "No such file or directory");
    for (path, expanded) in [("~", "home"), ("~/new", "home/new"), ("~name", "~name")] {
        assert_eq!(session.name(EXTENDED, &[&string("expand-path@openssh.com"), &string(path)]), absolute(expanded));
    }
}

#[test]
fn a_large_folder_is_listed_whole_with_a_line_for_each_file() {
    let folder = Folder::new();
    (0..1000).for_each(|number| fs::write(folder.path(&number.to_string()), "abc").unwrap());
    let mut session = Session::new(&folder);
    let leap_day = 1_709_208_000_u32;
    let attributes = [12, 0o4750, leap_day, leap_day].map(u32::to_be_bytes).concat();
    assert_eq!(session.status(SETSTAT, &[&string("500"), &attributes]), "Success");
    let (_, handle) = session.ask(OPENDIR, &[&string(".")]);
    let mut lines = Vec::new();
    while let (NAME, reply) = session.ask(READDIR, &[&handle]) {
        let mut fields = Fields(&reply);
        for _ in 0..fields.u32().unwrap() {
            fields.string().unwrap();
            lines.push(String::from_utf8(fields.string().unwrap().into()).unwrap());
            fields.0 = &fields.0[32..];
        }
    }
    assert_eq!(lines.len(), 1002);
    let line = lines.iter().find(|line| line.ends_with(" 500")).unwrap();
    assert!(line.starts_with("-rwsr-x---    1 ") && line.ends_with(" 3 Feb 29  2024 500"), "{line}");
}

#[test]
fn limits_are_refusals_and_a_pipe_holds_nothing_up() {
    let folder = Folder::new();
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.path("pipe"), 0o600.into()).unwrap();
    let mut session = Session::new(&folder);
    assert_eq!(session.status(OPENDIR, &[&string("a/".repeat(2048))]), "File name too long");
    assert_eq!(session.status(OPENDIR, &[&string(".\0")]), "Invalid argument");
    assert_eq!(session.status(99, &[]), "Operation not supported");
    assert_eq!(session.status(OPEN, &[&string("file")]), "Bad message");
    let handles = Vec::from_iter((0..512).map(|_| session.open("pipe", 1)));
    assert_eq!(session.status(OPEN, &[&string("new"), &0x0a_u32.to_be_bytes(), &NO_ATTRIBUTES]), "Too many open files");
    assert!(!folder.path("new").exists());
    assert_eq!(session.status(CLOSE, &[&handles[9]]), "Success");
    assert_eq!(session.open("new", 0x0a), handles[9]);
}

#[test]
fn the_server_ends_with_its_input_and_at_what_is_no_packet() {
    let folder = Folder::new();
    for (input, code) in [(&b""[..], 0), (b"GET / HTTP/1.0\r\n", 1), (b"\0\0\0\x09\x01", 1), (b"\0\0\0\x01\x01", 1)] {
        let mut server = folder.server().spawn().unwrap();
        server.stdin.take().unwrap().write_all(input).unwrap();
        let output = server.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stdout), (Some(code), Vec::new()));
    }
}

#[test]
fn any_request_gets_one_reply() {
    let folder = Folder::new();
    let session = std::cell::RefCell::new(Session::new(&folder));
    // No field has a slash or a dot, so no request leaves the folder. Numbers are small, and so are files.
    let field = prop_oneof![
        "[ab]{0,2}".prop_map(string),
        (0..4_u32).prop_map(|handle| string(handle.to_be_bytes())),
        (0..16_u32).prop_map(|number| number.to_be_bytes().to_vec()),
        Just(vec![0xff; 4]),
        Just(vec![0]),
    ];
    let requests = (prop_oneof![3..22_u8, Just(EXTENDED)], prop::collection::vec(field, 0..6));
    let config = Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let check = |(kind, fields): (u8, Vec<Vec<u8>>)| {
        let (reply, _) = session.borrow_mut().ask(kind, &[&fields.concat()]);
        prop_assert!((STATUS..=105).contains(&reply));
        Ok(())
    };
    TestRunner::new(config).run(&requests, check).unwrap();
}
