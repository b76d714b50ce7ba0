//! Talks to one repository of an OCI registry, which is not trusted: it logs in, and makes requests.
//!
//! Every request goes through the node's own client, so the address policy and the limits on size hold.
//! Invariant: a password goes only to the registry and to the token server that it names, and a token only to the registry.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use berth_job::image::ImageRef;
use http::{HeaderValue, StatusCode, header};
use http_auth::{ChallengeParser, ChallengeRef};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use crate::{Client, NetError, Pattern, Policy, Request, Response, Timeout, is_loopback, origin, parse_url};

pub(crate) const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const DOCKER_HUB_HOST: &str = "registry-1.docker.io";
const RETRY_DELAYS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(5)];
const MAX_TOKEN_BYTES: usize = 256 << 10;
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const UPLOAD_PIECE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Login {
    pub username: String,
    pub password: SecretString,
}

/// What a token is asked for.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Pull,
    Push,
}

pub struct Repository<'a> {
    client: &'a Client,
    policy: Policy,
    registry: Url,
    path: &'a str,
    login: Option<Login>,
    access: Access,
    retry_delays: &'static [Duration],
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

pub(crate) fn refusal(response: &Response) -> NetError {
    let origin = origin(response.url());
    match response.status() {
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => NetError::Unauthorized { origin, status },
        status => NetError::Invalid(format!("{origin} answered {status}")),
    }
}

/// A registry's base URL. As Docker has it, a registry on this machine speaks plain HTTP.
fn registry_url(registry: &str) -> Result<Url, NetError> {
    let registry = if registry == "docker.io" { DOCKER_HUB_HOST } else { registry };
    let url = parse_url(&format!("https://{registry}"))?;
    if is_loopback(&url) { parse_url(&format!("http://{registry}")) } else { Ok(url) }
}

fn if_found(response: Response) -> Result<Option<Response>, NetError> {
    match response.status() {
        StatusCode::OK => Ok(Some(response)),
        StatusCode::NOT_FOUND => Ok(None),
        _ => Err(refusal(&response)),
    }
}

impl<'a> Repository<'a> {
    /// Opens the repository of a job's image. `registries` has admitted its registry, and `None` admits any. Tokens and
    /// blobs may come from public hosts too.
    pub async fn open(
        client: &'a Client,
        registries: Option<&[Pattern]>,
        image: &'a ImageRef,
        login: Option<Login>,
    ) -> Result<Self, NetError> {
        let unguarded = Self::new(client, image, login, Access::Pull)?;
        // Patterns name a registry with `https`, even one on this machine.
        let local = (unguarded.registry.scheme() == "http").then(|| Pattern::Origin(unguarded.registry.clone()));
        let widened = |patterns: &[Pattern]| patterns.iter().cloned().chain([Pattern::Public]).chain(local).collect();
        let policy = registries.map(widened).map_or_else(Policy::anywhere, Policy::new);
        Self { policy, retry_delays: &RETRY_DELAYS, ..unguarded }.log_in().await
    }

    /// Opens a repository that the operator names. Nothing is tried twice, since someone waits for the answer.
    pub(crate) async fn open_for_operator(
        client: &'a Client,
        image: &'a ImageRef,
        login: Option<Login>,
        access: Access,
    ) -> Result<Self, NetError> {
        Self::new(client, image, login, access)?.log_in().await
    }

    fn new(client: &'a Client, image: &'a ImageRef, login: Option<Login>, access: Access) -> Result<Self, NetError> {
        Ok(Self {
            client,
            policy: Policy::anywhere(),
            registry: registry_url(&image.registry)?,
            path: &image.path,
            login,
            access,
            retry_delays: &[],
            authorization: None,
        })
    }

    /// Logs in, if the registry asks for that. Some hide a repository from a request with no login, so engines ask first.
    async fn log_in(mut self) -> Result<Self, NetError> {
        let mut request = Request::get(self.registry.clone());
        request.url.set_path("/v2/");
        let response = self.send(request, None).await?;
        self.log_in_if_asked(&response).await?;
        Ok(self)
    }

    /// Requests a manifest. `None` if the repository does not have it.
    pub async fn manifest(&mut self, digest: &str) -> Result<Option<Response>, NetError> {
        if_found(self.get("manifests", digest, MANIFEST_TYPES).await?)
    }

    /// Requests a blob. `None` if the repository does not have it.
    pub async fn blob(&mut self, digest: &str) -> Result<Option<Response>, NetError> {
        if_found(self.get("blobs", digest, "*/*").await?)
    }

    pub(crate) fn username(&self) -> Option<&str> {
        self.login.as_ref().map(|login| login.username.as_str())
    }

    /// The URL of `name` in a part of the repository, such as `manifests`.
    pub(crate) fn url(&self, part: &str, name: &str) -> Url {
        let mut url = self.registry.clone();
        url.set_path(&format!("/v2/{}/{part}", self.path));
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.push(name);
        }
        url
    }

    pub(crate) async fn get(&mut self, part: &str, name: &str, accept: &'static str) -> Result<Response, NetError> {
        let mut request = Request::get(self.url(part, name));
        request.headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
        self.call(request).await
    }

    /// Sends a request to the registry with the login.
    pub(crate) async fn call(&mut self, request: Request) -> Result<Response, NetError> {
        let response = self.send(request.clone(), self.authorization.clone()).await?;
        // A token may run out during a long transfer.
        if self.log_in_if_asked(&response).await? {
            return self.send(request, self.authorization.clone()).await;
        }
        Ok(response)
    }

    /// Sends a large body to where the registry has asked for it, which may be another server. It may take any time,
    /// as long as it moves.
    pub(crate) async fn upload(&self, mut request: Request) -> Result<Response, NetError> {
        let authorization = self.authorization.clone().filter(|_| request.url.origin() == self.registry.origin());
        request.headers.extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        let body = std::mem::take(&mut request.body);
        let pieces = Vec::from_iter(body.chunks(UPLOAD_PIECE_BYTES).map(|piece| Ok(body.slice_ref(piece))));
        let request = request.with_timeout(Timeout::Stall(REPLY_TIMEOUT));
        self.client.upload(&self.policy, request, Some(body.len() as u64), futures_util::stream::iter(pieces)).await
    }

    /// Sends a request, and tries again while the registry is down or busy.
    /// Some allow as little as one request a second.
    async fn send(&self, mut request: Request, authorization: Option<HeaderValue>) -> Result<Response, NetError> {
        request.headers.extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        for &delay in self.retry_delays {
            match self.send_once(request.clone()).await {
                Err(NetError::Unreachable { .. }) => tokio::time::sleep(delay).await,
                outcome => return outcome,
            }
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: Request) -> Result<Response, NetError> {
        let silent = NetError::Unreachable { origin: origin(&request.url), cause: "it does not answer".into() };
        let request = request.with_timeout(Timeout::Stall(REPLY_TIMEOUT));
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
        if basic.is_some() && self.registry.scheme() == "https" && url.scheme() != "https" {
            let cause = format!("the registry asks for the password at {}, which is not HTTPS", origin(&url));
            return Err(NetError::Invalid(cause));
        }
        let scope = match self.access {
            Access::Pull => format!("repository:{}:pull", self.path),
            Access::Push => format!("repository:{}:pull,push", self.path),
        };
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

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::*;

    #[tokio::test]
    async fn a_password_for_an_https_registry_is_not_sent_over_http() {
        let client = Client::new(crate::Settings::default());
        let image = "registry.example/team/zoo".parse().unwrap();
        let login = Login { username: "reader".into(), password: "secret".into() };
        let repository = Repository::new(&client, &image, Some(login), Access::Pull).unwrap();
        let challenge = HeaderValue::from_static(r#"Bearer realm="http://127.0.0.1:1/token""#);
        let headers = HeaderMap::from_iter([(header::WWW_AUTHENTICATE, challenge)]);
        let response = Response::new(repository.registry.clone(), StatusCode::UNAUTHORIZED, headers, Vec::new());
        let error = repository.answer_challenge(&response).await.unwrap_err();
        assert_eq!(error.to_string(), "the registry asks for the password at http://127.0.0.1:1, which is not HTTPS");
    }
}
