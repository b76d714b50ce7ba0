//! The fields of an `HF` resource.

use berth_sdk::{Field, quote};
use wildmatch::WildMatch;

pub struct HubSpec {
    /// `models`, `datasets` or `spaces`.
    pub kind: String,
    pub repo: String,
    pub revision: String,
    pub files: Vec<Wanted>,
    pub token: Option<String>,
    pub is_hub_layout: bool,
}

/// An entry of `files`.
pub struct Wanted {
    pub text: String,
    pattern: WildMatch,
}

impl Wanted {
    fn new(text: &str) -> Self {
        let text = text.trim_start_matches("./").trim_matches('/');
        // `*` crosses folders, as in the Hub's own client, so `**/` has nothing to add.
        Self { pattern: WildMatch::new(&text.replace("**/", "*")), text: text.into() }
    }

    pub fn matches(&self, path: &str) -> bool {
        self.pattern.matches(path) || path.strip_prefix(&self.text).is_some_and(|rest| rest.starts_with('/'))
    }
}

fn is_repo_part(part: &str) -> bool {
    (1..=96).contains(&part.len())
        && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
        && part.trim_matches(['-', '.']) == part
        && !part.contains("--")
        && !part.contains("..")
}

impl HubSpec {
    pub fn read(field: Field<'_>) -> Option<Self> {
        let spec = field.object(&["repo", "repoType", "revision", "files", "accessToken", "layout"])?;
        let declared_kind = spec.get("repoType").and_then(|kind| kind.one_of(&["model", "dataset", "space"]));
        let is_hub_layout = spec.get("layout").and_then(|layout| layout.one_of(&["plain", "hub"])) == Some("hub");
        let files = spec.items("files").iter().filter_map(Field::text).map(Wanted::new).collect();
        let token = spec.text("accessToken").map(str::trim).filter(|token| !token.is_empty()).map(String::from);
        let revision = spec.text("revision").filter(|revision| !revision.is_empty()).unwrap_or("main");
        if revision.split('/').any(|part| matches!(part, "" | "." | "..")) {
            spec.get("revision")?
                .error(format!("{} is not a revision", quote(revision)), "name a branch, a tag or a commit");
        }
        let repo_field = spec.require("repo")?;
        let (kind, repo) = match repo_field.text()? {
            text if let Some((kind @ ("datasets" | "spaces"), repo)) = text.split_once('/') => (kind.into(), repo),
            text => (format!("{}s", declared_kind.unwrap_or("model")), text),
        };
        if repo.split('/').count() > 2 || !repo.split('/').all(is_repo_part) || repo.ends_with(".git") {
            return repo_field
                .fail(format!("{} is not a repository's id", quote(repo)), "write OWNER/NAME, or datasets/OWNER/NAME");
        }
        Some(Self { kind, repo: repo.into(), revision: revision.into(), files, token, is_hub_layout })
    }

    pub fn web_path(&self) -> String {
        if self.kind == "models" { self.repo.clone() } else { format!("{}/{}", self.kind, self.repo) }
    }

    pub fn cache_folder(&self) -> String {
        format!("{}--{}", self.kind, self.repo.replace('/', "--"))
    }
}
