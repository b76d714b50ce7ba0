//! Refuses the keys of a case that would be ignored, or that would pass as absent whatever the plugin did.

use berth_job::{quote, suggest};
use serde_json::{Map, Value, json};

use super::case::{Call, Case, Step};
use super::shapes::tidy;

const BYTES: &str = "body json body-base64";
const REQUEST: &str = "method url headers body json body-base64";
const RESPONSE: &str = "status headers body json body-base64";
const ITEM: &str = "id mark kind status detail price urls";

fn of_outcome(call: Call) -> &'static str {
    match call {
        Call::Check => {
            "images logins volumes kept-volumes folders outputs gpus gpu-memory cpus memory disk expose health-checks \
             resources results trusted-execution name default-target status-path"
        }
        Call::Run => "exit-code stdout stderr results",
        Call::Resolve => "public present files",
        Call::Authorize => REQUEST,
        Call::Explain => "",
        Call::FromShortForm => "spec",
        Call::Probe => "healthy",
        Call::Offers => "offers",
        Call::Create | Call::Resume => "id",
        Call::Read => ITEM,
        Call::List => "items",
        Call::Stop | Call::Terminate | Call::Abort => "done",
        Call::Publish => "stored state receipts",
        Call::StoredSize => "size",
        Call::Notify => "delivered",
        Call::Admit => "allowed reason",
    }
}

/// Each call to the host, with the keys of its `expect` and of its `reply`.
const HOST_CALLS: [(&str, &str, &str); 15] = [
    ("http.send", REQUEST, RESPONSE),
    ("http.upload", "method url headers length", RESPONSE),
    ("port.send", REQUEST, RESPONSE),
    ("port.connect", "", ""),
    ("connection.write", BYTES, ""),
    ("connection.read", "", "silent body json body-base64"),
    (
        "job.start",
        "name image command entrypoint env work-dir volumes mounts-resources aliases shared-memory restart",
        "",
    ),
    ("job.create-volume", "name", ""),
    ("job.wait-any", "names", "name"),
    ("job.wait-any-for", "names timeout-ms", "name"),
    ("job.read-file", "volume path", "missing body json body-base64"),
    ("job.write-file", "volume path body json body-base64", ""),
    ("container.read-lines", "name output", "lines"),
    ("container.wait", "name", "exit-code"),
    ("container.stop", "name", ""),
];

fn below(key: &str) -> Option<&'static str> {
    match key {
        "error" => Some("kind message help retry-after-ms"),
        "problems" => Some("severity at message help"),
        "files" => {
            Some("path archive strip size sha256 git-blob etag source context method url headers body json body-base64")
        }
        "offers" => Some("id gpu gpu-count gpu-memory-gb region price stopped-price"),
        "items" => Some(ITEM),
        "folders" => Some("name path"),
        "volumes" => Some("name path read-only"),
        _ => None,
    }
}

fn check(place: &str, object: &Map<String, Value>, known: &str) -> Result<(), (String, String)> {
    let known: Vec<&str> = known.split_whitespace().collect();
    for (key, value) in object {
        if !known.contains(&key.as_str()) {
            return Err((format!("{place} cannot have {}", quote(key)), suggest(key, &known)));
        }
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for inner in items.iter().filter_map(Value::as_object) {
            let mut names = inner.keys().filter(|_| key == "headers" && !place.contains("`reply`"));
            if let Some(name) = names.find(|name| name.contains(char::is_uppercase)) {
                return Err((format!("{place} has the header {}", quote(name)), "write it in lower case".into()));
            }
            below(key).map_or(Ok(()), |known| check(&format!("{} in {place}", quote(key)), inner, known))?;
        }
    }
    Ok(())
}

fn check_step(number: usize, step: &Step) -> Result<(), (String, String)> {
    let place = format!("of [[host]] number {number}");
    let call = step.expect.get("call").and_then(Value::as_str);
    let Some((_, expected, replied)) = HOST_CALLS.iter().find(|(name, ..)| Some(*name) == call) else {
        let help = suggest(call.unwrap_or_default(), &HOST_CALLS.map(|(name, ..)| name));
        return Err((format!("the `expect` {place} names no `call` that the host has"), help));
    };
    check(&format!("the `expect` {place}"), &step.expect, &format!("call {expected}"))?;
    let reply = tidy(&json!(step.reply)).as_object().cloned().unwrap_or_default();
    check(&format!("the `reply` {place}"), &reply, &format!("error {replied}"))
}

/// Checks the keys of a case. The error holds the mistake and its fix.
pub(super) fn check_case(case: &Case) -> Result<(), (String, String)> {
    // Any call may end at its check.
    let known = format!("error problems refused {}", of_outcome(case.call));
    case.expect.iter().try_for_each(|expected| check("`expect`", expected, &known))?;
    case.host.iter().zip(1..).try_for_each(|(step, number)| check_step(number, step))
}
