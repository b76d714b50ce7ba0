//! A private Docker or Podman, in network, mount and process namespaces of its own.
//!
//! It shares no bridge, firewall rule, image or socket with the machine's engine, reaches no other host, and ends with
//! everything in it when its command does.

mod kind;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

pub use self::kind::Kind;
use crate::shell::{Run, as_root, command, root, say, search_path};
use crate::{image, packages};

pub const SOCKET: &str = "/run/berth-private-engine.sock";
/// Where in the engine's folder a newer one's programs are mounted, so that the user of a rootless one can reach them.
const NEWER: &str = "newer";
const START_LIMIT: Duration = Duration::from_secs(90);
/// Short, since a test may want the engine stopped at a certain instant.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_START_TRIES: usize = 10;
/// The variables that outlast `sudo`, by how their names start.
const PASSED_ON: [&str; 5] = ["BERTH_NOSANA_CORPUS", "BERTH_PROVIDER_SPECS", "BERTH_TEST_", "HF_HUB_", "SSL_CERT"];
/// For the test and the benchmark that fetch a real model.
const KEEP_A_WAY_OUT: &str =
    "cp -L /etc/resolv.conf $0/; touch $0/network; mount --bind /proc/self/ns/net $0/network; exec \"$@\"";

pub fn run_beside(kind: Kind, words: &[OsString]) -> Result<()> {
    run_beside_with(kind, words, Command::status)
}

/// Does the same, but has `run` start the command and wait for it.
pub fn run_beside_with(
    kind: Kind,
    words: &[OsString],
    run: impl FnOnce(&mut Command) -> std::io::Result<ExitStatus>,
) -> Result<()> {
    packages::install_missing(&kind.needs())?;
    image::static_busybox()?;
    let newer = kind.install_newer()?;
    // /tmp is often in memory, and images are large.
    let folder = tempfile::Builder::new().prefix("berth-engine-").tempdir_in("/var/tmp")?.keep();
    say(format!("starting a private {} in {}", kind.name(), folder.display()));
    if let Some(newer) = newer {
        std::os::unix::fs::symlink(newer, folder.join("installed"))?;
    }
    let mut inside = as_root(&[]);
    let is_passed_on = |name: &str| PASSED_ON.iter().any(|it| name.starts_with(it));
    inside.args(std::env::vars().filter(|(name, _)| is_passed_on(name)).map(|(name, value)| format!("{name}={value}")));
    inside.args(["unshare", "--mount", "sh", "-ec", KEEP_A_WAY_OUT]).arg(&folder);
    inside.args(["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]);
    // The shell is process 1, which must collect orphans and pass no Ctrl-C on to the engine.
    inside.args(["sh", "-c", "\"$@\"; exit $?", "init"]).arg(std::env::current_exe()?);
    inside.args(["inside-namespaces", kind.name()]).arg(&folder).arg("--").args(words);
    outlast_interrupts()?;
    let status = run(&mut inside).context("cannot start a private engine")?;
    as_root(&["rm", "-rf", "--one-file-system"]).arg(&folder).run()?;
    say(format!("stopped the private {}", kind.name()));
    if status.success() { Ok(()) } else { bail!("the command beside {} failed", kind.name()) }
}

/// The folder of the private engine that this process runs beside. It is an error if there is none.
pub fn folder() -> Result<PathBuf> {
    std::env::var_os("BERTH_TEST_OUTSIDE").map(PathBuf::from).context("this runs only beside a private engine")
}

/// From beside a private engine, runs a program with the machine's own network and name servers.
pub fn outside(program: &Path) -> Result<Command> {
    let script = "mount --bind $0/resolv.conf /etc/resolv.conf; exec nsenter --net=$0/network \"$@\"";
    let mut outside = command("unshare", &["--mount", "sh", "-ec", script]);
    outside.arg(folder()?).arg(program);
    Ok(outside)
}

/// Ctrl-C reaches the command, which ends; this process stays to clean up after it.
pub fn outlast_interrupts() -> Result<()> {
    signal_hook::flag::register(signal_hook::consts::SIGINT, Default::default()).map(drop).map_err(Into::into)
}

pub fn inside_namespaces(kind: Kind, folder: &Path, words: &[OsString]) -> Result<()> {
    let (program, args) = words.split_first().context("no command was given")?;
    outlast_interrupts()?;
    isolate()?;
    if folder.join("installed").exists() {
        command("mount", &["--bind", "--mkdir"]).arg(folder.join("installed")).arg(folder.join(NEWER)).run()?;
    }
    let log = File::create(folder.join("engine.log"))?;
    let mut daemon = daemon(kind, folder)?;
    std::os::unix::process::CommandExt::process_group(&mut daemon, 0);
    daemon.current_dir(folder).stdout(log.try_clone()?).stderr(log);
    let mut start = || start_engine(&mut daemon, folder);
    let stop = |child: &mut Child, signal| {
        kill_process(Pid::from_child(child), signal).map_err(Into::into).and_then(|()| child.wait())
    };
    let mut running = start()?;
    let outcome = image::import(Path::new(SOCKET)).and_then(|()| {
        let mut command = command(program, &[]);
        command.args(args).env("DOCKER_HOST", format!("unix://{SOCKET}")).env_remove("DOCKER_CONTEXT");
        command.env("BERTH_TEST_OUTSIDE", folder);
        command.env("BERTH_TEST_SOCKET", SOCKET).env("BERTH_TEST_ENGINE", kind.name());
        let work = std::thread::spawn(move || command.run());
        let mut is_down = false;
        let exited = folder.join("engine-exited");
        while !work.is_finished() || is_down {
            // A test has the engine stopped for as long as it keeps this file, which holds the number of the signal.
            // The other file tells it of the exit.
            let request = fs::read_to_string(folder.join("engine-down")).ok().filter(|_| !work.is_finished());
            let signal = request.and_then(|number| Signal::from_named_raw(number.trim().parse().ok()?));
            match (std::mem::replace(&mut is_down, signal.is_some()), signal) {
                (false, Some(signal)) => stop(&mut running, signal).and_then(|_| fs::write(&exited, ""))?,
                (true, None) => {
                    fs::remove_file(&exited)?;
                    running = start()?;
                }
                _ => std::thread::sleep(POLL_INTERVAL),
            }
        }
        work.join().ok().context("the command's thread failed")?
    });
    stop(&mut running, Signal::TERM)?;
    outcome
}

/// Hides the folders where the machine's own engines keep sockets, locks and caches.
fn isolate() -> Result<()> {
    let resolver = fs::canonicalize("/etc/resolv.conf").ok();
    command("ip", &["link", "set", "lo", "up"]).run()?;
    for folder in ["/run", "/dev/shm", "/var/lib/containers", "/etc/docker", "/etc/cdi"] {
        if Path::new(folder).is_dir() {
            command("mount", &["-t", "tmpfs", "tmpfs", folder]).run()?;
        }
    }
    // The machine's name servers cannot be reached from here, and waiting for them is slow.
    if let Some(resolver) = resolver.filter(|path| !path.exists()) {
        fs::create_dir_all(resolver.parent().context("resolv.conf has no folder")?)?;
        fs::write(resolver, "")?;
    }
    fs::write("/run/private-resolv.conf", "nameserver 203.0.113.53\n")?;
    command("mount", &["--bind", "/run/private-resolv.conf", "/etc/resolv.conf"]).run()
}

fn daemon(kind: Kind, folder: &Path) -> Result<Command> {
    let config = folder.join("engine.conf");
    let host = format!("unix://{SOCKET}");
    // These play NVIDIA's toolkit and a trusted runtime.
    let stand_ins = root().join("tests/stand-ins");
    let trusted = stand_ins.join("trusted-runtime");
    let newer = folder.join(NEWER);
    let machines = if kind.is_rootless() { "/usr/bin:/usr/sbin".into() } else { search_path() };
    let programs = format!("{}/bin:{machines}", newer.display());
    if kind.is_docker() {
        fs::write(
            &config,
            serde_json::json!({"live-restore": true, "runtimes": {"trusted": {"path": trusted}}}).to_string(),
        )?;
        let mut dockerd = command("dockerd", &["-H", &host, "--exec-opt", "native.cgroupdriver=cgroupfs"]);
        dockerd.arg("--config-file").arg(config).arg("--data-root").arg(folder.join("data"));
        dockerd.env("PATH", format!("{}:{programs}", stand_ins.display()));
        return Ok(dockerd);
    }
    fs::create_dir("/run/cdi")?;
    fs::copy(stand_ins.join("cdi.json"), "/run/cdi/stand-in.json")?;
    // Podman's default limits are above what a container or a CI machine may have.
    let limit = |resource| rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX).min(32_768);
    let files = limit(rustix::process::Resource::Nofile);
    let processes = limit(rustix::process::Resource::Nproc);
    let networks = folder.join("networks");
    let mut helpers = String::new();
    if matches!(kind, Kind::Podman5 | Kind::Rootless5) {
        let folders = ["bin", "lib/podman", "libexec/podman"].map(|name| newer.join(name));
        helpers = format!("helper_binaries_dir = {folders:?}\nconmon_path = [{:?}]\n", newer.join("bin/conmon"));
    }
    // conda-forge's runc looks for its libraries where it was installed, which the user of a rootless engine cannot read.
    let runc = if kind == Kind::Podman5 { format!("runc = [{:?}]\n", newer.join("bin/runc")) } else { String::new() };
    let settings = format!(
        "[containers]\ndefault_ulimits = [\"nofile={files}:{files}\", \"nproc={processes}:{processes}\"]\n\
         [engine]\nruntime = \"runc\"\ncgroup_manager = \"cgroupfs\"\nevents_logger = \"file\"\n\
         image_copy_tmp_dir = {folder:?}\n{helpers}\
         [engine.runtimes]\ntrusted = [{trusted:?}]\n{runc}\
         [network]\nnetwork_backend = \"netavark\"\nnetwork_config_dir = {networks:?}\n"
    );
    fs::write(&config, settings)?;
    let registries = folder.join("registries.conf");
    fs::write(&registries, "[[registry]]\nlocation = \"127.0.0.1\"\ninsecure = true\n")?;
    // conda-forge's Podman ignores the variable and the flag that name this file.
    command("mount", &["--bind"]).arg(registries).arg("/etc/containers/registries.conf").run()?;
    let mut podman = if kind.is_rootless() { podman_as_nobody(folder)? } else { command("podman", &[]) };
    podman.env("PATH", programs);
    podman.arg("--root").arg(folder.join("data")).args(["system", "service", "--time=0", &host]);
    podman.env("CONTAINERS_CONF", config);
    Ok(podman)
}

/// Gives that user what a rootless engine needs, in these namespaces only.
fn podman_as_nobody(folder: &Path) -> Result<Command> {
    let prepare = "echo nobody:200000:65536 > /run/subids; mount --bind /run/subids /etc/subuid; mount --bind /run/subids /etc/subgid
        mount -t tmpfs tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200; mkdir -m 700 /run/nobody; chown nobody /run/nobody $0";
    command("sh", &["-ec", prepare]).arg(folder).run()?;
    let mut podman = command("setpriv", &["--reuid=nobody", "--regid=nogroup", "--clear-groups", "podman"]);
    podman.env_clear().env("XDG_RUNTIME_DIR", "/run/nobody").env("HOME", folder);
    Ok(podman)
}

/// An engine that was killed may leave a helper that is still ending, and its next start fails until that has gone.
fn start_engine(daemon: &mut Command, folder: &Path) -> Result<Child> {
    for _ in 0..MAX_START_TRIES {
        let mut child = daemon.spawn()?;
        if becomes_ready(&mut child)? {
            return Ok(child);
        }
        if child.try_wait()?.is_none() {
            break;
        }
    }
    bail!("the engine did not start:\n{}", fs::read_to_string(folder.join("engine.log"))?)
}

fn becomes_ready(daemon: &mut Child) -> Result<bool> {
    let started = Instant::now();
    while image::request(Path::new(SOCKET), "GET /_ping", &[]).is_err() {
        if daemon.try_wait()?.is_some() || started.elapsed() > START_LIMIT {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(true)
}
