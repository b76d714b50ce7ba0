//! Requests that go straight to one node of a fleet. Nothing stores them, so only a node that is there answers.

use std::time::Duration;

use async_nats::client::RequestErrorKind;
use async_nats::{Message, Request, Subscriber};
use serde::{Deserialize, Serialize};

use crate::{Fleet, JobClass, Result, SealedSecrets, encode};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeRequest {
    Status,
    /// Take no more jobs, and exit. Jobs that run longer than `deadline` go back to the queue.
    Drain {
        deadline: Option<Duration>,
    },
    CancelDrain,
    /// Could the node ever run the jobs of this class?
    Fit(Box<JobClass>),
    /// Fetch a resource, or all that the node requires. Asking again with the same `id` tells how that is going.
    Pull {
        id: String,
        /// The resource's spec, which may hold credentials.
        spec: SealedSecrets,
    },
}

/// How a node's pull is going.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PullState {
    Running,
    /// It has ended, with this report.
    Ended(serde_json::Value),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeAnswer {
    pub is_draining: bool,
    /// How many jobs a drain waits for.
    pub running: usize,
    /// Why the node cannot do what was asked.
    pub refusal: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull: Option<PullState>,
}

fn subject(node: &str) -> String {
    format!("berth.ask.{node}")
}

impl Fleet {
    /// Asks the node whose id is `node`. Gives `None` if it is not connected.
    pub async fn ask(&self, node: &str, request: &NodeRequest) -> Result<Option<NodeAnswer>> {
        let request = Request::new().payload(encode(request).into()).timeout(Some(ANSWER_TIMEOUT));
        match self.client.send_request(subject(node), request).await {
            Ok(reply) => serde_json::from_slice(&reply.payload).map(Some).map_err(|cause| self.trouble(cause)),
            Err(error) if error.kind() == RequestErrorKind::NoResponders => Ok(None),
            Err(error) => Err(self.trouble(error)),
        }
    }

    /// Subscribes to the requests for the node whose id is `node`.
    pub async fn requests(&self, node: &str) -> Result<Subscriber> {
        self.client.subscribe(subject(node)).await.map_err(|cause| self.trouble(cause))
    }

    pub async fn answer(&self, request: Message, answer: &NodeAnswer) {
        if let Some(reply) = request.reply {
            self.client.publish(reply, encode(answer).into()).await.ok();
            // A drained node may exit at once.
            tokio::time::timeout(ANSWER_TIMEOUT, self.client.flush()).await.ok();
        }
    }
}
