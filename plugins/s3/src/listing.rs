//! Reads S3's XML.

use berth_sdk::http::{decode, encode};
use berth_sdk::{Error, ErrorKind, Result};
use roxmltree::{Document, Node};

pub struct Object {
    pub key: String,
    pub size: u64,
    pub etag: Option<String>,
}

pub struct Page {
    pub objects: Vec<Object>,
    /// The parameter of a query, with its value, that asks for the next page.
    pub token: Option<String>,
}

fn text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name(name)).map(|child| child.text().unwrap_or_default())
}

/// A field at the top of a reply, such as the `Code` of an `<Error>`.
pub fn top_field(body: &[u8], name: &str) -> Option<String> {
    text(Document::parse(str::from_utf8(body).ok()?).ok()?.root_element(), name).map(String::from)
}

pub fn page(body: &[u8], prefix: &str) -> Result<Page> {
    let no_listing = || Error::invalid("the server's reply is not a listing of that prefix");
    let broken = || Error::new(ErrorKind::Unavailable, "the server's listing is broken");
    let xml = str::from_utf8(body).ok().filter(|xml| xml.contains("<ListBucketResult")).ok_or_else(no_listing)?;
    let document = Document::parse(xml).map_err(|_| broken())?;
    let root = document.root_element();
    let is_encoded = text(root, "EncodingType") == Some("url");
    let decoded = |text: &str| if is_encoded { decode(&text.replace('+', " ")) } else { Some(text.into()) };
    // A CDN that drops the query gives the listing of the whole bucket.
    if text(root, "Prefix").is_some_and(|echoed| echoed != prefix && decoded(echoed).as_deref() != Some(prefix)) {
        return Err(no_listing());
    }
    let object = |node| {
        let etag = text(node, "ETag").filter(|etag| !etag.is_empty()).map(String::from);
        Some(Object { key: decoded(text(node, "Key")?)?, size: text(node, "Size")?.parse().ok()?, etag })
    };
    let objects: Option<Vec<_>> = root.children().filter(|node| node.has_tag_name("Contents")).map(object).collect();
    let objects = objects.ok_or_else(broken)?;
    if !text(root, "IsTruncated").is_some_and(|flag| flag.trim().eq_ignore_ascii_case("true")) {
        return Ok(Page { objects, token: None });
    }
    let token = match text(root, "NextContinuationToken").filter(|token| !token.is_empty()) {
        Some(token) => format!("continuation-token={}", encode(token)),
        // A store that knows only the first version of this call goes on from a key.
        None => format!("marker={}", encode(&objects.last().ok_or_else(broken)?.key)),
    };
    Ok(Page { objects, token: Some(token) })
}
