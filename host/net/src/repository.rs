//! Reads manifests and blobs from an image's repository, for a registry that a job names and so is not trusted.
//!
//! Every request goes through the node's own client, so the address policy and the limits on size hold.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderValue, StatusCode, header};
use http_auth::{ChallengeParser, ChallengeRef};
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use crate::oci::registry_url;
use crate::{Client, Login, NetError, Pattern, Policy, Request, Response, origin, parse_url};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const DOCKER_HUB_HOST: &str = "registry-1.docker.io";
const RETRY_DELAYS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(5)];
const MAX_TOKEN_BYTES: usize = 256 << 10;
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Repository<'a> {
    client: &'a Client,
    policy: Policy,
    registry: Url,
    path: &'a str,
    login: Option<Login>,
    authorization: Option<HeaderValue>,
}

/// A token server's reply. Servers use either field's name, and some use both.
#[derive(Deserialize)]
struct TokenReply {
    token: Option<String>,
    access_token: Option<String>,
}

fn parameter(challenge: &ChallengeRef<'_>, name: &str) -> Option<String> {
    challenge.params.iter().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
}

fn authorization(scheme: &str, credentials: &str) -> Result<HeaderValue, NetError> {
    let malformed = |_| NetError::Invalid("the registry's token is malformed".into());
    HeaderValue::try_from(format!("{scheme} {credentials}")).map_err(malformed)
}

fn refusal(response: &Response) -> NetError {
    NetError::Invalid(format!("{} answered {}", origin(response.url()), response.status()))
}

impl<'a> Repository<'a> {
    /// Logs in, if the registry asks for that. `registries` has admitted `registry`, and `None` admits any. Tokens and
    /// blobs may come from public hosts too.
    pub async fn open(
        client: &'a Client,
        registries: Option<&[Pattern]>,
        registry: &str,
        path: &'a str,
        login: Option<Login>,
    ) -> Result<Self, NetError> {
        let registry = registry_url(if registry == "docker.io" { DOCKER_HUB_HOST } else { registry })?;
        // Patterns name a registry with `https`, even one on this machine.
        let local = (registry.scheme() == "http").then(|| Pattern::Origin(registry.clone()));
        let widened = |patterns: &[Pattern]| patterns.iter().cloned().chain([Pattern::Public]).chain(local).collect();
        let policy = registries.map(widened).map_or_else(Policy::anywhere, Policy::new);
        let mut repository = Self { client, policy, registry, path, login, authorization: None };
        // Some registries hide a repository from a request with no login, so engines ask here first.
        let mut request = Request::get(repository.registry.clone());
        request.url.set_path("/v2/");
        let response = repository.send(request, None).await?;
        repository.log_in_if_asked(&response).await?;
        Ok(repository)
    }

    /// Requests a manifest. `None` if the repository does not have it.
    pub async fn manifest(&mut self, digest: &str) -> Result<Option<Response>, NetError> {
        self.get("manifests", digest, MANIFEST_TYPES).await
    }

    /// Requests a blob. `None` if the repository does not have it.
    pub async fn blob(&mut self, digest: &str) -> Result<Option<Response>, NetError> {
        self.get("blobs", digest, "*/*").await
    }

    async fn get(&mut self, kind: &str, digest: &str, accept: &'static str) -> Result<Option<Response>, NetError> {
        let mut request = Request::get(self.registry.clone());
        request.url.set_path(&format!("/v2/{}/{kind}", self.path));
        if let Ok(mut segments) = request.url.path_segments_mut() {
            segments.push(digest);
        }
        request.headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
        let mut response = self.send(request.clone(), self.authorization.clone()).await?;
        // A token may run out during a long download.
        if self.log_in_if_asked(&response).await? {
            response = self.send(request, self.authorization.clone()).await?;
        }
        match response.status() {
            StatusCode::OK => Ok(Some(response)),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(refusal(&response)),
        }
    }

    /// Sends a request, and tries again while the registry is down or busy.
    /// Some allow as little as one request a second.
    async fn send(&self, mut request: Request, authorization: Option<HeaderValue>) -> Result<Response, NetError> {
        request.headers.extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        for delay in RETRY_DELAYS {
            match self.send_once(request.clone()).await {
                Err(NetError::Unreachable { .. }) => tokio::time::sleep(delay).await,
                outcome => return outcome,
            }
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: Request) -> Result<Response, NetError> {
        let silent = NetError::Unreachable { origin: origin(&request.url), cause: "it does not answer".into() };
        let sent = tokio::time::timeout(REPLY_TIMEOUT, self.client.send(&self.policy, request)).await;
        let response = sent.map_err(|_| silent)??;
        let status = response.status();
        if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() {
            return Err(NetError::Unreachable {
                origin: origin(response.url()),
                cause: format!("it answers {status}"),
            });
        }
        Ok(response)
    }

    /// Logs in if `response` asks for that, and returns whether it did.
    async fn log_in_if_asked(&mut self, response: &Response) -> Result<bool, NetError> {
        let is_asked =
            response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == self.registry.origin();
        if is_asked {
            self.authorization = self.answer_challenge(response).await?;
        }
        Ok(is_asked)
    }

    /// The `Authorization` that answers a challenge. `None` if the registry wants a password, and there is none.
    async fn answer_challenge(&self, response: &Response) -> Result<Option<HeaderValue>, NetError> {
        let pair = self.login.as_ref().map(|login| format!("{}:{}", login.username, login.password.expose_secret()));
        let basic = pair.map(|pair| authorization("Basic", &STANDARD.encode(pair))).transpose()?;
        let challenges = ChallengeParser::new(response.header("www-authenticate").unwrap_or_default());
        let bearer = challenges.map_while(Result::ok).find(|it| it.scheme.eq_ignore_ascii_case("bearer"));
        let Some(challenge) = bearer else { return Ok(basic) };

        let mut url = parse_url(&parameter(&challenge, "realm").unwrap_or_default())?;
        let scope = format!("repository:{}:pull", self.path);
        let service = parameter(&challenge, "service").map(|service| ("service", service));
        url.query_pairs_mut().append_pair("scope", &scope).extend_pairs(service);
        let mut reply = self.send(Request::get(url), basic).await?;
        if reply.status() != StatusCode::OK {
            return Err(refusal(&reply));
        }
        let no_token = NetError::Invalid(format!("{} gave no token", origin(reply.url())));
        let body = tokio::time::timeout(REPLY_TIMEOUT, reply.body(MAX_TOKEN_BYTES)).await;
        let body = body.map_err(|_| no_token.clone())??;
        let token = serde_json::from_slice::<TokenReply>(&body).ok().and_then(|it| it.token.or(it.access_token));
        authorization("Bearer", &token.ok_or(no_token)?).map(Some)
    }
}
