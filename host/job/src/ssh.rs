//! The public keys that open a shell in a job, under Nosana's rules.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_fields::Field;

/// The most SSH keys that one job may have.
pub(crate) const MAX_KEYS: usize = 10;
pub const MAX_BYTES: usize = 65_536;
const MAX_LINE_CHARACTERS: usize = 8192;
const ALGORITHMS: [&str; 7] = [
    "ssh-ed25519",
    "ssh-rsa",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SshKey {
    /// The key as it was given, with its comment.
    pub line: String,
    /// The key in SSH's own encoding, which is its identity.
    pub blob: Vec<u8>,
}

impl FromStr for SshKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let line = text.trim();
        if line.contains(|c: char| c.is_control() && c != '\t') || line.chars().count() > MAX_LINE_CHARACTERS {
            return Err("a key is one line of at most 8,192 characters");
        }
        let ([algorithm, encoded] | [algorithm, encoded, _]) = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("a key is its algorithm, its base64, and at most one word of comment, with no options");
        };
        if !ALGORITHMS.contains(&algorithm) {
            return Err("the algorithm is not Ed25519, RSA or ECDSA");
        }
        let blob = BASE64_STANDARD.decode(encoded).map_err(|_| "the key is not base64")?;
        let named = blob
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_be_bytes(*length) as usize));
        match named {
            Some((name, key)) if name == algorithm.as_bytes() && !key.is_empty() => {
                Ok(Self { line: line.into(), blob })
            }
            _ => Err("the key is not of the algorithm that its line names"),
        }
    }
}

/// Whether one job may have all of these.
pub fn fit<'a>(lines: impl Iterator<Item = &'a str> + Clone) -> bool {
    lines.clone().count() <= MAX_KEYS && lines.map(str::len).sum::<usize>() <= MAX_BYTES
}

/// Reads a job's public keys. Nosana's validator takes any text, so a bad key is left out with a warning.
pub(crate) fn read_keys(field: &Field<'_>) -> Option<Vec<SshKey>> {
    let mut keys: Vec<SshKey> = Vec::new();
    for item in field.object(&["public_keys"])?.items("public_keys") {
        match item.text().map(str::parse::<SshKey>) {
            Some(Ok(key)) if keys.iter().any(|known| known.blob == key.blob) => {}
            Some(Ok(key)) if fit(keys.iter().chain([&key]).map(|key| key.line.as_str())) => keys.push(key),
            Some(Ok(_)) => item.warn("this key is left out", "a job may have 10 keys, of 64 KiB in all"),
            Some(Err(cause)) => item.warn(format!("this key is left out: {cause}"), "give the line of a .pub file"),
            None => {}
        }
    }
    Some(keys)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BLOB: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIAcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcH";

    #[test]
    fn a_line_is_one_plain_key() {
        let parse = |line: &str| line.replace("BLOB", BLOB).parse::<SshKey>();
        assert_eq!(parse(" ssh-ed25519 BLOB me@here\n").unwrap().blob, parse("ssh-ed25519\tBLOB").unwrap().blob);
        for line in [
            "",
            "ssh-ed25519 BLOB two words",
            "ssh-rsa BLOB",
            "no-pty ssh-ed25519 BLOB",
            "ssh-ed25519 BLOB\nx",
            "ssh-dss BLOB",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_a_blob_that_names_the_algorithm_is_taken(blob in prop::collection::vec(0..3_u8, 0..12)) {
            let line = format!("ssh-rsa {}", BASE64_STANDARD.encode(blob));
            prop_assert!(line.parse::<SshKey>().is_err());
        }
    }
}
