//! A running job's images, each of which is fetched once for the whole job.

use std::collections::HashMap;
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
    fetched: Mutex<HashMap<ImageRef, Arc<OnceCell<LocalImage>>>>,
}

impl JobImages {
    pub fn new(scope: JobScope, requester: Requester) -> Self {
        Self { scope, requester, fetched: Mutex::default() }
    }

    /// Gets an image, and pins it for the job. One op's login serves the job's other ops too.
    pub async fn get(&self, op: usize, image: &ImageRef, login: Option<&RegistryLogin>) -> Result<LocalImage, OpError> {
        let JobScope { id, node, events, retry, .. } = &self.scope;
        let cell = self.fetched.lock().entry(image.clone()).or_default().clone();
        let fetch = ImageFetch { images: &node.images, image, events, op: Some(op), requester: self.requester };
        let pinned = || async {
            node.store.pin_image(id, &image.to_string())?;
            retry.call(|| fetch.obtain(login)).await
        };
        let failed = |cause: Diagnostic| {
            OpError::during(ErrorEvent::ImagePull, format_args!("get the image {}", image.short()), cause)
        };
        cell.get_or_try_init(pinned).await.cloned().map_err(failed)
    }
}
