//! Finds the `%%...%%` literals in a text. Anything of another shape is plain text.

use serde_json::{Map, Value};

use crate::path::{Trail, visit_texts};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Global {
    Job,
    Host,
    Project,
    Domain,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target<'a> {
    Global(Global),
    Variable(&'a str),
    Secret(&'a str),
    Op { id: &'a str, path: &'a str },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Literal<'a> {
    /// The literal as written, with its `%%`.
    pub text: &'a str,
    pub target: Target<'a>,
}

/// What a literal asks of another op.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpPath<'a> {
    Host,
    /// A port or a range, as written.
    Endpoint(&'a str),
    DeploymentEndpoint,
    Result {
        name: &'a str,
        /// What follows the name: the position of a match, or the keys that lead into an object, with dots between.
        within: Option<&'a str>,
    },
}

impl<'a> OpPath<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        Some(match path.split_once('.') {
            None if path == "host" => Self::Host,
            None if path == "deployment_endpoint" => Self::DeploymentEndpoint,
            Some(("endpoint", ports)) => Self::Endpoint(ports),
            Some(("results", rest)) => match rest.split_once('.') {
                None => Self::Result { name: rest, within: None },
                Some((name, within)) => Self::Result { name, within: Some(within) },
            },
            _ => return None,
        })
    }
}

impl<'a> Literal<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (root, rest) = text.strip_prefix("%%")?.strip_suffix("%%")?.split_once('.')?;
        let is_path =
            |path: &str| !path.is_empty() && path.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
        let target = match (root, rest, rest.split_once('.')) {
            ("global" | "globals", "job", _) => Target::Global(Global::Job),
            ("global" | "globals", "host", _) => Target::Global(Global::Host),
            ("global" | "globals", "project", _) => Target::Global(Global::Project),
            ("global" | "globals", "frps_address", _) => Target::Global(Global::Domain),
            ("global", _, Some(("variables", name))) if is_path(name) => Target::Variable(name),
            ("secrets", name, _) if crate::is_secret_name(name) => Target::Secret(name),
            ("ops", _, Some(("variables", name))) if is_path(name) && OpPath::parse(name).is_none() => {
                Target::Variable(name)
            }
            ("ops", _, Some((id, path))) if !id.is_empty() && is_path(path) => Target::Op { id, path },
            _ => return None,
        };
        Some(Self { text, target })
    }

    /// The literal that `text` is, if it is nothing else.
    pub fn whole(text: &'a str) -> Option<Self> {
        split_first(text)
            .and_then(|(before, literal, after)| (before.is_empty() && after.is_empty()).then_some(literal))
    }

    /// The log entry of a Nosana node for a literal that has no value.
    pub(crate) fn unresolved_message(&self) -> String {
        let (id, path) = match self.target {
            Target::Op { id, path } => (id, path),
            _ => self.text.trim_matches('%').split_once('.').unwrap_or_default(),
        };
        format!("Unresolved literal: \"{}\" (opId=\"{id}\", path=\"{path}\")", self.text)
    }
}

/// The first literal, with the text before and after it.
pub fn split_first(text: &str) -> Option<(&str, Literal<'_>, &str)> {
    let mut from = 0;
    loop {
        let start = from + text.get(from..)?.find("%%")?;
        let end = start + 2 + text.get(start + 2..)?.find("%%")? + 2;
        match Literal::parse(text.get(start..end)?) {
            Some(literal) => return Some((text.get(..start)?, literal, text.get(end..)?)),
            None => from = start + 1,
        }
    }
}

pub fn all_in(mut text: &str) -> impl Iterator<Item = Literal<'_>> {
    std::iter::from_fn(move || {
        let (_, literal, after) = split_first(text)?;
        text = after;
        Some(literal)
    })
}

/// Calls `found` with each literal in the values of `args`.
pub(crate) fn visit<'a>(args: &'a Map<String, Value>, found: &mut impl FnMut(Literal<'a>)) {
    for value in args.values() {
        visit_texts(value, &Trail::Root, &mut |text, _| all_in(text).for_each(&mut *found));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Vec<&str> {
        all_in(text).map(|literal| literal.text).collect()
    }

    #[test]
    fn neighbours_do_not_run_together() {
        assert_eq!(
            found("%%global.job%% %%globals.host%%%%ops.a b.host%%"),
            ["%%global.job%%", "%%globals.host%%", "%%ops.a b.host%%"]
        );
        assert_eq!(found("100%% of %%%global.job%%%"), ["%%global.job%%"]);
    }

    #[test]
    fn other_shapes_are_text() {
        assert_eq!(found("%%foo%% %%ops.a%% %%globals.variables.X%% %%ops.a.b c%% ${x%%.*} %%global.job"), [""; 0]);
    }
}
