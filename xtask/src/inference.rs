//! Deploys `examples/inference.json` twice beside a private engine, with two models that share one stand-in GPU. OpenAI's
//! client then asks each a question at one address.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::daemon::Daemon;
use crate::engine::{self, Kind};
use crate::shell::{Run, as_root, build, command, root, say, servers_folder, target_folder};
use crate::{image, packages, tools};

pub const IMAGE: &str = "local/ollama:1";
const EXAMPLE: &str = "examples/inference.json";
const QUESTION: &str = "What is the capital of France?";
/// Each model's name, which is its service's too, and its repository.
pub const MODELS: [(&str, &str); 2] =
    [("smol-135m", "HuggingFaceTB/SmolLM2-135M-Instruct"), ("smol-360m", "HuggingFaceTB/SmolLM2-360M-Instruct")];

fn home() -> PathBuf {
    target_folder().join("inference")
}

pub fn example() -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(root().join(EXAMPLE))?)?)
}

/// Gives the folder of a model's files, which are fetched unless they are cached and the Hub is out of reach.
pub fn pull_weights(berth: &Path, repository: &str) -> Result<PathBuf> {
    let mut weights = example()?.pointer("/ops/0/args/resources/0").context("the example has no resource")?.clone();
    *weights.get_mut("repo").context("the example's resource has no repository")? = repository.into();
    Ok(as_root(&[]).arg(berth).args(["resource", "pull", &weights.to_string(), "--config"]).arg(home()).read()?.into())
}

pub fn run(kind: Kind) -> Result<()> {
    ensure!(packages::install_servers()?, "this needs micromamba, to install conda-forge's Ollama");
    let python = tools::install_serving()?;
    let berth = build(&["build", "--workspace", "--bin", "berth"], "berth")?;
    say("fetching the weights first, since the private engine reaches no other machine");
    MODELS.iter().try_for_each(|(_, repository)| pull_weights(&berth, repository).map(drop))?;
    let words = [std::env::current_exe()?, "ask".into(), berth, home(), servers_folder(), python];
    engine::run_beside(kind, &words.map(Into::into))
}

/// Ollama finds its libraries beside its program.
pub fn make_image(servers: &Path) -> Result<()> {
    image::import_with(Path::new(engine::SOCKET), IMAGE, |root| {
        fs::create_dir_all(root.join("lib"))?;
        command("cp", &["-rL"]).arg(servers.join("lib/ollama")).arg(root.join("lib")).run()?;
        let libraries = fs::read_dir(servers.join("lib/ollama"))?.flatten().map(|file| file.path());
        libraries.into_iter().try_for_each(|library| image::add_libraries(root, &library))?;
        image::add_program(root, &servers.join("bin/ollama"))
    })
}

/// Gives the node one GPU of the stand-in driver. The models run on the CPU all the same.
pub fn configure_one_gpu(home: &Path, more: &str) -> Result<()> {
    let library = home.join("nvml.so");
    command("cc", &["-shared", "-fPIC", "tests/stand-ins/nvml.c", "-o"]).arg(&library).run()?;
    Ok(fs::write(home.join("berth.toml"), format!("gpus.library = {library:?}\ngpus.allow = [0]\n{more}"))?)
}

pub fn ask(berth: &Path, home: &Path, servers: &Path, python: &Path) -> Result<()> {
    make_image(servers)?;
    configure_one_gpu(home, "")?;
    let _daemon = Daemon::start(berth, home, 1)?;
    let service = |args: &[&str]| {
        let mut berth = command(berth, &["service"]);
        berth.args(args).env("BERTH_HOME", home).stderr(Stdio::inherit());
        berth
    };
    let remove = |name| service(&["remove", name]).stderr(Stdio::piped()).read();
    let names = MODELS.map(|(name, _)| name);
    // A run that was interrupted has left them.
    names.iter().for_each(|name| drop(remove(name)));
    for (name, repository) in MODELS {
        say(format!("deploying {repository}"));
        let variables = ["--var", &format!("MODEL={name}"), "--var", &format!("REPO={repository}")];
        service(&["deploy", EXAMPLE, "--name", name, "--model", name, "--idle", "10m"]).args(variables).run()?;
    }
    let key = service(&["key", "add"]).args(names).stderr(Stdio::piped()).read()?;
    let listed: Value = serde_json::from_str(&service(&["list", "--json"]).read()?)?;
    let url = listed.pointer("/0/openaiUrl").and_then(Value::as_str).context("no service has a model")?;
    service(&["list"]).run()?;

    say(format!("asking {url}, where each model must first take the GPU from the other: {QUESTION}"));
    let mut client = command(python, &["examples/client/ask.py", QUESTION]);
    let answers = client.env("OPENAI_BASE_URL", url).env("OPENAI_API_KEY", key).env("NO_PROXY", "*").read()?;
    println!("{answers}");
    names.iter().try_for_each(|name| remove(name).map(drop))?;
    let has_answered = |name: &&str| answers.lines().any(|line| line.starts_with(name) && line.contains("Paris"));
    ensure!(names.iter().all(has_answered), "a model did not know the answer");
    Ok(())
}
