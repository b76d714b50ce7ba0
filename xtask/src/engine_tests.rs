//! Builds the tests of the binary, installs what they need, and runs them beside a private engine.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Result, anyhow, ensure};

use crate::engine::{self, Kind};
use crate::packages::{self, Need};
use crate::shell::{Run, build, command, leave_out, say};
use crate::stages::{Stages, side_by_side};
use crate::{image, tools};

const NEEDS: [Need; 14] = [
    ("chromium", "chromium"),
    ("faketime", "faketime"),
    ("nats-server", "nats-server"),
    ("xz", "xz-utils"),
    ("ssh", "openssh-client"),
    ("nc.openbsd", "netcat-openbsd"),
    ("docker", "docker-cli"),
    ("docker-registry", "docker-registry"),
    ("curl", "curl"),
    ("htpasswd", "apache2-utils"),
    ("nginx", "nginx-light"),
    ("openssl", "openssl"),
    ("script", "bsdutils"),
    ("websocketd", "websocketd"),
];

/// These fetch packages, so they cannot run beside a private engine.
pub const TOOLCHAINS: &str = "toolchains::";
/// These stop the engine or need all of it, so no other test can run beside them.
pub const ALONE: &str = "::alone_";
/// Tests that need files from elsewhere: a part of their names, the variable that names the folder, and what it holds.
const WITH_FILES: [(&str, &str, &str); 2] = [
    ("published::", "BERTH_NOSANA_CORPUS", "Nosana's published jobs"),
    ("::specified_", "BERTH_PROVIDER_SPECS", "RunPod's and Vast's API documents"),
];

/// How much of a panic is repeated at the end.
const CHARACTERS_OF_A_PANIC: usize = 1800;
/// How a failed test begins the line with the state of its node's jobs.
const POST_MORTEM: &str = "post-mortem:";

/// The tests spend half of their time waiting.
pub fn test_threads() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("--test-threads={}", cores.max(4))
}

pub struct EngineTests {
    pub binary: PathBuf,
    /// The folder of the clients and servers that come from PyPI and npm.
    clients: PathBuf,
    /// Parts of the names of tests that cannot run here.
    left_out: Vec<&'static str>,
}

impl EngineTests {
    pub fn prepare(stages: &Stages, engines: &[Kind]) -> Result<Self> {
        let mut left_out = vec![TOOLCHAINS];
        for (name, variable, files) in WITH_FILES {
            match std::env::var_os(variable) {
                Some(folder) if !folder.is_empty() => continue,
                Some(_) => say(format!("leaving out the tests of {files}, as the empty {variable} asks")),
                None => leave_out(format!("the tests of {files}, since {variable} names no folder of those"))?,
            }
            left_out.push(name);
        }
        let install = || {
            packages::install_missing(&Vec::from_iter(engines.iter().flat_map(|kind| kind.needs()).chain(NEEDS)))?;
            image::static_busybox()?;
            engines.iter().try_for_each(|kind| kind.install_newer().map(drop))?;
            if !packages::install_servers()? {
                leave_out("the tests of MinIO, s5cmd and Ollama, since those are missing, and so is micromamba")?;
                left_out.extend(["served::", "::served_"]);
            }
            if !tools::install_market_rig()? {
                leave_out("the tests of markets, since kubo is missing, and so is micromamba")?;
                left_out.extend(["market::", "work::doors"]);
            }
            tools::install_clients()
        };
        let (binary, clients) = side_by_side(
            || stages.run("build the tests", || build(&["test", "--workspace", "--no-run"], "e2e")),
            || stages.run("install engines, servers and clients", install),
        )?;
        Ok(Self { binary, clients, left_out })
    }

    /// The names of the tests that have one of `filter` in them, if any is given, and none of `skipped`.
    pub fn list(&self, filter: &[&str], skipped: &[&str]) -> Result<Vec<String>> {
        let skips = self.left_out.iter().chain(skipped).flat_map(|name| ["--skip", name]);
        let listed =
            command(&self.binary, &["--ignored", "--list", "--format=terse"]).args(filter).args(skips).read()?;
        Ok(listed.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
    }

    /// Runs the tests of these names. `variables` are `NAME=value` settings for them.
    pub fn run(&self, kind: Kind, names: &[String], variables: &[String]) -> Result<()> {
        ensure!(!names.is_empty(), "no test was chosen");
        let is_alone = names.iter().any(|name| name.contains(ALONE));
        let threads = if is_alone { "--test-threads=1".into() } else { test_threads() };
        // Python's servers start many times, and without their byte code each start takes seconds.
        let mut words: Vec<OsString> = vec!["env".into(), "--unset=PYTHONDONTWRITEBYTECODE".into()];
        words.push(format!("BERTH_TEST_TOOLS={}", self.clients.display()).into());
        words.extend(variables.iter().map(OsString::from));
        words.extend([self.binary.clone().into(), "--ignored".into(), "--exact".into(), threads.into()]);
        words.extend(names.iter().map(OsString::from));
        let mut panics = String::new();
        let outcome = engine::run_beside_with(kind, &words, |tests| run_and_note_panics(tests, &mut panics));
        // Other stages go on printing, and a log is often read from its end.
        outcome.map_err(|error| anyhow!("{error:#}{panics}"))
    }
}

/// Runs tests and passes their output on. It adds the start of each panic to `panics`, on one line, since a panic
/// often shows a job's state with a line for each field.
fn run_and_note_panics(tests: &mut Command, panics: &mut String) -> io::Result<ExitStatus> {
    let mut child = tests.stdout(Stdio::piped()).spawn()?;
    let mut room = 0;
    for line in child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(b'\n')) {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        if line.contains(" panicked at ") || line.starts_with(POST_MORTEM) {
            room = CHARACTERS_OF_A_PANIC;
            *panics += "\n ";
        } else if line.starts_with("stack backtrace") || line.starts_with("note: run with") || line == "failures:" {
            room = 0;
        }
        if room > 0 {
            let words = format!(" {:.room$}", line.trim());
            room = room.saturating_sub(words.chars().count());
            *panics += &words;
        }
    }
    child.wait()
}
