//! Looks for text that must be nowhere.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

fn holds(path: &Path, text: &(impl AsRef<[u8]> + ?Sized)) -> bool {
    fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_ref()).is_some())
}

/// The files, anywhere in `folder`, that hold `text`.
pub fn files_holding(folder: &Path, text: &(impl AsRef<[u8]> + ?Sized)) -> Vec<String> {
    let mut found = Vec::new();
    // A job's clean-up may remove a folder meanwhile.
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return found,
        other => other.unwrap(),
    };
    for entry in entries.flatten() {
        let Ok(kind) = entry.file_type() else { continue };
        if kind.is_dir() {
            found.extend(files_holding(&entry.path(), text));
        } else if kind.is_file() && holds(&entry.path(), text) {
            found.push(entry.path().display().to_string());
        }
    }
    found
}

/// The processes whose arguments hold `text`.
pub fn processes_holding(text: &str) -> Vec<String> {
    let lines = fs::read_dir("/proc").unwrap().flatten().map(|process| process.path().join("cmdline"));
    lines.filter(|line| holds(line, text)).map(|line| line.display().to_string()).collect()
}
