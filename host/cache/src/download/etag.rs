//! What the ETag of a reply says about the version that was listed.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Same,
    Other,
    /// The listing or the reply has no ETag.
    Unstated,
    /// One ETag is a store's and the other is not, as when a CDN makes its own. They say nothing about each other.
    Incomparable,
}

/// Strips an ETag's quotes, and the `W/` of a weak one.
pub(super) fn bare(etag: &str) -> &str {
    etag.trim_start_matches("W/").trim_matches('"')
}

/// Whether an ETag has the form that S3 and its like use: 32 hex digits, then the number of parts if there were
/// several.
fn has_s3_form(tag: &str) -> bool {
    let (hash, parts) = tag.split_once('-').unwrap_or((tag, "1"));
    crate::digest::is_hex(hash, 32) && parts.parse::<u32>().is_ok()
}

pub(super) fn compare(listed: Option<&str>, served: Option<&str>) -> Version {
    let (Some(listed), Some(served)) = (listed, served) else { return Version::Unstated };
    // Apache marks the ETag of what it compresses.
    let [listed, served] = [listed, served].map(|etag| bare(etag).trim_end_matches("-gzip"));
    match (has_s3_form(listed), has_s3_form(served)) {
        _ if listed == served => Version::Same,
        (true, true) if listed.eq_ignore_ascii_case(served) => Version::Same,
        (true, false) | (false, true) => Version::Incomparable,
        _ => Version::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_etags_of_one_form_can_disagree() {
        let [hash, other] = ["a", "b"].map(|digit| digit.repeat(32));
        for (listed, served, expected) in [
            (format!("\"{hash}\""), format!("W/\"{hash}\""), Version::Same),
            (hash.clone(), format!("\"{}\"", hash.to_uppercase()), Version::Same),
            ("\"5f-1a\"".into(), "\"5f-1a-gzip\"".into(), Version::Same),
            (hash.clone(), other.clone(), Version::Other),
            (hash.clone(), format!("{other}-12"), Version::Other),
            ("CJ7x".into(), "cj7x".into(), Version::Other),
            (format!("{hash}-2"), "\"5f-1a\"".into(), Version::Incomparable),
        ] {
            assert_eq!(compare(Some(&listed), Some(&served)), expected, "{listed} and {served}");
        }
        assert_eq!(compare(Some(&hash), None), Version::Unstated);
    }
}
