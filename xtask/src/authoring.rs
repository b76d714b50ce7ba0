//! Does what a plugin's author does: builds the examples, and follows the tutorials to the letter.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::engine::{self, Kind};
use crate::shell::{Run, build, cargo, command, root, say, target_folder, tools_folder};
use crate::{image, plugins, templates, tools};

const EXAMPLES: [&str; 6] = ["container-map", "file-browser", "json-status", "pinned-images", "sweep", "webdav"];
const TUTORIALS: [&str; 4] = ["rust", "python", "javascript", "c"];
/// The pinned compilers are installed already, and Rust's may not be rustup's.
const LEFT_OUT: [&str; 2] = ["rustup target add", "sudo apt install"];

/// The tools of all languages, and `berth`.
pub struct Workshop {
    path: String,
}

impl Workshop {
    pub fn open() -> Result<Self> {
        // Building the tests builds `berth` too, and a build of it alone would compile many crates again.
        let tests = build(&["test", "--workspace", "--no-run"], "e2e")?;
        let binaries = tests.ancestors().nth(2).context("the tests have no folder")?;
        let compiler = plugins::compiler()?;
        Ok(Self { path: format!("{}:{}:{}", binaries.display(), compiler.display(), tools::install()?) })
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = command(program, args);
        command.env("PATH", &self.path).env("CARGO_TARGET_DIR", target_folder().join("tmp/toolchains"));
        command.env("BERTH_HOME", target_folder().join("tmp/examples"));
        command
    }

    /// Builds and tests the examples, with today's WIT and SDK.
    pub fn build_examples(&self) -> Result<()> {
        // One comes twice, since it must get its own module again after others have used the same target folder.
        for folder in EXAMPLES.iter().chain(&["container-map"]).map(|name| root().join("examples/plugins").join(name)) {
            let berth = |args| self.command("berth", args).current_dir(&folder).run();
            if !has_todays_sdk(&folder)? {
                for supplied in ["wit", "sdk"] {
                    fs::remove_dir_all(folder.join(supplied)).ok();
                }
            }
            berth(&["plugin", "build"])?;
            berth(&["plugin", "test"])?;
        }
        Ok(())
    }

    /// Checks the parts of the JavaScript SDK that a build adds, since no plugin imports them.
    fn check_bundler_types(&self, contract_types: &Path) -> Result<()> {
        let packages = tools_folder().join("js/node_modules");
        let options = json!({
            "checkJs": true,
            "strict": true,
            "noEmit": true,
            "skipLibCheck": true,
            "target": "esnext",
            "module": "preserve",
            "typeRoots": [packages.join("@types")],
            "types": ["node"],
            "paths": {"rolldown": [packages.join("rolldown/dist/index.d.mts")]},
        });
        let files = ["bundler.js", "boundary.js", "exports.js"].map(|name| root().join("sdk/js").join(name));
        let config = target_folder().join("tmp/bundler.jsconfig.json");
        fs::write(
            &config,
            json!({"compilerOptions": options, "files": files, "include": [contract_types]}).to_string(),
        )?;
        self.command("tsc", &["-p"]).arg(config).run()
    }

    /// The examples must be built, since they hold the contract's types.
    pub fn lint(&self) -> Result<()> {
        let example = |name: &str| root().join("examples/plugins").join(name);
        self.command("ruff", &["check", "--no-cache"]).run()?;
        self.command("ruff", &["format", "--check", "--no-cache"]).run()?;
        self.command("oxlint", &["--deny-warnings"]).run()?;
        for name in ["file-browser", "webdav"] {
            self.command("mypy", &["--cache-dir=build/mypy", "plugin.py"]).current_dir(example(name)).run()?;
        }
        let mut mypy = self.command("mypy", &["--strict", "--cache-dir=target/tmp/mypy", "--ignore-missing-imports"]);
        mypy.args(["tests/clouds", "tests/gpus", "tests/schemas"]).run()?;
        let mut mypy = self.command("mypy", &["--strict", "--cache-dir=target/tmp/mypy", "--ignore-missing-imports"]);
        // With the rig's own Python, the types of its libraries are checked too.
        let python = Some(tools_folder().join("market/bin/python")).filter(|python| python.exists());
        mypy.args(python.map(|python| format!("--python-executable={}", python.display())))
            .arg("tests/market")
            .run()?;
        let python = format!("--python-executable={}", tools::install_trainer()?.join("bin/python").display());
        self.command("mypy", &["--strict", "--cache-dir=target/tmp/mypy", &python, "examples/train"]).run()?;
        let python = format!("--python-executable={}", tools::install_serving()?.display());
        self.command("mypy", &["--strict", "--cache-dir=target/tmp/mypy", &python, "examples/client/ask.py"]).run()?;
        self.command("tsc", &["-p", "tests/browser/jsconfig.json"]).run()?;
        self.command("npm", &["run", "--silent", "check"]).current_dir(example("json-status")).run()?;
        self.check_bundler_types(&example("json-status").join("build/types"))?;
        self.command("sh", &["-c", "clang-format --dry-run --Werror sdk/c/* sdk/templates/c/*/*.c tests/c/*.c"])
            .run()?;
        let templates = templates::KINDS.map(|kind| format!("sdk/templates/rust/{kind}/src/lib.rs"));
        command("rustfmt", &["--check", "--edition=2024"]).args(templates).run()?;
        for folder in EXAMPLES.map(example).into_iter().filter(|folder| folder.join("Cargo.toml").exists()) {
            command("rustfmt", &["--check", "--edition=2024"]).arg(folder.join("src/lib.rs")).run()?;
            let mut clippy = cargo(&["clippy", "--quiet", "--target-dir"]);
            clippy.arg(target_folder().join("tmp/toolchains")).args(["--", "--deny", "warnings"]);
            clippy.current_dir(folder).run()?;
        }
        Ok(())
    }

    pub fn follow_tutorials(&self) -> Result<()> {
        TUTORIALS.into_iter().try_for_each(|language| self.follow(language))
    }

    /// A block of `sh` is run, a block of `text` must be in what that printed, and a block that names a file is saved.
    pub fn follow(&self, page: &str) -> Result<()> {
        let tutorial = root().join(format!("docs/plugin-{page}.md"));
        say(format!("following {}", tutorial.display()));
        let scratch = tempfile::tempdir()?;
        let mut folder = scratch.path().to_owned();
        let mut printed = String::new();
        for block in fs::read_to_string(tutorial)?.split("\n```").skip(1).step_by(2) {
            let (label, body) = block.split_once('\n').context("a block is empty")?;
            match label.split_once(' ') {
                Some((_, file)) => fs::write(folder.join(file), format!("{body}\n"))?,
                None if label == "sh" => (folder, printed) = self.run_block(body, &folder, scratch.path())?,
                None if label == "text" => ensure!(printed.contains(body), "expected:\n{body}\nin:\n{printed}"),
                None => {}
            }
        }
        Ok(())
    }

    /// Gives the folder in which it ended, and what it printed.
    fn run_block(&self, block: &str, folder: &Path, scratch: &Path) -> Result<(PathBuf, String)> {
        let lines: Vec<&str> =
            block.lines().filter(|line| !LEFT_OUT.iter().any(|start| line.starts_with(start))).collect();
        let needs_engine = block.contains("berth run");
        let images = if needs_engine { format!("docker tag {} busybox", image::NAME) } else { String::new() };
        let script = format!(
            "cd \"$1\"; export PATH=\"$2\" BERTH_HOME=\"$0/home\"; exec > \"$0/printed\" 2>&1\n{images}\n{}\npwd > \"$0/folder\"",
            lines.join("\n")
        );
        let words = ["sh".into(), "-ec".into(), script.into(), scratch.into(), folder.into(), (&self.path).into()];
        let ran = match needs_engine {
            true => engine::run_beside(Kind::Docker, &words),
            false => self.command("env", &[]).args(words).run(),
        };
        let printed = fs::read_to_string(scratch.join("printed"))?;
        ran.with_context(|| format!("this failed:\n{block}\nand printed:\n{printed}"))?;
        Ok((fs::read_to_string(scratch.join("folder"))?.trim_end().into(), printed))
    }
}

/// Whether an example's copies of the WIT and the SDK are no older than the originals.
fn has_todays_sdk(example: &Path) -> Result<bool> {
    let copy = example.join("wit");
    Ok(copy.exists() && command("find", &["wit", "sdk", "-newer"]).arg(copy).read()?.is_empty())
}
