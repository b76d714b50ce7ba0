//! `wasi:http`, for JavaScript's `fetch` and WASI libraries. As that interface says, the guest follows redirects.

use berth_net::Request;
use http_body_util::{BodyExt, Full, Limited};
use tokio::sync::Semaphore;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use super::http::Outlet;
use crate::FailureKind;
use crate::bindings::berth::plugin::log::Level;

type Completion = Box<dyn Future<Output = Result<(), Error>> + Send>;

/// The budget of bytes for the replies that a guest holds.
/// A guest can start many requests at once, and each reply is held whole until the guest drops it.
pub(super) fn reply_budget(max_bytes: usize) -> Semaphore {
    Semaphore::new(max_bytes.saturating_mul(4).min(Semaphore::MAX_PERMITS))
}

impl Outlet {
    async fn relay(self, request: http::Request<WasiBody>) -> Result<http::Response<WasiBody>, Error> {
        let (head, body) = request.into_parts();
        let url = berth_net::parse_url(&head.uri.to_string()).map_err(|_| Error::HttpRequestUriInvalid)?;
        if head.method == http::Method::CONNECT {
            return Err(Error::HttpRequestDenied);
        }
        let _turn = self.turns.acquire().await;
        let body =
            Limited::new(body, self.max_bytes()).collect().await.map_err(|_| Error::HttpRequestBodySize(None))?;
        let request =
            Request { method: head.method, headers: head.headers, body: body.to_bytes(), ..Request::get(url) };
        let (reply, body) = self.exchange(request, false).await.map_err(|failure| {
            // The guest gets only a code. If it crashes on that, this is quoted as the cause.
            self.log.record(Level::Error, &failure.to_string());
            if failure.kind == FailureKind::Denied { Error::HttpRequestDenied } else { Error::DestinationUnavailable }
        })?;
        let share = self.held_replies.clone().try_acquire_many_owned(u32::try_from(body.len()).unwrap_or(u32::MAX));
        let share = share.map_err(|_| Error::HttpResponseBodySize(None))?;
        let body = Full::new(body.into()).map_err(move |never| {
            let _held = &share;
            match never {}
        });
        let mut response = http::Response::new(body.boxed_unsync());
        *response.status_mut() = reply.status();
        *response.headers_mut() = reply.headers().clone();
        Ok(response)
    }
}

impl WasiHttpHooks for Outlet {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Completion,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Completion), Error>> + Send> {
        let outlet = self.clone();
        Box::new(async move { Ok((outlet.relay(request).await?, Box::new(async { Ok(()) }) as Completion)) })
    }
}
