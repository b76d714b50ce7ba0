//! Has a fleet's nodes fetch a resource.

use std::time::{Duration, Instant};

use berth_fleet::{Fleet, Member, NodeAnswer, NodeRequest, PullState, SealedSecrets};
use berth_job::{Code, Diagnostic, quote};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;

use crate::{FleetClient, PullReport, Result};

/// The least and the most time between two questions to a node. It grows with the time that the pull has taken.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));
/// How long a node may be out of reach before its pull counts as failed.
const ABSENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// What one node has fetched.
#[derive(Serialize)]
pub struct NodePull {
    pub id: String,
    pub name: String,
    #[serde(flatten)]
    pub report: PullReport,
}

async fn pull_on(fleet: &Fleet, member: &Member, id: &str, spec: Option<&str>) -> Result<PullReport> {
    let request = NodeRequest::Pull { id: id.into(), spec: SealedSecrets::of_pull(id, spec, member)? };
    let began = Instant::now();
    let mut heard_at = began;
    loop {
        match fleet.ask(&member.id, &request).await {
            Ok(Some(NodeAnswer { refusal: Some(cause), .. })) => return Err(Diagnostic::new(Code::Failed, cause)),
            Ok(Some(NodeAnswer { pull: Some(PullState::Ended(report)), .. })) => {
                return serde_json::from_value(report)
                    .map_err(|_| Diagnostic::new(Code::Failed, "its report is damaged"));
            }
            Ok(Some(_)) => heard_at = Instant::now(),
            _ if heard_at.elapsed() < ABSENCE_TIMEOUT => {}
            Ok(None) => return Err(Diagnostic::failed("it does not answer", "see `berth nodes`")),
            Err(error) => return Err(error),
        }
        tokio::time::sleep((began.elapsed() / 32).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1)).await;
    }
}

impl FleetClient {
    /// The nodes that a pull is for: all that are not draining, or those of them that are in `pool`.
    pub async fn nodes_to_warm(&self, pool: Option<&String>) -> Result<Vec<Member>> {
        let mut members = self.fleet().await?.members().await?;
        members.retain(|member| !member.is_draining && pool.is_none_or(|pool| member.pools.contains(pool)));
        if members.is_empty() {
            let message =
                pool.map_or("no node works this queue".into(), |it| format!("the pool {} has no node", quote(it)));
            return Err(Diagnostic::invalid(
                message,
                "start one with `berth work --nats URL`; `berth nodes` lists them",
            ));
        }
        Ok(members)
    }

    /// Has each of `nodes` fetch the resource in `spec`, or else all that it requires. `on_end` hears of each as it ends.
    pub async fn pull(
        &self,
        nodes: &[Member],
        spec: Option<&str>,
        on_end: impl Fn(&NodePull),
    ) -> Result<Vec<NodePull>> {
        let fleet = self.fleet().await?;
        let id = berth_store::random_text(32, 16)?;
        let pull = async |member: &Member| {
            let failed = |error: Diagnostic| PullReport { resources: Vec::new(), errors: vec![error.to_string()] };
            let report = pull_on(fleet, member, &id, spec).await.unwrap_or_else(failed);
            NodePull { id: member.id.clone(), name: member.title().into(), report }
        };
        let mut pulls: Vec<NodePull> =
            FuturesUnordered::from_iter(nodes.iter().map(pull)).inspect(on_end).collect().await;
        pulls.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        Ok(pulls)
    }
}
