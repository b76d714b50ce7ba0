//! Resources, against s5cmd on a loopback MinIO.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::{MAX_MEBIBYTES, Options, median, object_server, seconds, verdict, with_peak_mebibytes};
use crate::minio::{ENDPOINT, KEY, Minio, s5cmd};
use crate::shell::{Run, command, find, target_folder};

struct Bench<'a> {
    options: &'a Options,
    berth: &'a Path,
    folder: tempfile::TempDir,
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let bench = Bench { options, berth, folder: tempfile::tempdir_in(target_folder())? };
    println!("\n| Case | Baseline | Berth | Ratio | Target |\n|---|---|---|---|---|");
    bench.with_own_server()?;
    if find("minio").and(find("s5cmd")).is_none()
        || !["1 GiB, verified", "2,000 files"].iter().any(|case| bench.wants(case))
    {
        return Ok(());
    }
    let _minio = Minio::start(&bench.path("minio"), "bucket")?;
    bench.large_file().and_then(|()| bench.small_files())
}

impl Bench<'_> {
    fn wants(&self, case: &str) -> bool {
        self.options.wants("resources", case)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn pull(&self, endpoint: &str, key: &str) -> Result<Command> {
        fs::create_dir_all(self.path("home"))?;
        fs::write(self.path("home/berth.toml"), format!("plugins.s3.settings.endpoint = {endpoint:?}"))?;
        let spec = json!({"type": "S3", "url": format!("s3://bucket/{key}"), "IAM": {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": KEY}});
        let mut pull = command(self.berth, &["resource", "pull", &spec.to_string()]);
        pull.env("BERTH_HOME", self.path("home"));
        Ok(pull)
    }

    /// Forgets all that either side has fetched, and lets the disk catch up.
    fn clear(&self) -> Result<()> {
        command("sh", &["-c", "rm -rf out home/cache home/berth.db*; sync"]).current_dir(self.folder.path()).run()
    }

    fn cold(&self, commands: impl IntoIterator<Item = Command>) -> Result<f64> {
        self.clear().and_then(|()| seconds(commands.into_iter().map(|command| vec![command])))
    }

    /// The median of each side, in milliseconds.
    fn compare<const SIDES: usize>(&self, round: impl Fn() -> Result<[f64; SIDES]>) -> Result<[f64; SIDES]> {
        let rounds: Vec<[f64; SIDES]> = (0..=self.options.rounds.min(5)).map(|_| round()).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|side| {
            median(rounds.iter().skip(1).filter_map(|round| round.get(side).copied()).collect()) * 1000.0
        }))
    }

    fn memory(&self, case: &str, pull: &Command) -> Result<()> {
        let (_, peak) = self.clear().and_then(|()| with_peak_mebibytes(pull))?;
        println!("| peak memory, {case} | | {peak} MiB | | 64 MiB, {} |", verdict(peak < MAX_MEBIBYTES));
        Ok(())
    }

    fn upload(&self, prefix: &str, count: usize, bytes: u64) -> Result<()> {
        let local = self.path("upload");
        let mut random = File::open("/dev/urandom")?;
        fs::create_dir(&local)?;
        for number in 0..count {
            std::io::copy(&mut random.by_ref().take(bytes), &mut File::create(local.join(number.to_string()))?)?;
        }
        s5cmd(&["--numworkers", "16", "cp", &format!("{}/", local.display()), &format!("s3://bucket/{prefix}/")])
            .run()?;
        Ok(fs::remove_dir_all(local)?)
    }

    fn download(&self, prefix: &str) -> Command {
        s5cmd(&["cp", &format!("s3://bucket/{prefix}/*"), &format!("{}/", self.path("out").display())])
    }

    fn with_own_server(&self) -> Result<()> {
        if self.wants("capped") {
            let server = object_server::start(Some(10e6))?;
            let one_stream =
                || command("curl", &["-fsS", "--noproxy", "*", "-o", "/dev/null", &format!("{server}/bucket/64")]);
            let [theirs, ours] =
                self.compare(|| Ok([self.cold([one_stream()])?, self.cold([self.pull(&server, "64")?])?]))?;
            let gain = theirs / ours;
            let verdict = verdict(theirs / ours >= 6.0);
            println!(
                "| 64 MiB, connections capped at 10 MB/s | {theirs:.0} ms | {ours:.0} ms | {gain:.1}× faster | 6×, {verdict} |"
            );
        }
        if self.wants("10 GiB") {
            self.memory("10 GiB", &self.pull(&object_server::start(None)?, "10240")?)?;
        }
        Ok(())
    }

    fn large_file(&self) -> Result<()> {
        if !self.wants("1 GiB, verified") {
            return Ok(());
        }
        self.upload("large", 1, 1 << 30)?;
        let pull = || self.pull(ENDPOINT, "large");
        let [alone, verified, ours, cached] = self.compare(|| {
            let alone = self.cold([self.download("large")])?;
            let hash = command("openssl", &["dgst", "-sha256", &self.path("out/0").to_string_lossy()]);
            let verified = alone + seconds([vec![hash], vec![command("sync", &[])]])?;
            Ok([alone, verified, self.cold([pull()?])?, seconds([vec![pull()?]])?])
        })?;
        let ratio = ours / verified;
        println!(
            "| 1 GiB, verified and durable | {verified:.0} ms | {ours:.0} ms | {ratio:.2}× | 0.6×, {} |",
            verdict(ratio <= 0.6)
        );
        let ratio = ours / alone;
        println!(
            "| the same, against s5cmd alone | {alone:.0} ms | {ours:.0} ms | {ratio:.2}× | 1.3×, {} |",
            verdict(ratio <= 1.3)
        );
        println!(
            "| the same, cached, with its metadata requests | | {cached:.0} ms | | 50 ms, {} |",
            verdict(cached < 50.0)
        );
        self.memory("1 GiB", &pull()?)
    }

    fn small_files(&self) -> Result<()> {
        if !self.wants("2,000 files") {
            return Ok(());
        }
        let pull = |prefix| self.pull(ENDPOINT, prefix);
        self.upload("few", 2000, 16 << 10)?;
        let [theirs, ours] = self.compare(|| Ok([self.cold([self.download("few")])?, self.cold([pull("few")?])?]))?;
        println!(
            "| 2,000 files of 16 KiB | {theirs:.0} ms | {ours:.0} ms | {:.2}× | 1×, {} |",
            ours / theirs,
            verdict(ours <= theirs)
        );
        self.upload("many", 20_000, 16 << 10)?;
        let many = self.cold([pull("many")?])? * 1000.0;
        println!(
            "| 20,000 files, against 2,000 | {ours:.0} ms | {many:.0} ms | {:.1}× | about 10×, {} |",
            many / ours,
            verdict(many < 12.5 * ours)
        );
        self.memory("20,000 files", &pull("many")?)
    }
}
