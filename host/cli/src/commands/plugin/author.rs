//! `berth plugin new` and `berth plugin wit`.

use std::path::Path;

use berth_authoring::Language;
use berth_job::Diagnostic;
use serde_json::json;

use crate::args::{Global, NewPlugin};
use crate::display::report;
use crate::exit::Exit;

pub fn new(global: &Global, NewPlugin { name, kind, lang }: &NewPlugin) -> Result<Exit, Diagnostic> {
    let folder = berth_authoring::scaffold(Path::new(""), name, (*kind).into(), (*lang).into())?;
    let toolchain = match (*lang).into() {
        Language::C => berth_authoring::C_TOOLCHAIN,
        Language::Other => "# write the plugin, and its build command in plugin.toml",
        Language::Rust => "rustup target add wasm32-wasip2",
        Language::Python => "python3 -m venv .venv && .venv/bin/pip install componentize-py",
        Language::JavaScript | Language::TypeScript => "npm install",
    };
    let text = format!(
        "made {name}/; its README.md says more\n  cd {name}\n  {toolchain}\n  berth plugin build\n  berth plugin test"
    );
    report(global.json, &json!({"name": name, "path": folder}), &text).map(|()| Exit::Success)
}

pub fn wit(global: &Global, folder: &Path) -> Result<Exit, Diagnostic> {
    let files = berth_authoring::write_wit(folder)?;
    let text = format!("wrote {} files to {}; plugin.wit has the worlds", files.len(), folder.display());
    let files = Vec::from_iter(files.iter().map(|file| file.to_string_lossy()));
    report(global.json, &json!({"path": folder.to_string_lossy(), "files": files}), &text).map(|()| Exit::Success)
}
