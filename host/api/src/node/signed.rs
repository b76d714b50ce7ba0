//! Nosana's `Authorization` header: `MESSAGE:SIGNATURE`, and perhaps `:TIME`.

use ed25519_dalek::{Signature, VerifyingKey};

/// On sockets, and under the strict setting.
pub(super) const SHORT_AGE_MS: u64 = 300_000;
/// Decoding base58 takes quadratic time.
const MOST_SIGNATURE_CHARACTERS: usize = 88;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Denial {
    #[error("Unauthorized Request: Invalid signature.")]
    Malformed,
    #[error("Unauthorized Request: Authorization has expired.")]
    Expired,
    #[error("Unauthorized Request: this node wants the signed message `JOB UNIX-MILLISECONDS`.")]
    Unbound,
    /// Also for a job that is unknown, so that no stranger learns which are here.
    #[error("Unauthorized Request")]
    Wrong,
}

pub(super) struct Header<'a> {
    pub message: &'a str,
    pub signature: Vec<u8>,
}

impl<'a> Header<'a> {
    /// The time is not signed, and one that is no number passes, as in Nosana's own check.
    pub fn parse(text: &'a str, now: i64, most_age_ms: u64) -> Result<Self, Denial> {
        let mut parts = text.split(':');
        let (message, signature) = parts.next().zip(parts.next()).ok_or(Denial::Malformed)?;
        let signature =
            Some(signature).filter(|it| !message.is_empty() && (1..=MOST_SIGNATURE_CHARACTERS).contains(&it.len()));
        let signature = signature.and_then(|it| bs58::decode(it).into_vec().ok()).ok_or(Denial::Malformed)?;
        match parts.next().and_then(|time| time.parse::<i64>().ok()) {
            Some(time) if time <= now && now.abs_diff(time) >= most_age_ms => Err(Denial::Expired),
            _ => Ok(Self { message, signature }),
        }
    }

    pub fn check_binding(&self, job: &str, now: i64) -> Result<(), Denial> {
        let time = self.message.strip_prefix(job).and_then(|rest| rest.strip_prefix(' ')?.parse::<i64>().ok());
        if now.abs_diff(time.ok_or(Denial::Unbound)?) < SHORT_AGE_MS { Ok(()) } else { Err(Denial::Expired) }
    }
}

pub(super) fn is_signed_by(address: &str, message: &str, signature: &[u8]) -> bool {
    let key = bs58::decode(address).into_vec().ok().and_then(|key| VerifyingKey::try_from(&key[..]).ok());
    key.zip(Signature::from_slice(signature).ok())
        .is_some_and(|(key, it)| key.verify_strict(message.as_bytes(), &it).is_ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const KEY: &str = "GmaDrppBC7P5ARKV8g3djiwP89vz1jLK23V2GBjuAEGB";
    const HEADER: &str = "4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi:\
        42r3xbT3Kz8ohaF7Dro2UdvZ9ocjzyUikdhGGpwoswRBNByZg9cv5ZPa5zFCF5WaUTu4EEiUPaRPXBxfDp41j6mp";
    const NOW: i64 = 1_800_000_000_000;

    fn verdict(text: &str) -> Result<bool, Denial> {
        Header::parse(text, NOW, SHORT_AGE_MS).map(|it| is_signed_by(KEY, it.message, &it.signature))
    }

    #[test]
    fn a_header_is_judged_as_nosana_judges_it() {
        for time in ["", ":abc", ":99999999999999", ":1799999700001"] {
            assert_eq!(verdict(&format!("{HEADER}{time}")), Ok(true));
        }
        assert_eq!(verdict(&format!("{HEADER}:1799999700000")), Err(Denial::Expired));
        assert_eq!(verdict(&format!("x{HEADER}")), Ok(false));
        assert_eq!(verdict("no signature"), Err(Denial::Malformed));
    }

    #[test]
    fn a_bound_message_names_this_job_and_about_now() {
        let check = |message: &str| Header { message, signature: Vec::new() }.check_binding("job", NOW);
        assert_eq!(check("job 1800000100000"), Ok(()));
        assert_eq!([check("job 1700000000000"), check("job 1900000000000")], [Err(Denial::Expired); 2]);
        assert_eq!([check("job"), check("jobs 1800000000000")], [Err(Denial::Unbound); 2]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_header_passes_with_a_character_changed(at in 0..HEADER.len(), new: char) {
            let changed: String = HEADER.chars().enumerate().map(|(its, old)| if its == at { new } else { old }).collect();
            prop_assert!(changed == HEADER || verdict(&changed) != Ok(true));
        }
    }
}
