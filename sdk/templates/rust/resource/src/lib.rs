//! The resource `plugin-name`: a file with a greeting, and a download if the job names one.

use berth_sdk::http::Request;
use berth_sdk::resource::{File, Findings, Listing, Resource, Spec};
use berth_sdk::{Manifest, Result, parse};
use serde::Deserialize;

struct Plugin;

/// What a job may write. `parse` reports each problem at its place.
#[derive(Deserialize)]
struct Fields {
    greeting: String,
    url: Option<String>,
}

impl Resource for Plugin {
    fn manifest() -> Manifest {
        // For `url` to work, ask for its origin: `.wants_http("https://files.example")`.
        berth_sdk::manifest!("plugin-name").resource("plugin-name")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        spec.check_fields(findings, parse::<Fields>).map(drop)
    }

    fn resolve(spec: &Spec, _cursor: Option<String>, listing: &Listing) -> Result<Option<String>> {
        let Fields { greeting, url } = spec.read_fields(parse)?;
        listing.add(File::inline("greeting.txt", format!("{greeting}\n").as_bytes()));
        if let Some(url) = url {
            // The plugin only describes the file. The host fetches it.
            let head = Request::new("HEAD", &url).send()?;
            if !head.is_success() {
                return Err(head.error(None));
            }
            let file = File::remote("download", &Request::get(url));
            head.header("content-length").and_then(|size| size.parse().ok()).inspect(|size| file.set_size(*size));
            head.header("etag").inspect(|etag| file.set_etag(etag));
            listing.add(file);
        }
        Ok(None)
    }
}

berth_sdk::resource_plugin!(Plugin);
