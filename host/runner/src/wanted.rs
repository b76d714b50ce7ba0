//! What a job that has not started will need, as far as that can be known.

use std::sync::Arc;

use berth_job::admission::OpSummary;
use berth_job::container::RegistryLogin;
use berth_job::definition::Op;
use berth_job::expand::{Found, expand};
use berth_job::image::ImageRef;
use berth_job::literal::Target;
use berth_job::secrets::Secrets;
use berth_sandbox::{OpInput, Plugins};
use futures_util::future::join_all;
use serde_json::Value;

use crate::admission::summary_of;
use crate::artifacts::{Demand, FetchOwner};
use crate::images::{ImageFetch, Requester};
use crate::validate::CheckedOp;
use crate::{Admission, Events, Job, Node, PlannedResource, Result, op_needs};

/// Images and resources that can be fetched ahead. An optional resource cannot, since it may change before its op starts.
#[derive(Default)]
pub struct Wanted {
    pub(crate) images: Vec<(ImageRef, Option<RegistryLogin>)>,
    pub(crate) resources: Vec<PlannedResource>,
    /// The ops whose needs show only with their secrets, by position. The node's rules have not been asked about those.
    pub(crate) revealed: Vec<(usize, OpSummary)>,
}

/// How much of what a job wants a node lacks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lack {
    pub has_images: bool,
    /// The share of the resources that are missing, from 0 to 1. One that is cached under another spec of the same name
    /// counts half, since it may have the same files.
    pub of_resources: f64,
}

impl Lack {
    pub fn is_none(self) -> bool {
        self.has_images && self.of_resources == 0.0
    }
}

impl Job {
    /// What the op at `index` wants.
    pub(crate) async fn wanted_by(&self, index: usize, secrets: &Secrets, plugins: &Plugins) -> Wanted {
        let Some((op, checked)) = self.definition.ops.get(index).zip(self.ops.get(index)) else {
            return Wanted::default();
        };
        let known =
            || Wanted { images: checked.images.clone(), resources: checked.resources.clone(), revealed: Vec::new() };
        let mut wanted = self.wanted_with_secrets(index, op, checked, secrets, plugins).await.unwrap_or_else(known);
        wanted.resources.retain(|resource| !resource.want.source.is_optional());
        wanted
    }

    /// Asks the op's plugin again with the secrets filled in, as a gated model needs. `None` if the op has no secret, or
    /// has a literal that only its turn can tell.
    async fn wanted_with_secrets(
        &self,
        index: usize,
        op: &Op,
        checked: &CheckedOp,
        secrets: &Secrets,
        plugins: &Plugins,
    ) -> Option<Wanted> {
        if !checked.has_literals || secrets.is_empty() {
            return None;
        }
        let args = expand(&op.args, &|target| match target {
            Target::Variable(name) => self.definition.variables.get(name).cloned().map(Found::Text),
            Target::Secret(name) => secrets.expose(name).map(|value| Found::Text(value.into())),
            Target::Global(_) | Target::Op { .. } => None,
        });
        let input = OpInput {
            type_name: op.type_name.clone()?,
            id: op.id.clone(),
            args: Value::Object(args.ok()?).to_string(),
            global: Value::Object(secrets.fill_global(&self.definition.global)?).to_string(),
            job_id: None,
            unresolved: Vec::new(),
        };
        let needs = checked.plugin.check_op(Arc::new(input)).await.ok()?;
        let images =
            needs.images.iter().filter_map(|it| Some((it.need.reference.parse().ok()?, it.need.login.clone())));
        let images = images.collect();
        let examined = op_needs::examine(plugins, &needs, &[]).await;
        let revealed = vec![(index, summary_of(op, &needs, &examined))];
        Some(Wanted { images, resources: examined.resources, revealed })
    }

    /// What all of the job's ops want, each thing once.
    pub async fn wanted(&self, secrets: &Secrets, plugins: &Plugins) -> Wanted {
        let mut all = Wanted::default();
        for index in 0..self.ops.len() {
            let Wanted { images, resources, revealed } = self.wanted_by(index, secrets, plugins).await;
            all.revealed.extend(revealed);
            all.images.extend(images);
            all.resources.extend(resources);
        }
        all.images.sort_by_cached_key(|(image, login)| (image.to_string(), login.is_none()));
        all.images.dedup_by(|(a, _), (b, _)| a == b);
        all.resources.sort_by(|a, b| a.want.key.cmp(&b.want.key));
        all.resources.dedup_by(|a, b| a.want.key == b.want.key);
        all
    }
}

impl Wanted {
    /// A name that two jobs share if they want the same.
    pub fn fingerprint(&self) -> String {
        let images = self.images.iter().map(|(image, _)| image.to_string());
        berth_cache::fingerprint(images.chain(self.resources.iter().map(|it| it.want.key.clone())))
    }

    /// Whether the node's rules allow what the job's secrets reveal. `admission` is the question without that.
    pub async fn is_allowed(&self, admission: Admission<'_>) -> bool {
        self.revealed.is_empty() || admission.with_ops(self.revealed.clone()).ask().await.is_ok()
    }

    /// Compares with what the node has, and asks no origin.
    pub async fn lack_on(&self, node: &Node) -> Result<Lack> {
        let mut has_images = true;
        for (image, _) in &self.images {
            has_images = has_images && node.engine.find_image(image).await?.is_some();
        }
        if self.resources.is_empty() {
            return Ok(Lack { has_images, of_resources: 0.0 });
        }
        let trees = node.store.trees()?;
        let mut cached = node.store.resources()?;
        cached.retain(|resource| trees.iter().any(|(tree, _)| tree.id == resource.tree));
        let missing = |PlannedResource { want, .. }: &PlannedResource| match () {
            () if cached.iter().any(|it| it.key == want.key) => 0.0,
            () if cached.iter().any(|it| it.name == want.name) => 0.5,
            () => 1.0,
        };
        let of_resources = self.resources.iter().map(missing).sum::<f64>() / self.resources.len() as f64;
        Ok(Lack { has_images, of_resources })
    }

    /// Fetches it all for a job that may never come to this node, so nothing is pinned. A failure is left for the job to
    /// meet and report. `is_operators` says whether the job has the operator's rights to images.
    pub async fn fetch_ahead(&self, node: &Node, is_operators: bool) {
        let events = &Events::unwatched();
        let requester = if is_operators { Requester::OperatorsJob } else { Requester::StrangersJob };
        let images = self.images.iter().map(async |(image, login)| {
            ImageFetch { images: &node.images, image, events, op: None, requester }.obtain(login.as_ref()).await
        });
        let resources = self.resources.iter().map(async |resource| {
            let owner = FetchOwner::of_no_job(node.artifacts.clone(), None, events, Demand::Ahead(Arc::default()));
            let fetched = node.artifacts.cache.fetch(resource.want.clone(), owner).await?;
            node.artifacts.tidy(None, Some(&fetched.tree.id)).await
        });
        tokio::join!(join_all(images), join_all(resources));
    }
}
