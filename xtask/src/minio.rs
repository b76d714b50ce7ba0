//! A MinIO beside a private engine, and s5cmd for it.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::shell::{Run, command};

/// The port is free in the engine's own network namespace.
pub const ENDPOINT: &str = "http://127.0.0.1:19000";
/// Both the access key and its secret.
pub const KEY: &str = "throwaway";
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Minio(Child);

impl Minio {
    /// Starts a server that keeps its files in `folder`, and makes a bucket there.
    pub fn start(folder: &Path, bucket: &str) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let mut server = command("minio", &["server", "--quiet", "--address", ENDPOINT.trim_start_matches("http://")]);
        server.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", KEY)]);
        server.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]).env("HOME", folder);
        let minio = Self(server.arg(folder.join("data")).stderr(Stdio::null()).spawn()?);
        let started = Instant::now();
        while s5cmd(&["mb", &format!("s3://{bucket}")]).read().is_err() {
            ensure!(started.elapsed() < START_TIMEOUT, "MinIO did not start");
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(minio)
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub fn s5cmd(args: &[&str]) -> Command {
    let mut s5cmd = command("s5cmd", &["--log", "error", "--endpoint-url", ENDPOINT]);
    s5cmd.envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", KEY), ("AWS_REGION", "us-east-1")]);
    s5cmd.env("AWS_EC2_METADATA_DISABLED", "true").args(args);
    s5cmd
}
