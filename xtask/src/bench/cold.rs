//! A job whose image and three resources must all be fetched, each from a source with a rate limit of its own.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Options, median, object_server, seconds, verdict};
use crate::shell::{Run, command, target_folder};
use crate::{engine, image};

const CASE: &str = "a cold job";
const TARGET: f64 = 1.15;
const BYTES_PER_SECOND: f64 = 8e6;
const IMAGE_MEBIBYTES: u64 = 24;
const RESOURCE_MEBIBYTES: [u32; 3] = [32, 24, 16];
/// Free in this private network namespace.
const REGISTRY: &str = "127.0.0.1:19005";

/// Gives an address that leads to `target`, whose replies share one rate over all connections.
fn throttled(target: String) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let free_at = Arc::new(Mutex::new(Instant::now()));
    let address = listener.local_addr()?.to_string();
    let carry = move |mut client: TcpStream| {
        let mut server = TcpStream::connect(&target)?;
        let mut piece = vec![0; 64 << 10];
        let mut requests = client.try_clone()?;
        let mut onward = server.try_clone()?;
        std::thread::spawn(move || io::copy(&mut requests, &mut onward).and_then(|_| onward.shutdown(Shutdown::Write)));
        while let count @ 1.. = server.read(&mut piece)? {
            let due = {
                let mut free_at = free_at.lock().unwrap_or_else(PoisonError::into_inner);
                // A little credit, so that a late wake-up does not lower the rate.
                let from = (*free_at).max(Instant::now() - Duration::from_millis(20));
                *free_at = from + Duration::from_secs_f64(count as f64 / BYTES_PER_SECOND);
                *free_at
            };
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(piece.get(..count).unwrap_or_default())?;
        }
        client.shutdown(Shutdown::Write)
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let carry = carry.clone();
            std::thread::spawn(move || carry(client));
        }
    });
    Ok(address)
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    if !options.wants("jobs", CASE) {
        return Ok(());
    }
    let folder = tempfile::tempdir_in(target_folder())?;
    let config = folder.path().join("registry.yml");
    let storage = folder.path().join("registry");
    let settings =
        json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": storage}}, "http": {"addr": REGISTRY}});
    fs::write(&config, settings.to_string())?;
    let mut registry =
        command("docker-registry", &["serve"]).arg(config).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let measured = publish().and_then(|()| compare(options, berth, folder.path()));
    registry.kill().and_then(|()| registry.wait())?;
    measured
}

fn publish() -> Result<()> {
    let name = format!("{REGISTRY}/cold:1");
    image::import_with(Path::new(engine::SOCKET), &name, |root| {
        let mut noise = File::open("/dev/urandom")?.take(IMAGE_MEBIBYTES << 20);
        Ok(io::copy(&mut noise, &mut File::create(root.join("noise"))?).map(drop)?)
    })?;
    let wait = |_: &io::Error| std::thread::sleep(Duration::from_millis(100));
    ensure!((0..100).any(|_| TcpStream::connect(REGISTRY).inspect_err(wait).is_ok()), "the registry did not start");
    command("docker", &["push", &name]).read()?;
    command("docker", &["rmi", &name]).read().map(drop)
}

fn compare(options: &Options, berth: &Path, home: &Path) -> Result<()> {
    let name = format!("{}/cold:1", throttled(REGISTRY.into())?);
    let store = object_server::start(None)?.replace("http://", "");
    let origins = RESOURCE_MEBIBYTES.iter().map(|_| Ok(format!("http://{}", throttled(store.clone())?)));
    let origins: Vec<String> = origins.collect::<Result<_>>()?;
    let urls = Vec::from_iter(origins.iter().zip(RESOURCE_MEBIBYTES).map(|(at, size)| format!("{at}/bucket/{size}")));
    let resources =
        urls.iter().enumerate().map(|(at, url)| json!({"type": "S3", "url": url, "target": format!("/r{at}")}));
    let args = json!({"image": name, "cmd": ["echo", "hello"], "resources": Vec::from_iter(resources)});
    fs::write(
        home.join("job.json"),
        json!({"ops": [{"type": "container/run", "id": "cold", "args": args}]}).to_string(),
    )?;
    fs::write(home.join("berth.toml"), format!("plugins.s3.grants.http = {origins:?}"))?;

    let alone = |command: Command| seconds([vec![command]]);
    let forget = || command("sh", &["-ec", "docker rmi -f $0; rm -rf cache; sync", &name]).current_dir(home).read();
    let round = |_| {
        let mut slowest = alone(command("docker", &["pull", &name]))?;
        for url in &urls {
            slowest = slowest.max(alone(command("curl", &["-fsS", "--noproxy", "*", url]))?);
        }
        let baseline = slowest + alone(command("docker", &["run", "--rm", &name, "echo", "hello"]))?;
        let mut ours = command(berth, &["run", "job.json"]);
        ours.env("BERTH_HOME", home).current_dir(home);
        let ours = forget().and_then(|_| alone(ours))?;
        forget().map(|_| (baseline, ours))
    };
    let rounds: Vec<(f64, f64)> = (0..=options.rounds.min(3)).map(round).collect::<Result<_>>()?;
    let (baselines, ours): (Vec<f64>, Vec<f64>) = rounds.into_iter().skip(1).unzip();
    let [baseline, ours] = [baselines, ours].map(|times| median(times) * 1000.0);
    let ratio = ours / baseline;
    let verdict = verdict(ours <= TARGET * baseline);
    println!("| {CASE} | {baseline:.0} ms | {ours:.0} ms | {ratio:.2}× | {TARGET}×, {verdict} | |");
    Ok(())
}
