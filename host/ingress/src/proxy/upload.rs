//! A request's body on its way from the client to a service.
//!
//! A reply may come before the body has been read, from the service or from the ingress itself. Closing the client's
//! connection then would reset it, and a client that sends all before it reads would never see the reply. So what is
//! left of a body is read and thrown away, for as long as nginx does by default.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use tokio::time::timeout;

/// The time limit for throwing away the rest of a body.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);
/// The time limit for each piece of a body that is being thrown away.
const DISCARD_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A request's body. The default is an empty one.
#[derive(Default)]
pub(super) struct Upload {
    /// The unread part of the body, with the flag that marks its end. `None` once all of it has been read.
    rest: Option<(Incoming, Arc<AtomicBool>)>,
    /// The whole body, if the ingress has read it and it has not been sent.
    whole: Option<Bytes>,
    /// Whether the request is known to change nothing, whatever its method.
    is_repeatable: bool,
}

/// Tells whether the client is still sending an [`Upload`], wherever that has gone.
pub(super) struct UploadState(Option<Arc<AtomicBool>>);

impl UploadState {
    pub fn is_unfinished(&self) -> bool {
        self.0.as_ref().is_some_and(|is_finished| !is_finished.load(Ordering::Relaxed))
    }
}

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self { rest: (!body.is_end_stream()).then(|| (body, Arc::default())), whole: None, is_repeatable: false }
    }

    pub fn whole(body: Bytes, is_repeatable: bool) -> Self {
        Self { rest: None, whole: Some(body).filter(|body| !body.is_empty()), is_repeatable }
    }

    /// A copy of the body, if sending its request twice can do no harm.
    pub fn copy_to_repeat(&self, method: &Method) -> Option<Self> {
        let is_repeatable = self.is_repeatable || (method.is_safe() && self.is_end_stream());
        is_repeatable.then(|| Self { rest: None, whole: self.whole.clone(), is_repeatable })
    }

    pub fn state(&self) -> UploadState {
        UploadState(self.rest.as_ref().map(|(_, is_finished)| is_finished.clone()))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some((body, is_finished)) = &mut self.rest else {
            return Poll::Ready(self.whole.take().map(Frame::data).map(Ok));
        };
        let frame = ready!(Pin::new(&mut *body).poll_frame(context));
        let is_data = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        if !is_data || body.is_end_stream() {
            is_finished.store(true, Ordering::Relaxed);
            self.rest = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.whole.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let whole = self.whole.as_ref().map_or(0, Bytes::len);
        self.rest.as_ref().map_or(SizeHint::with_exact(whole as u64), |(body, _)| body.size_hint())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some((body, _)) = self.rest.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(discard(body));
        }
    }
}

async fn discard(mut body: Incoming) {
    let reading = async { while let Ok(Some(Ok(_))) = timeout(DISCARD_IDLE_TIMEOUT, body.frame()).await {} };
    timeout(DISCARD_TIMEOUT, reading).await.ok();
}
