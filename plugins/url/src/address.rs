//! The parts of a URL. Its query may be a credential, so nothing here that is shown has it.

use berth_sdk::http::decode;

/// The parameters with which S3, GCS, CloudFront and Azure sign a URL, beside those in `SIGNATURE_PREFIXES`.
const SIGNATURE_PARAMETERS: &str = "signature expires policy key-pair-id awsaccesskeyid googleaccessid \
    sig se st sp sv sr spr skoid sktid skt ske sks skv";
const SIGNATURE_PREFIXES: [&str; 2] = ["x-amz-", "x-goog-"];

pub struct Address {
    /// The URL up to its query.
    pub base: String,
    pub query: Option<String>,
}

impl Address {
    /// The error completes a sentence about the URL.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let url = url.trim().split('#').next().unwrap_or_default();
        let (base, query) = url.split_once('?').map_or((url, None), |(base, query)| (base, Some(query)));
        let is_web = |scheme: &str| ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
        let (_, rest) = base
            .split_once("://")
            .filter(|(scheme, _)| is_web(scheme))
            .ok_or("does not start with https:// or http://")?;
        let host = rest.split('/').next().unwrap_or_default();
        if host.contains('@') {
            return Err("holds a login, which belongs in `headers`");
        }
        if host.is_empty() || !host.chars().all(|c| c.is_alphanumeric() || "-._:[]".contains(c)) {
            return Err("has a malformed host");
        }
        if url.contains(char::is_control) {
            return Err("holds a line break or another control character");
        }
        Ok(Self { base: base.into(), query: query.filter(|query| !query.is_empty()).map(String::from) })
    }

    pub fn url(&self) -> String {
        self.query.as_ref().map_or_else(|| self.base.clone(), |query| format!("{}?{query}", self.base))
    }

    /// The last segment of the path, decoded, if a file can have it as its name.
    pub fn file_name(&self) -> Option<String> {
        let path = self.base.splitn(4, '/').nth(3)?;
        let segment = path.rsplit('/').next()?;
        let decoded = decode(segment).unwrap_or_else(|| segment.into());
        // Some APIs take a whole path as one segment, with its slashes encoded.
        let name = decoded.rsplit('/').next()?;
        (!matches!(name, "" | "." | "..")).then(|| name.into())
    }

    /// The parameters that may say which file is meant. Those of a signature differ each time that a URL is signed.
    pub fn selecting_parameters(&self) -> Vec<&str> {
        let parameters = || self.query.iter().flat_map(|query| query.split('&'));
        let is_signed = parameters().map(name_of).any(|name| name == "sig" || name.ends_with("signature"));
        parameters().filter(|parameter| !(is_signed && is_of_signature(&name_of(parameter)))).collect()
    }
}

fn name_of(parameter: &str) -> String {
    parameter.split('=').next().unwrap_or_default().to_ascii_lowercase()
}

fn is_of_signature(name: &str) -> bool {
    SIGNATURE_PARAMETERS.split_whitespace().any(|known| known == name)
        || SIGNATURE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
