//! A daemon beside a private engine, which ends when it is dropped.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::shell::command;

/// The API's usual address, which is free in the engine's network namespace.
pub const ADDRESS: &str = "127.0.0.1:5001";

pub struct Daemon {
    process: Child,
    pub authorization: String,
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

pub fn until(mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_so()? {
        ensure!(started.elapsed().as_secs() < 1800, "the daemon is stuck");
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

impl Daemon {
    pub fn start(berth: &Path, home: &Path, slots: usize) -> Result<Self> {
        let log = home.join("log");
        let mut serve = command(berth, &["serve", "--slots", &slots.to_string()]);
        let mut process = serve.env("BERTH_HOME", home).stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
        until(|| Ok(fs::read_to_string(&log)?.contains("\"ready\"") || process.try_wait()?.is_some()))?;
        ensure!(process.try_wait()?.is_none(), "the daemon did not start: {}", fs::read_to_string(&log)?);
        Ok(Self { process, authorization: format!("Bearer {}", fs::read_to_string(home.join("api-token"))?.trim()) })
    }

    pub fn call(&self, line: &str, body: &str) -> Result<String> {
        let mut stream = TcpStream::connect(ADDRESS)?;
        let mut reply = String::new();
        let head =
            format!("{line} HTTP/1.0\r\nauthorization: {}\r\ncontent-length: {}", self.authorization, body.len());
        stream
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .and_then(|()| stream.read_to_string(&mut reply))?;
        ensure!(reply.starts_with("HTTP/1.0 20"), "{reply}");
        Ok(reply.split_once("\r\n\r\n").context("the reply has no body")?.1.into())
    }

    pub fn about(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.process.id())
    }

    pub fn mebibytes(&self, key: &str) -> Result<f64> {
        let status = fs::read_to_string(self.about("status"))?;
        let line = status.lines().find(|line| line.starts_with(key)).and_then(|line| line.split_whitespace().nth(1));
        Ok(line.context("the kernel gives no size")?.parse::<f64>()? / 1024.0)
    }

    /// In hundredths of a second.
    pub fn cpu_time(&self) -> Result<f64> {
        Ok(fs::read_to_string(self.about("stat"))?.split(' ').skip(13).take(2).flat_map(str::parse::<f64>).sum())
    }
}
