//! Reads and writes a plugin's files, with errors that name them.

use std::path::Path;

use berth_job::Diagnostic;

pub(crate) type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// The error for a file or folder that cannot be read or written.
pub(crate) fn unusable(path: &Path) -> impl FnOnce(std::io::Error) -> Diagnostic {
    move |cause| {
        Diagnostic::invalid(format!("cannot use {}: {cause}", path.display()), "check the path and its permissions")
    }
}

/// Reads a text file, in the encoding that an editor saved it in.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    const MAX_BYTES: u64 = 32 << 20;
    let fault = |cause: &dyn std::fmt::Display, help| Diagnostic::invalid(format!("{}: {cause}", path.display()), help);
    let bytes = berth_store::read_file(path, MAX_BYTES).map_err(|cause| match cause.kind() {
        std::io::ErrorKind::FileTooLarge => fault(&cause, "make it shorter"),
        _ => unusable(path)(cause),
    })?;
    berth_job::text::decode(&bytes).map_err(|cause| fault(&cause, "it must be text"))
}

pub(crate) fn write_file(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    folder.and_then(|()| std::fs::write(path, content)).map_err(unusable(path))
}
