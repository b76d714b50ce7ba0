//! The one OpenAI address: it lists models, and passes each other request on to the service that has its `model`.

use std::borrow::Cow;
use std::sync::Arc;

use berth_job::quote;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Credentials;
use super::body_budget::Allowance;
use super::client::Exchange;
use super::reply::{Refusal, Reply};
use super::to_service::{answer_preflight, let_page_read};
use super::upload::Upload;
use crate::services::{Listing, Table};

const NEEDS_KEY: &str = "give the key of the service that has the model, as a bearer token";
/// The paths whose requests change nothing in a service, so that one may be sent twice.
const INFERENCE_PATHS: [&str; 3] = ["/v1/chat/completions", "/v1/completions", "/v1/embeddings"];

/// The services that one client may use.
struct Usable<'a> {
    of_key: &'a [Arc<Listing>],
    open_to_all: &'a [Arc<Listing>],
    /// Whether a key could open more, and the client has brought none.
    lacks_key: bool,
}

enum Routed<'a> {
    Answered(Response<Reply>),
    To(&'a Listing, Option<Allowance>),
}

impl<'a> Usable<'a> {
    fn of(table: &'a Table, credentials: Credentials) -> Result<Self, Refusal> {
        let unknown = || Refusal::unauthorized("this key opens no service; it may have been removed");
        let of_key = credentials.key.map(|key| table.by_key.get(&key).ok_or_else(unknown)).transpose()?;
        let open_to_all = if credentials.has_token { table.open_to_all.as_slice() } else { &[] };
        let lacks_key = of_key.is_none() && (table.has_guarded_model || !credentials.has_token);
        if lacks_key && open_to_all.is_empty() {
            return Err(Refusal::unauthorized(NEEDS_KEY));
        }
        Ok(Self { of_key: of_key.map_or(&[], Vec::as_slice), open_to_all, lacks_key })
    }

    /// Each model with its service, the key's own first. One who has a key gets only the open services of its owner and
    /// of the operator, so that a third party cannot collect their prompts under a well-known name.
    fn models(&self) -> impl Iterator<Item = (&'a str, &'a Listing)> + use<'a> {
        let owner = self.of_key.first().map(|service| &service.owner);
        let is_trusted = move |it: &&Arc<Listing>| it.is_operators || owner.is_none_or(|owner| *owner == it.owner);
        let services = self.of_key.iter().chain(self.open_to_all.iter().filter(is_trusted));
        services.flat_map(|service| service.models.iter().map(move |model| (model.as_str(), &**service)))
    }

    fn find(&self, wanted: &str) -> Result<(&'a str, &'a Listing), Refusal> {
        self.models().find(|(model, _)| *model == wanted).ok_or_else(|| match self.lacks_key {
            true => Refusal::unauthorized(NEEDS_KEY),
            false => {
                let reason =
                    format!("this key opens no model {}; GET /v1/models lists those that it does", quote(wanted));
                Refusal::new(StatusCode::NOT_FOUND, "model_not_found", reason)
            }
        })
    }

    fn list(&self) -> Value {
        let mut models = Vec::from_iter(self.models());
        models.sort_by_key(|(model, _)| *model);
        models.dedup_by_key(|(model, _)| *model);
        json!({"object": "list", "data": Vec::from_iter(models.into_iter().map(describe))})
    }
}

fn describe((model, service): (&str, &Listing)) -> Value {
    json!({"id": model, "object": "model", "created": service.deployed_at / 1000, "owned_by": service.name})
}

fn model_in_json(body: &[u8]) -> Result<Option<String>, Refusal> {
    #[derive(Deserialize)]
    struct Named<'a> {
        #[serde(borrow)]
        model: Option<Cow<'a, str>>,
    }
    let named: Named<'_> = serde_json::from_slice(body).map_err(|cause| {
        let place = format!("line {}, column {}", cause.line(), cause.column());
        Refusal::bad_request(format!("the body is not a JSON object with one `model` that is text, at {place}"))
    })?;
    Ok(named.model.map(Into::into))
}

async fn model_in_form(body: Bytes, boundary: String) -> Result<Option<String>, multer::Error> {
    let mut form = multer::Multipart::new(futures_util::stream::iter([std::io::Result::Ok(body)]), boundary);
    while let Some(field) = form.next_field().await? {
        if field.name() == Some("model") {
            return field.text().await.map(Some);
        }
    }
    Ok(None)
}

/// The model that a request names: in its JSON or its form, or in its query if it has no body.
async fn model_of(request: &Request<Upload>, body: Bytes) -> Result<String, Refusal> {
    let media_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let model = if body.is_empty() {
        let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        query.find(|(name, _)| name == "model").map(|(_, model)| model.into())
    } else if let Some(boundary) =
        media_type.filter(|it| !it.ends_with("json")).and_then(|it| multer::parse_boundary(it).ok())
    {
        model_in_form(body, boundary)
            .await
            .map_err(|cause| Refusal::bad_request(format!("the form is broken: {cause}")))?
    } else {
        model_in_json(&body)?
    };
    model.ok_or_else(|| Refusal::bad_request("the request names no `model`; GET /v1/models lists them"))
}

impl Exchange {
    pub async fn send_to_model(self, table: &Table, mut request: Request<Upload>) -> Response<Reply> {
        if let Some(response) = answer_preflight(&request) {
            return response;
        }
        let response = match self.route_by_model(table, &mut request).await {
            Ok(Routed::To(service, _allowance)) => return self.send_to_replica(service, request, true).await,
            Ok(Routed::Answered(response)) => response,
            Err(refusal) => refusal.reply(true),
        };
        let_page_read(response, self.is_from_page_with_key(&request))
    }

    async fn route_by_model<'a>(&self, table: &'a Table, request: &mut Request<Upload>) -> Result<Routed<'a>, Refusal> {
        let usable = Usable::of(table, self.credentials)?;
        let path = request.uri().path();
        if matches!(*request.method(), Method::GET | Method::HEAD) {
            let document = match path.strip_prefix("/v1/models") {
                Some("" | "/") => Some(usable.list()),
                Some(rest) if let Some(model) = rest.strip_prefix('/') => {
                    Some(describe(usable.find(&percent_encoding::percent_decode_str(model).decode_utf8_lossy())?))
                }
                _ => None,
            };
            if let Some(document) = document {
                return Ok(Routed::Answered(Reply::json(StatusCode::OK, &document)));
            }
        }
        let is_repeatable = INFERENCE_PATHS.contains(&path);
        let holder = || usable.of_key.first().map_or_else(|| self.client.network.to_string(), |it| it.owner.clone());
        let (body, allowance) = self.client.ingress.bodies.read(request.body_mut(), holder).await?;
        *request.body_mut() = Upload::whole(body.clone(), is_repeatable);
        let (_, service) = usable.find(&model_of(request, body).await?)?;
        Ok(Routed::To(service, allowance))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn model(media_type: &str, body: String) -> Option<String> {
        let request = Request::post("/v1/x?model=in%2Fquery").header(CONTENT_TYPE, media_type).body(Upload::default());
        model_of(&request.unwrap(), body.into()).now_or_never().unwrap().ok()
    }

    #[test]
    fn a_request_that_does_not_name_one_model_is_refused() {
        for body in ["{}", r#"{"model": 7}"#, r#"{"model": "a", "model": "b"}"#, r#"{"model": "a"} x"#, "model=a"] {
            assert_eq!(model("application/json", body.into()), None, "{body}");
        }
        assert_eq!(model("application/json", "[".repeat(1 << 20)), None);
        assert_eq!(model("application/json", String::new()).as_deref(), Some("in/query"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn only_the_top_level_names_the_model(name in "\\PC{1,20}", noise in "\\PC{0,40}") {
            let body = json!({"messages": [{"model": "decoy", "content": noise}], "model": name});
            prop_assert_eq!(model("text/plain", body.to_string()), Some(name.clone()));
            let part = |field, text| format!("--cut-here\r\nContent-Disposition: form-data; name=\"{field}\"\r\n\r\n{text}\r\n");
            let form = [part("file", &body.to_string()), part("model", &name), "--cut-here--\r\n".into()].concat();
            prop_assert_eq!(model("multipart/form-data; boundary=cut-here", form), Some(name));
        }
    }
}
