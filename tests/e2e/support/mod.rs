//! A node in a temporary folder, and ways to say what a job is.

mod compiled;
mod dice;
pub mod engine;
mod leaks;
mod memory_cap;
pub mod minio;
mod post_mortem;
pub mod registry;
pub mod relay;
pub mod server;
pub mod tls;
mod witness;

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub use self::dice::{Dice, rounds};
pub use self::leaks::{files_holding, processes_holding};
pub use self::memory_cap::MemoryCap;
pub use self::witness::Witness;

pub const IMAGE: &str = "local/busybox:1";
const PATIENCE: Duration = Duration::from_secs(90);
/// A look often starts a program, so looks that go on for long come less often.
const POLL_INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(25)..=Duration::from_millis(250);

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// The folder of the clients and servers that come from PyPI and npm.
pub fn tools() -> PathBuf {
    std::env::var_os("BERTH_TEST_TOOLS").expect("run this test with `cargo xtask test`").into()
}

pub fn free_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

pub fn job(ops: impl IntoIterator<Item = Value>) -> Value {
    json!({"version": "0.1", "type": "container", "ops": Vec::from_iter(ops)})
}

/// An op that runs a shell script, with `extra` merged into it.
pub fn shell(id: &str, script: &str, extra: Value) -> Value {
    let mut op = json!({"type": "container/run", "id": id, "args": {"image": IMAGE, "cmd": script}});
    for (key, value) in extra.as_object().unwrap() {
        match (key.as_str(), value) {
            ("args", Value::Object(args)) => op["args"].as_object_mut().unwrap().extend(args.clone()),
            _ => op[key] = value.clone(),
        }
    }
    op
}

pub fn script(text: &str) -> Value {
    job([shell("main", text, json!({}))])
}

/// The text of one op's log in a flow state.
pub fn log_of(op: &Value) -> String {
    op["logs"].as_array().unwrap().iter().map(|entry| entry["log"].as_str().unwrap()).collect()
}

pub fn error_of(op: &Value) -> &str {
    op["errors"][0]["message"].as_str().unwrap_or_else(|| panic!("no error in {op:#}"))
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "wanted {wanted:?} in:\n{text}");
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((started.elapsed() / 4).clamp(*POLL_INTERVALS.start(), *POLL_INTERVALS.end()));
    }
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout:\n{:.4000}\nstderr:\n{:.4000}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, wanted: &str) -> Self {
        assert_has(&self.stderr, wanted);
        self
    }

    #[track_caller]
    pub fn prints(self, wanted: &str) -> Self {
        assert_has(&self.stdout, wanted);
        self
    }

    /// The table of `berth jobs` has a row for the job, with `wanted` in it.
    #[track_caller]
    pub fn lists(self, job: &str, wanted: &str) -> Self {
        let has_row = self.stdout.lines().any(|row| row.starts_with(job) && row.contains(wanted));
        assert!(has_row, "wanted {job} with {wanted:?} in:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON:\n{}\n{}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub fn ops(&self) -> Vec<Value> {
        self.json()["opStates"].as_array().unwrap().clone()
    }
}

/// A process that is killed when the test ends, however it ends.
pub struct Process {
    child: Option<Child>,
    heard: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self { child: Some(command.spawn().unwrap()), heard: String::new() }
    }

    /// Stands in for one that has been taken away.
    pub fn none() -> Self {
        Self { child: None, heard: String::new() }
    }

    pub fn child(&mut self) -> &mut Child {
        self.child.as_mut().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
    }

    /// Reads standard error up to the next line that holds `text`, and gives that line.
    #[track_caller]
    pub fn wait_to_hear(&mut self, text: &str) -> String {
        let stderr = self.child.as_mut().unwrap().stderr.as_mut().unwrap();
        let started = Instant::now();
        let mut line = Vec::new();
        loop {
            let waiting = rustix::io::ioctl_fionread(&*stderr).unwrap();
            assert!(started.elapsed() < PATIENCE, "never heard {text:?} in:\n{}", self.heard);
            if waiting == 0 {
                std::thread::sleep(Duration::from_millis(20));
                continue;
            }
            stderr.take(1).read_to_end(&mut line).unwrap();
            if line.ends_with(b"\n") {
                let line = String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned();
                self.heard += &line;
                if line.contains(text) {
                    return line;
                }
            }
        }
    }

    pub fn finish(mut self) -> Ran {
        let ran = Ran::from(self.child.take().unwrap().wait_with_output().unwrap());
        Ran { stderr: format!("{}{}", self.heard, ran.stderr), ..ran }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

/// Runs a command with `input` on its standard input.
pub fn fed(command: &mut Command, input: impl Into<Vec<u8>>) -> Ran {
    let mut process = Process::spawn(command.stdin(Stdio::piped()));
    let mut stdin = process.child().stdin.take().unwrap();
    let input = input.into();
    std::thread::spawn(move || stdin.write_all(&input));
    process.finish()
}

pub struct Node {
    folder: tempfile::TempDir,
    socket: String,
}

impl Node {
    /// A node that has never run, and whose socket does not exist.
    pub fn cold() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { socket: folder.path().join("absent.sock").display().to_string(), folder }
    }

    /// The same with its plugins compiled already, which takes a debug build seconds.
    pub fn offline() -> Self {
        let node = Self::cold();
        compiled::copy_to(&node.home().join("compiled"));
        node
    }

    pub fn new() -> Self {
        Self::offline().on_engine()
    }

    pub fn on_engine(self) -> Self {
        self.on_socket(engine::socket())
    }

    pub fn on_socket(mut self, socket: String) -> Self {
        self.socket = socket;
        self
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub fn configure(&self, toml: impl AsRef<[u8]>) {
        fs::create_dir_all(self.home()).unwrap();
        fs::write(self.home().join("berth.toml"), toml).unwrap();
    }

    pub fn with(self, toml: impl AsRef<[u8]>) -> Self {
        self.configure(toml);
        self
    }

    /// Gives `name`, which commands find since they run in this folder.
    pub fn write<'a>(&self, name: &'a str, content: impl AsRef<[u8]>) -> &'a str {
        fs::write(self.folder.path().join(name), content).unwrap();
        name
    }

    /// Any program, set up so that a `berth` that it starts uses this node.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(self.folder.path());
        command.env("BERTH_HOME", self.home()).env("DOCKER_HOST", format!("unix://{}", self.socket));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_berth"));
        command.args(args);
        command
    }

    pub fn berth(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    pub fn berth_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        let mut process = Process::spawn(self.command(args).stdin(Stdio::piped()));
        process.child().stdin.take().unwrap().write_all(input.as_ref()).ok();
        process.finish()
    }

    /// Where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn validate(&self, job: &Value) -> Ran {
        self.berth(&["validate", self.write("job.json", format!("{job:#}"))])
    }

    /// Starts `berth run --json`.
    pub fn start(&self, job: &Value, args: &[&str]) -> Process {
        let file = tempfile::NamedTempFile::new_in(self.folder.path()).unwrap().keep().unwrap().1;
        fs::write(&file, job.to_string()).unwrap();
        Process::spawn(self.command(&["run", "--json"]).arg(file).args(args))
    }

    pub fn run(&self, job: &Value) -> Ran {
        self.start(job, &[]).finish()
    }

    /// The id of the job that has printed `text`.
    pub fn job_that_printed(&self, text: &str) -> String {
        eventually(text, || {
            let jobs = self.berth(&["jobs", "--json"]).json();
            let mut ids = jobs.as_array()?.iter().map(|job| job["id"].as_str().unwrap().to_owned());
            ids.find(|id| self.berth(&["logs", id]).stdout.contains(text))
        })
    }
}

impl Drop for Node {
    /// Engines slow down as their networks add up.
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", post_mortem::of(self));
        }
        if Path::new(&self.socket).exists() {
            self.command(&["prune"]).output().ok();
        }
    }
}
