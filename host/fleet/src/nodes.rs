//! The nodes that have been heard from lately.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::{Fleet, encode};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    pub id: String,
    /// What the operator calls the node.
    pub name: String,
    pub host_name: String,
    pub version: String,
    pub is_draining: bool,
    pub slots: usize,
    /// The ids of the jobs that the node runs.
    pub running: Vec<String>,
    pub pools: Vec<String>,
    /// The names of the node's GPUs.
    pub gpus: Vec<String>,
    /// How many of those no job holds.
    pub free_gpus: usize,
    /// The key for which the secrets of jobs are sealed, in base64.
    pub public_key: Option<String>,
    /// Whether it answers searches for files.
    pub shares_files: bool,
    pub accepted: u64,
    pub failed: u64,
}

impl Member {
    /// What to call the node. One of release 0.1 announces no name.
    pub fn title(&self) -> &str {
        if self.name.is_empty() { &self.host_name } else { &self.name }
    }
}

fn subject(node: &str) -> String {
    format!("berth.node.{node}")
}

impl Fleet {
    pub async fn show(&self, member: &Member) -> Result<()> {
        async { self.context.publish(subject(&member.id), encode(member).into()).await?.await }
            .await
            .map(drop)
            .map_err(|cause| self.trouble(cause))
    }

    pub async fn hide(&self, node: &str) -> Result<()> {
        self.nodes.purge().filter(subject(node)).await.map(drop).map_err(|cause| self.trouble(cause))
    }

    /// How many nodes there are. It costs one call, where listing them costs one for each.
    pub async fn count_members(&self) -> Result<u64> {
        Ok(self.nodes.get_info().await.map_err(|cause| self.trouble(cause))?.state.messages)
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        let subjects = stream::iter(self.subjects(&self.nodes, ">", |_| true).await?);
        let read = subjects
            .map(async |subject| self.found(self.nodes.get_last_raw_message_by_subject(&subject).await))
            .buffered(32);
        let members =
            read.try_filter_map(async |found| Ok(found.and_then(|it| serde_json::from_slice(&it.payload).ok())));
        let mut members: Vec<Member> = members.try_collect().await?;
        // An id becomes part of a subject.
        members.retain(|member| berth_job::container::is_plain_name(&member.id, 64));
        members.sort_by(|a, b| (a.title(), &a.id).cmp(&(b.title(), &b.id)));
        Ok(members)
    }
}
