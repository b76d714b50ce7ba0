//! Works out how a plugin's grants change when a component is installed.
//!
//! It gains what it is the first to ask for, and loses what only the old version asked for. All else is the operator's
//! doing and stays: a grant that was taken away is not given back, and one written by hand is kept.

use berth_net::{Pattern, Policy};
use berth_sandbox::{HttpGrant, Manifest, PluginConfig};

#[derive(Debug, Default)]
pub(super) struct GrantChange {
    pub added: Vec<String>,
    /// The grants to remove, each with its position in the table's list, in order.
    pub dropped: Vec<(usize, String)>,
}

impl GrantChange {
    /// The change to the HTTP grants.
    /// `old` is the manifest of the installed version, if there is one and it can be loaded.
    pub fn of_http(table: &PluginConfig, old: Option<&Manifest>, new: &Manifest) -> Self {
        let asked = |manifest: &Manifest| -> Vec<HttpGrant> {
            manifest.wants_http.iter().filter_map(|text| text.clone().try_into().ok()).collect()
        };
        let given = table.grants.http.as_deref().unwrap_or_default();
        Self::between(given, old.map(asked).as_deref(), &asked(new), is_within)
    }

    pub fn of_secrets(table: &PluginConfig, old: Option<&Manifest>, new: &Manifest) -> Self {
        Self::between(table.grants.secrets(), old.map(|old| &old.wants_secrets[..]), &new.wants_secrets, String::eq)
    }

    fn between<T: PartialEq + ToString>(
        given: &[T],
        old: Option<&[T]>,
        new: &[T],
        is_within: fn(&T, &T) -> bool,
    ) -> Self {
        let is_asked = |grant: &T, requests: &[T]| requests.iter().any(|request| is_within(grant, request));
        // Without the old manifest, a grant written by hand cannot be told from one that it asked for.
        let is_withdrawn = |grant: &T| !is_asked(grant, new) && old.is_none_or(|old| is_asked(grant, old));
        let dropped: Vec<_> = given.iter().enumerate().filter(|(_, grant)| is_withdrawn(grant)).collect();
        let is_new = |request: &&T| !given.contains(request) && old.is_none_or(|old| !old.contains(request));
        Self {
            added: new.iter().filter(is_new).map(T::to_string).collect(),
            dropped: dropped.into_iter().map(|(position, grant)| (position, grant.to_string())).collect(),
        }
    }
}

/// Whether `grant` is `request`, or a narrower one that the operator may have given in its place.
fn is_within(grant: &HttpGrant, request: &HttpGrant) -> bool {
    match (grant, request) {
        _ if grant == request => true,
        (HttpGrant::Pattern(Pattern::Origin(url) | Pattern::Below(url)), HttpGrant::Pattern(wider)) => {
            !matches!(wider, Pattern::Origin(_)) && Policy::new(vec![wider.clone()]).admit_offline(url).is_ok()
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is added and what is dropped, each as a line of words.
    fn change(given: &str, old: Option<&str>, new: &str) -> [String; 2] {
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        let manifest = |text: &str| Manifest { wants_http: words(text), ..Manifest::default() };
        let table = toml::from_str(&format!("grants.http = {:?}", words(given))).unwrap();
        let change = GrantChange::of_http(&table, old.map(manifest).as_ref(), &manifest(new));
        [change.added.join(" "), Vec::from_iter(change.dropped.into_iter().map(|(_, grant)| grant)).join(" ")]
    }

    #[test]
    fn what_is_no_longer_asked_for_goes_however_it_is_spelt_or_narrowed() {
        assert_eq!(change("public", Some("public"), "https://a.example"), ["https://a.example", "public"]);
        assert_eq!(change("https://A.example:443", Some("https://a.example"), ""), ["", "https://a.example"]);
        assert_eq!(change("https://x.a.example", Some("https://*.a.example"), ""), ["", "https://x.a.example"]);
        assert_eq!(change("https://*.a.example", Some("public"), ""), ["", "https://*.a.example"]);
        assert_eq!(change("setting:old", Some("setting:old"), "setting:new"), ["setting:new", "setting:old"]);
    }

    #[test]
    fn what_the_operator_decided_stays() {
        assert_eq!(change("", Some("public"), "public"), ["", ""]);
        assert_eq!(change("https://only.example", Some("public"), "public"), ["", ""]);
        assert_eq!(change("https://mirror.example", Some("https://a.example"), ""), ["", ""]);
    }

    #[test]
    fn without_the_old_manifest_only_what_is_asked_for_is_left() {
        assert_eq!(change("public https://a.example", None, "https://a.example"), ["", "public"]);
    }
}
