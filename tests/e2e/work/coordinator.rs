//! FlashML's own coordinator, on loopback.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::Working;
use crate::support::{Node, Process, Ran, eventually, free_address, tools};

pub struct Coordinator {
    pub url: String,
    environment: Vec<(&'static str, &'static str)>,
    process: Process,
    pub folder: tempfile::TempDir,
}

/// A job of one task that may fail once. `more` adds to its parameters, but for `spec`, which adds to its spec.
pub fn command(script: &str, more: Value) -> Value {
    let mut job = json!({"metadata": {"name": "test"}, "spec": {
        "execution": {"backend": "leases"}, "isolation": {"tier": "sandboxed"}, "retryPolicy": {"maxTaskAttempts": 1},
        "image": {"repository": "local/busybox", "tag": "1"},
        "workload": {"type": "command", "parameters": {"command": ["sh", "-ec", script]}},
    }});
    for (key, value) in more.as_object().unwrap() {
        match value.as_object().filter(|_| key == "spec") {
            Some(spec) => job["spec"].as_object_mut().unwrap().extend(spec.clone()),
            None => job["spec"]["workload"]["parameters"][key] = value.clone(),
        }
    }
    job
}

pub const DONE: &str = "echo '{}' > out/metrics.json";

impl Coordinator {
    pub fn start(environment: &[(&'static str, &'static str)]) -> Self {
        let url = format!("http://{}", free_address());
        let folder = tempfile::tempdir().unwrap();
        let mut coordinator = Self { url, environment: environment.into(), process: Process::none(), folder };
        coordinator.come_up();
        coordinator
    }

    pub fn go_down(&mut self) {
        self.process = Process::none();
    }

    pub fn come_up(&mut self) {
        let mut uvicorn = Command::new(tools().join("flashml/bin/uvicorn"));
        // Its packages are installed uncompiled.
        uvicorn.env_remove("PYTHONDONTWRITEBYTECODE").args([
            "flashruntime.service.app:app",
            "--host",
            "127.0.0.1",
            "--port",
            self.url.rsplit(':').next().unwrap(),
        ]);
        uvicorn
            .envs([("FLASHML_ENABLE_KUBERAY", "0"), ("FLASHML_LEDGER_PATH", "ledger.db")])
            .envs(self.environment.clone());
        uvicorn
            .env("FLASHML_LOCAL_ARTIFACTS_DIR", self.folder.path().join("artifacts"))
            .current_dir(self.folder.path());
        self.process = Process::spawn(uvicorn.stdout(Stdio::null()).stderr(Stdio::null()));
        eventually("the coordinator", || (self.curl("nodes", &[]).code == 0).then_some(()));
    }

    fn curl(&self, path: &str, args: &[&str]) -> Ran {
        let url = format!("{}/v1alpha1/{path}", self.url);
        Ran::of(Command::new("curl").args(["-sS", "--noproxy", "*", "--fail-with-body", &url]).args(args))
    }

    pub fn try_get(&self, path: &str) -> Option<Value> {
        Some(self.curl(path, &[])).filter(|ran| ran.code == 0).map(|ran| ran.json())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.curl(path, &[]).exits(0).json()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.curl(path, &["-H", "content-type: application/json", "-d", &body.to_string()]).exits(0).json()
    }

    #[track_caller]
    pub fn submit(&self, job: &Value) -> String {
        self.post("jobs", job)["job_id"].as_str().unwrap().into()
    }

    /// Gives its URI.
    pub fn store(&self, key: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join("artifacts").join(key);
        std::fs::create_dir_all(path.parent().unwrap()).and(std::fs::write(path, content)).unwrap();
        format!("artifact://{key}")
    }

    /// Of the job's only task.
    pub fn output(&self, job: &str, name: &str) -> Option<String> {
        let task = self.folder.path().join("artifacts/jobs").join(job).read_dir().ok()?.next()?.unwrap();
        std::fs::read_to_string(task.path().join(name)).ok()
    }

    #[track_caller]
    pub fn ended(&self, job: &str) -> String {
        let state = || self.get(&format!("jobs/{job}"))["state"].as_str().map(String::from);
        eventually("the job's end", || state().filter(|state| ["SUCCEEDED", "FAILED", "CANCELLED"].contains(&&**state)))
    }

    #[track_caller]
    pub fn succeeds(&self, job: &str) {
        assert_eq!(self.ended(job), "SUCCEEDED", "{}", self.events(job));
    }

    #[track_caller]
    pub fn fails_with(&self, job: &str, reason: &str) {
        assert_eq!(self.ended(job), "FAILED", "wanted {reason:?}");
        crate::support::assert_has(&self.events(job), reason);
    }

    pub fn events(&self, job: &str) -> String {
        self.get(&format!("jobs/{job}/events")).to_string()
    }

    pub(super) fn worker(&self, node: &Node, args: &[&str]) -> Working {
        Working::start(node, &[&["work", "--coordinator", &self.url, "--allow-image", "local/*"], args].concat())
    }
}
