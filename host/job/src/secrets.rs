//! The secrets of a job: where `%%secrets.NAME%%` may stand, and the values that its submitter has passed.
//!
//! Invariants: a definition holds only names; a literal stands only where its value reaches no command line, name or URL.

use std::collections::{BTreeMap, BTreeSet};

use berth_fields::MERGE_MARKERS;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::literal::{self, Target};
use crate::mask::Masker;
use crate::path::{Trail, segments, visit_texts};
use crate::{Diagnostic, Problem, is_secret_name};

const MAX_SECRETS: usize = 64;
pub const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_TOTAL_BYTES: usize = 256 << 10;

/// The values of a job's secrets, by name. It has no `Debug`, and is serialized only in order to be encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets(BTreeMap<String, String>);

/// One literal that names a secret.
struct Mention<'a> {
    name: &'a str,
    /// Its place, as a JSON Pointer.
    at: String,
}

fn mentions(definition: &Value) -> Vec<Mention<'_>> {
    let mut found = Vec::new();
    for (key, value) in ["global", "ops"].into_iter().filter_map(|key| Some((key, definition.get(key)?))) {
        visit_texts(value, &Trail::Key(&Trail::Root, key), &mut |text, trail| {
            let names = literal::all_in(text).filter_map(|literal| match literal.target {
                Target::Secret(name) => Some(name),
                _ => None,
            });
            let names = BTreeSet::from_iter(names).into_iter().take(MAX_SECRETS + 1);
            found.extend(names.map(|name| Mention { name, at: trail.pointer() }));
        });
    }
    found
}

fn may_hold_a_secret(pointer: &str) -> bool {
    let keys = Vec::from_iter(segments(pointer));
    match Vec::from_iter(keys.iter().map(String::as_str))[..] {
        // A marker would take the value apart, and its parts would not be masked.
        [.., last] if MERGE_MARKERS.contains(&last) => false,
        ["global", "env", _] => true,
        // A publisher names its own credentials. Its type and its URL are shown.
        ["ops", _, "args", "outputs", _, "to", key, ..] => !matches!(key, "type" | "url"),
        ["ops", _, "args", ref rest @ ..] => matches!(
            rest,
            ["env", _]
                | ["authentication", "docker", _]
                | ["resources", _, "IAM" | "headers", _]
                | ["resources", _, "accessToken"]
        ),
        _ => false,
    }
}

/// An error for each literal that stands where no secret may.
pub fn problems_of_places(definition: &Value) -> Vec<Problem> {
    let misplaced = mentions(definition).into_iter().filter(|mention| !may_hold_a_secret(&mention.at));
    let problem = |Mention { name, at }| {
        let message = format!(
            "the secret {name} may stand only in `env`, a registry login, a resource's `IAM`, `accessToken` or `headers`, \
             or the credentials in an output's `to`"
        );
        Problem::error(at, message, "put it in `env`, and have the command read that variable")
    };
    misplaced.map(problem).collect()
}

/// An error for each literal whose secret is not among `passed`, and a warning for each of those that has no literal.
pub(crate) fn problems_of_passing<T>(definition: &Value, passed: &BTreeMap<String, T>) -> Vec<Problem> {
    let mentions = mentions(definition);
    let missing = mentions.iter().filter(|mention| !passed.contains_key(mention.name)).map(|Mention { name, at }| {
        let Diagnostic { message, help, .. } = not_passed(name);
        Problem::error(at, message, help.unwrap_or_default())
    });
    let unused = passed.keys().filter(|name| mentions.iter().all(|mention| mention.name != *name)).map(|name| {
        let help = format!("to give it as a variable, add `-e {name}=%%secrets.{name}%%`");
        Problem::warning("", format!("the secret {name} is passed, and the job does not use it"), help)
    });
    missing.chain(unused).collect()
}

fn not_passed(name: &str) -> Diagnostic {
    let help = format!("if you trust the job with it, submit it with `--secret {name}`");
    Diagnostic::invalid(format!("the job wants the secret {name}, which was not passed"), help)
}

/// Checks a secret's name. The error does not quote it, since it may hold the value.
pub fn check_name(name: &str) -> Result<(), Diagnostic> {
    let error = || Diagnostic::invalid("that cannot name a secret", "use 1 to 128 letters, digits and `_-.`");
    is_secret_name(name).then_some(()).ok_or_else(error)
}

pub(crate) fn check_names<'a>(mut names: impl ExactSizeIterator<Item = &'a String>) -> Result<(), Diagnostic> {
    if names.len() > MAX_SECRETS {
        return Err(Diagnostic::invalid(format!("a job may have {MAX_SECRETS} secrets"), "pass fewer"));
    }
    names.try_for_each(|name| check_name(name))
}

pub fn check_value(name: &str, value: &str) -> Result<(), Diagnostic> {
    if !(1..=MAX_VALUE_BYTES).contains(&value.len()) || value.contains('\0') {
        let message = format!("the secret {name} is empty, is over {} KiB, or has a NUL", MAX_VALUE_BYTES >> 10);
        return Err(Diagnostic::invalid(message, "give text; encode other data, as in base64"));
    }
    Ok(())
}

impl Secrets {
    pub fn new(values: BTreeMap<String, String>) -> Result<Self, Diagnostic> {
        check_names(values.keys())?;
        values.iter().try_for_each(|(name, value)| check_value(name, value))?;
        if values.values().map(String::len).sum::<usize>() > MAX_TOTAL_BYTES {
            let message = format!("a job's secrets may have {} KiB in all", MAX_TOTAL_BYTES >> 10);
            return Err(Diagnostic::invalid(message, "pass fewer"));
        }
        Ok(Self(values))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn expose(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn masker(&self) -> Result<Masker, Diagnostic> {
        Masker::new(self.0.values().map(String::as_str))
    }

    /// Fails if the definition names a secret that is not among these.
    pub fn cover(&self, definition: &Value) -> Result<(), Diagnostic> {
        let missing = mentions(definition).into_iter().find(|mention| !self.0.contains_key(mention.name));
        missing.map_or(Ok(()), |mention| Err(not_passed(mention.name)))
    }

    /// A definition's `global` with the secrets of its `env` filled in. No other literal counts there.
    /// `None` if they add more than a definition may hold.
    pub fn fill_global(&self, global: &Map<String, Value>) -> Option<Map<String, Value>> {
        let mut global = global.clone();
        let mut room = crate::document::MAX_BYTES;
        for value in global.get_mut("env").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
            let Value::String(text) = value else { continue };
            let mut filled = String::new();
            let mut rest = text.as_str();
            while let Some((before, literal, after)) = literal::split_first(rest) {
                let secret = if let Target::Secret(name) = literal.target { self.expose(name) } else { None };
                room = room.checked_sub(secret.map_or(0, str::len))?;
                filled.extend([before, secret.unwrap_or(literal.text)]);
                rest = after;
            }
            *text = filled + rest;
        }
        Some(global)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const KEY: &str = "%%secrets.KEY%%";

    #[test]
    fn a_secret_stands_only_where_it_stays_secret() {
        let resource =
            json!({"IAM": {"SECRET_ACCESS_KEY": KEY}, "accessToken": KEY, "headers": {"X-Key": KEY}, "url": KEY});
        let args = json!({
            "cmd": ["echo", KEY], "env": {"A": KEY, "__spread__": KEY}, "resources": [resource],
            "authentication": {"docker": {"password": KEY}},
        });
        let definition = json!({"global": {"env": {"B": KEY}, "variables": {"v": KEY}}, "ops": [{"args": args}]});
        let places = Vec::from_iter(problems_of_places(&definition).into_iter().map(|problem| problem.at));
        let of_op = ["cmd/1", "env/__spread__", "resources/0/url"].map(|place| format!("/ops/0/args/{place}"));
        assert_eq!(places, [&["/global/variables/v".into()], &of_op[..]].concat());
    }

    #[test]
    fn only_secrets_are_filled_into_global_and_a_value_is_not_read_again() {
        let secrets = Secrets::new([("KEY".into(), "%%secrets.KEY%%!".into())].into()).unwrap();
        let global = json!({"env": {"A": "a %%secrets.KEY%% %%global.job%%", "B": 1}});
        let filled = secrets.fill_global(global.as_object().unwrap()).unwrap();
        assert_eq!(json!(filled), json!({"env": {"A": "a %%secrets.KEY%%! %%global.job%%", "B": 1}}));
        assert!(secrets.cover(&json!({"global": global})).is_ok());
        assert!(Secrets::default().cover(&json!({"global": global})).unwrap_err().message.contains("KEY"));
    }
}
