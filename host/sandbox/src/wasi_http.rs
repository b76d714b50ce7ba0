//! `wasi:http`, for JavaScript's `fetch` and WASI libraries. As that interface says, the guest follows redirects.

use berth_net::Request;
use http_body_util::{BodyExt, Full, Limited};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use crate::FailureKind;
use crate::bindings::berth::plugin::log::Level;
use crate::outlet::Outlet;

type Completion = Box<dyn Future<Output = Result<(), Error>> + Send>;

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
