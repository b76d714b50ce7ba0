//! Tells an op of the connections that the firewall has refused, with the line that would allow each.

use std::convert::Infallible;
use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use berth_engine::{Network, NetworkSettings};
use berth_job::Diagnostic;

use super::context::Run;

const WARNING: &str = "Berth's firewall refused a connection to";
const MAX_WARNINGS: usize = 5;
/// The pauses between looks while an op runs. They double, since most refusals come at its start.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// The warning for a destination. `None` for a broadcast, which is no connection.
fn describe(destination: SocketAddrV4, network: &Network, settings: &NetworkSettings) -> Option<String> {
    let address = *destination.ip();
    let allow = |entry: String| format!("the operator can allow it in berth.toml: network.allow = [\"{entry}\"]");
    let help = if address.is_multicast() || address.is_broadcast() || address == network.subnet.broadcast() {
        return None;
    } else if address == network.gateway() {
        // This machine has another address on each job's network.
        allow(format!("{}:{}", settings.range, destination.port()))
    } else if settings.range.contains(&address) {
        "that address is on another job's network; use that job's URL".into()
    } else {
        allow(destination.to_string())
    };
    Some(Diagnostic::failed(format!("{WARNING} {destination}"), help).to_string())
}

impl Run {
    /// Warns an op of what was refused since `start`. A look that costs a container is taken only if the op `has_failed`.
    pub(super) async fn report_refusals(&self, op: usize, start: Instant, has_failed: bool) {
        let Some(record) = self.network.refusal_record().filter(|record| has_failed || record.is_cheap()) else {
            return;
        };
        let Ok(Some(network)) = self.network.get().await else { return };
        let mut refusals = record.read(&self.node.engine, &self.id).await;
        refusals.retain(|refusal| refusal.age <= start.elapsed());
        refusals.sort_by_key(|refusal| refusal.destination);
        let told = || self.state.op(op).map_or(0, |it| it.warnings.iter().filter(|it| it.starts_with(WARNING)).count());
        for warning in refusals.iter().filter_map(|it| describe(it.destination, &network, &self.node.config.network)) {
            if told() < MAX_WARNINGS {
                self.state.warn(op, warning);
            }
        }
    }

    /// Keeps warning an op while it runs, since a service may try again for ever.
    pub(super) async fn keep_reporting_refusals(&self, op: usize, start: Instant) -> Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            self.report_refusals(op, start, false).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }
}
