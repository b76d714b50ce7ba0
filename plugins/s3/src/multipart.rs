//! The requests that begin, complete and abort a multipart upload.

use berth_sdk::http::{Request, encode};
use berth_sdk::publisher::Upload;
use berth_sdk::{Error, ErrorKind, Result};

use crate::destination::Destination;
use crate::listing::top_field;

const MIB: u64 = 1 << 20;
/// A file of up to this size goes in one request.
pub const MIN_PART_BYTES: u64 = 16 * MIB;
const MAX_PARTS: u64 = 10_000;
/// The metadata that holds the SHA-256 of the whole file.
pub const SHA256_METADATA: &str = "x-amz-meta-sha256";

pub fn part_size(file_size: u64) -> u64 {
    file_size.div_ceil(MAX_PARTS).next_multiple_of(MIB).max(MIN_PART_BYTES)
}

/// The parameter of a query that names the upload.
pub fn id_parameter(upload: &Upload) -> Result<String> {
    let id = upload.state().ok_or_else(|| Error::invalid("this is not a multipart upload"))?;
    Ok(format!("uploadId={}", encode(&id)))
}

/// Returns the id of the new upload.
pub fn create(destination: &mut Destination, upload: &Upload) -> Result<String> {
    let request = |url| Request::new("POST", format!("{url}?uploads=")).header(SHA256_METADATA, upload.sha256());
    let reply = destination.send(&upload.path(), request)?;
    if !reply.is_success() {
        return Err(destination.refusal(&reply));
    }
    let id = top_field(&reply.body, "UploadId").filter(|id| !id.is_empty());
    id.ok_or_else(|| Error::unavailable("the server's reply names no upload"))
}

pub fn complete(destination: &mut Destination, upload: &Upload, etags: &[String]) -> Result<()> {
    let mut body = String::from(r#"<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#);
    for (etag, number) in etags.iter().zip(1..) {
        let etag = etag.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        body += &format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>");
    }
    body += "</CompleteMultipartUpload>";
    let id = id_parameter(upload)?;
    let request =
        |url| Request::new("POST", format!("{url}?{id}")).header("content-type", "application/xml").body(&*body);
    let mut reply = destination.send(&upload.path(), request)?;
    // The server sends 200 and then white space while it works, so only the body tells how it ended.
    reply.body = reply.body.trim_ascii_start().into();
    if reply.is_success() && top_field(&reply.body, "Code").is_none() {
        let is_complete = ["ETag", "Key"].iter().any(|name| top_field(&reply.body, name).is_some());
        return if is_complete { Ok(()) } else { Err(Error::unavailable("the server did not confirm the upload")) };
    }
    let error = destination.refusal(&reply);
    if error.kind == ErrorKind::NotFound && is_stored(destination, upload)? { Ok(()) } else { Err(error) }
}

/// Whether the object is this very file, as it is when the reply to an earlier completion was lost.
fn is_stored(destination: &mut Destination, upload: &Upload) -> Result<bool> {
    let reply = destination.head(&upload.path())?;
    let size = berth_sdk::publisher::size_from_head(&reply)?;
    Ok(size == Some(upload.size()) && reply.header(SHA256_METADATA) == Some(&upload.sha256()))
}

pub fn abort(destination: &mut Destination, upload: &Upload) -> Result<()> {
    let id = id_parameter(upload)?;
    let reply = destination.send(&upload.path(), |url| Request::new("DELETE", format!("{url}?{id}")))?;
    if reply.is_success() || reply.status == 404 { Ok(()) } else { Err(destination.refusal(&reply)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_grow_so_that_any_object_has_at_most_ten_thousand() {
        assert_eq!(part_size(MIN_PART_BYTES * MAX_PARTS), MIN_PART_BYTES);
        assert_eq!(part_size(MIN_PART_BYTES * MAX_PARTS + 1), 17 * MIB);
        assert_eq!(part_size(5 << 40), 525 * MIB);
        assert!((5u64 << 40).div_ceil(part_size(5 << 40)) <= MAX_PARTS);
    }
}
