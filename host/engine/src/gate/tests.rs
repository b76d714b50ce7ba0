//! Runs the gate's program outside any container.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{PROGRAM, protocol};
use crate::StartFailure;

/// Writes an executable through another process. A file that this one had open could be open in another test's child,
/// and so be busy.
pub(crate) fn write_program(path: &Path, content: &[u8]) {
    let mut writer = Command::new("tee").arg(path).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    writer.stdin.take().unwrap().write_all(content).unwrap();
    assert!(writer.wait().unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("OUT_DIR")).unwrap();
        write_program(&folder.path().join("gate"), PROGRAM);
        Self(folder)
    }

    fn gate(&self, words: &[&str]) -> Command {
        let mut gate = Command::new(self.0.path().join("gate"));
        gate.args([protocol::WAIT, protocol::INIT, protocol::END_OF_OPTIONS]).args(words).current_dir(self.0.path());
        gate.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        gate
    }
}

fn open(gate: &mut Command) -> Child {
    let mut child = gate.spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(b"\n\n").unwrap();
    child.stdin.take();
    child
}

/// Opens the gate, and returns its exit code and all that it printed.
fn outcome(gate: &mut Command) -> (i32, String) {
    let output = open(gate).wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_gate_that_is_not_opened_runs_nothing() {
    let output = Folder::new().gate(&["echo", "ran"]).stdin(Stdio::null()).output().unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert_eq!(output.stdout, b"");
}

#[test]
fn an_open_gate_does_not_wait() {
    let folder = Folder::new();
    let output =
        Command::new(folder.0.path().join("gate")).args([protocol::END_OF_OPTIONS, "echo", "ran"]).output().unwrap();
    assert_eq!(output.stdout, b"ran\n");
}

#[test]
fn the_command_gets_its_words_and_variables_as_they_are_and_no_input() {
    let folder = Folder::new();
    assert_eq!(outcome(&mut folder.gate(&["printf", "[%s]", "$HOME", "a b", ""])), (0, "[$HOME][a b][]".into()));
    let variables = [("PWD", "/elsewhere"), ("node.name", "kept")];
    assert_eq!(outcome(folder.gate(&["env"]).env_clear().envs(variables)).1, "PWD=/elsewhere\nnode.name=kept\n");
    assert_eq!(outcome(&mut folder.gate(&["cat"])), (0, String::new()));
    let blocked = outcome(&mut folder.gate(&["grep", "SigBlk", "/proc/self/status"])).1;
    assert_eq!(blocked, "SigBlk:\t0000000000000000\n");
}

#[test]
fn the_gate_ends_as_its_command_does() {
    let folder = Folder::new();
    let code_of = |script| outcome(&mut folder.gate(&["sh", "-c", script])).0;
    assert_eq!(["exit 7", "exit 255", "kill -9 $$"].map(code_of), [7, 255, 137]);
}

#[test]
fn a_signal_is_passed_on() {
    let folder = Folder::new();
    let mut gate = open(&mut folder.gate(&["sh", "-c", "trap 'exit 3' TERM; echo ready; while :; do sleep 0.1; done"]));
    BufReader::new(gate.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&gate), Signal::TERM).unwrap();
    assert_eq!(gate.wait().unwrap().code(), Some(3));
}

#[test]
fn a_program_is_found_as_a_shell_finds_it() {
    let folder = Folder::new();
    let path = |name| folder.0.path().join(name);
    for name in ["first", "second"] {
        fs::create_dir(path(name)).unwrap();
    }
    fs::write(path("first/tool"), "").unwrap();
    write_program(&path("second/tool"), b"echo $0 $1");
    write_program(&path("here"), b"#!/bin/sh\necho $0");
    let search = format!("/missing:/{}:first:second:", "long".repeat(2000));
    let printed = |words: &[&str]| outcome(folder.gate(words).env("PATH", &search)).1;
    assert_eq!(printed(&["tool", "word"]), "second/tool word\n");
    assert_eq!(printed(&["here"]), "here\n");
    assert_eq!(printed(&["./here"]), "./here\n");
}

#[test]
fn a_program_that_cannot_run_is_named_with_the_cause() {
    let folder = Folder::new();
    fs::write(folder.0.path().join("text"), "").unwrap();
    write_program(&folder.0.path().join("script"), b"#!/no/such/shell\n");
    for (program, failure) in [
        ("no-such-program", StartFailure::NoSuchProgram),
        ("./text", StartFailure::NotExecutable),
        ("./script", StartFailure::NotLoadable),
    ] {
        let (code, message) = outcome(&mut folder.gate(&[program]));
        assert!(message.contains(program), "{message}");
        assert_eq!(StartFailure::of_output(&message), Some(failure));
        assert_eq!(Some(code), failure.exit_code());
    }
}
