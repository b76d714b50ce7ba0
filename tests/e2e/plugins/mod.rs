//! The plugin platform, for authors and for operators.

pub mod admission;
mod cases;
mod dev_loop;
mod examples;
mod faults;
mod hostile;
mod in_flight;
mod install;
mod recording;
mod registries;
mod rollback;
mod schemas;
mod secrets;
mod shipping;
mod signatures;
mod toolchains;
mod tried;
mod upgrades;

use std::fs;

use crate::support::{Node, Ran, repository};

/// The path of a bundled or test plugin's component.
pub fn component(name: &str) -> String {
    let mut paths = ["plugins", "tests/plugins"].map(|family| repository().join(format!("{family}/dist/{name}.wasm")));
    paths.sort_by_key(|path| !path.exists());
    paths[0].display().to_string()
}

/// A component with every `from` replaced by `to`, which must be as long.
pub fn patched(name: &str, from: &str, to: &str) -> Vec<u8> {
    let mut bytes = fs::read(component(name)).unwrap();
    assert!(replace_all(&mut bytes, from.as_bytes(), to.as_bytes()) > 0);
    // The compiler may also write a word of eight bytes into the code, as a number in LEB128.
    if let (Ok(from), Ok(to)) = (from.as_bytes().try_into(), to.as_bytes().try_into()) {
        let leb128 = |word: [u8; 8]| -> [u8; 9] {
            std::array::from_fn(|place| (u64::from_le_bytes(word) >> (7 * place)).to_le_bytes()[0] | 0x80)
        };
        replace_all(&mut bytes, &leb128(from), &leb128(to));
    }
    bytes
}

/// A component whose manifest has another version, of five characters.
fn as_version(mut bytes: Vec<u8>, version: &str) -> Vec<u8> {
    // The contract's own version follows an `@`.
    replace_all(&mut bytes, b"@0.1.0", b"@?.?.?");
    assert!(replace_all(&mut bytes, b"0.1.0", version.as_bytes()) > 0);
    replace_all(&mut bytes, b"@?.?.?", b"@0.1.0");
    bytes
}

/// Asserts that a screen has these words in a row, however its columns are spaced.
#[track_caller]
fn assert_shows(screen: &str, words: &str) {
    crate::support::assert_has(&Vec::from_iter(screen.split_whitespace()).join(" "), words);
}

/// Gives the number of places that it changed.
pub fn replace_all(bytes: &mut [u8], from: &[u8], to: &[u8]) -> usize {
    let starts: Vec<usize> = (0..bytes.len()).filter(|start| bytes[*start..].starts_with(from)).collect();
    starts.iter().for_each(|&start| bytes[start..start + from.len()].copy_from_slice(to));
    starts.len()
}

impl Node {
    pub fn config_text(&self) -> String {
        fs::read_to_string(self.home().join("berth.toml")).unwrap_or_default()
    }

    /// The files of a folder in the node's, without its folders.
    fn files_in(&self, folder: &str) -> Vec<std::path::PathBuf> {
        let entries = fs::read_dir(self.home().join(folder)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect()
    }

    fn test_case(&self, plugin: &str, case: impl AsRef<[u8]>) -> Ran {
        self.berth(&["plugin", "test", "--component", &component(plugin), self.write("case.toml", case)])
    }
}
