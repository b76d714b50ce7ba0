//! Compiles the gate and the SFTP server, static programs that the engine crate holds and copies into containers.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const CODE_OPTIONS: [&str; 7] = [
    "opt-level=s",
    "panic=abort",
    "lto",
    "strip=symbols",
    "relocation-model=static",
    "link-arg=-nostdlib",
    "link-arg=-static",
];

fn main() -> Result<(), Box<dyn Error>> {
    compile("gate")?;
    compile("sftp")
}

/// Compiles the program whose source is in the folder `name`.
fn compile(name: &str) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={name}");
    println!("cargo::rerun-if-changed=src/{name}/protocol.rs");
    // Under `cargo clippy` the wrapper is clippy, which then checks the program too.
    let wrapper = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty());
    let rustc = env::var("RUSTC")?;
    let mut compiler = Command::new(wrapper.as_deref().unwrap_or(rustc.as_ref()));
    compiler.args(wrapper.map(|_| rustc));
    compiler.arg(format!("{name}/main.rs"));
    compiler.args(["--crate-name", name, "--edition=2024", "--target", &env::var("TARGET")?]);
    compiler.args(CODE_OPTIONS.map(|option| format!("-C{option}")));
    if env::var("CARGO_CFG_TARGET_ENV")? == "musl" {
        // Or Rust adds musl's own entry point.
        compiler.arg("-Clink-self-contained=no");
    }
    compiler.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    compiler.arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join(name));
    if compiler.status()?.success() { Ok(()) } else { Err(format!("host/engine/{name} does not compile").into()) }
}
