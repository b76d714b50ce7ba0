//! Tries the promises of a provider that cost money when they are broken.

use berth_sandbox::{Kind, Plugin};
use serde_json::Value;

use super::case::{Call, Case, Message};
use super::provider::input;
use super::trials::{bad_replies, crash, failing_replies, odd_values, spoilt, try_all, try_bad_replies};
use super::verdict::Verdict;

const CALLS: [Call; 7] =
    [Call::Offers, Call::Create, Call::Read, Call::List, Call::Stop, Call::Resume, Call::Terminate];

fn error_kind(outcome: &Value) -> Option<&str> {
    outcome.pointer("/error/kind")?.as_str()
}

/// The cases of a provider, and each of its calls with an empty input.
fn seeds(plugin: &Plugin, cases: &[Case]) -> Vec<Case> {
    let manifest = &plugin.manifest;
    let secrets = || manifest.wants_secrets.iter().map(|name| (name.clone(), "made-up".into())).collect();
    let empty = CALLS.map(|call| Case { call, secrets: secrets(), ..Case::default() });
    let is_fit = |case: &Case| {
        case.subject(manifest).is_ok_and(|(kind, _)| kind == Kind::Provider) && case.config(manifest).is_ok()
    };
    let has_crash = |case: &Case| case.expect.as_ref().is_some_and(|it| crash(&it.clone().into()).is_some());
    cases.iter().cloned().chain(empty).filter(|case| is_fit(case) && !has_crash(case) && input(case).is_ok()).collect()
}

pub(super) async fn conform(plugin: &Plugin, cases: &[Case]) -> Vec<Verdict> {
    let seeds = seeds(plugin, cases);
    let of = |calls: &[Call]| Vec::from_iter(seeds.iter().filter(|seed| calls.contains(&seed.call)).cloned());
    let bad_input = spoilt(&seeds, &odd_values()).into_iter().filter(|(case, _)| input(case).is_ok()).collect();
    let climb = |(mut case, id): (Case, &str)| {
        case.input.insert("id".into(), id.into());
        (Case { host: Vec::new(), ..case }, Message::default())
    };
    let by_id = of(&[Call::Read, Call::Stop, Call::Resume, Call::Terminate]).into_iter();
    let climbing = by_id.flat_map(|case| ["..", "a/../../up", "a?b"].map(|id| climb((case.clone(), id)))).collect();
    let unchecked = |outcome: &Value| {
        (error_kind(outcome) != Some("invalid")).then(|| "an id that is unfit for a path must be `invalid`".into())
    };
    let absence = |outcome: &Value| {
        let claims = outcome.get("items").is_some() || outcome.get("status").is_some_and(|status| status == "gone");
        claims.then(|| "a request that failed must be an error, or a billed machine goes unseen".into())
    };
    // The last request of a create that succeeds is the one that rents.
    let made = of(&[Call::Create]).into_iter().filter(|it| it.expect.as_ref().is_some_and(|it| it.contains_key("id")));
    let unanswered = made.flat_map(|mut case| {
        case.host.pop();
        let replies = failing_replies().into_iter().filter(|reply| !matches!(reply.status, Some(400..500)));
        replies.map(move |reply| (case.clone(), reply))
    });
    let promise = |outcome: &Value| {
        let fault = "a create with no clear answer must be `unknown-outcome`, or a second machine is rented";
        (error_kind(outcome) != Some("unknown-outcome")).then(|| fault.into())
    };
    vec![
        try_all(plugin, "a provider's errors, not crashes, on bad input", bad_input, crash).await,
        try_bad_replies(plugin, "a provider's errors, not crashes, on bad replies", &seeds).await,
        try_all(plugin, "safe paths from ids", climbing, unchecked).await,
        try_all(plugin, "no absence without proof", bad_replies(plugin, &of(&[Call::Read, Call::List])), absence).await,
        try_all(plugin, "no promise without an answer", unanswered.collect(), promise).await,
    ]
}
