//! The daemon at rest, under load and over many jobs.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tungstenite::{ClientRequestBuilder, Message};

use super::{Options, stored, verdict};
use crate::daemon::{ADDRESS, Daemon, until};
use crate::image;
use crate::shell::{Run, command, target_folder};

const MAX_IDLE_MEBIBYTES: f64 = 30.0;
const REST: Duration = Duration::from_secs(10);
const JOBS_AT_ONCE: usize = 50;
const FOLLOWERS_EACH: usize = 4;
const LINES: usize = 2000;

impl Daemon {
    fn submit(&self, script: &str) -> Result<String> {
        let job = json!({"ops": [{"type": "container/run", "id": "a", "args": {"image": image::NAME, "cmd": script}}]});
        let reply: Value = serde_json::from_str(&self.call("POST /jobs", &job.to_string())?)?;
        Ok(reply.get("id").and_then(Value::as_str).context("the reply has no id")?.into())
    }

    /// Until the queue is empty, and so many jobs have succeeded.
    pub fn finish(&self, count: usize) -> Result<()> {
        let is_idle =
            |text: String| ["queued", "running"].iter().all(|state| text.contains(&format!("state=\"{state}\"}} 0\n")));
        until(|| self.call("GET /metrics", "").map(is_idle))?;
        let metrics = self.call("GET /metrics", "")?;
        ensure!(metrics.contains(&format!("succeeded\"}} {count}\n")), "some jobs failed:\n{metrics}");
        Ok(())
    }

    fn count_lines(&self, job: &str) -> Result<usize> {
        // All come from one address, and only the operator's token is exempt from its rate.
        let request = ClientRequestBuilder::new(format!("ws://{ADDRESS}/").parse()?)
            .with_header("authorization", &self.authorization);
        let mut socket = tungstenite::connect(request)?.0;
        let mut count = 0;
        let body = json!({"jobAddress": job, "type": "container"});
        socket.send(Message::text(json!({"path": "/flog", "header": self.authorization, "body": body}).to_string()))?;
        while let Ok(message) = socket.read() {
            count += usize::from(message.is_text());
        }
        Ok(count)
    }
}

fn idle(berth: &Path, home: &Path) -> Result<()> {
    // As after a boot. The linker leaves the file cached in large blocks, each of which counts whole once it is touched.
    let program = File::open(berth)?;
    program.sync_all()?;
    rustix::fs::fadvise(&program, 0, None, rustix::fs::Advice::DontNeed)?;
    let daemon = Daemon::start(berth, home, 4)?;
    for (name, jobs) in [("idle", 0), ("idle after a job", 1)] {
        (0..jobs).try_for_each(|_| daemon.submit("echo hello").and_then(|_| daemon.finish(1)))?;
        std::thread::sleep(Duration::from_secs(2));
        let before = daemon.cpu_time()?;
        std::thread::sleep(REST);
        let mebibytes = daemon.mebibytes("VmRSS")?;
        let percent = (daemon.cpu_time()? - before) / REST.as_secs_f64();
        let verdict = verdict(mebibytes < MAX_IDLE_MEBIBYTES);
        let own = daemon.mebibytes("RssAnon")?;
        println!(
            "| {name} | {mebibytes:.1} MiB, of which {own:.1} are no file's; {percent:.1}% of a CPU | {MAX_IDLE_MEBIBYTES} MiB, {verdict} |"
        );
    }
    Ok(())
}

fn followed(berth: &Path, home: &Path) -> Result<()> {
    let daemon = &Daemon::start(berth, home, JOBS_AT_ONCE)?;
    // Each prints only once all of them run.
    let script = format!(
        "trap 'for i in $(seq 20); do seq {}; sleep 0.5; done; exit 0' USR1; echo up; sleep 999 & wait",
        LINES / 20
    );
    let jobs: Vec<String> = (0..JOBS_AT_ONCE).map(|_| daemon.submit(&script)).collect::<Result<_>>()?;
    let counts = std::thread::scope(|scope| {
        let each = jobs.iter().cycle().take(JOBS_AT_ONCE * FOLLOWERS_EACH);
        let followers: Vec<_> = each.map(|job| scope.spawn(move || daemon.count_lines(job))).collect();
        jobs.iter().try_for_each(|job| until(|| Ok(!daemon.call(&format!("GET /jobs/{job}/logs"), "")?.is_empty())))?;
        command("docker", &["kill", "--signal", "USR1"]).args(jobs.iter().map(|job| format!("{job}-0"))).read()?;
        followers.into_iter().map(|it| it.join().ok().context("a follower failed")?).collect::<Result<Vec<_>>>()
    })?;
    daemon.finish(JOBS_AT_ONCE)?;
    let peak = daemon.mebibytes("VmHWM")?;
    let verdict = verdict(counts.iter().all(|count| *count == LINES + 1));
    println!(
        "| {JOBS_AT_ONCE} jobs, {} followers | {peak:.1} MiB at the peak | every line to each, {verdict} |",
        counts.len()
    );
    Ok(())
}

fn endurance(berth: &Path, home: &Path) -> Result<()> {
    let daemon = Daemon::start(berth, home, 4)?;
    let mut figures = Vec::new();
    let mut done = 0;
    for total in [100, 500, 1000] {
        (done..total).try_for_each(|_| daemon.submit("echo hello").map(drop)).and_then(|()| daemon.finish(total))?;
        std::thread::sleep(Duration::from_secs(2));
        figures.push((daemon.mebibytes("VmRSS")?, fs::read_dir(daemon.about("fd"))?.count()));
        done = total;
    }
    let (first, last) = figures.first().zip(figures.last()).context("nothing was measured")?;
    let verdict = verdict(last.0 < first.0 * 1.1 && last.1 <= first.1 + 4);
    println!("| after 100, 500 and 1,000 jobs | (MiB, descriptors): {figures:.1?} | flat, {verdict} |");
    Ok(())
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let cases = [
        ("idle", idle as fn(&Path, &Path) -> _),
        ("followers", followed),
        ("listing", stored::listing),
        ("filters", stored::filters),
        ("1,000 jobs", endurance),
    ];
    for (_, case) in cases.into_iter().filter(|(name, _)| options.wants("daemon", name)) {
        let home = tempfile::tempdir_in(target_folder())?;
        // A daemon's first start compiles the plugins, and no later one does.
        command(berth, &["plugin", "list"]).env("BERTH_HOME", home.path()).read()?;
        case(berth, home.path())?;
        command(berth, &["prune"]).env("BERTH_HOME", home.path()).read()?;
    }
    Ok(())
}
