//! Questions to the user.

use std::io::{self, IsTerminal, Read, Write};

use secrecy::SecretString;

use berth_job::Diagnostic;

const MAX_SECRET_BYTES: u64 = 64 << 10;

fn unheard(cause: io::Error) -> Diagnostic {
    Diagnostic::invalid(format!("cannot read the answer: {cause}"), "answer on a terminal, or on standard input")
}

/// Reads a secret: typed without an echo, or else all of standard input less its last line break.
pub fn secret(what: &str) -> Result<SecretString, Diagnostic> {
    let text = if io::stdin().is_terminal() {
        rpassword::prompt_password(format!("{what}: ")).map_err(unheard)?
    } else {
        let mut bytes = Vec::new();
        if io::stdin().take(MAX_SECRET_BYTES + 1).read_to_end(&mut bytes).map_err(unheard)? as u64 > MAX_SECRET_BYTES {
            return Err(Diagnostic::invalid("the value is larger than the limit of 64 KiB", "check what was piped in"));
        }
        let text =
            berth_job::text::decode(&bytes).map_err(|cause| Diagnostic::invalid(cause, "encode it, as in base64"))?;
        text.strip_suffix('\n').unwrap_or(&text).into()
    };
    if text.is_empty() {
        return Err(Diagnostic::invalid("the value is empty", "type it at the prompt, or give it on standard input"));
    }
    Ok(text.into())
}

/// Asks a yes-or-no question on the terminal. Anything but a yes is a no.
pub fn confirm(question: &str) -> Result<bool, Diagnostic> {
    if !io::stdin().is_terminal() {
        return Err(Diagnostic::invalid(
            "this needs your consent, and there is no terminal to ask on",
            "add --yes to give it",
        ));
    }
    let mut answer = String::new();
    write!(io::stderr(), "{question} [y/N] ").and_then(|()| io::stdin().read_line(&mut answer)).map_err(unheard)?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}
