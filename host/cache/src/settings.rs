//! The `[cache]` table of `berth.toml`.

use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::path::PathBuf;

use berth_job::units::{Rate, Size, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::FetchError;

/// The size that any archive may unpack to, however small it is.
const MIN_UNPACK_LIMIT_BYTES: u64 = 64 << 20;

/// Downloads, and their eviction.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CacheSettings {
    /// Needs hard links. Defaults to `cache` in the node's folder.
    pub folder: Option<PathBuf>,
    /// What the engine calls that folder, if Berth runs in a container.
    #[schemars(pattern("^/"))]
    pub engine_folder: Option<PathBuf>,
    /// What has been unused for longer is evicted.
    pub max_age: Span,
    /// For resources and idle images together. No limit by default.
    pub max_size: Option<Size>,
    /// The floor for the disks of the cache, the node's folder and a local engine.
    pub min_free: Size,
    /// For one file; twice as many in all.
    pub connections: NonZeroU8,
    /// A silent server is tried again after this long.
    pub stall_timeout: Span,
    /// How many times its size an archive may become.
    pub unpack_ratio: u32,
    /// For all that Berth downloads, and again for all that it sends. No limit by default.
    pub max_rate: Option<Rate>,
    /// Whether a fleet's node shares files with the others.
    pub peers: bool,
    /// Where the other nodes reach this one. Defaults to a free port at each private address of the machine.
    #[serde(deserialize_with = "address_with_port")]
    pub peer_listen: Option<SocketAddr>,
}

fn address_with_port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    let help = "write an IP address and a port, such as \"10.0.0.5:7380\", or \"0.0.0.0:7380\" for every address";
    SocketAddr::deserialize(deserializer).map(Some).map_err(|_| serde::de::Error::custom(help))
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self {
            folder: None,
            engine_folder: None,
            max_age: Span::seconds(7 * 24 * 3600),
            max_size: None,
            min_free: Size::mebibytes(1024),
            connections: NonZeroU8::MIN.saturating_add(15),
            stall_timeout: Span::seconds(30),
            unpack_ratio: 200,
            max_rate: None,
            peers: true,
            peer_listen: None,
        }
    }
}

impl CacheSettings {
    /// How large `what` may become when it is unpacked, and the refusal beyond that.
    pub(crate) fn unpack_limit(&self, what: &str, packed_bytes: u64) -> (u64, FetchError) {
        let max_bytes = packed_bytes.saturating_mul(self.unpack_ratio.into()).max(MIN_UNPACK_LIMIT_BYTES);
        let refusal = FetchError::refused(format!("{what} unpacks to more than {}", Size(max_bytes)));
        (max_bytes, refusal.with_help("if that is expected, raise `cache.unpack-ratio` in berth.toml"))
    }

    pub(crate) fn connections_in_all(&self) -> usize {
        2 * usize::from(self.connections.get())
    }
}
