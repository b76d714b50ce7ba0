//! Trivial FlashML tasks, beside FlashML's own node and beside bare hardened containers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Options, median, seconds, verdict};
use crate::shell::{Run, command, root, target_folder, tools_folder};
use crate::{engine, image};

pub const CASE: &str = "FlashML tasks";
const URL: &str = "http://127.0.0.1:8100";
const TASKS: u8 = 20;
const MAX_ROUNDS: usize = 5;
const SCRIPT: &str = "echo {} > out/metrics.json";
const HARDENED: &str = "run --rm --network none --read-only --tmpfs /tmp:rw,noexec,nosuid,size=256m --user 10001:10001 \
    --cap-drop=ALL --security-opt=no-new-privileges --pids-limit=512 --cpus 2.0 --memory 2.0g --memory-swap 2.0g \
    --ulimit nofile=1024:1024 -w /work";

/// A bare run's seconds; then the times of flashnode, and of Berth with one slot and with four.
type Round = (f64, [f64; 2], [f64; 2], [f64; 2]);

struct Coordinator(Child);

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn call(path: &str, args: &[&str]) -> Result<Value> {
    let mut curl = command("curl", &["-sf", "--noproxy", "*", "-H", "content-type: application/json"]);
    Ok(serde_json::from_str(&curl.arg(format!("{URL}/v1alpha1/{path}")).args(args).read()?)?)
}

fn start_coordinator(folder: &Path) -> Result<Coordinator> {
    let mut uvicorn =
        command(tools_folder().join("flashml/bin/uvicorn"), &["flashruntime.service.app:app", "--port", "8100"]);
    uvicorn.env("FLASHML_ENABLE_KUBERAY", "0").env("FLASHML_LEDGER_PATH", folder.join("ledger.db"));
    uvicorn.env("FLASHML_LOCAL_ARTIFACTS_DIR", folder.join("artifacts")).stdout(Stdio::null()).stderr(Stdio::null());
    let mut coordinator = Coordinator(uvicorn.spawn()?);
    while call("nodes", &[]).is_err() {
        ensure!(coordinator.0.try_wait()?.is_none(), "the coordinator did not start");
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(coordinator)
}

/// By the coordinator's own events: seconds to the first claim, and seconds for each task from then to the last commit.
fn time_node(mut node: Command) -> Result<[f64; 2]> {
    let parameters = json!({"command": ["sh", "-c", SCRIPT], "task_params": vec![json!({}); TASKS.into()]});
    let job = json!({"metadata": {"name": "bench"}, "spec": {
        "execution": {"backend": "leases"}, "isolation": {"tier": "sandboxed"}, "image": {"repository": "local/busybox", "tag": "1"},
        "workload": {"type": "command", "parameters": parameters},
    }});
    let job = call("jobs", &["-d", &job.to_string()])?;
    let id = job.get("job_id").and_then(Value::as_str).context("the job has no id")?;
    let launch = SystemTime::now();
    node.args(["--coordinator", URL, "--max-tasks", &TASKS.to_string()]);
    seconds([vec![node]])?;
    let events = call(&format!("jobs/{id}/events"), &[])?;
    let times = |kind: &str| {
        let own =
            events.as_array().into_iter().flatten().filter(|event| event.get("type").is_some_and(|it| it == kind));
        let time = |event: &Value| {
            humantime::parse_rfc3339(event.get("timestamp")?.as_str()?).ok()?.duration_since(launch).ok()
        };
        Vec::from_iter(own.filter_map(time).map(|time| time.as_secs_f64()))
    };
    let claims = times("LEASE_CLAIMED");
    let commits = times("TASK_COMMIT_ACCEPTED");
    let (first, last) =
        claims.first().zip(commits.get(usize::from(TASKS) - 1)).context("not every task was accepted")?;
    Ok([*first, (last - first) / f64::from(TASKS)])
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    if !options.wants("work", CASE) {
        return Ok(());
    }
    let folder = tempfile::tempdir_in(target_folder())?;
    let flashml = tools_folder().join("flashml");
    let _coordinator = start_coordinator(folder.path())?;
    let work = folder.path().join("work");
    // FlashML's node does not start without an image of this name that has Python.
    let probe =
        command(flashml.join("bin/python"), &["-c", "import flashnode.doctor as it; print(it.PROBE_IMAGE)"]).read()?;
    image::import_with(Path::new(engine::SOCKET), probe.trim(), |to| {
        command(root().join("tests/add-python"), &[]).arg(&flashml).arg(to).arg("flashml_workloads").run()
    })?;
    fs::create_dir_all(work.join("out"))
        .and_then(|()| fs::set_permissions(work.join("out"), fs::Permissions::from_mode(0o777)))?;
    let bare = |_| {
        let mut docker = command("docker", &Vec::from_iter(HARDENED.split_whitespace()));
        docker.args(["-v", &format!("{}:/work", work.display()), image::NAME, "sh", "-c", SCRIPT]);
        vec![docker]
    };
    let own = |slots| {
        let mut node = command(berth, &["work", "--allow-image", image::NAME, "--slots", slots]);
        node.env("BERTH_HOME", folder.path().join("berth"));
        time_node(node)
    };
    let theirs = || {
        let mut node = command(flashml.join("bin/flashnode"), &["work", "--runner", "argv"]);
        node.env("FLASHNODE_STATE_DIR", folder.path().join("state"))
            .env("FLASHNODE_CREDENTIALS", folder.path().join("credentials"));
        node.env("FLASHNODE_WORKDIR", folder.path()).env("FLASHNODE_ALLOWED_IMAGES", image::NAME);
        time_node(node)
    };
    let round = |_| Ok((seconds((0..TASKS).map(bare))? / f64::from(TASKS), theirs()?, own("1")?, own("4")?));
    let rounds = (0..=options.rounds.min(MAX_ROUNDS)).map(round).collect::<Result<Vec<_>>>()?.split_off(1);
    let of = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure).collect());
    println!("\n| Case | Berth | Target |\n|---|---|---|");
    let bare = of(|it| it.0);
    let ratio = of(|it| it.2[1] / it.0);
    let peer = of(|it| it.1[1] / it.0);
    println!(
        "| a task, one slot | {ratio:.2}× a bare run of {bare:.3} s; flashnode {peer:.2}× | 1.1×, {} |",
        verdict(ratio <= 1.1)
    );
    let rate = of(|it| 1.0 / it.3[1]);
    let ratio = of(|it| it.1[1] / it.3[1]);
    println!("| four slots | {rate:.1} tasks/s, {ratio:.2}× flashnode's | 2×, {} |", verdict(ratio >= 2.0));
    let first = of(|it| it.2[0]);
    let ratio = of(|it| it.2[0] / it.1[0]);
    println!(
        "| launch to first claim | {first:.2} s, {ratio:.2}× flashnode's | 0.33×, {} |",
        verdict(ratio <= 1.0 / 3.0)
    );
    Ok(())
}
