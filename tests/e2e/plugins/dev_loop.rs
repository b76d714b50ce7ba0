//! `berth plugin build` with no change, and `berth plugin dev`. The toolchain is a shell script that copies a component.

use std::fs;

use rustix::process::{Pid, Signal, test_kill_process};

use super::component;
use crate::support::{Node, Process, Ran, assert_has, eventually};

const PROJECT: &str = "language = \"none\"\nkind = \"resource\"\n
[build]\ncommand = \". ./make.sh\"\noutput = \"build/module.wasm\"\n";
/// Notes the source that it read, waits while the test holds it, and fails if the source says so.
const MAKE: &str = "text=$(cat source.txt)
echo $$ > build/pid
echo \"$text$FLAVOUR\" >> build/runs
while test -e \"$HOLD\"; do sleep 0.02; done
test \"$text\" != broken && cp built.wasm build/module.wasm";
const CASE: &str = "call = \"resolve\"\ninput.files = [{ path = \"a\" }]\nexpect.files = [{ path = \"a\" }]";

struct Author(Node);

impl Author {
    fn new() -> Self {
        let author = Self(Node::offline());
        fs::create_dir_all(author.0.path("plugin/cases")).unwrap();
        fs::copy(component("listed"), author.0.path("plugin/built.wasm")).unwrap();
        author.save("plugin.toml", PROJECT);
        author.save("make.sh", MAKE);
        author.save("source.txt", "one");
        author
    }

    /// Saves as many editors do: it writes another file, and renames that. So no build sees half of it.
    fn save(&self, file: &str, text: &str) {
        let draft = format!("plugin/{file}~");
        self.0.write(&draft, text);
        fs::rename(self.0.path(&draft), self.0.path(&format!("plugin/{file}"))).unwrap();
    }

    fn plugin(&self, args: &[&str]) -> std::process::Command {
        let mut command = self.0.command(&[&["plugin"], args].concat());
        command.current_dir(self.0.path("plugin")).env("HOLD", self.0.path("hold"));
        command
    }

    /// What each run of the toolchain has read.
    fn runs(&self) -> String {
        fs::read_to_string(self.0.path("plugin/build/runs")).unwrap_or_default().trim().replace('\n', " ")
    }

    fn build(&self) -> String {
        Ran::of(&mut self.plugin(&["build"])).exits(0);
        self.runs()
    }

    /// Saves the source, and waits until a build that has read it is held up.
    fn hold_build_of<T>(&self, text: &str, start: impl FnOnce() -> T) -> T {
        self.0.write("hold", "");
        self.save("source.txt", text);
        let started = start();
        eventually("the build", || self.runs().ends_with(text).then_some(()));
        started
    }

    fn release(&self) {
        fs::remove_file(self.0.path("hold")).unwrap();
    }
}

#[test]
fn nothing_is_built_again_without_a_change() {
    let author = Author::new();
    assert_eq!(author.build(), "one");
    author.save("source.txt", "one");
    author.save("cases/a.toml", CASE);
    Ran::of(&mut author.plugin(&["build"])).exits(0).prints("with no change");
    assert_eq!(author.runs(), "one");
    assert!(!Ran::of(&mut author.plugin(&["test", "cases"])).exits(0).stderr.contains("newer"));

    author.save("source.txt", "two");
    Ran::of(&mut author.plugin(&["test", "cases"])).says("source.txt is newer than plugin.wasm");
    assert_eq!(author.build(), "one two");
    author.save("plugin.wasm", "damaged");
    assert_eq!(author.build(), "one two two");
    Ran::of(&mut author.plugin(&["build", "--force"])).exits(0);
    Ran::of(author.plugin(&["build"]).env("FLAVOUR", "-sour")).exits(0);
    assert_eq!(author.runs(), "one two two two two-sour");
}

#[test]
fn a_new_version_of_a_tool_is_a_change() {
    let author = Author::new();
    fs::create_dir(author.0.path("bin")).unwrap();
    let path = format!("{}:{}", author.0.path("bin").display(), std::env::var("PATH").unwrap());
    let build = || Ran::of(author.plugin(&["build"]).env("PATH", &path)).exits(0);
    author.0.write("bin/compiler", "1.0");
    build();
    build();
    author.0.write("bin/compiler", "1.10");
    build();
    assert_eq!(author.runs(), "one one");
}

#[test]
fn a_save_during_a_build_is_a_change_after_it() {
    let author = Author::new();
    let build = author.hold_build_of("one", || Process::spawn(&mut author.plugin(&["build"])));
    author.save("source.txt", "two");
    author.release();
    build.finish().exits(0);
    assert_eq!(author.build(), "one two");
}

#[test]
fn dev_follows_every_save_and_ends_its_build_with_itself() {
    let author = Author::new();
    let mut dev = Process::spawn(&mut author.plugin(&["dev"]));
    let mut next_verdict = || dev.wait_to_hear("waiting for a change");
    assert_has(&next_verdict(), "passed");

    author.save("source.txt", "broken");
    assert_has(&next_verdict(), "the build failed");

    author.hold_build_of("two", || ());
    // Other editors write in place.
    author.0.write("plugin/source.txt", "three");
    author.release();
    assert_has(&next_verdict(), "passed");
    assert_eq!(author.runs(), "one broken two three");

    author.save("cases/a.toml", "call = \"check\"\nexpect.name = \"another\"");
    assert_has(&next_verdict(), "the tests failed");
    assert_eq!(author.runs(), "one broken two three");

    author.hold_build_of("four", || ());
    let shell = fs::read_to_string(author.0.path("plugin/build/pid")).unwrap();
    dev.signal(Signal::INT);
    dev.finish().exits(0).prints("FAIL  cases/a.toml");
    let is_zombie = || fs::read_to_string(format!("/proc/{}/stat", shell.trim())).is_ok_and(|it| it.contains(") Z "));
    let pid = Pid::from_raw(shell.trim().parse().unwrap()).unwrap();
    eventually("the build's end", || (test_kill_process(pid).is_err() || is_zombie()).then_some(()));
}

#[test]
fn a_signature_outlasts_a_build_with_no_change() {
    let author = Author::new();
    author.build();
    author.0.keygen("key");
    Ran::of(&mut author.plugin(&["sign", "--key", "../key"])).exits(0);
    let signed = fs::read(author.0.path("plugin/plugin.wasm")).unwrap();
    assert_eq!(author.build(), "one");
    Ran::of(&mut author.plugin(&["build", "--force"])).exits(0);
    assert!(fs::read(author.0.path("plugin/plugin.wasm")).unwrap() == signed);
}

#[test]
fn a_line_that_fails_fails_the_build_and_a_scripts_path_starts_at_the_plugin() {
    let author = Author::new();
    fs::create_dir_all(author.0.path("my shared")).unwrap();
    fs::create_dir_all(author.0.path("plugin/scripts")).unwrap();
    author.save("scripts/make.sh", &format!("{}\necho done", MAKE.replace("source.txt", "'../my shared/a.txt'")));
    author.save("make.sh", ". scripts/make.sh");
    author.0.write("my shared/a.txt", "one");
    assert_eq!(author.build(), "one");
    author.0.write("my shared/a.txt", "two");
    assert_eq!(author.build(), "one two");
    fs::remove_file(author.0.path("plugin/built.wasm")).unwrap();
    Ran::of(&mut author.plugin(&["build"])).exits(1).says("the build command failed");
}
