//! A fleet on a network of its own: nodes of `berth work`, their NATS server, and an nginx as the origin of their files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::lan::Lan;
use super::model::Model;
use super::nats::{Nats, Traffic};
use crate::bench::background::Background;
use crate::bench::ingress::Nginx;
use crate::daemon::until;
use crate::image;
use crate::shell::{Run, command, target_folder};

/// Each node checks itself with containers as it starts, and the engine is shared.
const STARTS_AT_ONCE: usize = 4;
/// Two heartbeats of each node fall within this, wherever it begins.
const IDLE_WINDOW: Duration = Duration::from_secs(10);

/// What makes every node fetch a file.
#[derive(Clone, Copy)]
pub enum Driver {
    /// One job for each node, in a pool that only that node is in.
    Jobs,
    /// `berth resource pull --nats`.
    Pull,
}

pub struct Fetch {
    pub seconds: f64,
    /// What the origin sent, in copies of the file.
    pub copies: f64,
    /// The seconds between two readings of the NATS server, and its messages and bytes in those.
    pub traffic: [f64; 3],
}

pub struct Fleet<'a> {
    berth: &'a Path,
    size: usize,
    lan: Lan,
    origin: String,
    workers: Vec<Background>,
    nats: Nats,
    _nginx: Nginx,
    folder: TempDir,
}

/// Runs the commands at once, and gives the seconds until all have ended.
fn all_at_once(commands: Vec<Command>) -> Result<f64> {
    let began = Instant::now();
    let spawn = |mut command: Command| command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    for child in commands.into_iter().map(spawn).collect::<Result<Vec<_>, _>>()? {
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "a fleet's command failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(began.elapsed().as_secs_f64())
}

impl<'a> Fleet<'a> {
    /// Returns once all the nodes are working. The origin serves the files in `served`.
    pub fn start(berth: &'a Path, size: usize, served: &Path) -> Result<Self> {
        let folder = tempfile::tempdir_in(target_folder())?;
        let lan = Lan::new(size)?;
        let address = format!("{}:8080", lan.origin_address());
        let nginx = Nginx::start(folder.path(), &address, "", &format!("root {}; sendfile on;", served.display()))?;
        let nats = Nats::start(&lan, folder.path())?;
        let origin = format!("http://{address}");
        let mut fleet = Self { berth, size, lan, origin, workers: Vec::new(), nats, _nginx: nginx, folder };
        fleet.make_homes()?;
        for batch in Vec::from_iter(0..size).chunks(STARTS_AT_ONCE) {
            let mut started: Vec<Background> = batch.iter().map(|node| fleet.work(*node)).collect::<Result<_>>()?;
            started.iter_mut().try_for_each(|worker| worker.until_logged("\"working\""))?;
            fleet.workers.extend(started);
        }
        until(|| {
            let listed = fleet.client(&["nodes", "--json", "--nats", &fleet.nats.url]).read()?;
            Ok(serde_json::from_str::<Vec<Value>>(&listed)?.len() == size)
        })?;
        Ok(fleet)
    }

    fn client_home(&self) -> PathBuf {
        self.folder.path().join("client")
    }

    fn home(&self, node: usize) -> PathBuf {
        self.folder.path().join(self.lan.node_name(node))
    }

    fn client(&self, args: &[&str]) -> Command {
        let mut berth = self.lan.on_switch(self.berth);
        berth.args(args).env("BERTH_HOME", self.client_home());
        berth
    }

    fn on_node(&self, node: usize, args: &[&str]) -> Command {
        let mut berth = self.lan.on_node(node, self.berth);
        berth.args(args).env("BERTH_HOME", self.home(node));
        berth
    }

    fn make_homes(&self) -> Result<()> {
        let shared = format!("http.proxy = \"\"\nplugins.url.grants.http = [{:?}]\n", self.origin);
        fs::create_dir(self.client_home())?;
        fs::write(self.client_home().join("berth.toml"), &shared)?;
        // The plugins are compiled once for all the nodes.
        self.client(&["plugin", "list"]).read()?;
        for node in 0..self.size {
            let home = self.home(node);
            fs::create_dir(&home)?;
            // A node's rules would land in its own namespace, and the engine's bridges are not there.
            let network = format!("network = {{ firewall = \"off\", range = {:?} }}", self.lan.job_range(node));
            fs::write(home.join("berth.toml"), format!("{shared}{network}"))?;
            command("cp", &["-a"]).arg(self.client_home().join("compiled")).arg(home).run()?;
        }
        Ok(())
    }

    fn work(&self, node: usize) -> Result<Background> {
        let name = self.lan.node_name(node);
        let mut work = self.on_node(node, &["work", "--nats", &self.nats.url, "--name", &name, "--pool", &name]);
        Background::start(&mut work, self.home(node).join("log"))
    }

    /// The commands that give each node a job, and follow it.
    fn jobs(&self, script: &str, resources: &[Value]) -> Result<Vec<Command>> {
        let args = json!({"image": image::NAME, "cmd": script, "resources": resources});
        let file = self.client_home().join("job.json");
        fs::write(&file, json!({"ops": [{"type": "container/run", "id": "a", "args": args}]}).to_string())?;
        let submit = |node| {
            let mut submit = self.client(&["submit", "--follow", "--nats", &self.nats.url]);
            submit.args(["--pool", &self.lan.node_name(node)]).arg(&file);
            submit
        };
        Ok((0..self.size).map(submit).collect())
    }

    /// Has every node fetch the model, checks what each got, and empties their caches.
    pub fn fetch(&self, model: &Model, driver: Driver) -> Result<Fetch> {
        let resource = model.resource(&self.origin)?;
        let commands = match driver {
            Driver::Jobs => {
                // A prune takes a node's pooled network too, and this job makes it anew.
                all_at_once(self.jobs("true", &[])?)?;
                self.jobs(&format!("[ $(stat -c %s /model/{}) = {} ]", model.name()?, model.bytes), &[resource])?
            }
            Driver::Pull => vec![self.client(&["resource", "pull", "--nats", &self.nats.url, &resource.to_string()])],
        };
        command("sync", &[]).run()?;
        let sent_before = self.lan.origin_bytes()?;
        let traffic_before = Traffic::read(&self.lan)?;
        let seconds = all_at_once(commands)?;
        let traffic = Traffic::read(&self.lan)?.since(traffic_before);
        let copies = (self.lan.origin_bytes()? - sent_before) / model.bytes as f64;
        ensure!(copies >= 1.0, "the origin sent only {copies:.2} copies, so the nodes were not cold");
        for node in 0..self.size {
            model.check_copy(&self.home(node).join("cache"))?;
            self.on_node(node, &["prune"]).read()?;
        }
        Ok(Fetch { seconds, copies, traffic })
    }

    /// The messages and the bytes that NATS carries in a second while the nodes have nothing to do.
    pub fn idle_rates(&self) -> Result<[f64; 2]> {
        let before = Traffic::read(&self.lan)?;
        std::thread::sleep(IDLE_WINDOW);
        let [seconds, messages, bytes] = Traffic::read(&self.lan)?.since(before);
        Ok([messages / seconds, bytes / seconds])
    }
}
