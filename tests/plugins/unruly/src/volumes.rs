//! Makes the calls that `args.steps` lists, and prints one line about the outcome of each.

use berth_sdk::operation::{Container, Job, Output};
use berth_sdk::{Error, Result, Value, json};

use crate::{shell, text};

/// The one volume that `check` declares. Each container has it at `/v`.
pub const VOLUME: &str = "own";

fn take_step(job: &Job, step: &Value, container: &mut Option<Container>) -> Result<String> {
    let volume = step.get("volume").and_then(Value::as_str).unwrap_or(VOLUME);
    let number = |key| step.get(key).and_then(Value::as_u64);
    let started = || container.as_ref().ok_or_else(|| Error::invalid("no container was started"));
    match text(step, "call") {
        "start" => {
            let spec = shell(text(step, "script"));
            spec.mount_volume(VOLUME, "/v", false);
            *container = Some(job.start(text(step, "name"), &spec)?);
            Ok("started".into())
        }
        "wait" => started()?.wait().map(|code| format!("exit {code}")),
        "stop" => started().map(Container::stop).map(|()| "stopping".into()),
        "wait-for" => job.wait_any_for(&[started()?], number("ms").unwrap_or(0)).map(|ended| format!("{ended:?}")),
        "lines" => started()?.read_lines(Output::Stdout).map(|lines| format!("{lines:?}")),
        "read" => Ok(match job.read_file(volume, text(step, "path"))? {
            Some(content) if content.len() > 100 => format!("{} bytes", content.len()),
            content => format!("{:?}", content.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())),
        }),
        "write" => {
            let times = number("times").and_then(|times| times.try_into().ok()).unwrap_or(1);
            job.write_file(volume, text(step, "path"), text(step, "text").repeat(times).as_bytes())?;
            Ok("written".into())
        }
        "result" => job.set_result(text(step, "name"), text(step, "json")).map(|()| "set".into()),
        _ => Err(Error::invalid("no such call")),
    }
}

/// The lines come at the end, so that those of a `run` that was called again are not taken for printed already.
pub fn take_steps(job: &Job, args: &Value) -> Result<i32> {
    let mut container = None;
    let steps = args.get("steps").and_then(Value::as_array).into_iter().flatten();
    let mut lines = Vec::new();
    for step in steps {
        let outcome = take_step(job, step, &mut container);
        let line = outcome.unwrap_or_else(|error| format!("{:?}: {}", error.kind, error.message));
        // A result shows an outcome even when the log is full.
        if let Some(name) = step.get("as").and_then(Value::as_str) {
            job.set_result(name, &json!({"outcome": line}).to_string())?;
        }
        lines.push(line);
    }
    lines.iter().for_each(|line| job.print(Output::Stderr, line));
    Ok(0)
}
