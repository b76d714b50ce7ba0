//! Trials in which one field of a good JSON reply is missing or of another type, as after a change to a server's API.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::case::{Case, Message};
use super::trials::{Trial, places};

/// The most bytes in a reply whose fields are spoilt.
const MAX_REPLY_BYTES: usize = 1 << 20;

/// One field of one reply, and what it becomes. With `None` it is left out.
pub(super) struct SpoiltField<'a> {
    seed: &'a Case,
    step: usize,
    at: String,
    value: Option<Value>,
}

fn good_json(reply: &Message) -> Option<Value> {
    let is_good = reply.error.is_none() && reply.status.is_none_or(|status| status < 300);
    let bytes = Some(reply.bytes()).filter(|bytes| is_good && bytes.len() <= MAX_REPLY_BYTES)?;
    serde_json::from_slice(&bytes).ok()
}

/// Every way to spoil the replies of `seeds`. A field that several cases share is spoilt in the first that succeeds.
pub(super) fn spoilt_fields(seeds: &[Case]) -> Vec<SpoiltField<'_>> {
    let mut ordered = Vec::from_iter(seeds);
    ordered.sort_by_key(|seed| seed.expect.as_ref().is_none_or(|expected| expected.contains_key("error")));
    let mut seen = HashSet::new();
    let mut fields = Vec::new();
    for seed in ordered {
        for (step, reply) in seed.host.iter().enumerate().filter_map(|(at, it)| Some((at, good_json(&it.reply)?))) {
            let is_new = |at: &String| seen.insert(json!([seed.call, step, at, reply.pointer(at)]).to_string());
            fields.extend(places(&reply, "").into_iter().filter(is_new).map(|at| (seed, step, at)));
        }
    }
    let values = [json!(null), json!(true), json!(-1), json!(1e300), json!(""), json!("é/%"), json!([]), json!({})];
    let with = |value: Option<Value>| {
        fields.iter().map(move |(seed, step, at)| SpoiltField {
            seed,
            step: *step,
            at: at.clone(),
            value: value.clone(),
        })
    };
    [None].into_iter().chain(values.map(Some)).flat_map(with).collect()
}

fn remove(json: &mut Value, at: &str) -> Option<()> {
    let (parent, key) = at.rsplit_once('/')?;
    match json.pointer_mut(parent)? {
        Value::Object(object) => object.shift_remove(&key.replace("~1", "/").replace("~0", "~")).map(drop),
        Value::Array(items) => {
            key.parse().ok().filter(|index| *index < items.len()).map(|index| drop(items.remove(index)))
        }
        _ => None,
    }
}

impl SpoiltField<'_> {
    pub fn trial(&self) -> Option<Trial> {
        let mut case = self.seed.clone();
        let reply = &mut case.host.get_mut(self.step)?.reply;
        let mut json = good_json(reply)?;
        match &self.value {
            Some(value) => *json.pointer_mut(&self.at)? = value.clone(),
            None => remove(&mut json, &self.at)?,
        }
        *reply = Message { json: Some(json), body: None, body_base64: None, ..reply.clone() };
        let change = self.value.as_ref().map_or("is left out".into(), |value| format!("is {value}"));
        case.spoilt =
            Some(format!("{} {change} in the reply to host call {} of {}", self.at, self.step + 1, case.name));
        Some((case, Message::failure("the case has no answer to this call")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_of_a_good_reply_is_spoilt_by_itself() {
        let step = |reply: &str| format!("[[host]]\nexpect.call = \"http.send\"\nreply = {reply}\n");
        let refusal = step("{ status = 401, json.code = 1 }");
        let good = step(r#"{ body = '{"a/b": [1], "name": "x"}' }"#);
        let case = Case::parse("case.toml", &format!("call = \"resolve\"\nexpect = {{}}\n{refusal}{good}")).unwrap();
        let seeds = [case.clone(), case];
        let trials = Vec::from_iter(spoilt_fields(&seeds).iter().map(|field| field.trial().unwrap().0));
        assert_eq!(trials.len(), 3 * 9);
        assert!(trials.iter().all(|trial| trial.host[0].reply.bytes() == br#"{"code":1}"#));
        let replies = Vec::from_iter(trials.iter().map(|trial| good_json(&trial.host[1].reply).unwrap()));
        for wanted in [json!({"name": "x"}), json!({"a/b": [], "name": "x"}), json!({"a/b": [1], "name": null})] {
            assert!(replies.contains(&wanted), "{wanted}");
        }
        assert_eq!(trials[2].spoilt.as_deref(), Some("/name is left out in the reply to host call 2 of case.toml"));
    }
}
