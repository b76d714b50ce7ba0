//! The ingress against nginx, each in front of the same container.

use std::fs;
use std::path::Path;
use std::process::Child;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::services::checked;
use super::{Options, median, verdict};
use crate::daemon::Daemon;
use crate::shell::{Run, command, find, target_folder};
use crate::{engine, image};

const NGINX_IMAGE: &str = "local/nginx:1";
/// Free in this private network namespace.
const PEER: &str = "127.0.0.1:19080";
const LOAD: [&str; 3] = ["--threads=1", "--connections=32", "--duration=4s"];

/// An nginx of this machine, which ends when it is dropped.
pub struct Nginx(Child);

impl Drop for Nginx {
    fn drop(&mut self) {
        if kill_process(Pid::from_child(&self.0), Signal::TERM).is_ok() {
            self.0.wait().ok();
        }
    }
}

impl Nginx {
    /// Starts one that listens on `address`. `upstream` comes before its server, and `location` is its only one.
    pub fn start(folder: &Path, address: &str, upstream: &str, location: &str) -> Result<Self> {
        let http = format!("{upstream} server {{ listen {address} reuseport; location / {{ {location} }} }}");
        let config = folder.join("nginx.conf");
        fs::write(&config, nginx_config("auto", folder, &http))?;
        let nginx = Self(command("nginx", &["-c"]).arg(config).spawn()?);
        command("curl", &["-sS", "--noproxy", "*", "--retry", "9", "--retry-connrefused", address]).read()?;
        Ok(nginx)
    }
}

fn nginx_config(workers: &str, folder: &Path, http: &str) -> String {
    let folder = folder.display();
    format!(
        "daemon off; user root; worker_processes {workers}; pid {folder}/nginx.pid; error_log stderr crit; events {{}}
         http {{ access_log off; keepalive_requests 1000000; {http} }}"
    )
}

fn make_image() -> Result<()> {
    image::import_with(Path::new(engine::SOCKET), NGINX_IMAGE, |root| {
        ["etc", "var/lib/nginx", "var/log/nginx"].iter().try_for_each(|it| fs::create_dir_all(root.join(it)))?;
        fs::write(root.join("etc/passwd"), "root:x:0:0::/:\n")?;
        fs::write(root.join("etc/group"), "root:x:0:\n")?;
        let server = format!("server {{ listen 80; return 200 {}; }}", "x".repeat(1024));
        fs::write(root.join("nginx.conf"), nginx_config("1", Path::new("/tmp"), &server))?;
        image::add_program(root, &find("nginx").context("nginx is missing")?)
    })
}

/// Starts an nginx that proxies the one job's container over kept connections.
fn start_peer(folder: &Path) -> Result<Nginx> {
    let container = command("docker", &["ps", "-q", "--filter", "label=berth.job"]).read()?;
    let format = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
    let container = command("docker", &["inspect", "--format", format, &container]).read()?;
    let upstream = format!("upstream job {{ server {container}:80; keepalive 64; keepalive_requests 1000000; }}");
    let location = "proxy_pass http://job; proxy_http_version 1.1; proxy_buffering off;
        proxy_set_header Connection ''; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $remote_addr;
        proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Port $server_port;";
    Nginx::start(folder, PEER, &upstream, location)
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    if !options.wants("services", "ingress") {
        return Ok(());
    }
    make_image()?;
    let folder = tempfile::tempdir_in(target_folder())?;
    let home = folder.path();
    let _daemon = Daemon::start(berth, home, 1)?;
    let run = |args: &[&str]| command(berth, args).current_dir(home).env("BERTH_HOME", home).read();
    let text_at = |document: &str, pointer: &str| {
        let document: Value = serde_json::from_str(document)?;
        document.pointer(pointer).and_then(Value::as_str).map(String::from).with_context(|| format!("no {pointer}"))
    };
    fs::write(
        home.join("job.json"),
        json!({"ops": [checked(NGINX_IMAGE, "exec nginx -c /nginx.conf", "/")]}).to_string(),
    )?;
    println!("\n| Requests a second | nginx | Berth | Ratio | Target |\n|---|---|---|---|---|");

    let job = run(&["submit", "job.json"])?;
    let mut url = None;
    crate::daemon::until(|| {
        let shown = run(&["jobs", &job])?;
        let online = shown.lines().find(|line| line.contains("ONLINE"));
        url = online.and_then(|line| line.split(' ').find(|word| word.starts_with("http://"))).map(String::from);
        Ok(url.is_some())
    })?;
    compare(options, home, "a job's URL, GET", &url.context("the job has no URL")?, "", 0.8)?;
    run(&["stop", &job])?;

    let deployed = run(&["service", "deploy", "job.json", "--name", "chat", "--model", "chat", "--json"])?;
    let with_key = format!("wrk.headers.Authorization = 'Bearer {}'\n", text_at(&deployed, "/key")?);
    compare(options, home, "a service's name with a key, GET", &text_at(&deployed, "/url")?, &with_key, 0.9)?;
    let body = json!({"messages": [{"role": "user", "content": "word ".repeat(200)}], "model": "chat"});
    let post =
        format!("{with_key} wrk.method = 'POST' wrk.headers['Content-Type'] = 'application/json' wrk.body = '{body}'");
    let url = text_at(&run(&["service", "show", "chat", "--json"])?, "/openaiUrl")? + "/chat/completions";
    compare(options, home, "a key and model routing, POST of 1 KiB", &url, &post, 0.9)?;
    run(&["service", "remove", "chat"]).map(drop)
}

/// Loads `url` and the peer in turn. `script` shapes wrk's request.
fn compare(options: &Options, folder: &Path, case: &str, url: &str, script: &str, target: f64) -> Result<()> {
    let _peer = start_peer(folder)?;
    let url = url.trim_start_matches("http://");
    let (host, path) = url.split_once('/').unwrap_or((url, ""));
    let address = format!("127.0.0.1:{}", host.rsplit(':').next().unwrap_or_default());
    let file = folder.join("request.lua");
    fs::write(&file, script)?;
    let rate = |address: &str| {
        let mut wrk = command("wrk", &LOAD);
        let report = wrk
            .arg("-s")
            .arg(&file)
            .args(["-H", &format!("Host: {host}"), &format!("http://{address}/{path}")])
            .read()?;
        ensure!(!report.contains("Non-2xx") && !report.contains("errors"), "requests failed:\n{report}");
        let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:")).context("wrk gave no rate")?;
        Ok(rate.trim().parse::<f64>()?)
    };
    let round = |_| Ok((rate(PEER)?, rate(&address)?));
    let (theirs, ours): (Vec<f64>, Vec<f64>) = (0..options.rounds.min(5)).map(round).collect::<Result<_>>()?;
    let [theirs, ours] = [theirs, ours].map(median);
    let ratio = ours / theirs;
    println!("| {case} | {theirs:.0} | {ours:.0} | {ratio:.2}× | {target}×, {} |", verdict(ratio >= target));
    Ok(())
}
