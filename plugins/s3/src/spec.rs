//! The fields of an `S3` resource.

use berth_sdk::{Field, Object, quote};

use crate::address::{Address, Hints};
use crate::sign::Credentials;

pub struct S3Spec {
    pub parts: Vec<Part>,
    pub credentials: Option<Credentials>,
}

/// One URL, with the files that are wanted below it.
pub struct Part {
    /// The URL without its query.
    pub name: String,
    pub address: Address,
    pub files: Vec<String>,
}

/// Reads `IAM` and `bucket`, which a resource and a destination both have.
pub fn read_access<'a>(spec: &Object<'a>) -> Option<(Hints<'a>, Option<Credentials>)> {
    let iam =
        spec.get("IAM").and_then(|iam| iam.object(&["REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"]));
    let of_iam = |key| iam.as_ref()?.text(key).filter(|text| !text.is_empty()).map(String::from);
    let region = of_iam("REGION");
    if region.as_deref().is_some_and(|region| !crate::address::is_region(region)) {
        iam.as_ref()?
            .get("REGION")?
            .error("that is not a region's name", "write one such as `us-east-1`, or leave it empty");
    }
    let credentials = match (of_iam("ACCESS_KEY_ID"), of_iam("SECRET_ACCESS_KEY")) {
        (Some(id), Some(secret)) => Some(Credentials { id, secret, session_token: of_iam("SESSION_TOKEN") }),
        _ => None,
    };
    let endpoint = berth_sdk::setting("endpoint").and_then(|endpoint| endpoint.as_str().map(String::from));
    let hints = Hints {
        bucket: spec.text("bucket").filter(|name| !name.is_empty()),
        region,
        endpoint,
        is_signed: credentials.is_some(),
    };
    Some((hints, credentials))
}

impl S3Spec {
    pub fn read(field: Field<'_>) -> Option<Self> {
        let spec = field.object(&["url", "files", "bucket", "buckets", "IAM"])?;
        let (hints, credentials) = read_access(&spec)?;
        let parts: Vec<Option<Part>> = if spec.may_have("url") || !spec.may_have("buckets") {
            vec![Part::read(&spec, &hints)]
        } else {
            spec.items("buckets").iter().map(|item| Part::read(&item.object(&["url", "files"])?, &hints)).collect()
        };
        if let Some(buckets) =
            spec.get("buckets").filter(|it| parts.is_empty() && it.value().as_array().is_some_and(Vec::is_empty))
        {
            buckets.error("`buckets` is empty", "list at least one `url`");
        }
        Some(Self { parts: parts.into_iter().collect::<Option<_>>()?, credentials })
    }
}

impl Part {
    fn read(object: &Object<'_>, hints: &Hints<'_>) -> Option<Self> {
        let file = |field: &Field<'_>| match field.text()?.trim_start_matches('/') {
            name if name.split('/').any(|part| matches!(part, "" | "." | "..")) => {
                field.fail(format!("{} is not the name of a file", quote(name)), "give its path below `url`")
            }
            name => Some(name.to_owned()),
        };
        let mut files: Vec<String> = object.items("files").iter().filter_map(file).collect();
        files.sort();
        files.dedup();
        let field = object.require("url")?;
        let url = field.text()?;
        let help = "write s3://BUCKET/KEY, or the https:// address of an object or a prefix";
        let address =
            Address::parse(url, hints).map_or_else(|cause| field.fail(format!("the URL {cause}"), help), Some)?;
        if matches!(address, Address::Presigned { .. }) && !files.is_empty() {
            return field.fail(
                "a presigned URL names one object, so it cannot have `files`",
                "give each object its own URL, in `buckets`",
            );
        }
        let name = if url.starts_with("s3://") { url } else { url.split(['?', '#']).next()? };
        Some(Self { name: name.into(), address, files })
    }
}
