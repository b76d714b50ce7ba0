//! How calls and outcomes look in a case.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_cache::{Archive, Content, DigestKind, RemoteFile};
use berth_job::Problem;
use berth_job::container::{ContainerSpec, Restart};
use berth_net::Request;
use berth_sandbox::{Failure, FailureKind, Gpus, Needs};
use serde_json::{Map, Value, json};

pub(super) const CRASH: &str = "crash";

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(object) => object.is_empty(),
        other => other.is_null(),
    }
}

/// The entries of both objects.
pub(super) fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains(|c: char| c.is_control() && !c.is_ascii_whitespace()))
}

/// Describes a body in each form that a case may write it in.
pub(super) fn body(bytes: &[u8]) -> Value {
    let json = serde_json::from_slice::<Value>(bytes).ok().filter(|json| json.is_object() || json.is_array());
    match as_text(bytes) {
        Some("") => json!({}),
        Some(text) => json!({"body": text, "json": json}),
        None => json!({"body-base64": BASE64_STANDARD.encode(bytes)}),
    }
}

/// Turns headers into an object. Names are in lower case, and the values of a repeated header are joined.
pub(super) fn headers<'a>(list: impl IntoIterator<Item = &'a (String, String)>) -> Map<String, Value> {
    let mut headers = Map::new();
    for (name, value) in list {
        let name = name.to_ascii_lowercase();
        let earlier = headers.get(&name).and_then(Value::as_str).map(|earlier| format!("{earlier}, "));
        headers.insert(name, (earlier.unwrap_or_default() + value).into());
    }
    headers
}

pub(super) fn header_list(headers: &http::HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

pub(super) fn request(request: &Request) -> Value {
    let headers = headers(&header_list(&request.headers));
    joined(
        json!({"method": request.method.as_str(), "url": request.url.as_str(), "headers": headers}),
        body(&request.body),
    )
}

pub(super) fn failure(Failure { kind, message, help, retry_after }: &Failure) -> Value {
    let kind = match kind {
        FailureKind::Fault => CRASH,
        other => other.name(),
    };
    let retry_after = retry_after.map(|wait| u64::try_from(wait.as_millis()).unwrap_or(u64::MAX));
    json!({"error": {"kind": kind, "message": message, "help": help, "retry-after-ms": retry_after}})
}

pub(super) fn problems(problems: &[Problem]) -> Value {
    let shape = |problem: &Problem| {
        let severity = if problem.is_error() { "error" } else { "warning" };
        json!({"severity": severity, "at": problem.at, "message": problem.message, "help": problem.help})
    };
    problems.iter().map(shape).collect()
}

pub(super) fn short_form(spec: Option<String>) -> Value {
    json!({"spec": spec.map(|json| serde_json::from_str(&json).unwrap_or(json!(json)))})
}

pub(super) fn needs(needs: &Needs) -> Value {
    let parsed = |json: &str| serde_json::from_str(json).unwrap_or(json!(json));
    let logins = needs.images.iter().filter_map(|image| image.need.login.as_ref());
    json!({
        "problems": problems(&needs.problems),
        "images": Value::from_iter(needs.images.iter().map(|image| image.need.reference.clone())),
        "logins": Value::from_iter(logins.map(|login| json!({"username": login.username, "server": login.server}))),
        "volumes": Value::from_iter(needs.volumes.iter().map(|volume| volume.need.clone())),
        "gpus": needs.gpus.as_ref().map(|gpus| match gpus.need {
            Gpus::All => json!("all"),
            Gpus::Count(count) => json!(count),
        }),
        "gpu-memory": needs.gpu_memory.as_ref().map(|memory| memory.need),
        "cpus": needs.cpus.as_ref().map(|cpus| cpus.need),
        "memory": needs.memory.as_ref().map(|memory| memory.need),
        "disk": needs.disk.as_ref().map(|disk| disk.need),
        "expose": Value::from_iter(
            needs.exposed.iter().map(|it| json!({"ports": it.need.ports.to_json(), "private": it.need.private}))
        ),
        "health-checks": Value::from_iter(
            needs.health_checks.iter().map(|it| json!({"port": it.need.port, "spec": parsed(&it.need.spec)}))
        ),
        "resources": Value::from_iter(needs.resources.iter().map(|resource| parsed(&resource.need))),
        "kept-volumes": Value::from_iter(needs.kept_volumes.iter().map(|volume| volume.need.as_str())),
        "folders": Value::from_iter(needs.folders.iter().map(|it| json!({"name": it.need.name, "path": it.need.path}))),
        "outputs": Value::from_iter(needs.outputs.iter().map(|output| parsed(&output.need))),
        "results": Value::from_iter(needs.results.iter().map(|result| result.need.as_str())),
        "trusted-execution": needs.trusted_execution.as_ref().map(|kind| &kind.need),
    })
}

pub(super) fn container(spec: &ContainerSpec) -> Value {
    let volumes = spec.volumes.iter().map(|it| json!({"name": it.name, "path": it.path, "read-only": it.read_only}));
    json!({
        "image": spec.image,
        "command": spec.command,
        "entrypoint": spec.entrypoint,
        "env": spec.env,
        "work-dir": spec.work_dir,
        "volumes": Value::from_iter(volumes),
        "mounts-resources": spec.mounts_resources.then_some(true),
        "aliases": spec.aliases,
        "shared-memory": spec.shared_memory,
        "restart": match spec.restart {
            Restart::Never => None,
            Restart::Always => Some("always".into()),
            Restart::OnFailure(None) => Some("on-failure".into()),
            Restart::OnFailure(Some(most)) => Some(format!("on-failure:{most}")),
        },
    })
}

pub(super) fn file(RemoteFile { path, content, archive, strip }: &RemoteFile) -> Value {
    let archive = archive.map(|archive| match archive {
        Archive::Zip => "zip",
        Archive::Tar => "tar",
        Archive::TarGzip => "tar-gzip",
        Archive::TarZstd => "tar-zstd",
        Archive::TarXz => "tar-xz",
        Archive::TarBzip2 => "tar-bzip2",
        Archive::Gzip => "gzip",
        Archive::Zstd => "zstd",
    });
    let rest = match content {
        Content::Inline(bytes) => body(bytes),
        Content::Remote(it) => {
            let digest =
                |is_git| it.digest.as_ref().filter(|it| (it.kind != DigestKind::Sha256) == is_git).map(|it| &it.hex);
            let described = json!({
                "method": it.method, "url": it.url, "headers": headers(&it.headers), "size": it.size,
                "sha256": digest(false), "git-blob": digest(true), "etag": it.etag,
                "source": it.source.as_deref(), "context": it.context.as_deref(),
            });
            joined(described, body(&it.body))
        }
    };
    joined(json!({"path": path, "archive": archive, "strip": (*strip > 0).then_some(strip)}), rest)
}

/// Prepares a value for TOML, which has no `null`: drops what is empty, and keeps a body in one form only.
pub(super) fn tidy(value: &Value) -> Value {
    match value {
        Value::Object(object) => {
            let tidied = object.iter().filter(|(key, _)| *key != "json" || !object.contains_key("body"));
            let tidied = tidied.map(|(key, value)| (key.clone(), tidy(value)));
            Value::Object(tidied.filter(|(_, value)| !is_empty(value)).collect())
        }
        Value::Array(items) => {
            items.iter().map(|item| if item.is_null() { json!(false) } else { tidy(item) }).collect()
        }
        other => other.clone(),
    }
}
