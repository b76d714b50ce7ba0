//! Starts the real Ollama by hand, and asks its model `smol` for a token.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::shell::command;

pub const OLLAMA_ENV: [(&str, &str); 4] =
    [("HOME", "/tmp"), ("OLLAMA_HOST", "0.0.0.0:11434"), ("OLLAMA_MODELS", "/models"), ("OLLAMA_NOPRUNE", "1")];

/// Sends a request, and waits for the first line of a successful reply that has `wanted` in it.
fn wait_for(address: &str, head: &str, body: &str, wanted: &str) -> Result<()> {
    let mut stream = TcpStream::connect(address)?;
    let request = format!("{head}\r\nHost: {address}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes())?;
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let status = lines.next().unwrap_or_default();
    ensure!(status.contains(" 200 "), "the reply was {status:?}");
    lines.find(|line| line.contains(wanted)).map(drop).context("the reply ended early")
}

pub fn has_model(address: &str) -> bool {
    wait_for(address, "GET /api/tags HTTP/1.0", "", "smol").is_ok()
}

pub fn ask(address: &str, key: &str) -> Result<()> {
    let body =
        json!({"model": "smol", "messages": [{"role": "user", "content": "Hi"}], "stream": true, "max_tokens": 1});
    wait_for(
        address,
        &format!("POST /v1/chat/completions HTTP/1.1\r\nAuthorization: Bearer {key}"),
        &body.to_string(),
        "content",
    )
}

pub fn docker_run(args: &[&str]) -> Command {
    let mut docker = command("docker", &["run"]);
    docker.args(OLLAMA_ENV.map(|(name, value)| format!("--env={name}={value}"))).args(args);
    docker
}
