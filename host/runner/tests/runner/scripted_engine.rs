//! A stand-in for Docker on a Unix socket. It runs nothing: a test says how each container behaves.
//!
//! It refuses what Docker would, and any call that it does not know.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::{Value, json};

pub const IMAGE: &str = "local/app:1";
const NEVER: &str = "0001-01-01T00:00:00Z";
const KILLED: i32 = 137;
const SLOW_REMOVAL: Duration = Duration::from_millis(500);

/// What an op's container does when it is started.
#[derive(Debug, Clone, Copy)]
pub enum Script {
    /// It prints the text, and exits with the code.
    Exit(&'static str, i32),
    /// It runs out of memory, and the engine hears of that only after the exit. So an event tells it, and the record does not.
    LateOomKill,
    /// It runs until it is stopped.
    Hang,
    /// The engine refuses to start it, with this message.
    Refuse(&'static str),
    /// The engine fails to create it, but leaves it there, and is slow to remove it.
    HalfMade,
}

struct Container {
    script: Script,
    request: Value,
    is_started: bool,
    exit_code: Option<i32>,
    attached: Option<UnixStream>,
}

#[derive(Default)]
struct State {
    /// By name, which is also the id.
    containers: BTreeMap<String, Container>,
    /// The position and the command of each op whose container was started.
    started: Vec<(usize, Value)>,
    unknown_calls: Vec<String>,
}

pub struct ScriptedEngine {
    /// One for each op.
    scripts: Vec<Script>,
    state: Mutex<State>,
    exited: Condvar,
}

fn refusal(status: u16, message: &str) -> (u16, Value) {
    (status, json!({"message": message}))
}

/// A container's name ends with its op's position.
fn op_of(name: &str) -> usize {
    name.rsplit('-').next().unwrap().parse().unwrap()
}

impl Container {
    fn is_half_made(&self) -> bool {
        matches!(self.script, Script::HalfMade)
    }

    fn record(&self, name: &str) -> Value {
        let status = match self.exit_code {
            Some(_) => "exited",
            None if self.is_started => "running",
            None => "created",
        };
        let time = |has_come: bool| if has_come { "2030-01-01T00:00:00Z" } else { NEVER };
        let state = json!({"Status": status, "ExitCode": self.exit_code.unwrap_or(0), "StartedAt": time(self.is_started), "FinishedAt": time(self.exit_code.is_some())});
        json!({"Id": name, "State": state, "Config": self.request})
    }

    fn exit(&mut self, output: &str, code: i32) {
        if let Some(mut stream) = self.attached.take().filter(|_| !output.is_empty()) {
            let length = u32::try_from(output.len()).unwrap().to_be_bytes();
            stream.write_all(&[&[1, 0, 0, 0], &length[..], output.as_bytes()].concat()).unwrap();
        }
        self.exit_code.get_or_insert(code);
    }
}

impl State {
    /// Answers a request for one container's `oom` events, and refuses any other.
    fn oom_event(&self, query: &str) -> (u16, Value) {
        let url = berth_net::parse_url(&format!("http://engine/?{query}")).unwrap();
        let parameters = BTreeMap::from_iter(url.query_pairs());
        let filters: Value = serde_json::from_str(&parameters["filters"]).unwrap();
        let has_range = parameters.contains_key("since") && parameters.contains_key("until");
        if filters["event"] != json!(["oom"]) || !has_range {
            return refusal(501, "the scripted engine has only past `oom` events");
        }
        let id = filters["container"][0].as_str().unwrap();
        match self.containers[id].script {
            Script::LateOomKill => (200, json!({"Type": "container", "Action": "oom", "Actor": {"ID": id}})),
            _ => (200, Value::Null),
        }
    }
}

impl ScriptedEngine {
    pub fn listen(socket: &Path, scripts: &[Script]) -> Arc<Self> {
        let engine = Arc::new(Self { scripts: scripts.into(), state: Mutex::default(), exited: Condvar::new() });
        let listener = UnixListener::bind(socket).unwrap();
        let served = engine.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let engine = served.clone();
                std::thread::spawn(move || engine.serve(stream));
            }
        });
        engine
    }

    pub fn started(&self) -> Vec<(usize, Value)> {
        self.state.lock().started.clone()
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        let state = self.state.lock();
        assert_eq!(state.unknown_calls, [""; 0]);
        assert_eq!(Vec::from_iter(state.containers.keys()), [""; 0]);
    }

    /// Answers one request, and closes the connection.
    fn serve(&self, mut stream: UnixStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream.try_clone()?);
        let head = Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let Some(mut words) = head.first().map(|line| line.split(' ')) else { return Ok(()) };
        let method = words.next().unwrap();
        let target = words.next().unwrap();
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let body = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty() && !part.starts_with("v1.")));
        if let ["containers", name, "attach"] = parts[..]
            && let Some(container) = self.state.lock().containers.get_mut(name)
        {
            stream.write_all(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")?;
            container.attached = Some(stream);
            return Ok(());
        }
        let (status, reply) = self.answer(method, &parts, query, body);
        let reply = if reply.is_null() { String::new() } else { format!("{reply}\n") };
        let headers = "Api-Version: 1.41\r\nContent-Type: application/json\r\nConnection: close";
        write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\nContent-Length: {}\r\n\r\n{reply}", reply.len())
    }

    fn answer(&self, method: &str, path: &[&str], query: &str, body: Value) -> (u16, Value) {
        let mut state = self.state.lock();
        match (method, path) {
            ("GET", ["_ping"]) => (200, json!("OK")),
            ("GET", ["info"]) => {
                (200, json!({"NCPU": 4, "MemTotal": 8_u64 << 30, "SystemTime": "2025-01-01T00:00:00Z"}))
            }
            ("GET", ["events"]) => state.oom_event(query),
            ("GET", ["networks"]) => (200, json!([])),
            ("POST", ["networks", "create"]) => (201, json!({"Id": body["Name"], "Warning": ""})),
            ("GET", ["images", .., "json"]) => (200, json!({"Id": "sha256:0", "RepoTags": [IMAGE], "Config": {}})),
            ("GET", ["containers", "json"]) => {
                let listed = |(name, container): (&String, &Container)| json!({"Id": name, "Labels": container.request["Labels"]});
                (200, state.containers.iter().map(listed).collect())
            }
            ("POST", ["containers", "create"]) => {
                let name = query.split('&').find_map(|pair| pair.strip_prefix("name=")).unwrap();
                if state.containers.contains_key(name) {
                    return refusal(409, "the container name is already in use");
                }
                let container = Container {
                    script: self.scripts[op_of(name)],
                    request: body,
                    is_started: false,
                    exit_code: None,
                    attached: None,
                };
                if state.containers.values().any(Container::is_half_made) {
                    return refusal(500, "a half made container is still there");
                }
                let is_half_made = container.is_half_made();
                state.containers.insert(name.into(), container);
                if is_half_made {
                    return refusal(500, "the creation broke off");
                }
                (201, json!({"Id": name, "Warnings": []}))
            }
            (_, ["containers", name, ..]) if !state.containers.contains_key(*name) => refusal(404, "No such container"),
            ("GET", ["containers", name, "json"]) => (200, state.containers[*name].record(name)),
            ("POST", ["containers", name, "start"]) => {
                let container = state.containers.get_mut(*name).unwrap();
                match container.script {
                    Script::Refuse(message) => return refusal(500, message),
                    Script::Exit(output, code) => container.exit(output, code),
                    Script::LateOomKill => container.exit("", KILLED),
                    Script::Hang | Script::HalfMade => {}
                }
                container.is_started = true;
                let command = container.request["Cmd"].clone();
                state.started.push((op_of(name), command));
                (204, Value::Null)
            }
            ("POST", ["containers", name, "wait"]) => {
                self.exited.wait_while(&mut state, |state| {
                    state.containers.get(*name).is_some_and(|it| it.exit_code.is_none())
                });
                (200, json!({"StatusCode": state.containers.get(*name).and_then(|it| it.exit_code).unwrap_or(KILLED)}))
            }
            ("POST", ["containers", name, "stop" | "kill"]) => {
                state.containers.get_mut(*name).unwrap().exit("", KILLED);
                self.exited.notify_all();
                (204, Value::Null)
            }
            ("DELETE", ["containers", name]) => {
                if state.containers[*name].is_half_made() {
                    MutexGuard::unlocked(&mut state, || std::thread::sleep(SLOW_REMOVAL));
                }
                state.containers.remove(*name);
                self.exited.notify_all();
                (204, Value::Null)
            }
            _ => {
                state.unknown_calls.push(format!("{method} /{}", path.join("/")));
                refusal(501, "the scripted engine does not know this call")
            }
        }
    }
}
