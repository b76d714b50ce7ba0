//! Reads a job definition from a file, standard input or a URL.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use berth_job::document::MOST_BYTES;
use berth_net::{Client, NetError, Policy, Request};
use berth_node::{Job, Purpose, Verdict};
use berth_sandbox::Plugins;

use crate::exit::Refusal;

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

pub struct JobFile {
    /// Holds no credentials.
    pub name: String,
    /// Or else a message and its help.
    bytes: Result<Vec<u8>, (String, &'static str)>,
}

impl JobFile {
    pub fn read(path: &Path) -> Self {
        let read = |source: &mut dyn Read| {
            let mut bytes = Vec::new();
            // One byte more than the limit is enough to refuse it.
            source.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
        };
        let (name, bytes) = match path.to_str() {
            Some("-") => ("standard input".into(), read(&mut std::io::stdin())),
            Some(text) if let Ok(url) = berth_net::parse_url(text) => {
                let refusal = ("this is a URL, not a file".into(), "use `berth run --url`");
                return Self { name: berth_net::redacted(&url), bytes: Err(refusal) };
            }
            _ => (path.display().to_string(), std::fs::File::open(path).and_then(|mut file| read(&mut file))),
        };
        Self { name, bytes: bytes.map_err(|cause| (format!("cannot read it: {cause}"), "check the path")) }
    }

    pub fn of(name: &str, definition: &serde_json::Value) -> Self {
        Self { name: name.into(), bytes: Ok(definition.to_string().into()) }
    }

    async fn fetch(client: &Client, url: &str) -> Self {
        let url = berth_net::parse_url(url);
        let name = url.as_ref().map_or_else(|_| "--url".into(), berth_net::redacted);
        let fetch = async {
            let mut response = client.send(&Policy::anywhere(), Request::get(url?)).await?;
            if !response.status().is_success() {
                return Err(NetError::Invalid(format!("the server answered {}", response.status())));
            }
            response.body(MOST_BYTES).await
        };
        let too_slow = |_| Err(NetError::Invalid(format!("no whole reply came in {} s", FETCH_TIMEOUT.as_secs())));
        let bytes = tokio::time::timeout(FETCH_TIMEOUT, fetch).await.unwrap_or_else(too_slow);
        Self { name, bytes: bytes.map_err(|cause| (cause.to_string(), "the URL must give the job definition itself")) }
    }

    /// From a file, or else from a URL.
    pub async fn named(client: &Client, path: Option<&Path>, url: Option<&str>) -> Self {
        match path {
            Some(path) => Self::read(path),
            None => Self::fetch(client, url.unwrap_or_default()).await,
        }
    }

    pub fn bytes(&self) -> Result<&[u8], Verdict> {
        self.bytes
            .as_deref()
            .map_err(|(message, help)| Verdict::unreadable(&self.name, None, message.clone(), (*help).into()))
    }

    pub async fn check(&self, plugins: &Plugins, purpose: Purpose) -> (Option<Job>, Verdict) {
        match self.bytes() {
            Ok(bytes) => Verdict::on(&self.name, bytes, plugins, purpose).await,
            Err(verdict) => (None, verdict),
        }
    }
}

pub fn read_text_from_standard_input() -> Result<String, Refusal> {
    let JobFile { name, bytes } = JobFile::read(Path::new("-"));
    let bytes = bytes.map_err(|(message, help)| Refusal::new(format!("{name}: {message}"), help))?;
    berth_job::text::decode(&bytes).map_err(|cause| Refusal::new(format!("{name}: {cause}"), "give text"))
}
