//! Runs the example job on whatever engine there is, and leaves nothing behind.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::engine::{self, Kind};
use crate::image;
use crate::shell::{Run, build, command, say};

const EXAMPLE: &str = "examples/pipeline.json";

fn running_engine() -> Option<PathBuf> {
    let named = std::env::var("DOCKER_HOST").ok().and_then(|host| host.strip_prefix("unix://").map(PathBuf::from));
    let rootless = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let rootless = rootless.iter().flat_map(|folder| [folder.join("docker.sock"), folder.join("podman/podman.sock")]);
    let system = ["/var/run/docker.sock", "/run/podman/podman.sock"].map(PathBuf::from);
    named.into_iter().chain(system).chain(rootless).find(|socket| image::request(socket, "GET /_ping", &[]).is_ok())
}

pub fn run() -> Result<()> {
    say("building Berth, which takes some minutes the first time");
    let berth = build(&["build", "--workspace", "--bin", "berth"], "berth")?;
    match running_engine() {
        Some(socket) => on_running_engine(&berth, &socket),
        None => {
            say("found no running engine that this user may use");
            // /run is the private engine's own, and goes when it does.
            let args = ["--config", "/run/berth-demo", "run", EXAMPLE].map(OsString::from);
            engine::run_beside(Kind::Docker, &[&[berth.into()], &args[..]].concat())
        }
    }
}

fn on_running_engine(berth: &Path, socket: &Path) -> Result<()> {
    say(format!("using the engine at {}", socket.display()));
    engine::outlast_interrupts()?;
    let home = tempfile::tempdir()?;
    let had_image = image::exists(socket, image::NAME);
    if !had_image {
        say(format!("making the image {} for the length of the demo", image::NAME));
        image::import(socket)?;
    }
    let berth = |args| command(berth, args).arg("--config").arg(home.path()).arg("--docker").arg(socket).run();
    let ran = berth(&["run", EXAMPLE]);
    let pruned = berth(&["prune"]);
    if !had_image {
        image::remove(socket)?;
    }
    ran.and(pruned)
}
