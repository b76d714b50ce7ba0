//! From an empty cache to a real model's first token: one job, against the same steps by hand.
//!
//! Both sides take the files of `examples/inference.json` from the Hub through one proxy, and run that example's
//! command, in which Ollama converts them. The image is on the engine throughout.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::proxy::Proxy;
use super::{MAX_ROUNDS, REPOSITORY, berth_in, clear, hf_download};
use crate::bench::background::Background;
use crate::bench::ollama::{ask, has_model};
use crate::bench::{Options, medians, verdict};
use crate::inference::{self, IMAGE};
use crate::shell::{Run, command, servers_folder, target_folder};
use crate::tools;

pub const CASE: &str = "hub to first token";
const TARGET: f64 = 0.8;
/// These are free in this private network namespace.
const BY_HAND: &str = "127.0.0.1:19084";
const PUBLISHED: &str = "127.0.0.1:19085";
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const START_TIMEOUT: Duration = Duration::from_secs(120);

struct Bench<'a> {
    berth: &'a Path,
    hf: PathBuf,
    folder: &'a Path,
    proxy: Proxy,
    files: Vec<String>,
    script: String,
    env: [(&'static str, String); 4],
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    if !options.wants("hub", CASE) || !servers_folder().join("bin/ollama").exists() {
        return Ok(());
    }
    inference::make_image(&servers_folder())?;
    let folder = tempfile::tempdir_in(target_folder())?;
    let bench = Bench::new(berth, folder.path())?;
    let [downloaded, their_listed, baseline, our_listed, ours] = medians(options.rounds.min(MAX_ROUNDS), || {
        let [downloaded, their_listed, baseline] = bench.by_hand()?;
        let [our_listed, ours] = bench.as_a_job()?;
        Ok([downloaded, their_listed, baseline, our_listed, ours])
    })?
    .map(|seconds| seconds * 1000.0);
    let ratio = ours / baseline;
    println!("\n| Case | By hand | Berth | Ratio | Target |\n|---|---|---|---|---|");
    println!("| {CASE} | {baseline:.0} ms | {ours:.0} ms | {ratio:.2}× | {TARGET}×, {} |", verdict(ratio <= TARGET));
    println!("| the same, until Ollama lists the model | {their_listed:.0} ms | {our_listed:.0} ms | | |");
    println!("| the same, until `hf download` has ended | {downloaded:.0} ms | | | |");
    Ok(())
}

impl<'a> Bench<'a> {
    fn new(berth: &'a Path, folder: &'a Path) -> Result<Self> {
        let example = inference::example()?;
        let field = |path: &str| {
            example
                .pointer(&format!("/ops/0/args/{path}"))
                .cloned()
                .with_context(|| format!("the example has no {path}"))
        };
        let text = |path| anyhow::Ok(serde_json::from_value::<String>(field(path)?)?);
        let env = [
            ("HOME", text("env/HOME")?),
            ("OLLAMA_HOST", text("env/OLLAMA_HOST")?),
            ("MODELFILE", text("env/MODELFILE")?),
            ("MODEL", "smol".into()),
        ];
        let files: Vec<String> = serde_json::from_value(field("resources/0/files")?)?;
        let script = text("cmd/0")?;
        let weights = json!({"type": "HF", "repo": REPOSITORY, "files": files, "target": "/model"});
        // The example's health check asks for a token itself, so it is left out.
        let args = json!({
            "image": IMAGE, "gpu": true, "cmd": ["sh", "-c", script], "env": Value::from_iter(env.clone()),
            "resources": [weights], "expose": 11434,
        });
        let job = json!({"ops": [{"type": "container/run", "id": "ollama", "args": args}]});
        fs::write(folder.join("job.json"), job.to_string())?;
        let proxy = Proxy::start(folder)?;
        let settings = format!("containers.stop-grace = 0\nhttp = {{ proxy = {:?}, no-proxy = [] }}", proxy.url);
        inference::configure_one_gpu(folder, &settings)?;
        Ok(Self { berth, hf: tools::install_hub_client()?, folder, proxy, files, script, env })
    }

    /// The seconds until the download has ended, until Ollama lists the model, and until the first token.
    fn by_hand(&self) -> Result<[f64; 3]> {
        clear(self.folder)?;
        let model = self.folder.join("hf/model");
        let mut download = hf_download(self.folder, &self.hf);
        download.args(&self.files).arg("--local-dir").arg(&model);
        download.env("https_proxy", &self.proxy.url).env("no_proxy", "");
        let mut docker = command("docker", &["run", "-d", "--gpus=device=GPU-a", &format!("-p={BY_HAND}:11434")]);
        docker.args(self.env.iter().map(|(name, value)| format!("--env={name}={value}")));
        docker.arg(format!("-v={}:/model:ro", model.display())).args([IMAGE, "sh", "-c", &self.script]);

        let began = Instant::now();
        download.read()?;
        let downloaded = began.elapsed();
        let container = docker.read()?;
        while !has_model(BY_HAND) {
            ensure!(began.elapsed() < downloaded + START_TIMEOUT, "Ollama did not start");
            std::thread::sleep(POLL_INTERVAL);
        }
        let listed = began.elapsed();
        ask(BY_HAND, "none")?;
        let answered = began.elapsed();
        command("docker", &["rm", "-f", &container]).read()?;
        Ok([downloaded, listed, answered].map(|time| time.as_secs_f64()))
    }

    /// The seconds until Ollama lists the model, and until the first token.
    fn as_a_job(&self) -> Result<[f64; 2]> {
        // The warm cache of `.ollama` would keep the converted model, which the other side makes anew.
        berth_in(self.folder, self.berth, &["prune"]).read()?;
        let volumes = berth_in(self.folder, self.berth, &["volume", "list", "--json"]).read()?;
        ensure!(serde_json::from_str::<Vec<Value>>(&volumes)?.is_empty(), "a warm cache is left: {volumes}");
        clear(self.folder)?;
        let mut run = berth_in(self.folder, self.berth, &["run", "--publish", &format!("ollama:11434={PUBLISHED}")]);
        run.arg(self.folder.join("job.json"));

        let began = Instant::now();
        let mut job = Background::start(&mut run, self.folder.join("job.log"))?;
        job.until(|| has_model(PUBLISHED))?;
        let listed = began.elapsed();
        ask(PUBLISHED, "none")?;
        let answered = began.elapsed();
        job.interrupt()?;
        Ok([listed, answered].map(|time| time.as_secs_f64()))
    }
}
