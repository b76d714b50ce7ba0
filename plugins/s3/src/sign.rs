//! AWS Signature Version 4, for requests whose URLs this plugin has encoded.

use std::time::{Duration, UNIX_EPOCH};

use berth_sdk::http::Request;
use berth_sdk::{json, serde_json};
use hmac_sha256::{HMAC, Hash};

/// The header with the hash of the body. A request whose body the host adds must come with it.
pub const PAYLOAD_HASH: &str = "x-amz-content-sha256";

pub struct Credentials {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

fn hex(bytes: [u8; 32]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

impl Credentials {
    pub fn context(&self, region: &str) -> String {
        json!([self.id, self.secret, self.session_token, region]).to_string()
    }

    pub fn from_context(context: &str) -> Option<(Self, String)> {
        let (id, secret, session_token, region) = serde_json::from_str(context).ok()?;
        Some((Self { id, secret, session_token }, region))
    }

    pub fn sign(&self, mut request: Request, region: &str, now_ms: u64) -> Request {
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(now_ms))
            .to_string()
            .replace(['-', ':'], "");
        let date = time.split('T').next().unwrap_or_default();
        let stated = request.headers.extract_if(.., |(name, _)| name == PAYLOAD_HASH).last();
        let payload = stated.map_or_else(|| hex(Hash::hash(&request.body)), |(_, hash)| hash);
        request = request.header(PAYLOAD_HASH, &payload).header("x-amz-date", &time);
        request.headers.extend(self.session_token.clone().map(|token| ("x-amz-security-token".into(), token)));

        let address = request.url.split_once("://").map_or("", |(_, address)| address);
        let (address, query) = address.split_once('?').unwrap_or((address, ""));
        let (host, path) = address.split_once('/').unwrap_or((address, ""));
        // A store checks the signature against its own spelling of the key, which has plain slashes.
        let path = path.replace("%2F", "/");
        let mut query: Vec<&str> = query.split('&').collect();
        query.sort_by_key(|pair| pair.split('=').next());
        let mut headers: Vec<(&str, &str)> =
            request.headers.iter().map(|(name, value)| (&**name, value.trim())).chain([("host", host)]).collect();
        headers.sort_unstable();
        let lines: String = headers.iter().flat_map(|(name, value)| [name, ":", value, "\n"]).collect();
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let canonical = format!("{}\n/{path}\n{}\n{lines}\n{names}\n{payload}", request.method, query.join("&"));

        let scope = [date, region, "s3", "aws4_request"];
        let key =
            scope.iter().fold(format!("AWS4{}", self.secret).into_bytes(), |key, part| HMAC::mac(part, key).into());
        let scope = scope.join("/");
        let signature = hex(HMAC::mac(
            format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex(Hash::hash(canonical.as_bytes()))),
            key,
        ));
        let id = &self.id;
        request.header(
            "authorization",
            format!("AWS4-HMAC-SHA256 Credential={id}/{scope},SignedHeaders={names},Signature={signature}"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_in_amazons_documentation_come_out() {
        let secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into();
        let credentials = Credentials { id: "AKIAIOSFODNN7EXAMPLE".into(), secret, session_token: None };
        let get = |path| Request::get(format!("https://examplebucket.s3.amazonaws.com/{path}"));
        for (request, signature) in [
            (
                get("test.txt").header("range", "bytes=0-9"),
                "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41",
            ),
            (get("?prefix=J&max-keys=2"), "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"),
        ] {
            let (_, header) = credentials.sign(request, "us-east-1", 1_369_353_600_000).headers.pop().unwrap();
            assert_eq!(header.rsplit_once("Signature=").unwrap().1, signature);
        }
    }
}
