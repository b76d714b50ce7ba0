//! Reads and writes small files in a job's volumes, for an op's plugin.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use berth_engine::{EngineError, VolumeFileFault};
use berth_job::quote;
use berth_job::state::{ErrorEvent, OpError};
use berth_sandbox::{Failure, FailureKind, MAX_VOLUME_FILE_BYTES, digest_of};
use serde_json::json;

use super::context::Run;
use super::host::OpHost;

fn failure_of(fault: VolumeFileFault, volume: &str) -> Failure {
    let (kind, path, what) = match fault {
        VolumeFileFault::Link(path) => {
            (FailureKind::Denied, path, "is a link that is absolute, or leads to nothing in that volume")
        }
        VolumeFileFault::NoFolder(path) => (FailureKind::Invalid, path, "is not a folder"),
        VolumeFileFault::NoFile(path) => (FailureKind::Invalid, path, "is not a regular file"),
        VolumeFileFault::TooLarge(path) => {
            (FailureKind::Invalid, path, "is larger than the 1 MiB that a plugin may read")
        }
    };
    Failure::new(kind, format!("{} in the volume {} {what}", quote(&path), quote(volume)))
}

impl OpHost {
    pub(super) async fn read_file(&self, volume: &str, path: &str) -> Result<Option<Vec<u8>>, Failure> {
        let own_path = path.to_owned();
        let read = self.in_volume(volume, format!("read {}", quote(path)), |run, volume| async move {
            let engine = &run.node.engine;
            run.retry.call(|| engine.read_volume_file(&run.id, &volume, &own_path, MAX_VOLUME_FILE_BYTES)).await
        });
        let live = async { Ok(read.await?.map(|content| BASE64_STANDARD.encode(content))) };
        let encoded = self.answer(json!(["read-file", volume, path]), live).await?;
        let content = encoded.map(|encoded| BASE64_STANDARD.decode(encoded)).transpose();
        content.map_err(|cause| Failure::new(FailureKind::Invalid, format!("a recorded answer is damaged: {cause}")))
    }

    pub(super) async fn write_file(&self, volume: &str, path: &str, content: Vec<u8>) -> Result<(), Failure> {
        let call = json!(["write-file", volume, path, digest_of(&content)]);
        let own_path = path.to_owned();
        let write = self.in_volume(volume, format!("write {}", quote(path)), |run, volume| async move {
            run.retry.call(|| run.node.engine.write_volume_file(&run.id, &volume, &own_path, &content)).await
        });
        self.answer(call, write).await
    }

    /// Does `work` with the volume's name on the engine. Once begun, it goes on even if the op is stopped.
    async fn in_volume<T, F>(
        &self,
        volume: &str,
        doing: String,
        work: impl FnOnce(Arc<Run>, String) -> F,
    ) -> Result<T, Failure>
    where
        T: Clone + Send + 'static,
        F: Future<Output = Result<Result<T, VolumeFileFault>, EngineError>> + Send + 'static,
    {
        let run = self.run.clone();
        let on_engine = run.volumes.get(volume).await.map_err(|error| self.hand_to_plugin(error))?;
        let work = work(run.clone(), on_engine);
        let doing = format!("{doing} in the volume {}", quote(volume));
        run.launcher.note_strays();
        let done = run
            .background
            .share(async move { work.await.map_err(|cause| OpError::during(ErrorEvent::Resource, doing, cause)) });
        done.await.map_err(|error| self.hand_to_plugin(error))?.map_err(|fault| failure_of(fault, volume))
    }
}
