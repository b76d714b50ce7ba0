//! The host, as a case scripts it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_job::container::ContainerSpec;
use berth_job::state::Stream;
use berth_net::{BodyStream, NetError, Policy, Request, Response, Url};
use berth_sandbox::{Container, Failure, FailureKind, HostServices, JobHost, Port, PortRequest, PortResponse, Started};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Map, Value, json};

use super::case::{Case, Message, Step};
use super::compare;
use super::shapes::{self, joined};

/// The time for a case that sets no clock: 2026-01-01.
const USUAL_TIME: Duration = Duration::from_secs(1_767_225_600);
/// The most calls that a lenient script answers. It fails the rest, which stops a plugin that retries for ever.
const MAX_CALLS: usize = 1000;

#[derive(Clone)]
pub struct Script(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    steps: Vec<Step>,
    /// The answer once the steps are used up. With one, calls are not judged.
    fallback: Option<Message>,
    secrets: BTreeMap<String, String>,
    clock: Vec<Duration>,
    clock_readings: usize,
    seed: u64,
    calls: Vec<Value>,
    wrong_call: Option<String>,
    printed: BTreeMap<&'static str, Vec<String>>,
    results: Map<String, Value>,
    log: Vec<String>,
}

impl Script {
    /// A script that answers no call, for loading a plugin.
    pub fn empty() -> Self {
        Self::strict(&Case::default())
    }

    pub(super) fn strict(case: &Case) -> Self {
        let steps = case.host.clone();
        let secrets = case.secrets.clone();
        let clock = case.clock.clone();
        Self(Arc::new(Mutex::new(State { steps, secrets, clock, seed: case.seed, ..State::default() })))
    }

    /// A script that gives the case's replies in their order, whatever is asked, and then `fallback`.
    pub(super) fn lenient(case: &Case, fallback: Message) -> Self {
        let script = Self::strict(case);
        script.state().fallback = Some(fallback);
        script
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    fn answer(&self, name: &str, details: Value) -> Result<Message, Failure> {
        let call = joined(json!({"call": name}), details);
        let mut state = self.state();
        let number = state.calls.len() + 1;
        let step = state.steps.get(state.calls.len()).cloned();
        let wrong = match &step {
            _ if state.fallback.is_some() => None,
            Some(step) => compare::call(&step.expect, &call).map(|diff| format!("host call {number} differs:\n{diff}")),
            None => {
                let lines = compare::lines(&shapes::tidy(&call));
                let added: Vec<String> = lines.lines().map(|line| format!("+ {line}")).collect();
                Some(format!("host call {number} is not in the case:\n{}", added.join("\n")))
            }
        };
        state.wrong_call = state.wrong_call.take().or(wrong);
        let is_answered = state.wrong_call.is_none() && (step.is_some() || number <= MAX_CALLS);
        let reply = step.map(|step| step.reply).or(state.fallback.clone()).filter(|_| is_answered);
        if is_answered {
            state.calls.push(call);
        }
        let reply = reply.unwrap_or_else(|| Message::failure("the case has no answer to this call"));
        reply.error.clone().map_or(Ok(reply), |message| Err(Failure::new(FailureKind::Unavailable, message)))
    }

    /// Answers an HTTP request to `url`.
    fn respond(&self, name: &str, details: Value, url: Url) -> Result<Response, NetError> {
        match self.answer(name, details) {
            Ok(reply) => reply.response(url),
            Err(failure) => Err(NetError::Unreachable { origin: berth_net::origin(&url), cause: failure.message }),
        }
    }

    /// Whether it plays a case as it was written, and not a trial.
    pub(super) fn is_strict(&self) -> bool {
        self.state().fallback.is_none()
    }

    pub(super) fn wrong_call(&self) -> Option<String> {
        self.state().wrong_call.clone()
    }

    pub(super) fn unused_step(&self) -> Option<String> {
        let state = self.state();
        let lines = compare::lines(&state.steps.get(state.calls.len())?.expect.clone().into());
        let missing: Vec<String> = lines.lines().map(|line| format!("- {line}")).collect();
        Some(format!("host call {} was never made:\n{}", state.calls.len() + 1, missing.join("\n")))
    }

    pub(super) fn calls(&self) -> Vec<Value> {
        self.state().calls.clone()
    }

    pub(super) fn has_told_time(&self) -> bool {
        self.state().clock_readings > 0
    }

    pub(super) fn printed(&self) -> Value {
        let lines = |stream| self.state().printed.get(stream).cloned().unwrap_or_default();
        let results = self.state().results.clone();
        json!({"stdout": lines("stdout"), "stderr": lines("stderr"), "results": results})
    }

    pub(super) fn logged(&self) -> Vec<String> {
        self.state().log.clone()
    }
}

impl Message {
    pub(super) fn response(&self, url: Url) -> Result<Response, NetError> {
        let headers = Request::parse("GET", url.as_str(), &self.header_list(), Vec::new())?.headers;
        let status = http::StatusCode::from_u16(self.status.unwrap_or(200));
        let status = status.map_err(|_| NetError::Invalid("the case's `status` is not one of HTTP's".into()))?;
        Ok(Response::new(url, status, headers, self.bytes()))
    }
}

#[async_trait]
impl HostServices for Script {
    async fn send_once(&self, policy: &Policy, request: Request) -> Result<Response, NetError> {
        policy.admit_offline(&request.url)?;
        self.respond("http.send", shapes::request(&request), request.url)
    }

    async fn upload(&self, policy: &Policy, request: Request, body: BodyStream) -> Result<Response, NetError> {
        policy.admit_offline(&request.url)?;
        self.respond("http.upload", joined(shapes::request(&request), json!({"length": body.length})), request.url)
    }

    fn secret(&self, name: &str) -> Result<Option<String>, String> {
        Ok(self.state().secrets.get(name).cloned())
    }

    fn now(&self) -> Duration {
        let mut state = self.state();
        state.clock_readings += 1;
        state.clock.get(state.clock_readings - 1).or(state.clock.last()).copied().unwrap_or(USUAL_TIME)
    }

    fn seed(&self) -> Option<u64> {
        Some(self.state().seed)
    }

    fn log(&self, line: &str) {
        self.state().log.push(line.into());
    }
}

#[async_trait]
impl Port for Script {
    fn authority(&self) -> String {
        "service:80".into()
    }

    async fn connect(&mut self) -> Result<usize, Failure> {
        self.answer("port.connect", json!({})).map(|_| 0)
    }

    async fn write(&mut self, _: usize, bytes: &[u8]) -> Result<(), Failure> {
        self.answer("connection.write", shapes::body(bytes)).map(drop)
    }

    async fn read(&mut self, _: usize, _: Duration) -> Result<Option<Vec<u8>>, Failure> {
        self.answer("connection.read", json!({})).map(|reply| (reply.silent != Some(true)).then(|| reply.bytes()))
    }

    async fn send(&mut self, PortRequest { method, url, headers, body }: PortRequest) -> Result<PortResponse, Failure> {
        let call = json!({"method": method, "url": url, "headers": shapes::headers(&headers)});
        let reply = self.answer("port.send", joined(call, shapes::body(&body)))?;
        Ok(PortResponse { status: reply.status.unwrap_or(200), headers: reply.header_list(), body: reply.bytes(), url })
    }
}

#[async_trait]
impl JobHost for Script {
    async fn create_volume(&self, name: &str) -> Result<(), Failure> {
        self.answer("job.create-volume", json!({"name": name})).map(drop)
    }

    async fn start(&self, name: &str, spec: ContainerSpec) -> Result<Arc<dyn Container>, Failure> {
        self.answer("job.start", joined(json!({"name": name}), shapes::container(&spec)))?;
        Ok(Arc::new(ScriptedContainer { script: self.clone(), name: name.into() }))
    }

    fn print(&self, stream: Stream, line: &str) {
        let stream = if stream == Stream::Stdout { "stdout" } else { "stderr" };
        self.state().printed.entry(stream).or_default().push(line.into());
    }

    async fn wait_any(&self, containers: &[Started], timeout: Option<Duration>) -> Result<Option<usize>, Failure> {
        let names: Vec<&String> = containers.iter().map(|started| &started.name).collect();
        let reply = match timeout {
            Some(time) => self.answer("job.wait-any-for", json!({"names": names, "timeout-ms": time.as_millis()}))?,
            None => self.answer("job.wait-any", json!({"names": names}))?,
        };
        let Some(ended) = reply.name else { return Ok(timeout.is_none().then_some(0)) };
        let position = names.iter().position(|name| **name == ended);
        position
            .map(Some)
            .ok_or_else(|| Failure::new(FailureKind::Unavailable, "the case's reply names another container"))
    }

    async fn read_file(&self, volume: &str, path: &str) -> Result<Option<Vec<u8>>, Failure> {
        let reply = self.answer("job.read-file", json!({"volume": volume, "path": path}))?;
        Ok((reply.missing != Some(true)).then(|| reply.bytes()))
    }

    async fn write_file(&self, volume: &str, path: &str, content: Vec<u8>) -> Result<(), Failure> {
        self.answer("job.write-file", joined(json!({"volume": volume, "path": path}), shapes::body(&content))).map(drop)
    }

    fn set_result(&self, name: &str, value: Map<String, Value>) {
        self.state().results.insert(name.into(), value.into());
    }
}

struct ScriptedContainer {
    script: Script,
    name: String,
}

#[async_trait]
impl Container for ScriptedContainer {
    async fn wait(&self) -> Result<i32, Failure> {
        self.script.answer("container.wait", json!({"name": self.name})).map(|reply| reply.exit_code.unwrap_or(0))
    }

    fn stop(&self) {
        self.script.answer("container.stop", json!({"name": self.name})).ok();
    }

    async fn read_lines(&self, stream: Stream) -> Result<Vec<String>, Failure> {
        let call = json!({"name": self.name, "output": stream});
        self.script.answer("container.read-lines", call).map(|reply| reply.lines)
    }
}
