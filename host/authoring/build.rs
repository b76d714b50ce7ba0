//! Lists the WIT, the SDKs and the templates, for the binary to hold.

use std::path::Path;
use std::{env, fs, io};

const FOLDERS: [&str; 2] = ["wit", "sdk"];
const ENDINGS: &[&str] = &["c", "h", "in", "js", "json", "md", "py", "rs", "toml", "ts", "wit", "yaml"];

fn list(root: &Path, path: &str, lines: &mut Vec<String>) -> io::Result<()> {
    let full = root.join(path);
    if full.is_dir() {
        for entry in fs::read_dir(full)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') || name.ends_with(".in") {
                list(root, &format!("{path}/{name}"), lines)?;
            }
        }
    } else if path.rsplit('.').next().is_some_and(|ending| ENDINGS.contains(&ending)) {
        lines.push(format!("({path:?}, include_str!({full:?})),\n"));
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let root = Path::new("../..").canonicalize()?;
    let mut lines = Vec::new();
    for folder in FOLDERS {
        println!("cargo::rerun-if-changed=../../{folder}");
        list(&root, folder, &mut lines)?;
    }
    lines.sort();
    let output = Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("embedded.rs");
    fs::write(output, format!("const EMBEDDED: &[(&str, &str)] = &[\n{}];\n", lines.concat()))
}
