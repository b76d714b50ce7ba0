//! Makes keys, and signs components with them.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use berth_job::{Code, Diagnostic};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use crate::signature::{NAMESPACE, SECTION};
use crate::{PublicKey, Signature, sections};

/// Makes an Ed25519 key, and returns the text of its private file with the public key.
pub fn generate_key() -> Result<(String, PublicKey), Diagnostic> {
    let failed = |cause: String| Diagnostic::invalid(format!("cannot make a key: {cause}"), "try again");
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|cause| failed(cause.to_string()))?;
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
    let text = key.to_openssh(LineEnding::LF).map_err(|cause| failed(cause.to_string()))?;
    Ok((text.to_string(), PublicKey(key.public_key().key_data().clone())))
}

/// The component with a new signature in place of any that it had. `key_text` is the content of `key_file`.
pub fn sign(component: &[u8], key_file: &Path, key_text: &str) -> Result<(Vec<u8>, PublicKey), Diagnostic> {
    if !sections::is_component(component) {
        let help = "name the .wasm file that `berth plugin build` makes";
        return Err(Diagnostic::invalid("the file to sign is not a WebAssembly component", help));
    }
    let mut signed = sections::without(component, SECTION);
    let trimmed = Vec::from_iter(key_text.trim().lines().map(str::trim)).join("\n");
    let armoured = match PrivateKey::from_openssh(trimmed) {
        Ok(key) if is_usable(&key) => {
            let signature = key.sign(NAMESPACE, HashAlg::Sha512, &signed).and_then(|it| it.to_pem(LineEnding::LF));
            let unusable = |cause| format!("cannot sign with {}: {cause}", key_file.display());
            signature.map_err(|cause| Diagnostic::invalid(unusable(cause), "use an Ed25519 key"))?.into_bytes()
        }
        Ok(_) => sign_with_ssh_keygen(&signed, key_file)?,
        Err(_) if PublicKey::try_from(key_text.to_owned()).is_ok() => sign_with_ssh_keygen(&signed, key_file)?,
        Err(_) => {
            let message = format!("{} is not a key in OpenSSH's format", key_file.display());
            return Err(Diagnostic::invalid(message, "make one with `berth plugin keygen FILE`"));
        }
    };
    sections::append(&mut signed, SECTION, &armoured);
    // In a file that is cut short, the new section is swallowed by the last one.
    let signature = Signature::of(&signed)?;
    let signature = signature.ok_or_else(|| Diagnostic::invalid("the file to sign is damaged", "build it again"))?;
    Ok((signed, signature.key))
}

/// Whether the file holds the secret itself, and not under a passphrase or as a handle for a hardware token.
fn is_usable(key: &PrivateKey) -> bool {
    !key.is_encrypted() && !key.key_data().is_sk_ed25519() && !key.key_data().is_sk_ecdsa_p256()
}

/// Has OpenSSH sign, as Git does. It asks for the passphrase, and talks to the agent or the token.
fn sign_with_ssh_keygen(message: &[u8], key_file: &Path) -> Result<Vec<u8>, Diagnostic> {
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"]).arg(key_file);
    let run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().and_then(|mut child| {
        if let Some(mut input) = child.stdin.take() {
            // If it stops reading, its exit status tells.
            input.write_all(message).ok();
        }
        child.wait_with_output()
    });
    let output = run.map_err(|cause| {
        let message = format!("cannot run ssh-keygen, which {} needs: {cause}", key_file.display());
        Diagnostic::invalid(message, "install OpenSSH's client, or name a private key that has no passphrase")
    })?;
    if !output.status.success() {
        let message = format!("ssh-keygen could not sign with {}", key_file.display());
        return Err(Diagnostic::invalid(message, "its own message is above").with_code(Code::Failed));
    }
    Ok(output.stdout)
}
