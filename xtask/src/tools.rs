//! Installs the pinned tools for Python and JavaScript, apart from the machine's own, and Debian's for C.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::packages;
use crate::shell::{Run, command, find, root, say, search_path, tools_folder};

const PYTHON: [&str; 3] = ["componentize-py==0.25.1", "mypy==2.5.0", "ruff==0.17.8"];
const JAVASCRIPT: [&str; 4] =
    ["@bytecodealliance/jco@1.42.0", "@types/node@20.19.43", "oxlint@1.99.0", "typescript@7.0.2"];
/// Debian's folder in which this version's programs have their plain names.
const LLVM: &str = "/usr/lib/llvm-19/bin";
const C: [packages::Need; 5] = [
    ("clang-19", "clang-19"),
    ("clang-format-19", "clang-format-19"),
    ("wasm-ld-19", "lld-19"),
    ("/usr/lib/wasm32-wasi/libc.a", "wasi-libc"),
    ("/usr/lib/llvm-19/lib/clang/19/lib/wasi/libclang_rt.builtins-wasm32.a", "libclang-rt-19-dev-wasm32"),
];
/// The coordinator, and the node that Berth is timed against.
const FLASHML: [&str; 5] =
    ["flashruntime[service]==0.6.1", "flashnode==0.4.1", "fastapi==0.168.4", "uvicorn==0.58.0", "pydantic==2.14.4"];

const CLOUD_SDKS: [&str; 4] = ["runpod==2.0.0rc2", "verda==1.25.0", "jsonschema==4.26.0", "pyparsing==3.3.4"];
/// It pins a `cryptography` that RunPod's SDK refuses, and the check does not need that.
const VAST_SDK: &str = "vastai==1.9.1";
const MARKET_RIG: [&str; 2] = ["solders==0.29.0", "aiohttp==3.14.5"];
const KUBO: &str = "kubo=0.40.1";
/// Most of these packages' modules are never imported, and compiling them all takes a minute.
const PIP_INSTALL: [&str; 4] = ["install", "--quiet", "--disable-pip-version-check", "--no-compile"];

/// Runs `install` unless the folder has these packages already.
pub fn keep(name: &str, packages: &[&str], install: impl FnOnce(&PathBuf) -> Result<()>) -> Result<()> {
    let folder = tools_folder().join(name);
    let wanted = packages.join(" ");
    if fs::read_to_string(folder.join("installed")).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    say(format!("installing {wanted} in {}", folder.display()));
    fs::create_dir_all(&folder)?;
    install(&folder).and_then(|()| Ok(fs::write(folder.join("installed"), wanted)?))
}

fn with_pip(name: &str, packages: &[&str]) -> Result<()> {
    keep(name, packages, |folder| {
        if command("python3", &["-c", "import ensurepip"]).read().is_err() {
            packages::install(vec!["python3-venv"])?;
        }
        command("python3", &["-m", "venv"]).arg(folder).run()?;
        command(folder.join("bin/pip"), &PIP_INSTALL).args(packages).run()
    })
}

fn with_npm(name: &str, packages: &[&str]) -> Result<()> {
    keep(name, packages, |folder| {
        ensure!(find("npm").is_some(), "install Node.js 20 or later with npm, and run this again");
        command("npm", &["install", "--no-audit", "--no-fund", "--prefix"]).arg(folder).args(packages).run()
    })
}

pub fn with_micromamba(name: &str, packages: &[&str]) -> Result<()> {
    keep(name, packages, |folder| {
        // It makes an environment only where there is no folder.
        fs::remove_dir_all(folder)?;
        command("micromamba", &["create", "-y", "-q", "-c", "conda-forge", "-p"]).arg(folder).args(packages).run()
    })
}

/// Gives a `PATH` that has the toolchains.
pub fn install() -> Result<String> {
    with_pip("python", &PYTHON).and_then(|()| with_npm("js", &JAVASCRIPT))?;
    packages::install_missing(&C)?;
    let folder = tools_folder().display().to_string();
    Ok(format!("{folder}/python/bin:{folder}/js/node_modules/.bin:{LLVM}:{}", search_path()))
}

/// What the tests call the API with, and take work from. Gives the folder that has them.
pub fn install_clients() -> Result<PathBuf> {
    with_pip("schemathesis", &["schemathesis==4.32.5"])?;
    with_pip("flashml", &FLASHML)?;
    install_serving()?;
    install_hub_client()?;
    // The last 1.x is one of the versions that need the hub layout's `trees`.
    with_pip("hub-1", &["huggingface_hub==1.33.0"])?;
    with_pip("clouds", &CLOUD_SDKS)?;
    with_pip("webhooks", &["standardwebhooks==1.4.2"])?;
    keep("clouds/vast", &[VAST_SDK], |_| {
        let pip = tools_folder().join("clouds/bin/pip");
        command(pip, &PIP_INSTALL).args(["--no-deps", VAST_SDK]).run()
    })?;
    with_npm("browser", &["playwright-core@1.64.1"])?;
    with_npm("nosana", &["@nosana/authorization@2.1.8", "tweetnacl@1.0.3"]).map(|()| tools_folder())
}

/// Installs `huggingface_hub`. Gives its `hf` command.
pub fn install_hub_client() -> Result<PathBuf> {
    with_pip("hub", &["huggingface_hub==2.9.0"])?;
    Ok(tools_folder().join("hub/bin/hf"))
}

/// Installs OpenAI's client and gRPC. Gives the Python that has them.
pub fn install_serving() -> Result<PathBuf> {
    with_pip("serving", &["openai==3.77.0", "grpcio==1.86.1"])?;
    Ok(tools_folder().join("serving/bin/python"))
}

/// Installs what `examples/train` imports. Gives the folder of that environment.
pub fn install_trainer() -> Result<PathBuf> {
    let requirements = fs::read_to_string(root().join("examples/train/requirements.txt"))?;
    with_pip("trainer", &Vec::from_iter(requirements.lines()))?;
    Ok(tools_folder().join("trainer"))
}

/// Installs the market's rig. `false` if kubo is missing and there is no micromamba to get it.
pub fn install_market_rig() -> Result<bool> {
    if find("micromamba").is_none() && !tools_folder().join("kubo/installed").exists() {
        return Ok(false);
    }
    packages::install_missing(&[("clang-19", "clang-19"), ("llvm-objcopy-19", "llvm-19"), ("curl", "curl")])?;
    with_micromamba("kubo", &[KUBO])?;
    with_pip("market", &MARKET_RIG)?;
    with_npm("kit", &["@nosana/kit@2.1.8"]).map(|()| true)
}
