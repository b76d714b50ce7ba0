//! Finds text that was meant as a literal and is none, such as `%%global.variable.lr%%`.
//!
//! Percent signs are common in commands (`printf '%%s'`, `${file%%.*}`, a template's `%%NAME%%`), so text counts as a
//! misspelling only if it starts much as a literal does, or names something that this job has.

use std::collections::{BTreeMap, HashSet};

use berth_fields::quote;

use crate::definition::Definition;
use crate::literal::{Literal, OpPath, Target, split_first};

const GLOBALS: [&str; 4] = ["job", "host", "project", "frps_address"];
/// The longest text between percent signs that can count as an attempt at a literal.
const MAX_LITERAL_BYTES: usize = 512;
/// Bounds on the search for the nearest name, whose cost a job's author would otherwise choose.
const MAX_COMPARED_BYTES: usize = 64;
const MAX_COMPARED_NAMES: usize = 1000;

pub(super) struct Misspelling {
    /// The text as written, with its percent signs.
    pub text: String,
    pub help: String,
}

/// What the literals of one job can name.
pub(super) struct Names<'a> {
    variables: &'a BTreeMap<String, String>,
    op_ids: HashSet<&'a str>,
}

impl<'a> Names<'a> {
    pub fn of(definition: &'a Definition) -> Self {
        Self { variables: &definition.variables, op_ids: definition.ops.iter().map(|op| op.id.as_str()).collect() }
    }

    /// The misspellings in `text`, in order. It is lazy, so the caller can stop at its limit.
    pub fn misspellings_in(&self, text: &str) -> impl Iterator<Item = Misspelling> {
        between_literals(text).flat_map(between_percent_signs).filter_map(|stretch| self.judge(stretch))
    }

    fn judge(&self, TimelineSpan { signs_before, inner, signs_after }: TimelineSpan<'_>) -> Option<Misspelling> {
        if signs_before >= 2 && signs_after >= 2 && inner.len() <= MAX_LITERAL_BYTES {
            let help = self.help_for(inner.trim());
            if let Some(help) = help {
                return Some(Misspelling { text: format!("%%{inner}%%"), help });
            }
        }
        // With percent signs missing at one end, only an exact name counts.
        if signs_before >= 2 {
            let name = inner.split(|c: char| !is_name_character(c)).next()?.trim_end_matches('.');
            let closing = if name == inner { "%".repeat(signs_after.min(2)) } else { String::new() };
            return self.exists(name).then(|| Misspelling { text: format!("%%{name}{closing}"), help: offer(name) });
        }
        let lacks_a_sign = signs_before == 1 && signs_after >= 2 && self.exists(inner);
        lacks_a_sign.then(|| Misspelling { text: format!("%{inner}%%"), help: offer(inner) })
    }

    /// Whether `%%name%%` would be a literal of this job.
    fn exists(&self, name: &str) -> bool {
        match Literal::whole(&format!("%%{name}%%")).map(|literal| literal.target) {
            Some(Target::Global(_) | Target::Secret(_)) => true,
            Some(Target::Variable(name)) => self.variables.contains_key(name),
            Some(Target::Op { id, path }) => self.op_ids.contains(id) && OpPath::parse(path).is_some(),
            None => false,
        }
    }

    /// The help, if `%%inner%%` looks like an attempt at a literal.
    fn help_for(&self, inner: &str) -> Option<String> {
        if self.exists(inner) {
            return Some(offer(inner));
        }
        let (root, rest) = inner.split_once('.')?;
        if let Some(name) = inner.strip_prefix("global.variables.").filter(|name| self.variables.contains_key(*name)) {
            return Some(format!("rename the variable {}: a literal takes letters, digits and `._-`", quote(name)));
        }
        if rest.is_empty() || !inner.chars().all(|c| is_name_character(c) || "[]".contains(c)) {
            return None;
        }
        if is_typo_of(root, "global") || is_typo_of(root, "globals") {
            return Some(self.help_for_global(rest));
        }
        if is_typo_of(root, "secrets") && crate::is_secret_name(rest) {
            return Some(offer(&format!("secrets.{rest}")));
        }
        if is_typo_of(root, "variables") || ["var", "vars"].contains(&root) {
            return self.variables.contains_key(rest).then(|| offer(&format!("global.variables.{rest}")));
        }
        // A result's match is picked with `.0`, where many languages have `[0]`.
        let rest = rest.replace('[', ".").replace(']', "");
        let names_an_op = self.op_ids.contains(rest.split('.').next()?);
        if root == "ops" || (is_typo_of(root, "ops") && names_an_op) {
            let meant = format!("ops.{rest}");
            let forms = "write `%%ops.ID.host%%`, `%%ops.ID.endpoint.PORT%%` or `%%ops.ID.results.NAME%%`";
            return Some(if self.exists(&meant) { offer(&meant) } else { forms.into() });
        }
        let with_root = format!("ops.{root}.{rest}");
        self.exists(&with_root).then(|| offer(&with_root))
    }

    /// The help for a misspelt global. `rest` is the text after something like `global.`.
    fn help_for_global(&self, rest: &str) -> String {
        let (first, after) = rest.split_once('.').unwrap_or((rest, rest));
        let variables = self.variables.keys().map(String::as_str);
        if let Some(global) = nearest(first, GLOBALS.into_iter()).filter(|_| !self.variables.contains_key(rest)) {
            return offer(&format!("global.{global}"));
        }
        let exact = [rest, after].into_iter().find(|name| self.variables.contains_key(*name));
        match exact.or_else(|| nearest(after, variables)) {
            Some(name) => offer(&format!("global.variables.{name}")),
            None => format!(
                "write `%%global.variables.NAME%%` with a name from `global.variables`, or one of {}",
                GLOBALS.map(|name| format!("`%%global.{name}%%`")).join(", ")
            ),
        }
    }
}

fn offer(name: &str) -> String {
    format!("did you mean {}?", quote(&format!("%%{name}%%")))
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// The number of slips of the keyboard between two names, if it is at most `max`. Case does not count.
fn distance(given: &str, known: &str, max: usize) -> Option<usize> {
    if given.len() > MAX_COMPARED_BYTES || given.len().abs_diff(known.len()) > max {
        return None;
    }
    Some(strsim::osa_distance(&given.to_ascii_lowercase(), &known.to_ascii_lowercase())).filter(|slips| *slips <= max)
}

fn is_typo_of(given: &str, known: &str) -> bool {
    distance(given, known, 1).is_some()
}

fn nearest<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let max = (given.len() / 3).max(1);
    let near = known.take(MAX_COMPARED_NAMES).filter_map(|name| Some((distance(given, name, max)?, name)));
    near.min().map(|(_, name)| name)
}

/// The parts of `text` that expansion leaves as they are.
fn between_literals(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some((before, _, after)) = split_first(text) else { return Some(text) };
        rest = Some(after);
        Some(before)
    })
}

/// Text with no percent sign in it, and the number of them on each side.
struct TimelineSpan<'a> {
    signs_before: usize,
    inner: &'a str,
    signs_after: usize,
}

fn between_percent_signs(mut text: &str) -> impl Iterator<Item = TimelineSpan<'_>> {
    let leading_signs = |text: &str| text.bytes().take_while(|byte| *byte == b'%').count();
    std::iter::from_fn(move || {
        let signs_before = leading_signs(text);
        let rest = text.trim_start_matches('%');
        let (inner, after) = rest.split_at(rest.find('%').unwrap_or(rest.len()));
        text = after;
        (!inner.is_empty()).then(|| TimelineSpan { signs_before, inner, signs_after: leading_signs(after) })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn found(text: &str) -> Vec<(String, String)> {
        let (definition, _) = Definition::read(&json!({
            "global": {"variables": {"lr": "1", "MODEL": "m", "my name": "x"}},
            "ops": [{"type": "t", "id": "train", "args": {}}],
        }));
        Names::of(&definition).misspellings_in(text).map(|it| (it.text, it.help)).collect()
    }

    #[test]
    fn a_misspelling_gets_the_real_name() {
        for (written, meant) in [
            ("%%global.variable.lr%%", "global.variables.lr"),
            ("%%globals.variables.lr%%", "global.variables.lr"),
            ("%%Global.Variables.model%%", "global.variables.MODEL"),
            ("%%gloabl.vars.lr%%", "global.variables.lr"),
            ("%%global.lr%%", "global.variables.lr"),
            ("%%variables.lr%%", "global.variables.lr"),
            ("%% global.variables.lr %%", "global.variables.lr"),
            ("%%global.variables.lr%", "global.variables.lr"),
            ("%global.variables.lr%%", "global.variables.lr"),
            ("%%global.job", "global.job"),
            ("%%global.jobs%%", "global.job"),
            ("%%global.job.id%%", "global.job"),
            ("%%op.train.host%%", "ops.train.host"),
            ("%%train.results.loss%%", "ops.train.results.loss"),
            ("%%ops.train.results.loss[0]%%", "ops.train.results.loss.0"),
        ] {
            let expected = [(written.to_owned(), format!("did you mean `%%{meant}%%`?"))];
            assert_eq!(found(written), expected);
            assert_eq!(found(&format!("50%% of %%global.host%% at {written} and 5%")), expected);
        }
    }

    #[test]
    fn with_no_near_name_the_help_lists_the_forms() {
        for (written, help) in [
            ("%%global.owner%%", "`%%global.project%%`"),
            ("%%global.variable.epochs%%", "a name from `global.variables`"),
            ("%%ops.train%%", "`%%ops.ID.host%%`"),
            ("%%global.variables.my name%%", "rename the variable `my name`"),
        ] {
            assert!(found(written)[0].1.contains(help), "{written}: {:?}", found(written));
        }
    }

    #[test]
    fn ordinary_percent_signs_are_left_alone() {
        for text in [
            "printf '%d%% done, %.2f%%\\n' 5 1",
            "date +%%Y.%%m.%%d",
            "echo ${file%%.*} ${name%%.tar.gz} ${a%%global.*}-${b%%ops.txt}",
            "sed s/%%MODEL%%/%%global.variables.MODEL%%/ %%lr%%",
            "%%os.name%% %%local.host%% %%env.HOME%% %%var.other%% %%train.py%%",
            "LIKE '%global.host%' OR 20%% global. 30%%",
            "for %%f in (*.txt) do echo %%f.bak %%~nf",
            "%%time\nglobal.x = 1\n%%bash",
            "https://a.example/%25%25global.job%25%25",
            "%%global.job%%%%ops.train.host%%%",
        ] {
            assert_eq!(found(text), [], "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_reported_is_in_the_text(text in r"(%|%%|global|ops|variables|train|host|job|lr|\.| |é|\[){0,14}") {
            for (written, _) in found(&text) {
                prop_assert!(text.contains(&written), "{written}");
                prop_assert!(Literal::whole(&written).is_none(), "{written}");
            }
        }
    }
}
