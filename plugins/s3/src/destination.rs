//! The fields of an `S3` destination, and the requests to its objects.

use berth_sdk::http::{Request, Response};
use berth_sdk::publisher::Spec;
use berth_sdk::{Error, ErrorKind, Field, Result, memo, secrets};

use crate::address::{Address, NOSANA_MODELS};
use crate::bucket::{self, Bucket};
use crate::key::as_prefix;
use crate::listing::top_field;
use crate::sign::Credentials;
use crate::spec::read_access;

/// The operator's keys, for a destination with none of its own. They are not granted by default.
pub const OPERATOR_KEYS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const REGION_MEMO: &str = "region";
const REGION_LIFETIME_MS: u64 = 3_600_000;

pub struct Destination {
    pub url: String,
    bucket: Bucket,
    /// Empty, or with a slash at its end.
    prefix: String,
    login: Option<Credentials>,
}

fn operator_login() -> Result<Option<Credentials>> {
    let read = |name| match secrets::get(name) {
        Err(error) if error.kind == ErrorKind::Denied => Ok(None),
        other => Ok(other?.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())),
    };
    let [id, secret, session_token] = OPERATOR_KEYS.map(read);
    let session_token = session_token?;
    Ok(id?.zip(secret?).map(|(id, secret)| Credentials { id, secret, session_token }))
}

impl Destination {
    pub fn read(field: Field<'_>) -> Option<Self> {
        let spec = field.object(&["url", "bucket", "IAM"])?;
        let (hints, login) = read_access(&spec)?;
        let field = spec.require("url")?;
        let url = field.text()?;
        let help = "write s3://BUCKET/PREFIX, or the https:// address of a prefix";
        let (bucket, key) = match Address::parse(url, &hints) {
            // All readings give an object the same URL.
            Ok(Address::Buckets(readings)) => readings.into_iter().next()?,
            Ok(Address::Presigned { .. }) => return field.fail("a URL with a query cannot name a folder", help),
            Err(cause) => return field.fail(format!("the URL {cause}"), help),
        };
        Some(Self { url: url.into(), bucket, prefix: as_prefix(&key), login })
    }

    /// The destination of a call that has grants, with its keys and its real region.
    pub fn open(spec: &Spec) -> Result<Self> {
        let mut destination = spec.read_fields(Self::read)?;
        // The job chooses the host of any other URL, and must not be sent the operator's signature or token.
        let is_operators_store = destination.url.starts_with("s3://") && destination.bucket.root != NOSANA_MODELS.1;
        if destination.login.is_none() && is_operators_store {
            destination.login = operator_login()?;
        }
        match memo::get(REGION_MEMO) {
            Some(region) => drop(destination.bucket.move_to(region)),
            // AWS may hang up on a body that is sent to the wrong region, before it has said which is right.
            None if destination.bucket.is_on_aws() => {
                let reply = Request::new("HEAD", &destination.bucket.root).send()?;
                if let Some(region) = reply.header("x-amz-bucket-region") {
                    destination.bucket.move_to(region.into());
                }
                destination.remember_region();
            }
            None => {}
        }
        Ok(destination)
    }

    fn remember_region(&self) {
        memo::set(REGION_MEMO, &self.bucket.region, REGION_LIFETIME_MS);
    }

    /// Takes note of the region that a refusal names, and tells whether it is news.
    pub fn learn_region(&mut self, reply: &Response) -> bool {
        let has_moved = self.bucket.real_region(reply).is_some_and(|region| self.bucket.move_to(region));
        if has_moved {
            self.remember_region();
        }
        has_moved
    }

    pub fn key(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    /// Signs what `request` makes of the URL of the object at `path`.
    pub fn signed(&self, path: &str, request: impl Fn(String) -> Request) -> Request {
        self.bucket.sign(self.login.as_ref(), request(Bucket::url(&self.bucket.root, &self.key(path))))
    }

    /// Sends that request, and once more if the bucket turns out to be in another region.
    pub fn send(&mut self, path: &str, request: impl Fn(String) -> Request) -> Result<Response> {
        let reply = self.signed(path, &request).send()?;
        if self.learn_region(&reply) { self.signed(path, &request).send() } else { Ok(reply) }
    }

    pub fn head(&mut self, path: &str) -> Result<Response> {
        self.send(path, |url| Request::new("HEAD", url).header("accept-encoding", "identity"))
    }

    /// What a refusal means for an upload.
    pub fn refusal(&self, reply: &Response) -> Error {
        let error = bucket::refusal(reply);
        match top_field(&reply.body, "Code").as_deref().unwrap_or_default() {
            // The bytes were damaged or cut short on their way, or another write got in between.
            "BadDigest" | "XAmzContentSHA256Mismatch" | "IncompleteBody" | "RequestTimeout" | "OperationAborted" => {
                Error { kind: ErrorKind::Unavailable, ..error }
            }
            // These can come with the status 200, once the server has begun its reply.
            "InternalError" | "SlowDown" | "ServiceUnavailable" => Error { kind: ErrorKind::Unavailable, ..error },
            "NoSuchUpload" | "InvalidPart" => Error { kind: ErrorKind::NotFound, ..error },
            "NoSuchBucket" => error.with_help("create the bucket, or correct `url`"),
            "ExpiredToken" => Error { kind: ErrorKind::Unauthorized, ..error }.with_help("renew the session token"),
            "AccessDenied" if self.login.is_none() => error.with_help(
                "the request had no keys: give them in `IAM`, or have the operator store both AWS_ACCESS_KEY_ID and \
                 AWS_SECRET_ACCESS_KEY with `berth secret set`, and grant them to the plugin",
            ),
            "AccessDenied" => error.with_help("the keys need s3:PutObject and s3:AbortMultipartUpload on that prefix"),
            _ => error,
        }
    }
}
