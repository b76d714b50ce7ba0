//! Makes the call of a publisher's case. Parts go one at a time, so that the order of the host's calls is fixed.

use std::sync::Arc;

use berth_net::{BodyStream, Bytes};
use berth_sandbox::publisher::{Algorithm, Publisher, Upload, UploadPlan};
use berth_sandbox::{Failure, Plugin, SpecInput};
use futures_util::{StreamExt, stream};
use md5::{Digest as _, Md5};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::case::{Call, Case, CaseFile};
use super::perform::ends_here;
use super::shapes;

const MAX_FILE_BYTES: usize = 256 << 20;

/// An error means a mistake in the case.
pub(super) async fn perform(
    plugin: &Arc<Plugin>,
    case: &Case,
    input: SpecInput,
) -> Result<Result<Value, Failure>, String> {
    match case.call {
        Call::FromShortForm => Ok(Publisher::expand_short_form(plugin, &case.text).await.map(shapes::short_form)),
        Call::Abort if case.state.is_none() => Err("`abort` needs a `state`".into()),
        _ => Ok(call(&Publisher::new(plugin, input), case, content(&case.file)?).await),
    }
}

fn content(file: &CaseFile) -> Result<Bytes, String> {
    let size = file.size.unwrap_or(file.body.len());
    if !(file.body.len()..=MAX_FILE_BYTES).contains(&size) {
        return Err(format!("`file.size` must be from the length of `file.body` to {} MiB", MAX_FILE_BYTES >> 20));
    }
    let mut bytes = file.body.clone().into_bytes();
    bytes.resize(size, 0);
    Ok(bytes.into())
}

async fn call(publisher: &Publisher, case: &Case, content: Bytes) -> Result<Value, Failure> {
    let found = publisher.check().await?;
    if ends_here(case, &found.problems) {
        return Ok(json!({"problems": shapes::problems(&found.problems), "name": found.name}));
    }
    let upload = |state| Upload {
        path: case.file.path.clone(),
        size: content.len() as u64,
        sha256: Sha256::digest(&content).into(),
        plan: UploadPlan { state, ..UploadPlan::default() },
    };
    match case.call {
        Call::StoredSize => publisher.stored_size(&case.file.path).await.map(|size| json!({"size": size})),
        Call::Abort => publisher.abort(&upload(case.state.clone())).await.map(|()| json!({"done": true})),
        _ => publish(publisher, &upload(None), content.clone()).await,
    }
}

async fn publish(publisher: &Publisher, fresh: &Upload, mut unsent: Bytes) -> Result<Value, Failure> {
    let upload = publisher.begin(fresh).await?;
    let mut receipts = Vec::new();
    for mut part in upload.parts() {
        let length = usize::try_from(part.length).unwrap_or(usize::MAX);
        let bytes = unsent.split_to(length.min(unsent.len()));
        part.checksum = match upload.plan.checksum {
            None => Vec::new(),
            Some(Algorithm::Md5) => Md5::digest(&bytes).to_vec(),
            Some(Algorithm::Sha256) => Sha256::digest(&bytes).to_vec(),
        };
        let body = BodyStream { length: part.length, pieces: stream::iter([Ok(bytes)]).boxed() };
        receipts.push(publisher.send_part(&upload, &part, body).await?);
    }
    if upload.plan.state.is_some() {
        publisher.finish(&upload, &receipts).await?;
    }
    Ok(json!({"stored": true, "state": upload.plan.state, "receipts": receipts}))
}
