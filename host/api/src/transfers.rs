//! Bodies of any size, and each caller's share of the copies that are under way.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, BodyDataStream};
use axum::extract::FromRequestParts;
use berth_files::ByteStream;
use berth_job::{Code, Diagnostic};
use berth_manager::JobManager;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::auth::Member;
use crate::error::{ApiError, ApiResult};
use crate::session::Caller;

/// How long a body may send nothing. Its reader holds a thread meanwhile.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const LINGER_TIME: Duration = Duration::from_secs(5);
/// Each copy holds a thread and a temporary file.
const MAX_COPIES_OF_CALLER: usize = 8;

/// A request's body. One that stalls ends in an error.
pub(crate) fn stream_of(body: Body) -> ByteStream {
    let next = |mut unread: UnreadBody| async {
        let Some(body) = &mut unread.0 else { return Ok(None) };
        let piece = tokio::time::timeout(STALL_TIMEOUT, body.next()).await?.transpose().map_err(io::Error::other)?;
        Ok(piece.map(|piece| (piece, unread)))
    };
    stream::try_unfold(UnreadBody(Some(body.into_data_stream())), next).boxed()
}

/// What is left of a body. It is read on for a moment after a refusal, or the client would see only a broken pipe.
struct UnreadBody(Option<BodyDataStream>);

impl Drop for UnreadBody {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take() {
            tokio::spawn(tokio::time::timeout(
                LINGER_TIME,
                async move { while let Some(Ok(_)) = body.next().await {} },
            ));
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct CopyShares(Arc<Mutex<HashMap<String, Arc<Semaphore>>>>);

impl CopyShares {
    fn take(&self, caller: &Caller) -> Result<OwnedSemaphorePermit, Diagnostic> {
        let mut shares = self.0.lock();
        shares.retain(|_, share| share.available_permits() < MAX_COPIES_OF_CALLER);
        let share =
            shares.entry(caller.name().into()).or_insert_with(|| Arc::new(Semaphore::new(MAX_COPIES_OF_CALLER)));
        share.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{} has {MAX_COPIES_OF_CALLER} copies under way", caller.name());
            Diagnostic::new(Code::Busy, message).with_help("wait until one has ended")
        })
    }
}

/// A client that has a token, and room for one more copy for as long as this is held.
pub(crate) struct Copying {
    pub caller: Caller,
    pub share: OwnedSemaphorePermit,
}

impl FromRequestParts<Arc<JobManager>> for Copying {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, manager: &Arc<JobManager>) -> ApiResult<Self> {
        let Member(caller) = Member::from_request_parts(parts, manager).await?;
        let Extension(shares) =
            Extension::<CopyShares>::from_request_parts(parts, manager).await.map_err(ApiError::internal)?;
        Ok(Self { share: shares.take(&caller)?, caller })
    }
}
