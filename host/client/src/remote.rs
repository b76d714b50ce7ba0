//! Another node, as its user knows it: its URL, a token, and the certificate to trust.
//!
//! Invariant: the token goes only over TLS to a server that has been recognised, unless it stays on loopback or the user
//! has said otherwise.

use berth_job::Diagnostic;
use berth_manager::fingerprint_in;
use berth_net::{Client, Fingerprint, NetError, Pin, Policy, Request, Settings, Timeout, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};

use crate::http::Peer;
use crate::{HttpClient, Result};

const PROBE_TIMEOUT: Timeout = Timeout::Total(std::time::Duration::from_secs(20));

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Remote {
    /// The node's scheme, host and port.
    pub url: String,
    #[serde(serialize_with = "expose", deserialize_with = "conceal")]
    pub token: SecretString,
    /// The certificate to trust. With none, the system's authorities decide.
    pub fingerprint: Option<Fingerprint>,
    /// Whether the token may travel in the clear beyond loopback.
    pub plain_http: bool,
}

fn expose<S: Serializer>(token: &SecretString, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(token.expose_secret())
}

fn conceal<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<SecretString, D::Error> {
    String::deserialize(deserializer).map(Into::into)
}

/// Reads a node's URL. Without a scheme it is HTTPS.
pub fn node_url(text: &str, plain_http: bool) -> Result<Url> {
    let help = "write it as https://HOST:PORT";
    let text = if text.contains("://") { text.trim().into() } else { format!("https://{}", text.trim()) };
    let url = berth_net::parse_url(&text).map_err(|cause| Diagnostic::invalid(cause, help))?;
    if url.as_str().trim_end_matches('/') != berth_net::origin(&url) {
        return Err(Diagnostic::invalid("a node's URL has no user, password, path or query", help));
    }
    if url.scheme() == "http" && !plain_http && !berth_net::is_loopback(&url) {
        let message = format!("the token would travel in the clear to {}", berth_net::origin(&url));
        let help = "use https://; or, on a network that you trust, give --plain-http or set BERTH_PLAIN_HTTP=1";
        return Err(Diagnostic::invalid(message, help));
    }
    Ok(url)
}

/// What a server's certificate is, and who vouches for it.
pub enum Identity {
    /// The server has no certificate, or one that an authority has signed.
    NeedsNoPin,
    /// The token was made for this very certificate.
    KnownToToken(Fingerprint),
    Unknown(Fingerprint),
}

impl Remote {
    fn checked_url(&self) -> Result<Url> {
        let token = self.token.expose_secret();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Diagnostic::invalid("that is not a token", "give only the token, which is one word"));
        }
        let url = node_url(&self.url, self.plain_http)?;
        if url.scheme() == "http" && self.fingerprint.is_some() {
            return Err(Diagnostic::invalid("a fingerprint is given for a URL without TLS", "use https://"));
        }
        Ok(url)
    }

    /// Looks at the server's certificate. The token is not sent.
    pub async fn identify(&self, http: &Settings) -> Result<Identity> {
        let url = self.checked_url()?;
        if url.scheme() == "http" {
            return Ok(Identity::NeedsNoPin);
        }
        let knock = async |pinned| {
            let client = Client::new(Settings { pinned, ..http.clone() });
            client.send_once(&Policy::anywhere(), Request::get(url.clone()).with_timeout(PROBE_TIMEOUT)).await.map(drop)
        };
        let pin = Pin::new(None);
        let refused = knock(Some(pin.clone())).await.err();
        let unreachable = |cause| Peer::Url(berth_net::origin(&url)).failure(cause);
        let Some(seen) = pin.seen() else {
            return Err(unreachable(refused.unwrap_or(NetError::Invalid("it has no certificate".into()))));
        };
        Ok(match knock(None).await {
            Ok(()) => Identity::NeedsNoPin,
            Err(NetError::Invalid(_)) if fingerprint_in(&self.token) == Some(seen) => Identity::KnownToToken(seen),
            Err(NetError::Invalid(_)) => Identity::Unknown(seen),
            Err(other) => return Err(unreachable(other)),
        })
    }

    /// A client of the node. `name` is the remote's, if it is stored.
    pub fn client(&self, name: Option<&str>, http: &Settings) -> Result<HttpClient> {
        let url = self.checked_url()?;
        let peer = name.map_or_else(|| Peer::Url(berth_net::origin(&url)), |name| Peer::Remote(name.into()));
        let pinned = self.fingerprint.map(|fingerprint| Pin::new(Some(fingerprint)));
        Ok(HttpClient::new(peer, Client::new(Settings { pinned, ..http.clone() }), url, self.token.clone()))
    }
}
