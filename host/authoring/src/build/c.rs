//! Builds a C plugin with clang and wasi-libc.
//!
//! The bindings and the SDK are compiled into `build/sdk`, and kept until they, the kinds or the compiler change.

use std::fs;
use std::path::{Path, PathBuf};

use berth_job::{Code, Diagnostic};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::c_bindings;
use super::component::wrap;
use super::tool::Tool;
use crate::files::{Result, unusable, write_file};
use crate::plugin_file::PluginFile;
use crate::{C_TOOLCHAIN, Project};

const SDK: &str = "sdk/c";
pub(super) const BUILT_SDK: &str = "build/sdk";
const OBJECTS: &str = "build/objects";
const MODULE: &str = "build/module.wasm";
/// A pointer of the wrong type and an undeclared function would only fail at run time, as a trap with no cause.
const COMPILE: [&str; 8] = [
    "-Os",
    "-Wall",
    "-Wextra",
    // The contract fixes the parameters of an export.
    "-Wno-unused-parameter",
    "-Werror=incompatible-pointer-types",
    "-Werror=implicit-function-declaration",
    "-Isdk/c",
    "-Ibuild/sdk",
];
/// With the stack first, its overflow traps and does not overwrite the data. Without `--fatal-warnings`, a function
/// that is defined with another signature would link, and trap when it is called.
const LINK: [&str; 2] =
    ["-mexec-model=reactor", "-Wl,--stack-first,-z,stack-size=1048576,--strip-debug,--fatal-warnings"];

struct Clang<'a> {
    project: &'a Project,
    program: PathBuf,
    target: &'static str,
    /// The options for compiling a file.
    flags: Vec<String>,
}

pub fn build(project: &Project, output: &Path) -> Result<()> {
    let clang = Clang::new(project)?;
    let sources = own_sources(project)?;
    clang.write_compile_commands(&sources)?;
    clang.build_sdk()?;
    fs::remove_dir_all(project.folder.join(OBJECTS)).ok();
    let mut link = clang.tool();
    link.command.args(LINK).args(["-o", MODULE]);
    for (number, source) in sources.iter().enumerate() {
        let object = Path::new(OBJECTS).join(format!("{number}.o"));
        clang.compile(source, &object, &[])?;
        link.command.arg(object);
    }
    link.command.args(files_in(project, BUILT_SDK, "o")?);
    link.run()?;
    let module = project.folder.join(MODULE);
    let module = fs::read(&module).map_err(unusable(&module))?;
    write_file(output, wrap(&module, "a plugin can import only what wit/ and WASI have")?)
}

impl<'a> Clang<'a> {
    fn new(project: &'a Project) -> Result<Self> {
        let (program, target) = match std::env::var_os("WASI_SDK_PATH").filter(|path| !path.is_empty()) {
            Some(sdk) => (Path::new(&sdk).join("bin/clang"), "--target=wasm32-wasip1"),
            // Debian's wasi-libc has the target's older name.
            None => ("clang".into(), "--target=wasm32-wasi"),
        };
        let mut flags = Vec::from(COMPILE.map(String::from));
        flags.extend(project.kinds()?.iter().map(|kind| format!("-DBERTH_{}", kind.name().to_uppercase())));
        flags.extend(PluginFile::read(&project.folder)?.cflags);
        Ok(Self { project, program, target, flags })
    }

    fn tool(&self) -> Tool {
        let mut tool = Tool::at(self.project, "clang", self.program.clone(), &how_to_get());
        tool.command.arg(self.target);
        tool
    }

    fn compile(&self, source: &Path, object: &Path, more_flags: &[&str]) -> Result<()> {
        // This makes the folder, which clang does not.
        write_file(&self.project.folder.join(object), "")?;
        let mut tool = self.tool();
        tool.command.args(&self.flags).args(more_flags).arg("-c").arg(source).arg("-o").arg(object);
        tool.run()
    }

    /// Tells clangd, and so an editor, how each file is compiled.
    fn write_compile_commands(&self, sources: &[PathBuf]) -> Result<()> {
        let start = [self.program.to_string_lossy().into_owned(), self.target.into()];
        let entry = |source: &PathBuf| {
            let file = source.to_string_lossy();
            let arguments = [&start[..], &self.flags, &["-c".into(), file.to_string()]].concat();
            json!({"directory": self.project.folder.to_string_lossy(), "file": file, "arguments": arguments})
        };
        let commands = serde_json::Value::from_iter(sources.iter().map(entry));
        write_file(&self.project.folder.join("build/compile_commands.json"), format!("{commands:#}\n"))
    }

    fn build_sdk(&self) -> Result<()> {
        let project = self.project;
        let world = project.prepare_world_with(true)?;
        let folder = project.folder.join(BUILT_SDK);
        let stamp = folder.join("inputs");
        let inputs = self.digest_of_inputs()?;
        if fs::read(&stamp).is_ok_and(|built_from| built_from == inputs) {
            return Ok(());
        }
        fs::remove_dir_all(&folder).ok();
        c_bindings::generate(project, &world, &folder)?;
        self.check_toolchain()?;
        let object =
            |source: &Path| Path::new(BUILT_SDK).join(source.file_name().unwrap_or_default()).with_extension("o");
        let bindings = Path::new(BUILT_SDK).join("wit.c");
        // The author cannot mend a warning in generated code.
        self.compile(&bindings, &object(&bindings), &["-w"])?;
        for source in files_in(project, SDK, "c")? {
            self.compile(&source, &object(&source), &[])?;
        }
        write_file(&stamp, inputs)
    }

    fn digest_of_inputs(&self) -> Result<Vec<u8>> {
        let mut version = self.tool();
        version.command.arg("--version");
        let settings = json!([env!("CARGO_PKG_VERSION"), version.read()?, self.flags]);
        let mut digest = Sha256::new_with_prefix(settings.to_string());
        for (folder, ending) in [("wit", "wit"), (SDK, "c"), (SDK, "h")] {
            for file in files_in(self.project, folder, ending)? {
                let path = self.project.folder.join(&file);
                digest.update(file.as_os_str().as_encoded_bytes());
                digest.update(Sha256::digest(fs::read(&path).map_err(unusable(&path))?));
            }
        }
        Ok(digest.finalize().to_vec())
    }

    /// Links an empty module, so that a missing part of the toolchain is not taken for a mistake in the plugin.
    fn check_toolchain(&self) -> Result<()> {
        let mut tool = self.tool();
        tool.command.args(LINK).args(["-include", "stdio.h", "-x", "c", "/dev/null", "-o", MODULE]);
        tool.run().map_err(|error| match error.code {
            Code::Failed => Diagnostic::invalid("this clang cannot build for WebAssembly", how_to_get()),
            _ => error,
        })
    }
}

fn how_to_get() -> String {
    format!("on Debian or Ubuntu run `{C_TOOLCHAIN}`; elsewhere unpack wasi-sdk, and set WASI_SDK_PATH to its folder")
}

/// The `.c` files in the plugin's folder and in its `src/`.
fn own_sources(project: &Project) -> Result<Vec<PathBuf>> {
    let mut sources = files_in(project, "", "c")?;
    if project.folder.join("src").is_dir() {
        sources.extend(files_in(project, "src", "c")?);
    }
    if sources.is_empty() {
        return Err(Diagnostic::invalid("the plugin has no .c file", "put its sources beside plugin.toml, or in src/"));
    }
    // Clang would take a name that begins with `-` or `@` for options.
    Ok(sources.iter().map(|source| Path::new(".").join(source)).collect())
}

/// The files of one folder that have this ending, in order, by their paths from the plugin's folder. Hidden ones, such
/// as an editor's, are left out.
fn files_in(project: &Project, folder: &str, ending: &str) -> Result<Vec<PathBuf>> {
    let path = project.folder.join(folder);
    let names = fs::read_dir(&path).map_err(unusable(&path))?.flatten().map(|entry| entry.file_name());
    let shown = names.filter(|name| !name.as_encoded_bytes().starts_with(b"."));
    let mut files = Vec::from_iter(shown.map(|name| Path::new(folder).join(name)));
    files.retain(|file| file.extension().is_some_and(|it| it == ending));
    files.sort();
    Ok(files)
}
