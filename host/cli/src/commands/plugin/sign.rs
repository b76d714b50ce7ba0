//! `berth plugin keygen` and `berth plugin sign`, and the reading of a `--key`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use berth_job::Diagnostic;
use berth_provenance::PublicKey;
use berth_sandbox::{MAX_COMPONENT_BYTES, digest_of};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::args::{Global, SignPlugin};
use crate::display::report;
use crate::exit::Exit;

const MAX_KEY_BYTES: u64 = 64 << 10;

fn unusable(path: &Path) -> impl FnOnce(io::Error) -> Diagnostic {
    move |cause| {
        Diagnostic::invalid(format!("cannot use {}: {cause}", path.display()), "check the path and its permissions")
    }
}

fn read_key_file(path: &Path) -> Result<String, Diagnostic> {
    // `--key` takes a value that starts with a hyphen so that this error, and not one that quotes it, is shown.
    if path.to_string_lossy().contains("PRIVATE KEY") {
        return Err(Diagnostic::invalid("--key holds the text of a private key", "name a key's file"));
    }
    let bytes = berth_store::read_file(path, MAX_KEY_BYTES).map_err(unusable(path))?;
    berth_job::text::decode(&bytes).map_err(|cause| Diagnostic::invalid(cause, "a key is text").context(path.display()))
}

/// Reads a `--key` that is a public key, or the path of one.
pub(super) fn public_key(given: &str) -> Result<PublicKey, Diagnostic> {
    let is_text = given.contains(" AAAA") || given.starts_with("SHA256:");
    let text = if is_text { given.into() } else { read_key_file(Path::new(given))? };
    let help = "give the .pub file that the plugin's author has published, or its line";
    let place = if is_text { "--key" } else { given };
    PublicKey::try_from(text).map_err(|cause| Diagnostic::invalid(cause, help).context(place))
}

pub fn keygen(global: &Global, private_file: &Path) -> Result<Exit, Diagnostic> {
    let public_file = private_file.with_added_extension("pub");
    if let Some(taken) = [private_file, &public_file].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        let help = "choose another name; a key that is overwritten is lost";
        return Err(Diagnostic::invalid(format!("{} exists already", taken.display()), help));
    }
    let (private, public) = berth_provenance::generate_key()?;
    for (path, mode, text) in [(private_file, 0o600, private), (&public_file, 0o644, format!("{public}\n"))] {
        let file = File::options().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
            .map_err(unusable(path))?;
    }
    let fingerprint = public.fingerprint();
    let text = format!(
        "made the key {fingerprint}\nkeep {} secret and out of your repository, and give {} to operators",
        private_file.display(),
        public_file.display()
    );
    let document = json!({"path": private_file, "key": public, "fingerprint": fingerprint});
    report(global.json, &document, &text).map(|()| Exit::Success)
}

pub fn sign(global: &Global, SignPlugin { file, key }: &SignPlugin) -> Result<Exit, Diagnostic> {
    let component = berth_store::read_file(file, MAX_COMPONENT_BYTES as u64).map_err(unusable(file))?;
    let (signed, signer) = berth_provenance::sign(&component, key, &read_key_file(key)?)?;
    replace(file, &signed).map_err(unusable(file))?;
    let digest = format!("sha256:{}", digest_of(&signed));
    let fingerprint = signer.fingerprint();
    let text = format!("signed {} with the key {fingerprint}\nits digest is now {digest}", file.display());
    let document = json!({"path": file, "digest": digest, "key": signer, "fingerprint": fingerprint});
    report(global.json, &document, &text).map(|()| Exit::Success)
}

/// Replaces the file whole, so that a full disk leaves the old component.
fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let file = file.canonicalize()?;
    let mut staged = NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    staged.write_all(content)?;
    fs::set_permissions(&staged, file.metadata()?.permissions())?;
    staged.persist(&file)?;
    Ok(())
}
