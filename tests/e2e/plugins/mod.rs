//! The plugin platform, for authors and for operators.

mod cases;
mod examples;
mod faults;
mod hostile;
mod install;
mod recording;
mod secrets;
mod toolchains;

use std::fs;

use crate::support::{Node, Ran, repository};

/// The path of a bundled or test plugin's component.
fn component(name: &str) -> String {
    let mut paths = ["plugins", "tests/plugins"].map(|family| repository().join(format!("{family}/dist/{name}.wasm")));
    paths.sort_by_key(|path| !path.exists());
    paths[0].display().to_string()
}

/// A component with every `from` replaced by `to`, which must be as long.
fn patched(name: &str, from: &str, to: &str) -> Vec<u8> {
    let mut bytes = fs::read(component(name)).unwrap();
    let starts: Vec<usize> = (0..bytes.len()).filter(|start| bytes[*start..].starts_with(from.as_bytes())).collect();
    assert!(!starts.is_empty());
    starts.into_iter().for_each(|start| bytes[start..start + from.len()].copy_from_slice(to.as_bytes()));
    bytes
}

impl Node {
    fn config_text(&self) -> String {
        fs::read_to_string(self.home().join("berth.toml")).unwrap_or_default()
    }

    fn test_case(&self, plugin: &str, case: impl AsRef<[u8]>) -> Ran {
        self.berth(&["plugin", "test", "--component", &component(plugin), self.write("case.toml", case)])
    }
}
