//! Compiles the gate, a static program that the engine crate holds and copies into containers.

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
    println!("cargo::rerun-if-changed=gate");
    println!("cargo::rerun-if-changed=src/gate/protocol.rs");
    // Under `cargo clippy` the wrapper is clippy, which then checks the gate too.
    let wrapper = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty());
    let rustc = env::var("RUSTC")?;
    let mut compiler = Command::new(wrapper.as_deref().unwrap_or(rustc.as_ref()));
    compiler.args(wrapper.map(|_| rustc));
    compiler.args(["gate/main.rs", "--crate-name=gate", "--edition=2024", "--target", &env::var("TARGET")?]);
    compiler.args(CODE_OPTIONS.map(|option| format!("-C{option}")));
    if env::var("CARGO_CFG_TARGET_ENV")? == "musl" {
        // Or Rust adds musl's own entry point.
        compiler.arg("-Clink-self-contained=no");
    }
    compiler.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    compiler.arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join("gate"));
    if compiler.status()?.success() { Ok(()) } else { Err("the gate does not compile".into()) }
}
