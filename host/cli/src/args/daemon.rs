//! The options of the daemon, and of a drain.

use std::net::SocketAddr;
use std::num::NonZeroUsize;

use berth_job::units::Span;
use clap::Args;

use super::Fleet;

#[derive(Args)]
pub struct Serve {
    /// The API's address, or a port on loopback; beyond loopback it speaks TLS [default: 127.0.0.1:5001]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// Serve without TLS beyond loopback, so that anyone on the way can read a token
    #[arg(long, env = "BERTH_PLAIN_HTTP", value_parser = clap::builder::FalseyValueParser::new())]
    pub plain_http: bool,
    /// How many jobs may run at once [default: 4]
    #[arg(long, value_name = "N")]
    pub slots: Option<NonZeroUsize>,
    /// Log JSON lines on a terminal too
    #[arg(long)]
    pub log_json: bool,
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    berth_config::listen_address(text).ok_or("expected an IP address and a port, such as 0.0.0.0:5001")
}

#[derive(Args)]
pub struct Drain {
    /// A fleet's node, by its name or id [default: the daemon]
    #[arg(requires = "nats")]
    pub node: Option<String>,
    /// After this long, such as 30m, stop the jobs that still run; a fleet's go back to its queue
    #[arg(long, value_name = "TIME", conflicts_with = "cancel")]
    pub deadline: Option<Span>,
    /// Take the drain back, so that jobs start again
    #[arg(long)]
    pub cancel: bool,
    /// Do not wait for the node to exit
    #[arg(long, conflicts_with = "cancel")]
    pub no_wait: bool,
    #[command(flatten)]
    pub fleet: Fleet,
}
