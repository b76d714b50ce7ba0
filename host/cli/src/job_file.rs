//! Reads a job definition from a file, standard input or a URL.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use berth_job::document::MAX_BYTES;
use berth_job::inputs::JobInputs;
use berth_job::report::ValidationReport;
use berth_net::{Client, NetError, Policy, Request, Timeout};
use berth_runner::{Job, Purpose, check_submission};
use berth_sandbox::Plugins;

use berth_job::Diagnostic;

const FETCH_TIMEOUT: Timeout = Timeout::Total(Duration::from_secs(60));

pub struct JobFile {
    /// The name to show in messages. It holds no credentials.
    pub name: String,
    bytes: Result<Vec<u8>, Diagnostic>,
}

impl JobFile {
    pub fn read(path: &Path) -> Self {
        let read = |source: &mut dyn Read| {
            let mut bytes = Vec::new();
            // One byte more than the limit is enough to refuse it.
            source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
        };
        let (name, bytes) = match path.to_str() {
            Some("-") => ("standard input".into(), read(&mut std::io::stdin())),
            Some(text) if let Ok(url) = berth_net::parse_url(text) => {
                let error = Diagnostic::invalid("this is a URL, not a file", "use `berth run --url`");
                return Self { name: berth_net::redacted(&url), bytes: Err(error) };
            }
            _ => (path.display().to_string(), std::fs::File::open(path).and_then(|mut file| read(&mut file))),
        };
        Self {
            name,
            bytes: bytes.map_err(|cause| Diagnostic::invalid(format!("cannot read it: {cause}"), "check the path")),
        }
    }

    pub fn of(name: &str, definition: &serde_json::Value) -> Self {
        Self { name: name.into(), bytes: Ok(definition.to_string().into()) }
    }

    async fn fetch(client: &Client, url: &str) -> Self {
        let url = berth_net::parse_url(url);
        let name = url.as_ref().map_or_else(|_| "--url".into(), berth_net::redacted);
        let fetch = async {
            let mut response = client.send(&Policy::anywhere(), Request::get(url?).with_timeout(FETCH_TIMEOUT)).await?;
            if !response.status().is_success() {
                return Err(NetError::Invalid(format!("the server answered {}", response.status())));
            }
            response.body(MAX_BYTES).await
        };
        let bytes = fetch.await;
        Self {
            name,
            bytes: bytes.map_err(|cause| Diagnostic::invalid(cause, "the URL must give the job definition itself")),
        }
    }

    /// Reads the definition from `path`, or else fetches it from `url`.
    pub async fn named(client: &Client, path: Option<&Path>, url: Option<&str>) -> Self {
        match path {
            Some(path) => Self::read(path),
            None => Self::fetch(client, url.unwrap_or_default()).await,
        }
    }

    pub fn bytes(&self) -> Result<&[u8], ValidationReport> {
        self.bytes
            .as_deref()
            .map_err(|error| ValidationReport::unreadable(&self.name, None, error.message.clone(), error.help.clone()))
    }

    pub async fn check(
        &self,
        inputs: Option<&JobInputs>,
        plugins: &Plugins,
        purpose: Purpose,
    ) -> (Option<Job>, ValidationReport) {
        match self.bytes() {
            Ok(bytes) => check_submission(&self.name, bytes, inputs, plugins, purpose).await,
            Err(verdict) => (None, verdict),
        }
    }
}

pub fn read_text_from_standard_input() -> Result<String, Diagnostic> {
    let JobFile { name, bytes } = JobFile::read(Path::new("-"));
    let bytes = bytes.map_err(|error| error.context(&name))?;
    berth_job::text::decode(&bytes).map_err(|cause| Diagnostic::invalid(format!("{name}: {cause}"), "give text"))
}
