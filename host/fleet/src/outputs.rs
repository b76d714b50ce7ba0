//! The outputs that a fleet's jobs do not publish. Each is a blob, so that any machine can fetch it.

use std::io;
use std::sync::Arc;

use berth_files::ByteStream;
use berth_job::output::OutputState;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use crate::{Fleet, Result};

/// The place of an output that the fleet's servers have.
pub const ON_FLEET: &str = "fleet";

/// One output of one attempt at a job.
pub struct FleetOutput<'a> {
    pub job: &'a str,
    pub attempt: u32,
    pub op: usize,
    pub position: usize,
    pub state: &'a OutputState,
}

impl FleetOutput<'_> {
    /// A later job may have the same id, so the digest is part of the name.
    fn blob_name(&self) -> String {
        let Self { job, attempt, op, position, state } = self;
        format!("output {position} of op {op} of {job}, attempt {attempt} ({})", state.digest.as_deref().unwrap_or(""))
    }
}

impl Fleet {
    pub async fn put_output(&self, output: &FleetOutput<'_>, archive: ByteStream) -> Result<()> {
        self.check_room_for_blobs(output.state.size).await?;
        self.put_blob(&output.blob_name(), StreamReader::new(archive)).await.map(drop)
    }

    /// An output's archive. `None` if the servers do not have it.
    pub async fn read_output(self: &Arc<Self>, output: &FleetOutput<'_>) -> Result<Option<ByteStream>> {
        let Some(blob) = self.find_blob(&output.blob_name()).await? else { return Ok(None) };
        let fleet = self.clone();
        let (sender, mut receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let mut pieces = fleet.read_blob(blob);
            while let Some(piece) = pieces.next().await
                && sender.send(piece.map_err(io::Error::other)).await.is_ok()
            {}
        });
        Ok(Some(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()))
    }
}
