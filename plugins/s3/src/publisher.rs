//! `S3` as a publisher: one `PUT` for a small file, and a multipart upload for a large one.
//!
//! Every request carries `Content-MD5`, which S3 checks and a bucket with Object Lock demands. Compatible stores have
//! refused the newer checksum headers.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_sdk::http::{Request, Response};
use berth_sdk::publisher::{Algorithm, Findings, Part, Plan, Publisher, Spec, Upload, size_from_head};
use berth_sdk::{Error, Manifest, Result, Value, json};

use crate::destination::{Destination, OPERATOR_KEYS};
use crate::sign::PAYLOAD_HASH;
use crate::{S3, bucket, multipart};

const MAX_OBJECT_BYTES: u64 = 5 << 40;
const MAX_KEY_BYTES: usize = 1024;

impl Publisher for S3 {
    fn manifest() -> Manifest {
        OPERATOR_KEYS.into_iter().fold(berth_sdk::manifest!("s3").publisher("S3"), Manifest::wants_secret)
    }

    fn from_short_form(text: &str) -> Option<Value> {
        text.starts_with("s3://").then(|| json!({"type": "S3", "url": text}))
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        if let Some(destination) = spec.check_fields(findings, Destination::read)? {
            findings.set_name(destination.url.trim_end_matches('/'));
        }
        Ok(())
    }

    fn begin(spec: &Spec, upload: &Upload, plan: &Plan) -> Result<()> {
        if upload.size() > MAX_OBJECT_BYTES {
            return Err(Error::invalid("it is larger than the 5 TiB that an object may have").with_help("split it"));
        }
        let mut destination = Destination::open(spec)?;
        if destination.key(&upload.path()).len() > MAX_KEY_BYTES {
            return Err(Error::invalid("its key would pass 1,024 bytes").with_help("shorten its path, or the prefix"));
        }
        plan.set_checksum(&Algorithm::Md5);
        if upload.size() > multipart::MIN_PART_BYTES {
            plan.set_part_size(multipart::part_size(upload.size()));
            plan.set_state(&multipart::create(&mut destination, upload)?);
        }
        Ok(())
    }

    fn part_request(spec: &Spec, upload: &Upload, part: &Part) -> Result<Request> {
        let id = upload.state().map(|_| multipart::id_parameter(upload)).transpose()?;
        let request = |url| match &id {
            // The signature covers `Content-MD5`, so a second hash of the part would add nothing.
            Some(id) => Request::new("PUT", format!("{url}?partNumber={}&{id}", part.number()))
                .header(PAYLOAD_HASH, "UNSIGNED-PAYLOAD"),
            None => Request::new("PUT", url)
                .header(PAYLOAD_HASH, upload.sha256())
                .header(multipart::SHA256_METADATA, upload.sha256()),
        };
        let md5 = BASE64_STANDARD.encode(part.checksum());
        Ok(Destination::open(spec)?.signed(&upload.path(), |url| request(url).header("content-md5", &md5)))
    }

    fn accept(spec: &Spec, _: &Upload, _: &Part, response: Response) -> Result<String> {
        if response.is_success() {
            let etag = response.header("etag").map(String::from);
            let lacking =
                || Error::invalid("the server's reply has no ETag").with_help("check that `url` names a store");
            return etag.ok_or_else(lacking);
        }
        let mut destination = Destination::open(spec)?;
        let error = destination.refusal(&response);
        // Another request may have learnt the region since this one was signed.
        let was_misdirected = destination.learn_region(&response) || bucket::is_wrong_region(&response);
        Err(if was_misdirected { error.retry_after(Duration::ZERO) } else { error })
    }

    fn finish(spec: &Spec, upload: &Upload, receipts: &[String]) -> Result<()> {
        multipart::complete(&mut Destination::open(spec)?, upload, receipts)
    }

    fn abort(spec: &Spec, upload: &Upload) -> Result<()> {
        multipart::abort(&mut Destination::open(spec)?, upload)
    }

    fn stored_size(spec: &Spec, path: &str) -> Result<Option<u64>> {
        size_from_head(&Destination::open(spec)?.head(path)?)
    }
}
