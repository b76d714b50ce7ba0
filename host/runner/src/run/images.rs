//! A running job's images, each of which is fetched once for the whole job.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_engine::LocalImage;
use berth_job::Diagnostic;
use berth_job::container::RegistryLogin;
use berth_job::image::ImageRef;
use berth_job::state::{ErrorEvent, OpError};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::scope::JobScope;
use crate::images::{ImageFetch, Requester};

pub(super) struct JobImages {
    scope: JobScope,
    requester: Requester,
    /// The images that the job is to use if the engine still has them, by reference.
    known: BTreeMap<String, LocalImage>,
    fetched: Mutex<HashMap<ImageRef, Arc<OnceCell<LocalImage>>>>,
}

impl JobImages {
    pub fn new(scope: JobScope, requester: Requester, known: BTreeMap<String, LocalImage>) -> Self {
        Self { scope, requester, known, fetched: Mutex::default() }
    }

    /// Gets an image before its op's turn. A job that has not started looks for it again then, since the operator or an
    /// earlier job may have built another meanwhile.
    pub async fn get_ahead(&self, op: usize, image: &ImageRef, login: Option<&RegistryLogin>, has_job_started: bool) {
        let cell = if has_job_started { self.cell(image) } else { Arc::default() };
        self.fill(&cell, op, image, login).await.ok();
    }

    /// Gets an image, and pins it for the job. One op's login serves the job's other ops too.
    pub async fn get(&self, op: usize, image: &ImageRef, login: Option<&RegistryLogin>) -> Result<LocalImage, OpError> {
        self.fill(&self.cell(image), op, image, login).await
    }

    fn cell(&self, image: &ImageRef) -> Arc<OnceCell<LocalImage>> {
        self.fetched.lock().entry(image.clone()).or_default().clone()
    }

    async fn fill(
        &self,
        cell: &OnceCell<LocalImage>,
        op: usize,
        image: &ImageRef,
        login: Option<&RegistryLogin>,
    ) -> Result<LocalImage, OpError> {
        let JobScope { id, node, events, retry, .. } = &self.scope;
        let fetch = ImageFetch { images: &node.images, image, events, op: Some(op), requester: self.requester };
        let pinned = || async {
            node.store.pin_image(id, &image.to_string())?;
            if let Some(known) = self.known.get(&image.to_string()) {
                fetch.check_allowed()?;
                // An image whose tag has moved on is recorded under its id.
                node.store.pin_image(id, &known.id)?;
                if retry.call(|| node.engine.has_image(&known.id)).await? {
                    return Ok(known.clone());
                }
            }
            retry.call(|| fetch.obtain(login)).await
        };
        let failed = |cause: Diagnostic| {
            OpError::during(ErrorEvent::ImagePull, format_args!("get the image {}", image.short()), cause)
        };
        cell.get_or_try_init(pinned).await.cloned().map_err(failed)
    }
}
