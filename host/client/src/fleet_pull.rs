//! Has a fleet's nodes fetch a resource.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use berth_fleet::{Fleet, Member, NodeAnswer, NodeRequest, PullState, SealedSecrets};
use berth_job::{Code, Diagnostic, quote, suggest};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;

use crate::{FleetClient, PullReport, Result};

/// The pause between two questions to a node, which itself waits for its pull's end before it answers.
const POLL_PAUSE: Duration = Duration::from_millis(100);
/// How long a node may be out of reach before its pull counts as failed.
const ABSENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it may be so before the user hears of that.
const QUIET_ABSENCE: Duration = Duration::from_secs(2);

/// What one node has fetched.
#[derive(Serialize)]
pub struct NodePull {
    pub id: String,
    pub name: String,
    #[serde(flatten)]
    pub report: PullReport,
}

async fn pull_on(
    fleet: &Fleet,
    member: &Member,
    id: &str,
    spec: Option<&str>,
    on_absence: impl FnOnce(),
) -> Result<PullReport> {
    let request = NodeRequest::Pull { id: id.into(), spec: SealedSecrets::of_pull(id, spec, member)? };
    let mut heard_at = Instant::now();
    let mut on_absence = Some(on_absence);
    loop {
        match fleet.ask(&member.id, &request).await {
            Ok(Some(NodeAnswer { refusal: Some(cause), .. })) => return Err(Diagnostic::new(Code::Failed, cause)),
            Ok(Some(NodeAnswer { pull: Some(PullState::Ended(report)), .. })) => {
                return serde_json::from_value(report)
                    .map_err(|_| Diagnostic::new(Code::Failed, "its report is damaged"));
            }
            Ok(Some(_)) => heard_at = Instant::now(),
            _ if heard_at.elapsed() < ABSENCE_TIMEOUT => {
                if let Some(tell) = on_absence.take_if(|_| heard_at.elapsed() > QUIET_ABSENCE) {
                    tell();
                }
            }
            Ok(None) => {
                let help = "start it again, and repeat this; it keeps what has arrived";
                return Err(Diagnostic::failed("the node has stopped, or has lost the server", help));
            }
            Err(error) => {
                let help = "a node that is running goes on fetching; repeat this to see how that ends";
                return Err(error.context("no word has come").with_help(help));
            }
        }
        tokio::time::sleep(POLL_PAUSE).await;
    }
}

impl FleetClient {
    /// The nodes that a pull is for: all that are not draining, or those of them that are in `pool`.
    pub async fn nodes_to_warm(&self, pool: Option<&String>) -> Result<Vec<Member>> {
        let mut members = self.fleet().await?.members().await?;
        members.retain(|member| !member.is_draining);
        if members.is_empty() {
            let help = "start one with `berth work --nats URL`; `berth nodes` lists them";
            return Err(Diagnostic::invalid("no node works this queue", help));
        }
        let Some(pool) = pool else { return Ok(members) };
        let pools = Vec::from_iter(BTreeSet::from_iter(members.iter().flat_map(|member| member.pools.clone())));
        if !pools.contains(pool) {
            let joining = || format!("a node joins it with `berth work --nats URL --pool {pool}`");
            let help = if pools.is_empty() { joining() } else { suggest(pool, &pools) };
            return Err(Diagnostic::invalid(format!("the pool {} has no node", quote(pool)), help));
        }
        members.retain(|member| member.pools.contains(pool));
        Ok(members)
    }

    /// Has each of `nodes` fetch the resource in `spec`, or else all that it requires. `on_end` hears of each as it ends, and
    /// `on_absence` of each that stops answering.
    pub async fn pull(
        &self,
        nodes: &[Member],
        spec: Option<&str>,
        on_end: impl Fn(&NodePull),
        on_absence: impl Fn(&Member),
    ) -> Result<Vec<NodePull>> {
        let fleet = self.fleet().await?;
        let id = berth_store::random_text(32, 16)?;
        let pull = async |member: &Member| {
            let failed = |error: Diagnostic| PullReport { resources: Vec::new(), errors: vec![error.to_string()] };
            let report = pull_on(fleet, member, &id, spec, || on_absence(member)).await.unwrap_or_else(failed);
            NodePull { id: member.id.clone(), name: member.title().into(), report }
        };
        let mut pulls: Vec<NodePull> =
            FuturesUnordered::from_iter(nodes.iter().map(pull)).inspect(on_end).collect().await;
        pulls.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        Ok(pulls)
    }
}
