//! How long a plugin's author waits, from saving a file to the verdict of its tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Options, median, seconds, verdict};
use crate::shell::{Run, command};
use crate::{plugins, tools};

const MAX_SECONDS: f64 = 3.0;
const MAX_RATIO: f64 = 0.5;
const MAX_UNCHANGED_SECONDS: f64 = 0.5;
const TICKS_PER_SECOND: f64 = 100.0;

struct Language {
    name: &'static str,
    source: &'static str,
    /// A line that changes the component when it is added to the source with a number in place of `NUMBER`.
    edit: &'static str,
    /// Whether its target is a ratio to the baseline, and not a time.
    has_interpreter: bool,
}

const LANGUAGES: [Language; 4] = [
    Language {
        name: "rust",
        source: "src/lib.rs",
        edit: "#[unsafe(no_mangle)] extern \"C\" fn saved() -> u32 { NUMBER }",
        has_interpreter: false,
    },
    Language {
        name: "c",
        source: "plugin.c",
        edit: "__attribute__((used)) int saved(void) { return NUMBER; }",
        has_interpreter: false,
    },
    Language { name: "python", source: "plugin.py", edit: "SAVED = NUMBER", has_interpreter: true },
    Language { name: "js", source: "plugin.js", edit: "globalThis.saved = NUMBER;", has_interpreter: true },
];

/// A new resource plugin, with the binary and the node that build it.
struct Author<'a> {
    berth: &'a Path,
    path: &'a str,
    language: &'a Language,
    scratch: tempfile::TempDir,
    template: String,
}

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
}

/// The CPU time of all the children that this process has waited for, and of theirs.
fn cpu_seconds_of_children() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = status.rsplit_once(") ").context("/proc/self/stat has no name")?;
    let ticks = fields.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / TICKS_PER_SECOND)
}

fn median_cost(costs: &[Cost]) -> Cost {
    let of = |part: fn(&Cost) -> f64| median(costs.iter().map(part).collect());
    Cost { seconds: of(|cost| cost.seconds), cpu_seconds: of(|cost| cost.cpu_seconds) }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.2} s ({:.2} of CPU)", self.seconds, self.cpu_seconds)
    }
}

impl<'a> Author<'a> {
    fn start(berth: &'a Path, path: &'a str, language: &'a Language) -> Result<Self> {
        // Outside the repository, whose workspace would claim a crate.
        let scratch = tempfile::tempdir()?;
        let new = ["plugin", "new", "timed", "--kind", "resource", "--lang", language.name];
        command(berth, &new).current_dir(&scratch).read()?;
        let template = fs::read_to_string(scratch.path().join("timed").join(language.source))?;
        let author = Self { berth, path, language, scratch, template };
        author.plugin("build").read()?;
        Ok(author)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join("timed").join(name)
    }

    fn plugin(&self, verb: &str) -> Command {
        let mut plugin = command(self.berth, &["plugin", verb]);
        plugin.current_dir(self.file("")).env("PATH", self.path).env("BERTH_HOME", self.scratch.path().join("home"));
        plugin.env("CARGO_TARGET_DIR", self.file("target"));
        plugin
    }

    fn build_and_test(&self) -> Result<Cost> {
        let before = cpu_seconds_of_children()?;
        let seconds = seconds([vec![self.plugin("build")], vec![self.plugin("test")]])?;
        Ok(Cost { seconds, cpu_seconds: cpu_seconds_of_children()? - before })
    }

    fn save(&self, round: usize) -> Result<Cost> {
        let before = fs::read(self.file("plugin.wasm"))?;
        let line = self.language.edit.replace("NUMBER", &round.to_string());
        fs::write(self.file(self.language.source), format!("{}\n{line}\n", self.template))?;
        let cost = self.build_and_test()?;
        ensure!(fs::read(self.file("plugin.wasm"))? != before, "the edit did not reach the component");
        Ok(cost)
    }
}

/// Needs no engine, and cargo cannot run beside a private one.
pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let baseline = options.baseline.as_deref().map(Path::canonicalize).transpose()?;
    for language in &LANGUAGES {
        let name = format!("from a save to a verdict in {}", language.name);
        if !options.wants("authoring", &name) {
            continue;
        }
        let path = format!("{}:{}", plugins::compiler()?.display(), tools::install()?);
        let author = Author::start(berth, &path, language)?;
        let baseline = baseline.as_deref().filter(|_| language.has_interpreter);
        let peer = baseline.map(|baseline| Author::start(baseline, &path, language)).transpose()?;
        let mut saves = Vec::new();
        let mut peer_saves = Vec::new();
        let mut repeats = Vec::new();
        for round in 0..options.rounds {
            peer_saves.extend(peer.as_ref().map(|peer| peer.save(round)).transpose()?);
            saves.push(author.save(round)?);
            repeats.push(author.build_and_test()?);
        }
        let save = median_cost(&saves);
        if peer.is_some() {
            let peer = median_cost(&peer_saves);
            let ratio = save.seconds / peer.seconds;
            let ratios = format!("{ratio:.2}× ({:.2}× of CPU)", save.cpu_seconds / peer.cpu_seconds);
            println!("| {name} | {peer} | {save} | {ratios} | {MAX_RATIO}×, {} |", verdict(ratio < MAX_RATIO));
        } else if language.has_interpreter {
            println!("| {name} | | {save} | | a ratio, which needs --baseline |");
        } else {
            println!("| {name} | | {save} | | {MAX_SECONDS} s, {} |", verdict(save.seconds < MAX_SECONDS));
        }
        let repeat = median_cost(&repeats);
        let verdict = verdict(repeat.seconds < MAX_UNCHANGED_SECONDS);
        println!("| the same with no change | | {repeat} | | {MAX_UNCHANGED_SECONDS} s, {verdict} |");
    }
    Ok(())
}
