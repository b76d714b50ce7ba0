//! Copies the author, repository and licence from a project's file into its component.

use std::path::Path;

use berth_provenance::Claims;
use serde_json::Value;

use crate::Project;
use crate::files::{Result, read_text, unusable, write_file};

/// The keys of `[project.urls]` that Python's packaging takes for a repository.
const REPOSITORY_LABELS: [&str; 5] = ["repository", "source", "sourcecode", "source code", "github"];

pub(crate) fn write_claims(project: &Project, component: &Path) -> Result<()> {
    let claims = claims_of(&project.settings()?, &project.folder);
    if claims == Claims::default() {
        return Ok(());
    }
    write_file(component, claims.write_into(std::fs::read(component).map_err(unusable(component))?))
}

/// Cargo.toml has them under `[package]`, pyproject.toml under `[project]`, and the others at the top.
fn claims_of(file: &Value, folder: &Path) -> Claims {
    let mut tables = ["package", "project"].into_iter().filter_map(|key| file.get(key));
    let table = tables.find(|table| table.is_object()).unwrap_or(file);
    let field = |key: &str| match table.get(key)? {
        value if value.get("workspace").is_some() => inherited(folder, key),
        value => Some(value.clone()),
    };
    let authors = match field("authors").or_else(|| field("author")) {
        Some(Value::Array(people)) => people,
        other => Vec::from_iter(other),
    };
    let authors = Vec::from_iter(authors.iter().filter_map(person)).join(", ");
    let labelled = || {
        let mut urls = table.get("urls")?.as_object()?.iter();
        urls.find(|(label, _)| REPOSITORY_LABELS.contains(&&*label.to_lowercase())).map(|(_, url)| url.clone())
    };
    Claims {
        authors: Some(authors).filter(|authors| !authors.is_empty()),
        repository: field("repository").or_else(labelled).and_then(|it| text(&it, &["url"]).map(repository_url)),
        license: field("license").and_then(|it| text(&it, &["text", "type"]).map(String::from)),
    }
}

/// The value that a Cargo workspace gives its members.
fn inherited(folder: &Path, key: &str) -> Option<Value> {
    let read = |folder: &Path| toml::from_str::<Value>(&read_text(&folder.join("Cargo.toml")).ok()?).ok();
    let root = folder.ancestors().filter_map(read).find(|file| file.get("workspace").is_some())?;
    root.pointer(&format!("/workspace/package/{key}")).cloned()
}

/// The value as text, or the text under one of its `keys`.
fn text<'a>(value: &'a Value, keys: &[&str]) -> Option<&'a str> {
    value.as_str().or_else(|| keys.iter().find_map(|key| value.get(key)?.as_str())).filter(|text| !text.is_empty())
}

fn person(value: &Value) -> Option<String> {
    match (text(value, &["name"]), value.get("email").and_then(Value::as_str)) {
        (Some(name), Some(email)) => Some(format!("{name} <{email}>")),
        (name, email) => name.or(email).map(String::from),
    }
}

/// Spells out npm's short forms, and drops a password that would otherwise be shipped.
fn repository_url(written: &str) -> String {
    match written.split_once(':').unwrap_or(("github", written)) {
        ("github", path) if path.matches('/').count() == 1 => format!("https://github.com/{path}"),
        ("gitlab", path) => format!("https://gitlab.com/{path}"),
        ("bitbucket", path) => format!("https://bitbucket.org/{path}"),
        _ => berth_net::parse_url(written.trim_start_matches("git+"))
            .map_or(written.into(), |url| berth_net::redacted(&url)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_project_file_gives_the_same_claims() {
        let url = "https://github.com/team/zoo";
        let author = json!({"name": "Zoo Ltd", "email": "zoo@example.org"});
        let plain = json!({"authors": ["Zoo Ltd <zoo@example.org>"], "repository": url, "license": "MIT"});
        let expected = Claims {
            authors: Some("Zoo Ltd <zoo@example.org>".into()),
            repository: Some(url.into()),
            license: Some("MIT".into()),
        };
        let workspace = tempfile::tempdir().unwrap();
        let root = toml::to_string(&json!({"workspace": {"package": plain}})).unwrap();
        std::fs::write(workspace.path().join("Cargo.toml"), root).unwrap();
        let shared = json!({"workspace": true});
        for file in [
            plain.clone(),
            json!({"package": plain}),
            json!({"package": {"authors": shared, "repository": shared, "license": shared}}),
            json!({"project": {"authors": [author], "urls": {"Source": url}, "license": {"text": "MIT"}}}),
            json!({"author": author, "repository": "team/zoo", "license": "MIT"}),
            json!({"author": author, "repository": {"url": "git+https://me:key@github.com/team/zoo"}, "license": "MIT"}),
        ] {
            assert_eq!(claims_of(&file, &workspace.path().join("member")), expected, "{file}");
        }
        assert_eq!(claims_of(&json!({"authors": [], "license": 1}), workspace.path()), Claims::default());
    }
}
