//! Builds a Python plugin with componentize-py, with the packages that `pyproject.toml` lists.

use std::path::Path;

use berth_job::Diagnostic;
use serde_json::Value;

use super::signatures::CheckedWorld;
use super::tool::Tool;
use crate::Project;
use crate::files::{Result, write_file};

const VENV: &str = ".venv/bin";
const PACKAGES: &str = "build/packages";
const SIGNATURES: &str = "build/signatures";
/// The SDK's module that loads plugin.py and checks its values.
const ENTRY: &str = "berth_sdk.entry";
const HOW_TO_GET: &str = "run `python3 -m venv .venv && .venv/bin/pip install componentize-py` here";

pub fn build(project: &Project, output: &Path) -> Result<()> {
    let (world, module) = prepare(project)?;
    let componentize = |args: &[&str]| {
        let mut tool = Tool::find(project, "componentize-py", VENV, HOW_TO_GET);
        tool.command.args(["--quiet", "--wit-path", "wit", "--world", &world]).args(args);
        tool
    };
    // Only editors and type checkers read these, and the tool does not write over them.
    std::fs::remove_dir_all(project.folder.join("build/types")).ok();
    componentize(&["bindings", "build/types"]).run()?;
    install_packages(project)?;
    let mut tool = componentize(&["componentize", module, "-p", ".", "-p", "sdk/python", "-p", PACKAGES]);
    if module == ENTRY {
        tool.command.args(["-p", SIGNATURES]);
    }
    tool.command.arg("-o").arg(output);
    tool.run()
}

/// Gives the world to build for, and the module that has its exports. A plugin may keep an SDK that has no entry.
fn prepare(project: &Project) -> Result<(String, &'static str)> {
    if !project.folder.join("sdk/python/berth_sdk/entry.py").exists() {
        return Ok((project.prepare_world()?, "plugin"));
    }
    let world = CheckedWorld::prepare(project)?;
    let path = project.folder.join(SIGNATURES).join("berth_signatures.py");
    write_file(&path, format!("WORLD = {}\n", world.signatures))?;
    Ok((world.name, ENTRY))
}

fn install_packages(project: &Project) -> Result<()> {
    let settings = project.settings()?;
    let record = project.folder.join(PACKAGES).join("requirements.txt");
    let wanted = settings.pointer("/project/dependencies").and_then(Value::as_array).into_iter().flatten();
    let wanted: Vec<&str> = wanted.filter_map(Value::as_str).collect();
    if std::fs::read_to_string(&record).is_ok_and(|installed| installed == wanted.join("\n")) {
        return Ok(());
    }
    std::fs::remove_dir_all(project.folder.join(PACKAGES)).ok();
    if !wanted.is_empty() {
        let mut pip = Tool::find(project, "python3", VENV, "install Python 3 with pip");
        // Wheels for any platform hold no native code, and run nothing while they are installed.
        pip.command.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]);
        pip.command.args(["--only-binary=:all:", "--platform=any", "--target", PACKAGES, "--"]).args(&wanted);
        pip.run().map_err(|error| match error.code == berth_job::Code::Failed {
            true => Diagnostic::failed(
                "pip could not install the `dependencies` of pyproject.toml",
                "each, with all that it depends on, needs a wheel in pure Python",
            ),
            false => error,
        })?;
    }
    write_file(&record, wanted.join("\n"))
}
