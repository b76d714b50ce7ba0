//! The signed message that opens a web terminal.

use std::collections::HashMap;

use super::keys::parse_time;

const TITLE: &str = "Nosana Terminal Authorization v1";
const AUDIENCE: &str = "nosana-web-terminal";
const MAX_LIFE_MS: i64 = 300_000;

/// Checks a terminal grant, and returns the op that it is limited to, if any. The caller must check the signature.
pub(crate) fn check<'a>(message: &'a str, job: &str, node: &str, now: i64) -> Result<Option<&'a str>, &'static str> {
    let mut lines = message.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut fields = HashMap::new();
    if lines.next() != Some(TITLE) {
        return Err("the message is not a terminal grant");
    }
    for line in lines {
        let field =
            line.split_once(':').map(|(name, value)| (name.trim(), value.trim())).filter(|(_, it)| !it.is_empty());
        if field.is_none_or(|(name, value)| fields.insert(name, value).is_some()) {
            return Err("the grant has an empty or repeated field");
        }
    }
    let field = |name| fields.get(name).copied();
    match field("expiresAt").and_then(parse_time).map(|expiry| expiry - now) {
        _ if field("job") != Some(job) => Err("the grant is for another job"),
        _ if field("node") != Some(node) => Err("the grant is for another node"),
        _ if field("audience").is_some_and(|it| it != AUDIENCE) => Err("the grant is not for a terminal"),
        None => Err("the grant has no `expiresAt`"),
        Some(..=0) => Err("the grant has expired"),
        Some(1..=MAX_LIFE_MS) => Ok(field("op")),
        Some(_) => Err("the grant expires more than 5 minutes ahead"),
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    const JOB: &str = "4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi";
    const NODE: &str = "8qbHbw2BbbTHBW1sbeqakYXVKRQM8Ne7pLK7m6CVfeR";
    const EXPIRY: i64 = 1_893_456_000_000;

    #[test]
    fn a_grant_holds_for_one_job_on_one_node_for_five_minutes() {
        let text = format!(
            "{TITLE}\n\njob: {JOB}\nnode: {NODE}\nexpiresAt: 2030-01-01T00:00:00.000Z\nnetwork: devnet\naudience: {AUDIENCE}"
        );
        let signature = "7dH7yd/5LG2afayiIRetGy+dMGq/XHgXQ9CHw8UxYRrI1SqVKaCflWMMccmM9onv5pTnMPb2Jdm/vSmN1eA7Cg==";
        let key = "GmaDrppBC7P5ARKV8g3djiwP89vz1jLK23V2GBjuAEGB";
        let signature = BASE64_STANDARD.decode(signature).unwrap();
        assert!(crate::signed::is_signed_by(key, &text, &signature));
        assert_eq!(check(&(text.replace('\n', "\r\n") + "\r\nop: a:b"), JOB, NODE, EXPIRY - 300_000), Ok(Some("a:b")));
        for (text, job, node, now) in [
            (text.clone(), JOB, NODE, EXPIRY),
            (text.clone(), JOB, NODE, EXPIRY - 300_001),
            (text.clone(), NODE, NODE, EXPIRY - 1),
            (text.clone(), JOB, JOB, EXPIRY - 1),
            (format!("{text}\njob: {JOB}"), JOB, NODE, EXPIRY - 1),
            (text.replace("web-terminal", "ssh-gateway"), JOB, NODE, EXPIRY - 1),
        ] {
            assert!(check(&text, job, node, now).is_err(), "{text} at {now}");
        }
    }
}
