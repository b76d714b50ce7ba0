//! The fields of a `url` resource.

use berth_sdk::http::{Request, read_headers};
use berth_sdk::resource::Archive;
use berth_sdk::{Field, quote};

use crate::address::Address;
use crate::format::{self, FORMATS};

/// No path in a resource is deeper.
const MAX_STRIP: u32 = 64;
/// The headers with which the host steers a download.
const RESERVED_HEADERS: [&str; 7] =
    ["accept-encoding", "host", "if-match", "if-modified-since", "if-none-match", "if-range", "range"];

pub struct UrlSpec {
    pub address: Address,
    pub headers: Vec<(String, String)>,
    pub sha256: Option<String>,
    pub archive: Option<Archive>,
    pub strip: u32,
    /// Where the file goes. It is empty for an archive of many files, which go at the top.
    pub path: String,
}

impl UrlSpec {
    pub fn read(field: Field<'_>) -> Option<Self> {
        let spec = field.object(&["url", "sha256", "archive", "strip", "headers"])?;
        let headers = spec.get("headers").map(|field| headers(&field)).unwrap_or_default();
        let sha256 = spec.get("sha256").and_then(|field| sha256(&field));
        let strip = spec.get("strip").and_then(|field| field.whole(0..=MAX_STRIP)).unwrap_or(0);
        let url_field = spec.require("url");
        let address = url_field.as_ref().and_then(address);
        let file_name = address.as_ref().map(Address::file_name);
        let archive = match spec.get("archive") {
            Some(field) if *field.value() == false => None,
            Some(field) if *field.value() == true => Some(guessed_format(&field, file_name.as_ref()?.as_deref())?),
            Some(field) if field.value().is_string() => Some(format::named(field.one_of(&FORMATS)?)?),
            Some(field) => return field.mismatch("true, false or a format such as \"tar.gz\""),
            // Its value is not known yet, and the checks below depend on it.
            None if spec.may_have("archive") => return None,
            None => None,
        };
        let holds_many = archive.as_ref().is_some_and(|format| !format::holds_one_file(format));
        if strip > 0 && !holds_many {
            spec.get("strip")?.error("`strip` needs a zip or tar archive", "set `archive`, or leave `strip` out");
        }
        let path = match file_name? {
            _ if holds_many => String::new(),
            Some(name) if archive.is_some() => format::unpacked_name(&name).into(),
            Some(name) => name,
            None => return url_field?.fail("the URL's path does not end in a file's name", "give the URL of one file"),
        };
        Some(Self { address: address?, headers, sha256, archive, strip, path })
    }

    /// Whether the request holds nothing that could be a credential.
    pub fn is_public(&self) -> bool {
        self.headers.is_empty() && self.address.query.is_none()
    }

    pub fn request(&self, method: &str) -> Request {
        Request { headers: self.headers.clone(), ..Request::new(method, self.address.url()) }
    }
}

fn address(field: &Field<'_>) -> Option<Address> {
    match Address::parse(field.text()?) {
        Ok(address) => Some(address),
        Err(cause) => field.fail(format!("the URL {cause}"), "write one such as https://example.org/model.bin"),
    }
}

fn headers(field: &Field<'_>) -> Vec<(String, String)> {
    let headers = read_headers(field);
    for (name, _) in headers.iter().filter(|(name, _)| RESERVED_HEADERS.contains(&&*name.to_ascii_lowercase())) {
        field.error(format!("Berth sets the header {} itself", quote(name)), "leave it out");
    }
    headers
}

fn sha256(field: &Field<'_>) -> Option<String> {
    let text = field.text()?.trim();
    let hex = text.strip_prefix("sha256:").unwrap_or(text);
    if hex.len() != 64 || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return field.fail("that is not a SHA-256 digest", "write the 64 hex digits that `sha256sum` prints");
    }
    Some(hex.to_ascii_lowercase())
}

fn guessed_format(field: &Field<'_>, file_name: Option<&str>) -> Option<Archive> {
    file_name.and_then(format::of_file).or_else(|| {
        let help = "name it: `zip`, `tar`, `tar.gz`, `tar.zst`, `tar.xz`, `tar.bz2`, `gz` or `zst`";
        field.fail("the URL's ending does not tell the archive's format", help)
    })
}
