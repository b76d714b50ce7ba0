//! Services: how soon a dependent starts, and the ingress against nginx.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{OWN_NETWORK, Options, median, verdict};
use crate::shell::{Run, command, find, target_folder};
use crate::{engine, image};

const NGINX_IMAGE: &str = "local/nginx:1";
/// Free in this private network namespace.
const PEER: &str = "127.0.0.1:19080";
/// Seconds since the machine started, to a hundredth, which containers and host agree on.
const NOW: &str = "cut -d ' ' -f 1 /proc/uptime";
const LOAD: [&str; 3] = ["--threads=1", "--connections=32", "--duration=4s"];

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let home = tempfile::tempdir_in(target_folder())?;
    std::fs::write(home.path().join("berth.toml"), "containers.stop-grace = 0")?;
    println!("\n| Case | Baseline | Berth | Difference | Target | Against `--network` |\n|---|---|---|---|---|---|");
    let cases = [
        ("ready to dependent started: the port opens", "echo > /tmp/ok; sleep $DELAY; $READY; httpd -p 80 -h /tmp"),
        ("ready to dependent started: 404 turns 200", "httpd -p 80 -h /tmp; sleep $DELAY; $READY; echo > /tmp/ok"),
    ];
    for (name, script) in cases.into_iter().filter(|(name, _)| options.wants("services", name)) {
        let round = |round: usize| {
            Ok([bare_start("bridge")?, bare_start(OWN_NETWORK)?, release(berth, home.path(), script, round)?])
        };
        let rounds: Vec<[f64; 3]> = (0..=options.rounds).map(round).collect::<Result<_>>()?;
        let column = |side| median(rounds.iter().skip(1).filter_map(|round| round.get(side).copied()).collect());
        let [bare, isolated, ours] = [0, 1, 2].map(|side| (column(side) * 1000.0).round());
        let more = ours - bare;
        println!(
            "| {name} | {bare} ms | {ours} ms | {more:+} ms | +100 ms, {} | {:+} ms |",
            verdict(more <= 100.0),
            ours - isolated
        );
    }
    if options.wants("services", "ingress") { ingress(options, berth, home.path()) } else { Ok(()) }
}

/// From calling `docker run` to the container's first command.
fn bare_start(network: &str) -> Result<f64> {
    let times =
        command("sh", &["-c", &format!("{NOW}; docker run --rm --network {network} {} {NOW}", image::NAME)]).read()?;
    let (asked, started) = times.split_once('\n').context("docker printed no time")?;
    Ok(started.parse::<f64>()? - asked.parse::<f64>()?)
}

fn checked(image: &str, script: &str, path: &str) -> Value {
    let check = json!({"type": "http", "method": "GET", "path": path, "expected_status": 200});
    let args = json!({"image": image, "cmd": script, "expose": {"port": 80, "health_checks": [check]}});
    json!({"type": "container/run", "id": "service", "args": args, "execution": {"group": "g"}})
}

/// The delay differs from round to round, so that no rhythm of probes can suit it.
fn release(berth: &Path, home: &Path, script: &str, round: usize) -> Result<f64> {
    let script = script.replace("$DELAY", &format!("2.{:03}", round * 377 % 1000)).replace("$READY", NOW);
    let execution = json!({"group": "g", "depends_on": ["service"]});
    let args = json!({"image": image::NAME, "cmd": NOW});
    let dependent = json!({"type": "container/run", "id": "dependent", "args": args, "execution": execution});
    let job = home.join("job.json");
    std::fs::write(
        &job,
        json!({"ops": [checked(image::NAME, &format!("{script}; sleep 1.5"), "/ok"), dependent]}).to_string(),
    )?;
    let state: Value =
        serde_json::from_str(&command(berth, &["run", "--json"]).arg(job).env("BERTH_HOME", home).read()?)?;
    let time = |op| {
        let line = state.pointer(&format!("/opStates/{op}/logs/0/log")).and_then(Value::as_str);
        line.and_then(|line| line.trim().parse::<f64>().ok()).context("an op printed no time")
    };
    Ok(time(1)? - time(0)?)
}

/// Ends its process when dropped.
struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        if kill_process(Pid::from_child(&self.0), Signal::TERM).is_ok() {
            self.0.wait().ok();
        }
    }
}

fn nginx_config(workers: &str, http: &str) -> String {
    format!(
        "daemon off; user root; worker_processes {workers}; pid /tmp/nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; keepalive_requests 1000000; {http} }}"
    )
}

fn ingress(options: &Options, berth: &Path, home: &Path) -> Result<()> {
    image::import_with(Path::new(engine::SOCKET), NGINX_IMAGE, |root| {
        ["etc", "var/lib/nginx", "var/log/nginx"].iter().try_for_each(|it| std::fs::create_dir_all(root.join(it)))?;
        std::fs::write(root.join("etc/passwd"), "root:x:0:0::/:\n")?;
        std::fs::write(root.join("etc/group"), "root:x:0:\n")?;
        let server = format!("server {{ listen 80; return 200 {}; }}", "x".repeat(1024));
        std::fs::write(root.join("nginx.conf"), nginx_config("1", &server))?;
        image::add_program(root, &find("nginx").context("nginx is missing")?)
    })?;
    let job = home.join("job.json");
    std::fs::write(&job, json!({"ops": [checked(NGINX_IMAGE, "exec nginx -c /nginx.conf", "/")]}).to_string())?;
    let mut ours =
        Background(command(berth, &["run"]).arg(job).env("BERTH_HOME", home).stderr(Stdio::piped()).spawn()?);
    let mut said = BufReader::new(ours.0.stderr.take().context("no standard error")?).lines().map_while(Result::ok);
    let host = said.find_map(|line| Some(line.split_once("is ONLINE at http://")?.1.to_owned())).context("no URL")?;
    let address = format!("127.0.0.1:{}", host.rsplit(':').next().unwrap_or_default());

    let container = command("docker", &["ps", "-q", "--filter", "label=berth.job"]).read()?;
    let format = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
    let container = command("docker", &["inspect", "--format", format, &container]).read()?;
    let proxy = format!(
        "upstream job {{ server {container}:80; keepalive 64; keepalive_requests 1000000; }}
         server {{ listen {PEER} reuseport; location / {{ proxy_pass http://job; proxy_http_version 1.1; proxy_buffering off;
             proxy_set_header Connection ''; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $remote_addr;
             proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;
             proxy_set_header X-Forwarded-Port $server_port; }} }}"
    );
    let config = home.join("nginx.conf");
    std::fs::write(&config, nginx_config("auto", &proxy).replace("/tmp", &home.to_string_lossy()))?;
    let _theirs = Background(command("nginx", &["-c"]).arg(config).spawn()?);
    command("curl", &["-fsS", "--noproxy", "*", "--retry", "9", "--retry-connrefused", PEER]).read()?;

    let round = |_| Ok((rate(PEER, &host)?, rate(&address, &host)?));
    let (theirs, ours): (Vec<f64>, Vec<f64>) = (0..options.rounds.min(5)).map(round).collect::<Result<_>>()?;
    let theirs = median(theirs);
    let ours = median(ours);
    let ratio = ours / theirs;
    let verdict = verdict(ours / theirs >= 0.8);
    println!(
        "| ingress, 1 KiB replies | {theirs:.0} a second | {ours:.0} a second | {ratio:.2}× | 0.8×, {verdict} | |"
    );
    Ok(())
}

fn rate(address: &str, host: &str) -> Result<f64> {
    let report = command("wrk", &LOAD).args(["-H", &format!("Host: {host}"), &format!("http://{address}/")]).read()?;
    ensure!(!report.contains("Non-2xx") && !report.contains("errors"), "requests failed:\n{report}");
    Ok(report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .context("wrk gave no rate")?
        .trim()
        .parse()?)
}
