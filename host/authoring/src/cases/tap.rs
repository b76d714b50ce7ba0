//! Passes a plugin's calls on to the real thing, and notes the answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_job::container::ContainerSpec;
use berth_job::state::Stream;
use berth_net::{BodyStream, NetError, Policy, Request, Response};
use berth_sandbox::{Container, Failure, HostServices, JobHost, Port, PortRequest, PortResponse, Started};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Map, Value};

use super::case::{Case, Message};
use super::shapes;

/// The headers that are not recorded, since they say nothing of the reply and differ each time.
const NOISE: [&str; 5] = ["connection", "date", "keep-alive", "server", "transfer-encoding"];
/// How the names begin of those that are only for browsers, or that trace a request.
const NOISY_STARTS: [&str; 13] = [
    "access-control-",
    "alt-svc",
    "cf-",
    "content-security-policy",
    "cross-origin-",
    "referrer-policy",
    "report-to",
    "strict-transport-security",
    "x-amz-cf-",
    "x-content-type-options",
    "x-frame-options",
    "x-powered-by",
    "x-xss-protection",
];

#[derive(Default)]
pub(super) struct Notes {
    /// The name of each call, and its answer.
    pub answers: Vec<(&'static str, Message)>,
    /// The headers that the plugin sent, which a server may echo.
    pub sent_headers: Vec<(String, String)>,
    /// The real values of the secrets, by name.
    pub secrets: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(super) struct Tap {
    real: Arc<dyn HostServices>,
    case: Arc<Case>,
    pub time: Duration,
    notes: Arc<Mutex<Notes>>,
}

fn message(status: u16, headers: &[(String, String)], body: &[u8]) -> Message {
    let is_noise = |name: &str| NOISE.contains(&name) || NOISY_STARTS.iter().any(|start| name.starts_with(start));
    let headers = shapes::headers(headers.iter().filter(|(name, _)| !is_noise(name)));
    let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value.as_str()?.into()))).collect();
    Message { status: Some(status), headers, ..Message::of_bytes(body) }
}

impl Tap {
    pub fn new(real: Arc<dyn HostServices>, case: &Case) -> Self {
        Self {
            time: Duration::from_secs(real.now().as_secs()),
            real,
            case: Arc::new(case.clone()),
            notes: Arc::default(),
        }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    fn note<T>(
        &self,
        call: &'static str,
        outcome: Result<T, Failure>,
        shape: impl Fn(&T) -> Message,
    ) -> Result<T, Failure> {
        self.notes().answers.push((call, outcome.as_ref().map_or_else(|it| Message::failure(&it.message), shape)));
        outcome
    }

    pub fn port(&self, real: Box<dyn Port>) -> Box<dyn Port> {
        Box::new(Tapped(self.clone(), real))
    }

    /// Sends a request for real, with `stream` as its body if there is one, and notes the reply.
    async fn exchange(
        &self,
        policy: &Policy,
        request: Request,
        stream: Option<BodyStream>,
    ) -> Result<Response, NetError> {
        let call = if stream.is_some() { "http.upload" } else { "http.send" };
        policy.admit_offline(&request.url)?;
        // Requests that overlap are noted in the order in which they began.
        let place = {
            let mut notes = self.notes();
            notes.sent_headers.extend(shapes::header_list(&request.headers));
            notes.answers.push((call, Message::failure("no whole reply came")));
            notes.answers.len() - 1
        };
        let exchange = async {
            let mut response = match stream {
                Some(stream) => self.real.upload(policy, request, stream).await?,
                None => self.real.send_once(policy, request).await?,
            };
            response.body(self.case.limits.reply.as_usize()).await.map(|body| (response, body))
        };
        let outcome = exchange.await;
        let answer = match &outcome {
            Ok((response, body)) => message(response.status().as_u16(), &shapes::header_list(response.headers()), body),
            Err(NetError::Unreachable { cause, .. }) => Message::failure(cause),
            Err(other) => Message::failure(other),
        };
        if let Some((_, history_entry)) = self.notes().answers.get_mut(place) {
            *history_entry = answer;
        }
        outcome.map(|(it, body)| Response::new(it.url().clone(), it.status(), it.headers().clone(), body))
    }
}

#[async_trait]
impl HostServices for Tap {
    async fn send_once(&self, policy: &Policy, request: Request) -> Result<Response, NetError> {
        self.exchange(policy, request, None).await
    }

    async fn upload(&self, policy: &Policy, request: Request, body: BodyStream) -> Result<Response, NetError> {
        self.exchange(policy, request, Some(body)).await
    }

    /// Reads a secret only if the case names it, so that recording a stranger's plugin hands it nothing by surprise.
    fn secret(&self, name: &str) -> Result<Option<String>, String> {
        if !self.case.secrets.contains_key(name) {
            return Ok(None);
        }
        let value = self.real.secret(name)?;
        self.notes().secrets.extend(value.clone().map(|value| (name.into(), value)));
        Ok(value)
    }

    fn now(&self) -> Duration {
        self.time
    }

    fn seed(&self) -> Option<u64> {
        Some(self.case.seed)
    }

    fn job(&self, job: Arc<dyn JobHost>) -> Arc<dyn JobHost> {
        // A case is about one call, and a node repeats `run` if that is asked for.
        self.notes().answers.clear();
        Arc::new(Tapped(self.clone(), (job, Mutex::default())))
    }
}

struct Tapped<T>(Tap, T);

fn plain<T>(_: &T) -> Message {
    Message::default()
}

#[async_trait]
impl Port for Tapped<Box<dyn Port>> {
    fn authority(&self) -> String {
        self.1.authority()
    }

    async fn connect(&mut self) -> Result<usize, Failure> {
        self.0.note("port.connect", self.1.connect().await, plain)
    }

    async fn write(&mut self, connection: usize, bytes: &[u8]) -> Result<(), Failure> {
        self.0.note("connection.write", self.1.write(connection, bytes).await, plain)
    }

    async fn read(&mut self, connection: usize, wait: Duration) -> Result<Option<Vec<u8>>, Failure> {
        let silent = || Message { silent: Some(true), ..Message::default() };
        let shape = |bytes: &Option<Vec<u8>>| bytes.as_deref().map_or_else(silent, Message::of_bytes);
        self.0.note("connection.read", self.1.read(connection, wait).await, shape)
    }

    async fn send(&mut self, request: PortRequest) -> Result<PortResponse, Failure> {
        self.0.notes().sent_headers.extend(request.headers.clone());
        self.0.note("port.send", self.1.send(request).await, |it| message(it.status, &it.headers, &it.body))
    }
}

/// The real job, and its real containers by name.
type RealJob = (Arc<dyn JobHost>, Mutex<BTreeMap<String, Arc<dyn Container>>>);

#[async_trait]
impl JobHost for Tapped<RealJob> {
    async fn create_volume(&self, name: &str) -> Result<(), Failure> {
        self.0.note("job.create-volume", self.1.0.create_volume(name).await, plain)
    }

    async fn start(&self, name: &str, spec: ContainerSpec) -> Result<Arc<dyn Container>, Failure> {
        let real = self.0.note("job.start", self.1.0.start(name, spec).await, plain)?;
        self.1.1.lock().insert(name.into(), real.clone());
        Ok(Arc::new(Tapped(self.0.clone(), real)))
    }

    fn print(&self, stream: Stream, line: &str) {
        self.1.0.print(stream, line);
    }

    async fn wait_any(&self, containers: &[Started], timeout: Option<Duration>) -> Result<Option<usize>, Failure> {
        let known = self.1.1.lock().clone();
        let real = |it: &Started| Some(Started { name: it.name.clone(), container: known.get(&it.name)?.clone() });
        let real: Vec<Started> = containers.iter().filter_map(real).collect();
        let name_at = |at: usize| real.get(at).map(|it| it.name.clone());
        let shape = |at: &Option<usize>| Message { name: at.and_then(name_at), ..Message::default() };
        let call = if timeout.is_some() { "job.wait-any-for" } else { "job.wait-any" };
        self.0.note(call, self.1.0.wait_any(&real, timeout).await, shape)
    }

    async fn read_file(&self, volume: &str, path: &str) -> Result<Option<Vec<u8>>, Failure> {
        let missing = || Message { missing: Some(true), ..Message::default() };
        let shape = |content: &Option<Vec<u8>>| content.as_deref().map_or_else(missing, Message::of_bytes);
        self.0.note("job.read-file", self.1.0.read_file(volume, path).await, shape)
    }

    async fn write_file(&self, volume: &str, path: &str, content: Vec<u8>) -> Result<(), Failure> {
        self.0.note("job.write-file", self.1.0.write_file(volume, path, content).await, plain)
    }

    fn set_result(&self, name: &str, value: Map<String, Value>) {
        self.1.0.set_result(name, value);
    }
}

#[async_trait]
impl Container for Tapped<Arc<dyn Container>> {
    async fn wait(&self) -> Result<i32, Failure> {
        self.0.note("container.wait", self.1.wait().await, |code| Message {
            exit_code: Some(*code),
            ..Message::default()
        })
    }

    fn stop(&self) {
        self.0.notes().answers.push(("container.stop", Message::default()));
        self.1.stop();
    }

    async fn read_lines(&self, stream: Stream) -> Result<Vec<String>, Failure> {
        let shape = |lines: &Vec<String>| Message { lines: lines.clone(), ..Message::default() };
        self.0.note("container.read-lines", self.1.read_lines(stream).await, shape)
    }
}
