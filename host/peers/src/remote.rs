//! Another node's port, as this one uses it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_cache::peers::Peer;
use berth_fleet::Holder;
use berth_net::address::is_public;
use berth_net::{Client, NetError, Pin, Policy, RateLimit, Request, Response, Settings, Timeout, Url};
use futures_util::future::select_ok;
use http::header::AUTHORIZATION;
use http::{HeaderValue, StatusCode};

use crate::addresses::MAX_ADDRESSES;

/// How long a peer has to answer its first request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct RemotePeer {
    name: String,
    rank: u64,
    max_rate: Option<u64>,
    identity: String,
    url: Url,
    authorization: HeaderValue,
    /// It trusts this peer's certificate alone, and uses no proxy.
    client: Client,
}

impl RemotePeer {
    /// Tries all of a node's addresses at once, and keeps the first at which that very node answers.
    pub async fn greet(holder: &Holder, rate_limit: Option<&Arc<RateLimit>>) -> Result<Self, NetError> {
        let addresses = holder.contact.addresses.iter().take(MAX_ADDRESSES);
        let tries = Vec::from_iter(addresses.map(|address| Box::pin(Self::greet_at(holder, *address, rate_limit))));
        if tries.is_empty() {
            return Err(NetError::Invalid("it has no port".into()));
        }
        select_ok(tries).await.map(|(peer, _)| peer)
    }

    async fn greet_at(
        Holder { rank, contact }: &Holder,
        address: SocketAddr,
        rate_limit: Option<&Arc<RateLimit>>,
    ) -> Result<Self, NetError> {
        let authorization = format!("Bearer {}", contact.token).parse();
        let peer = Self {
            name: format!("{:.128}", contact.name),
            rank: *rank,
            max_rate: contact.max_rate,
            identity: contact.fingerprint.hex(),
            url: berth_net::parse_url(&format!("https://{address}/"))?,
            authorization: authorization.map_err(|_| NetError::Invalid("its token is malformed".into()))?,
            client: Client::new(Settings {
                pinned: Some(Pin::new(Some(contact.fingerprint))),
                rate_limit: rate_limit.filter(|_| is_public(address.ip())).cloned(),
                ..Settings::default()
            }),
        };
        let greeting = Request::get(peer.url.clone()).with_timeout(Timeout::Total(GREETING_TIMEOUT));
        match peer.send(greeting).await?.status() {
            StatusCode::NO_CONTENT => Ok(peer),
            status => Err(NetError::Invalid(format!("it answers {status}"))),
        }
    }
}

#[async_trait]
impl Peer for RemotePeer {
    fn name(&self) -> &str {
        &self.name
    }

    fn rank(&self) -> u64 {
        self.rank
    }

    fn max_rate(&self) -> Option<u64> {
        self.max_rate
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn url(&self) -> &Url {
        &self.url
    }

    async fn send(&self, mut request: Request) -> Result<Response, NetError> {
        request.headers.insert(AUTHORIZATION, self.authorization.clone());
        self.client.send_once(&Policy::anywhere(), request).await
    }
}
