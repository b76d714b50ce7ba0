//! Reads a job definition from a file, standard input or a URL, and places its problems in it.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use berth_job::document::{Document, MOST_BYTES};
use berth_job::{Problem, json_path};
use berth_net::{Client, NetError, Policy, Request};
use berth_node::{Job, Purpose};
use berth_sandbox::Plugins;
use serde::Serialize;

use crate::display::{Level, notice, print_error_stream};
use crate::exit::Refusal;

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_SHOWN: usize = 100;

pub struct JobFile {
    /// Holds no credentials.
    pub name: String,
    /// Or else a message and its help.
    bytes: Result<Vec<u8>, (String, &'static str)>,
}

#[derive(Serialize)]
pub struct Verdict {
    file: String,
    pub valid: bool,
    problems: Vec<Placed>,
    /// How many more there are.
    omitted: usize,
}

#[derive(Serialize)]
struct Placed {
    severity: Level,
    line: Option<usize>,
    column: Option<usize>,
    path: Option<String>,
    message: String,
    help: Option<String>,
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

    pub async fn fetch(client: &Client, url: &str) -> Self {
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

    pub async fn check(&self, plugins: &Plugins, purpose: Purpose) -> (Option<Job>, Verdict) {
        let of_file = |position: Option<(usize, usize)>, message, help| {
            let (line, column) = position.unzip();
            let problems = vec![Placed { severity: Level::Error, line, column, path: None, message, help: Some(help) }];
            (None, Verdict { file: self.name.clone(), valid: false, problems, omitted: 0 })
        };
        let document = match self.bytes.as_ref().map(|bytes| Document::parse(&self.name, bytes)) {
            Ok(Ok(document)) => document,
            Ok(Err(error)) => return of_file(error.position, error.message, error.help),
            Err((message, help)) => return of_file(None, message.clone(), (*help).into()),
        };
        let (job, mut problems) = berth_node::validate(plugins, &document, purpose).await;
        problems.sort_by_key(|problem| problem.severity);
        let omitted = problems.len().saturating_sub(MOST_SHOWN);
        let mut problems: Vec<Placed> = problems.into_iter().take(MOST_SHOWN).map(|it| place(&document, it)).collect();
        problems.sort_by_key(|placed| (placed.line, placed.column));
        let verdict = Verdict { file: self.name.clone(), valid: job.is_some(), problems, omitted };
        (job, verdict)
    }
}

pub fn read_text_from_standard_input() -> Result<String, Refusal> {
    let JobFile { name, bytes } = JobFile::read(Path::new("-"));
    let bytes = bytes.map_err(|(message, help)| Refusal::new(format!("{name}: {message}"), help))?;
    berth_job::text::decode(&bytes).map_err(|cause| Refusal::new(format!("{name}: {cause}"), "give text"))
}

fn place(document: &Document, problem: Problem) -> Placed {
    let severity = if problem.is_error() { Level::Error } else { Level::Warning };
    let ((line, column), path) = (document.locate(&problem.at), json_path(&document.value, &problem.at));
    Placed {
        severity,
        line: Some(line),
        column: Some(column),
        path: Some(path),
        message: problem.message,
        help: problem.help,
    }
}

impl Verdict {
    pub fn print_problems(&self) {
        for Placed { severity, line, column, path, message, help } in &self.problems {
            let position = line.zip(*column).map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default();
            let path = path.as_ref().map(|path| format!(", {path}")).unwrap_or_default();
            let help = help.as_ref().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
            print_error_stream(&notice(*severity, &format!("{message}\nat: {}{position}{path}{help}", self.file)));
        }
        if self.omitted > 0 {
            print_error_stream(&format!("and {} more problems", self.omitted));
        }
    }

    pub fn summary(&self) -> String {
        let count = |level, noun| match self.problems.iter().filter(|problem| problem.severity == level).count() {
            0 => String::new(),
            count => format!(", {}", crate::display::counted(count, noun)),
        };
        let verdict = if self.valid { "valid" } else { "not valid" };
        format!("{}: {verdict}{}{}", self.file, count(Level::Error, "error"), count(Level::Warning, "warning"))
    }
}
