//! Calls to resource plugins, offered to the cache as its [`FileSource`].

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use berth_cache::{FetchError, FetchErrorKind, FileSource, ListingPage};
use berth_net::{NetError, Request, Response};
use wasmtime::Store;
use wasmtime::component::Resource;

use crate::bindings::exports::berth::plugin::resolver::{Guest, GuestIndices};
use crate::call::{Call, call};
use crate::context::Access;
use crate::scope::{Findings, SpecInput, SpecScope};
use crate::wit_http::{wit_request, wit_response};
use crate::{Failure, FailureKind, Plugin};

pub struct ResourceSource {
    plugin: Arc<Plugin>,
    /// What the cache knows the plugin by, so that no other plugin of its name gets or spoils its files.
    identity: String,
    input: Arc<SpecInput>,
    is_optional: bool,
    /// A fingerprint of the spec with its credentials, and of the plugin with its settings.
    pub key: String,
}

impl Plugin {
    /// The spec, as JSON, if `text` is one of this plugin's short forms.
    pub async fn expand_short_form(self: &Arc<Self>, text: &str) -> Result<Option<String>, Failure> {
        let mut store = self.store(Access::Settings);
        let expanded = call!(self, store, call_from_short_form(text));
        store.data().conclude(expanded.map(Ok))
    }

    pub fn source(self: &Arc<Self>, input: SpecInput) -> ResourceSource {
        let settings = serde_json::to_string(&self.settings).unwrap_or_default();
        let identity = self.config.identity(&self.name);
        let key = berth_cache::fingerprint([&identity, &settings, &input.type_name, &input.fields]);
        ResourceSource { plugin: self.clone(), identity, input: Arc::new(input), is_optional: false, key }
    }
}

impl ResourceSource {
    /// Makes the resource optional or not. An optional one has a key of its own, since it may lack files.
    pub fn optional(self, is_optional: bool) -> Self {
        let key = if is_optional { berth_cache::fingerprint([&self.key, "optional"]) } else { self.key };
        Self { is_optional, key, ..self }
    }

    fn store(&self, access: Access) -> Store<Call> {
        let mut store = self.plugin.store(access);
        let findings = Default::default();
        let page = Default::default();
        let fault = Default::default();
        store.data_mut().spec =
            Some(SpecScope { input: self.input.clone(), is_optional: self.is_optional, findings, page, fault });
        store.data_mut().memo_scope.clone_from(&self.key);
        store
    }

    pub async fn check(&self) -> Result<Findings, Failure> {
        let mut store = self.store(Access::Settings);
        let checked = call!(self.plugin, store, call_check(Resource::new_borrow(0), Resource::new_borrow(0)));
        store.data().conclude(checked)?;
        Ok(store.into_data().spec.map(|spec| spec.findings).unwrap_or_default())
    }

    pub async fn resolve(&self, cursor: Option<&str>) -> Result<ListingPage, Failure> {
        let mut store = self.store(Access::Grants);
        let resolved =
            call!(self.plugin, store, call_resolve(Resource::new_borrow(0), cursor, Resource::new_borrow(0)));
        let has_files = store.data().spec.as_ref().is_some_and(|spec| !spec.page.files.is_empty());
        let next = match store.data().conclude(resolved) {
            // An empty folder would hide the files that are there.
            Err(failure) if self.is_optional && has_files && failure.kind == FailureKind::NotFound => {
                return Err(Failure { kind: FailureKind::Invalid, ..failure });
            }
            outcome => outcome?,
        };
        let bytes = store.data().held_bytes;
        match store.into_data().spec {
            Some(SpecScope { fault: Some(fault), .. }) => {
                Err(Failure::new(FailureKind::Fault, format!("{} listed {fault}", self.plugin)))
            }
            spec => Ok(ListingPage { next, bytes, ..spec.map(|spec| spec.page).unwrap_or_default() }),
        }
    }

    pub async fn authorized(&self, context: &str, request: &Request) -> Result<Request, Failure> {
        let mut store = self.store(Access::Grants);
        let authorized =
            call!(self.plugin, store, call_authorize(Resource::new_borrow(0), context, &wit_request(request)));
        let request = store.data().conclude(authorized)?;
        Request::parse(&request.method, &request.url, &request.headers, request.body)
            .map_err(|it| self.plugin.explain(&it))
    }

    pub async fn explanation(&self, context: &str, response: &Response, body: Vec<u8>) -> Result<Infallible, Failure> {
        let mut store = self.store(Access::Grants);
        let explained =
            call!(self.plugin, store, call_explain(Resource::new_borrow(0), context, &wit_response(response, body)));
        store.data().conclude(explained.map(Err))
    }
}

impl From<Failure> for FetchError {
    fn from(Failure { kind, message, help, retry_after }: Failure) -> Self {
        let kind = match kind {
            FailureKind::Unavailable | FailureKind::RateLimited => FetchErrorKind::Down,
            FailureKind::Unauthorized => FetchErrorKind::Forbidden,
            FailureKind::NotFound => FetchErrorKind::Missing,
            _ => FetchErrorKind::Refused,
        };
        let mut error = Self::new(kind, message);
        error.help = help;
        error.retry_after = retry_after;
        error
    }
}

#[async_trait]
impl FileSource for ResourceSource {
    fn plugin(&self) -> &str {
        &self.identity
    }

    fn is_optional(&self) -> bool {
        self.is_optional
    }

    async fn page(&self, cursor: Option<&str>) -> Result<ListingPage, FetchError> {
        Ok(self.resolve(cursor).await?)
    }

    async fn authorize(&self, context: &str, request: Request) -> Result<Request, FetchError> {
        Ok(self.authorized(context, &request).await?)
    }

    async fn explain(&self, context: &str, response: &Response, body: Vec<u8>) -> FetchError {
        let Err(failure) = self.explanation(context, response, body).await;
        failure.into()
    }

    async fn send(&self, request: Request, redirected_by: Option<String>) -> Result<Response, FetchError> {
        let sent = self.plugin.services.send_once(&self.plugin.policy, request).await;
        sent.map_err(|error: NetError| self.plugin.explain(&error.redirected_by(redirected_by)).into())
    }
}
