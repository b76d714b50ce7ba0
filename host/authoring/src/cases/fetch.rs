//! Downloads the files that a case lists, through a node's cache in a scratch folder.
//!
//! The listing comes from the case's scripted replies. All that follows it goes to the real servers.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use berth_cache::{Cache, CacheSettings, FetchError, FetchRequest, FileSource, Keep, ListingPage, Owner};
use berth_job::Diagnostic;
use berth_job::event::Transfer;
use berth_job::units::Size;
use berth_net::{NetError, Policy, Request, Response};
use berth_sandbox::{HostServices, Plugin, ResourceSource, SpecInput};
use berth_store::{Home, Store, Tree, create_private_dir};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::case::{Call, Case, Message};
use super::refusals::REFUSED;
use super::script::Script;
use super::verdict::Verdict;
use crate::files::{Result, unusable};

/// The real host, but for the requests of `resolve`.
struct Host {
    real: Arc<dyn HostServices>,
    case: Case,
    /// The script, while a listing is under way.
    listing: Mutex<Option<Script>>,
}

struct Source {
    plugin: ResourceSource,
    host: Arc<Host>,
}

/// A folder that is removed with its files, which the cache makes read-only.
struct Scratch(TempDir);

impl Drop for Scratch {
    fn drop(&mut self) {
        berth_cache::remove_tree(self.0.path()).ok();
    }
}

impl Case {
    /// Whether it expects a listing that a node would download.
    pub fn lists_files(&self) -> bool {
        let ends_badly = |key: &str, value: &Value| match key {
            "error" | REFUSED => *value != false,
            "problems" => !self.expect.iter().any(|expected| expected.contains_key("files")),
            _ => false,
        };
        let ends_well = self.expect.as_ref().is_some_and(|it| !it.iter().any(|(key, value)| ends_badly(key, value)));
        self.call == Call::Resolve && ends_well
    }
}

/// Downloads what `case` lists, into a folder in `parent` that is then removed.
pub async fn fetch(
    plugin: &Plugin,
    case: &Case,
    real: Arc<dyn HostServices>,
    settings: &CacheSettings,
    parent: &Path,
) -> Verdict {
    let name = format!("the download of {}", case.name);
    match download(plugin, case, real, settings, parent).await {
        Ok(tree) => {
            let files = if tree.files == 1 { "file" } else { "files" };
            Verdict::new(&format!("{name}: {} {files}, {}", tree.files, Size(tree.bytes)), Vec::new(), Vec::new())
        }
        Err(error) => Verdict::new(&name, vec![error.to_string()], Vec::new()),
    }
}

async fn download(
    plugin: &Plugin,
    case: &Case,
    real: Arc<dyn HostServices>,
    settings: &CacheSettings,
    parent: &Path,
) -> Result<Tree> {
    let mistake = |mistake| Diagnostic::invalid(mistake, "correct the case");
    let (_, type_name) = case.subject(&plugin.manifest).map_err(mistake)?;
    let host = Arc::new(Host { real, case: case.clone(), listing: Mutex::default() });
    let plugin = plugin.with(case.config(&plugin.manifest).map_err(mistake)?, host.clone());
    let fields = Value::from(case.input.clone()).to_string();
    let input = SpecInput { type_name: type_name.clone(), fields, unresolved: Vec::new() };
    let source = Arc::new(Source { plugin: plugin.source(input).optional(case.optional), host });
    let want =
        FetchRequest { key: source.plugin.key.clone(), name: case.name.clone(), type_name, source: source.clone() };

    let scratch = create_private_dir(parent).and_then(|()| TempDir::with_prefix_in("test-fetch-", parent));
    let scratch = Scratch(scratch.map_err(unusable(parent))?);
    let home = Home::new(scratch.0.path());
    let settings = CacheSettings { folder: None, engine_folder: None, ..settings.clone() };
    let cache = Cache::new(&home, Arc::new(Store::open(&home)?), settings);
    Ok(cache.fetch(want, source).await?.tree)
}

#[async_trait]
impl HostServices for Host {
    async fn send_once(&self, policy: &Policy, request: Request) -> Result<Response, NetError> {
        let script = self.listing.lock().clone();
        match script {
            Some(script) => script.send_once(policy, request).await,
            None => self.real.send_once(policy, request).await,
        }
    }

    /// Reads a secret only if the case names it. One that the node lacks keeps its made-up value.
    fn secret(&self, name: &str) -> Result<Option<String>, String> {
        let Some(made_up) = self.case.secrets.get(name) else { return Ok(None) };
        Ok(self.real.secret(name)?.or(Some(made_up.clone())))
    }
}

#[async_trait]
impl FileSource for Source {
    fn plugin(&self) -> &str {
        self.plugin.plugin()
    }

    fn is_optional(&self) -> bool {
        self.plugin.is_optional()
    }

    async fn page(&self, cursor: Option<&str>) -> Result<ListingPage, FetchError> {
        if cursor.is_none() {
            let script = Script::lenient(&self.host.case, Message::failure("the case has no answer to this call"));
            *self.host.listing.lock() = Some(script);
        }
        let page = self.plugin.page(cursor).await?;
        if page.next.is_none() {
            *self.host.listing.lock() = None;
        }
        Ok(page)
    }

    async fn authorize(&self, context: &str, request: Request) -> Result<Request, FetchError> {
        self.plugin.authorize(context, request).await
    }

    async fn explain(&self, context: &str, response: &Response, body: Vec<u8>) -> FetchError {
        self.plugin.explain(context, response, body).await
    }

    async fn send(&self, request: Request, redirected_by: Option<String>) -> Result<Response, FetchError> {
        self.plugin.send(request, redirected_by).await
    }
}

#[async_trait]
impl Owner for Source {
    fn job(&self) -> Option<&str> {
        None
    }

    fn report(&self, _: Transfer) {}

    /// A test evicts nothing of the node's.
    async fn make_room(&self, _: u64, _: &Keep) {}
}
