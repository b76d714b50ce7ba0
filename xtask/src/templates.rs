//! Takes templates from an empty folder to their real work: new, build, test, lint, add and use.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::authoring::Workshop;
use crate::engine::Kind;
use crate::engine_tests::{EngineTests, TOOLCHAINS};
use crate::shell::{Run, command, say, target_folder};
use crate::stages::Stages;

pub const KINDS: [&str; 7] = ["operation", "resource", "health", "provider", "publisher", "notifier", "admission"];
const LANGUAGES: [&str; 5] = ["rust", "python", "js", "ts", "c"];
/// The tests that use the built templates beside an engine, one for each kind.
const USED: &str = "toolchains::used::";
/// The tests of toolchains that are left to the soak.
const SLOW: &str = "toolchains::slow::";

/// What CI checks. The tutorials take one kind each in Rust, Python and JavaScript, and a build in C takes a second.
pub fn check_some(stages: &Stages, workshop: &Workshop, tests: &EngineTests) -> Result<()> {
    let args = ["--ignored", TOOLCHAINS, "--skip", USED, "--skip", SLOW, "--test-threads=2"];
    stages.run("the plugin toolchains", || workshop.command(&tests.binary, &args).run())?;
    let mut templates = Vec::from(KINDS.map(|kind| ("c", kind)));
    templates.push(("ts", "operation"));
    check(stages, workshop, tests, Kind::Docker, &templates)
}

/// Every kind in every language, the slow tests, and the page that brings Zig.
pub fn check_all(stages: &Stages, tests: &EngineTests, engine: Kind) -> Result<()> {
    let workshop = Workshop::open()?;
    let templates = Vec::from_iter(LANGUAGES.into_iter().flat_map(|language| KINDS.map(|kind| (language, kind))));
    check(stages, &workshop, tests, engine, &templates)?;
    let args = ["--ignored", SLOW, "--test-threads=2"];
    stages.run("the slow tests of toolchains", || workshop.command(&tests.binary, &args).run())?;
    stages.run("the page on other languages", || workshop.follow("languages"))
}

fn check(
    stages: &Stages,
    workshop: &Workshop,
    tests: &EngineTests,
    engine: Kind,
    templates: &[(&str, &str)],
) -> Result<()> {
    let built = target_folder().join("tmp/templates");
    fs::remove_dir_all(&built).ok();
    stages.run(&format!("build {} templates", templates.len()), || {
        templates.iter().try_for_each(|(language, kind)| {
            let folder = built.join(kind).join(language);
            build(workshop, &folder, language, kind).with_context(|| format!("the {kind} in {language} failed"))
        })
    })?;
    let listed = command(&tests.binary, &["--ignored", "--list", "--format=terse", USED]).read()?;
    let names = Vec::from_iter(listed.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from));
    let variables = [format!("BERTH_TEST_TEMPLATES={}", built.display())];
    stages.run("use the templates", || tests.run(engine, &names, &variables))?;
    // A Python or JavaScript plugin and its compiled form take some 100 MB.
    Ok(fs::remove_dir_all(&built)?)
}

fn build(workshop: &Workshop, folder: &Path, language: &str, kind: &str) -> Result<()> {
    say(format!("building the {kind} in {language}"));
    fs::create_dir_all(folder)?;
    let plugin = folder.join("my-plugin");
    let run_in = |place: &Path, program: &str, args: &[&str]| {
        workshop.command(program, args).env("BERTH_HOME", folder.join("home")).current_dir(place).run()
    };
    let run = |program: &str, args: &[&str]| run_in(&plugin, program, args);
    run_in(folder, "berth", &["plugin", "new", "my-plugin", "--kind", kind, "--lang", language])?;
    if language == "c" {
        fs::write(
            plugin.join("plugin.toml"),
            format!("language = \"c\"\nkind = \"{kind}\"\ncflags = [\"-Werror\"]\n"),
        )?;
    }
    run("berth", &["plugin", "build"])?;
    run("berth", &["plugin", "test"])?;
    match language {
        "python" => run("mypy", &["plugin.py"]),
        "js" | "ts" => run("npm", &["run", "--silent", "check"]),
        "c" => run("sh", &["-c", &analyze_c(kind)]),
        _ => Ok(()),
    }
}

/// The command for clang's static analyzer. It is not told of leaks, since a plugin frees nothing.
fn analyze_c(kind: &str) -> String {
    // The SDK is analyzed once, with the kind that uses the most of it.
    let sdk = if kind == "provider" { "sdk/c/*.c" } else { "" };
    format!(
        "clang --target=wasm32-wasi --analyze --analyzer-output text -Xanalyzer -analyzer-werror \
         -Xanalyzer -analyzer-disable-checker=unix.Malloc -Isdk/c -Ibuild/sdk -DBERTH_{} plugin.c {sdk}",
        kind.to_uppercase()
    )
}
