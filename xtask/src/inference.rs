//! Runs `examples/inference.json` beside a private engine, and asks the model a question through the ingress.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::engine::{self, Kind};
use crate::shell::{Run, as_root, build, command, root, say, servers_folder, target_folder};
use crate::{image, packages};

const EXAMPLE: &str = "examples/inference.json";
const QUESTION: &str = "What is the capital of France?";

pub fn run(kind: Kind) -> Result<()> {
    ensure!(packages::install_servers()?, "this needs micromamba, to install conda-forge's Ollama");
    packages::install_missing(&[("curl", "curl")])?;
    let berth = build(&["build", "--workspace", "--bin", "berth"], "berth")?;
    let home = target_folder().join("inference");
    let job: Value = serde_json::from_slice(&std::fs::read(root().join(EXAMPLE))?)?;
    let weights = job.pointer("/ops/0/args/resources/0").context("the example has no resource")?;
    say("fetching the weights first, since the private engine reaches no other machine");
    as_root(&[]).arg(&berth).args(["resource", "pull", &weights.to_string(), "--config"]).arg(&home).run()?;
    let words = [std::env::current_exe()?, "ask".into(), berth, home, servers_folder()];
    engine::run_beside(kind, &words.map(Into::into))
}

/// Ollama finds its libraries beside its program.
fn make_image(servers: &Path) -> Result<()> {
    image::import_with(Path::new(engine::SOCKET), "local/ollama:1", |root| {
        std::fs::create_dir_all(root.join("lib"))?;
        command("cp", &["-rL"]).arg(servers.join("lib/ollama")).arg(root.join("lib")).run()?;
        let libraries = std::fs::read_dir(servers.join("lib/ollama"))?.flatten().map(|file| file.path());
        libraries.into_iter().try_for_each(|library| image::add_libraries(root, &library))?;
        image::add_program(root, &servers.join("bin/ollama"))
    })
}

pub fn ask(berth: &Path, home: &Path, servers: &Path) -> Result<()> {
    make_image(servers)?;
    let mut job = command(berth, &["run", EXAMPLE, "--gpu", "none", "--timeout", "10m", "--config"]);
    let mut job = job.arg(home).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let said = BufReader::new(job.stderr.take().context("no standard error")?).lines().map_while(Result::ok);
    // Ollama's own log is long, and `berth logs` has it.
    let is_berths =
        |line: &String| line.starts_with("job ") || line.contains("ollama: ") || line.starts_with("  ollama");
    let mut said = said.filter(is_berths).inspect(|line| eprintln!("{line}"));
    let url = said.find_map(|line| Some(line.split_once("is ONLINE at ")?.1.to_owned()));
    let answer = url.context("the service never came online").and_then(|url| {
        let request = json!({"model": "smol", "prompt": QUESTION, "stream": false, "options": {"temperature": 0}});
        let reply =
            command("curl", &["-fsS", "--noproxy", "*", "-d", &request.to_string(), &format!("{url}/api/generate")])
                .read()?;
        let reply: Value = serde_json::from_str(&reply)?;
        Ok(reply.get("response").and_then(Value::as_str).context("the reply holds no answer")?.to_owned())
    });
    kill_process(Pid::from_child(&job), Signal::TERM)?;
    said.for_each(drop);
    job.wait()?;
    println!("> {QUESTION}\n{}", answer?);
    Ok(())
}
