//! `listed`: a third party's resource type for tests. Its spec spells out every file, and may ask it to die.

use berth_sdk::http::Request;
use berth_sdk::resource::{Archive, Digest, File, Findings, Listing, Resource, Spec};
use berth_sdk::{Manifest, Result, Value};

struct Listed;

fn fields(spec: &Spec) -> Result<Value> {
    spec.read_fields(|fields| Some(fields.value().clone()))
}

fn file(described: &Value) -> File {
    let text = |key| described.get(key).and_then(Value::as_str);
    let path = text("path").unwrap_or_default();
    let Some(url) = text("url") else { return File::inline(path, text("content").unwrap_or_default().as_bytes()) };
    let request = Request::new(text("method").unwrap_or("GET"), url).body(text("body").unwrap_or_default());
    let file =
        File::remote(path, &text("token").into_iter().fold(request, |request, token| request.header("x-token", token)));
    described.get("size").and_then(Value::as_u64).inspect(|size| file.set_size(*size));
    text("sha256").inspect(|hex| file.set_digest(&Digest::Sha256((*hex).into())));
    text("etag").inspect(|etag| file.set_etag(etag));
    text("source").inspect(|source| file.set_source(source));
    text("archive").inspect(|format| {
        file.set_archive(&match *format {
            "zip" => Archive::Zip,
            "tar" => Archive::Tar,
            "tar.gz" => Archive::TarGzip,
            "tar.zst" => Archive::TarZstd,
            "gz" => Archive::Gzip,
            "zst" => Archive::Zstd,
            other => Archive::Other(other.into()),
        });
    });
    file
}

impl Resource for Listed {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("listed").resource("listed")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        findings.set_name(fields(spec)?.get("name").and_then(Value::as_str).unwrap_or("listed"));
        Ok(())
    }

    fn resolve(spec: &Spec, _: Option<String>, listing: &Listing) -> Result<Option<String>> {
        let fields = fields(spec)?;
        match fields.get("die").and_then(Value::as_str) {
            Some("trap") => std::process::abort(),
            Some("memory") => loop {
                std::hint::black_box(vec![1_u8; 1 << 20]).leak();
            },
            Some("deadline") => loop {
                std::hint::black_box(());
            },
            Some("paging") => return Ok(Some("again".into())),
            _ => {}
        }
        if fields.get("private").is_none() {
            listing.mark_public();
        }
        fields
            .get("files")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .for_each(|described| listing.add(file(described)));
        Ok(None)
    }
}

berth_sdk::resource_plugin!(Listed);
