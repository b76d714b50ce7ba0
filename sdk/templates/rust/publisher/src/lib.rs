//! The publisher `plugin-name`: stores each file with one `PUT` below a URL.

use berth_sdk::http::{Request, encode_path};
use berth_sdk::publisher::{Findings, Part, Publisher, Spec, Upload, size_from_head};
use berth_sdk::{Field, Manifest, Result};

struct Plugin;

/// Each reader reports what is wrong with its value, and gives `None`.
fn read(fields: Field<'_>) -> Option<String> {
    let field = fields.object(&["url"])?.require("url")?;
    let url = field.text()?;
    // The URL is shown as the destination's name, so it must hold no credential.
    if !url.starts_with("https://") || url.contains(['@', '?', '#']) {
        return field.fail("this is not the plain URL of a folder", "write https://HOST/FOLDER");
    }
    Some(url.trim_end_matches('/').into())
}

fn file_url(spec: &Spec, path: &str) -> Result<String> {
    Ok(format!("{}/{}", spec.read_fields(read)?, encode_path(path)))
}

impl Publisher for Plugin {
    fn manifest() -> Manifest {
        // For `url` to work, ask for its origin: `.wants_http("https://files.example")`.
        berth_sdk::manifest!("plugin-name").publisher("plugin-name")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        if let Some(url) = spec.check_fields(findings, read)? {
            findings.set_name(&url);
        }
        Ok(())
    }

    fn part_request(spec: &Spec, upload: &Upload, _part: &Part) -> Result<Request> {
        // The plugin only describes the request. The host adds the file, and sends it.
        Ok(Request::new("PUT", file_url(spec, &upload.path())?))
    }

    fn stored_size(spec: &Spec, path: &str) -> Result<Option<u64>> {
        size_from_head(&Request::new("HEAD", file_url(spec, path)?).send()?)
    }
}

berth_sdk::publisher_plugin!(Plugin);
