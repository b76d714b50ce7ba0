//! Runs other programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const MAX_WORDS_SHOWN: usize = 16;

pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn target_folder() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

pub fn say(message: impl AsRef<str>) {
    eprintln!("xtask: {}", message.as_ref());
}

/// Says that a check cannot be made here. In CI that is an error.
pub fn leave_out(what: impl AsRef<str>) -> Result<()> {
    let what = what.as_ref();
    ensure!(std::env::var_os("CI").is_none_or(|value| value.is_empty()), "CI is set, and this would leave out {what}");
    say(format!("leaving out {what}"));
    Ok(())
}

/// An ordinary user's `PATH` lacks the folders of daemons.
pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin:{}", std::env::var("PATH").unwrap_or_default(), servers_folder().join("bin").display())
}

/// Where the servers that Debian lacks are installed.
pub fn servers_folder() -> PathBuf {
    tools_folder().join("servers")
}

pub fn tools_folder() -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".cache/berth-dev")
}

pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&search_path()).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub fn command(program: impl AsRef<OsStr>, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args).current_dir(root());
    command
}

pub fn cargo(args: &[&str]) -> Command {
    let mut cargo = command("cargo", args);
    // `cargo run` describes xtask in these, and some build scripts would run again whenever they change.
    let describes_xtask = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(describes_xtask) {
        cargo.env_remove(name);
    }
    cargo
}

/// `words` are `NAME=value` settings and then a command, as `env` takes them.
pub fn as_root(words: &[&str]) -> Command {
    let mut command =
        if rustix::process::geteuid().is_root() { command("env", &[]) } else { command("sudo", &["env"]) };
    command.arg(format!("PATH={}", search_path())).args(words);
    command
}

pub trait Run {
    fn run(&mut self) -> Result<()>;
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start {}", self.get_program().display()))?;
        ensure!(status.success(), "`{}` failed ({status})", words(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot start {}", self.get_program().display()))?;
        ensure!(output.status.success(), "`{}` failed: {}", words(self), String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}

fn words(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args()).map(OsStr::to_string_lossy);
    // The rest may be the names of hundreds of tests.
    words.filter(|word| !word.starts_with("PATH=")).take(MAX_WORDS_SHOWN).collect::<Vec<_>>().join(" ")
}

/// Builds with `args`, and gives the executable of the target called `name`.
pub fn build(args: &[&str], name: &str) -> Result<PathBuf> {
    let mut cargo = cargo(args);
    let messages =
        cargo.args(["--locked", "--message-format=json-render-diagnostics"]).stderr(Stdio::inherit()).read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut named = messages.filter(|message| message.pointer("/target/name").is_some_and(|found| found == name));
    let executable = named.find_map(|message| message.get("executable")?.as_str().map(PathBuf::from));
    executable.with_context(|| format!("cargo built no executable called {name}"))
}

pub fn release_binary(given: Option<&Path>) -> Result<PathBuf> {
    match given {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {}", path.display())),
        None => build(&["build", "--release", "--package", "berth"], "berth"),
    }
}
