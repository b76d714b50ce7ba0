//! The lines of `inspect` and of the consent screen that say who made a plugin, and how its key changes.

use berth_plugins::{PluginReport, Proposal};

/// A claim's standing comes before its text, which could otherwise end in a standing of its own making.
pub(super) fn fields(it: &PluginReport) -> Vec<(&'static str, Vec<String>)> {
    if it.digest.is_none() || it.source == "bundled" {
        return Vec::new();
    }
    let (signature, standing) = match &it.signature {
        Some(signature) if signature.trusted => (format!("good, by your key {}", signature.fingerprint), "signed"),
        Some(signature) => {
            (format!("proves nothing: you have not given its key, {}", signature.fingerprint), "its own claim")
        }
        None => ("none".into(), "its own claim"),
    };
    let claim =
        |text: &Option<String>| vec![text.as_ref().map_or("not stated".into(), |it| format!("{standing}: {it}"))];
    vec![
        ("signature", vec![signature]),
        ("author", claim(&it.authors)),
        ("repository", claim(&it.repository)),
        ("licence", claim(&it.license)),
    ]
}

pub(super) fn key_change(proposal: &Proposal) -> Option<String> {
    match (&proposal.change.old_key, &proposal.config.key) {
        (Some(old), Some(new)) if old != new => {
            Some(format!("CHANGES: {} -> {}", old.fingerprint(), new.fingerprint()))
        }
        (Some(old), None) => Some(format!("{} is DROPPED, and upgrades will need no signature", old.fingerprint())),
        (None, Some(_)) => Some("is stored, and every upgrade must be signed by it".into()),
        _ => None,
    }
}
