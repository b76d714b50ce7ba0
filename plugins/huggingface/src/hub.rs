//! Requests to the Hub, and what its refusals mean.

use std::time::Duration;

use berth_sdk::http::{Request, Response};
use berth_sdk::{Error, ErrorKind, Result, secrets};

use crate::spec::HubSpec;

pub const OPERATORS_TOKEN: &str = "HF_TOKEN";
const HUB: &str = "https://huggingface.co";

pub struct Hub {
    pub endpoint: String,
    pub token: Option<String>,
}

impl Hub {
    pub fn new(spec: &HubSpec) -> Self {
        // Being refused the operator's token only means going without.
        let token =
            spec.token.clone().or_else(|| secrets::get(OPERATORS_TOKEN).ok()?).filter(|token| !token.is_empty());
        Self { endpoint: berth_sdk::url_setting("endpoint", HUB), token }
    }

    pub fn with_token(&self, request: Request) -> Request {
        self.token
            .iter()
            .fold(request, |request, token| request.header("authorization", format!("Bearer {}", token.trim())))
    }

    pub fn get(&self, url: &str) -> Result<Response> {
        self.accept(self.send(url)?)
    }

    pub fn send(&self, url: &str) -> Result<Response> {
        self.with_token(Request::get(url)).send()
    }

    pub fn accept(&self, reply: Response) -> Result<Response> {
        if reply.is_success() { Ok(reply) } else { Err(self.refusal(&reply)) }
    }

    /// Always on the endpoint, since the token goes there: a mirror may pass on the Hub's own link.
    pub fn next_page(&self, page: &Response) -> Result<Option<String>> {
        let links =
            page.headers.iter().filter(|(name, _)| name == "link").flat_map(|(_, links)| links.split('<').skip(1));
        let mut links = links.filter_map(|link| link.split_once('>'));
        let Some((url, _)) = links.find(|(_, about)| about.replace('"', "").contains("rel=next")) else {
            return Ok(None);
        };
        let path = [&self.endpoint, HUB, ""]
            .into_iter()
            .find_map(|base| url.strip_prefix(base).filter(|path| path.starts_with('/')));
        let path = path.ok_or_else(|| Error::invalid("the next page of the list of files is on another server"))?;
        Ok(Some(format!("{}{path}", self.endpoint)))
    }

    pub fn refusal(&self, reply: &Response) -> Error {
        let code = reply.header("x-error-code").unwrap_or_default();
        let message = reply.header("x-error-message");
        let said = |words: &str| message.is_some_and(|message| message.contains(words));
        let error = reply.error(message);
        let because =
            |cause: &str, kind, help: &str| Error::new(kind, format!("{cause} ({})", error.message)).with_help(help);
        let token_help = match self.token {
            Some(_) => "check that the token may read this repository",
            None => "give the resource an `accessToken`; or the operator can grant the secret HF_TOKEN to this plugin",
        };
        match (code, reply.status) {
            ("GatedRepo", _) if self.token.is_none() => {
                because("the repository is gated", ErrorKind::Unauthorized, token_help)
            }
            ("GatedRepo", _) => because(
                "the repository is gated, and the token's owner has not been approved",
                ErrorKind::Unauthorized,
                "accept its terms on its page of the Hub",
            ),
            ("RevisionNotFound", _) => because("there is no such revision", ErrorKind::NotFound, "check `revision`"),
            ("EntryNotFound", _) => because("there is no such file", ErrorKind::NotFound, "check `files`"),
            ("EgressLimitReached", _) => {
                because("the download quota is used up", ErrorKind::NoFunds, "see the account's plan")
            }
            _ if said("is disabled") => because("the repository is disabled", ErrorKind::NotFound, "use another"),
            (_, 401) if said("Invalid credentials") => {
                because("the token is not valid", ErrorKind::Unauthorized, "make a new one")
            }
            ("RepoNotFound", _) | (_, 401) => {
                because("the repository is missing or private", ErrorKind::Unauthorized, token_help)
            }
            (_, 429) => {
                let window = reply
                    .header("ratelimit")
                    .and_then(|limit| limit.split(';').find_map(|it| it.trim().strip_prefix("t=")?.parse().ok()));
                let wait = Duration::from_secs(window.unwrap_or(0))
                    .max(Duration::from_millis(error.retry_after_ms.unwrap_or(0)));
                because("the Hub's rate limit is reached", ErrorKind::RateLimited, "a token has a higher limit")
                    .retry_after(wait)
            }
            _ => error,
        }
    }
}
