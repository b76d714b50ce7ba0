//! A connection to a service, whose reply gets through however early it comes.
//!
//! hyper gives up a connection when a write fails or when bytes arrive before the request has left, although a whole
//! reply may be waiting. nginx and Envoy pass that reply on, so this stream hides both cases from hyper.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// How long a service that was asked to close the connection gets to do so.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) struct ServiceStream {
    stream: TcpStream,
    has_written: bool,
    /// The request has a body, which the service may leave unread.
    has_body: bool,
    /// The service takes no more of the request, so the rest is thrown away.
    is_discarding: bool,
    /// Resolves when the service has refused the request. Only a connection for one request has it.
    refusal: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    close_timer: Option<Pin<Box<Sleep>>>,
}

impl ServiceStream {
    /// Wraps a connection for any number of requests that may be sent again.
    pub fn reusable(stream: TcpStream) -> Self {
        Self { stream, has_written: false, has_body: false, is_discarding: false, refusal: None, close_timer: None }
    }

    /// Wraps a connection for one request. Once `refusal` is cancelled no more is sent, since the service may never
    /// read it.
    pub fn single_use(stream: TcpStream, has_body: bool, refusal: CancellationToken) -> Self {
        Self { has_body, refusal: Some(Box::pin(refusal.cancelled_owned())), ..Self::reusable(stream) }
    }

    fn is_single_use(&self) -> bool {
        self.refusal.is_some()
    }
}

impl AsyncRead for ServiceStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.has_written {
            // The first write wakes the task, which both reads and writes.
            return Poll::Pending;
        }
        match ready!(Pin::new(&mut self.stream).poll_read(context, buffer)) {
            // A close with part of the request unread is a reset, and may be all that marks the end of the reply.
            Err(cause) if cause.kind() == ErrorKind::ConnectionReset && self.has_body => Poll::Ready(Ok(())),
            outcome => Poll::Ready(outcome),
        }
    }
}

impl AsyncWrite for ServiceStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.has_written, true) {
            context.waker().wake_by_ref();
        }
        let is_refused = self.refusal.as_mut().is_some_and(|refusal| refusal.as_mut().poll(context).is_ready());
        if !is_refused && !self.is_discarding {
            match ready!(Pin::new(&mut self.stream).poll_write_vectored(context, slices)) {
                // Reading will tell whether the service answered before it closed.
                Err(_) if self.is_single_use() => self.is_discarding = true,
                outcome => return Poll::Ready(outcome),
            }
        }
        Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// The side that closes first keeps the port in TIME_WAIT for a minute. If that were the ingress, a few hundred
    /// requests a second would use up its ports, so it lets the service go first.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_single_use() {
            return Pin::new(&mut self.stream).poll_shutdown(context);
        }
        if self.stream.poll_peek(context, &mut ReadBuf::new(&mut [0])).is_pending() {
            let timer = self.close_timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(CLOSE_TIMEOUT)));
            ready!(timer.as_mut().poll(context));
        }
        // It fails on a connection that the service has reset, which is closed all the same.
        Pin::new(&mut self.stream).poll_shutdown(context).map(|_| Ok(()))
    }
}
