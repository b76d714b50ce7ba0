//! `test/unruly`: does what `args.do` says, mostly things that a plugin must not get away with.
//!
//! With `args.in_check` it misbehaves in `check`, which needs no engine. It is of other kinds too.

#[cfg_attr(not(target_family = "wasm"), allow(dead_code, reason = "only a component exports these"))]
mod other_kinds;
mod volumes;
mod wasi;

use std::hint::black_box;
use std::time::Duration;

use berth_sdk::http::Request;
use berth_sdk::operation::{Container, ContainerSpec, Job, Needs, Op, Operation, Output};
use berth_sdk::{Error, ErrorKind, Manifest, Result, Value, log, secrets};

const IMAGE: &str = "local/busybox:1";

struct Unruly;

fn args(op: &Op) -> Result<Value> {
    op.read_args(|args| Some(args.value().clone()))
}

fn text<'a>(args: &'a Value, key: &str) -> &'a str {
    args.get(key).and_then(Value::as_str).unwrap_or_default()
}

fn shell(script: &str) -> ContainerSpec {
    let spec = ContainerSpec::new(IMAGE);
    spec.set_command(&["sh".into(), "-c".into(), script.into()]);
    spec
}

/// What needs no job to act on.
#[expect(clippy::panic, reason = "a panic is one of the misdeeds")]
fn misbehave(args: &Value) -> Result<String> {
    match text(args, "do") {
        "loop" => loop {
            black_box(());
        },
        "memory" => loop {
            black_box(vec![1_u8; 1 << 20]).leak();
        },
        "log" => loop {
            log::write(log::Level::Debug, "");
        },
        "handles" => loop {
            std::mem::forget(ContainerSpec::new(IMAGE));
        },
        "hoard" => {
            let spec = ContainerSpec::new(IMAGE);
            loop {
                spec.add_alias(&"a".repeat(4096));
            }
        }
        "trap" => panic!("the unruly plugin gave up"),
        "reply" => Err(Error::invalid("x".repeat(32 << 20))),
        "setting" => Ok(format!("greeting={}", berth_sdk::setting("greeting").unwrap_or_default())),
        "secret" => Ok(format!("length={:?}", secrets::get(text(args, "name"))?.map(|secret| secret.len()))),
        "http" => {
            let reply = Request::get(text(args, "url")).header("x-token", "for-this-origin").send()?;
            Ok(format!("{} {}", reply.status, String::from_utf8_lossy(&reply.body)))
        }
        "wasi-http" => wasi::fetch(text(args, "authority")).map_err(Error::invalid),
        "wasi-handles" => loop {
            std::mem::forget(wasip2::http::types::Fields::new());
        },
        "forge-handle" => {
            #[expect(unsafe_code, reason = "forging a handle is the misdeed")]
            // SAFETY: the handle is not ours, which the host must notice.
            let stolen = unsafe { Container::from_handle(77) };
            stolen.stop();
            stolen.wait().map(|code| code.to_string())
        }
        "wasi-survey" => Ok(wasi::survey()),
        "wasi-stdout" => loop {
            wasi::print(&[b'x'; 4096]);
        },
        _ => Err(Error::invalid("no such deed")),
    }
}

impl Operation for Unruly {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("unruly")
            .operation("test/unruly")
            .resource("unruly")
            .health("unruly")
            .provider("unruly")
            .publisher("unruly")
            .notifier("unruly")
            .setting("greeting", "Printed on request")
    }

    fn check(op: &Op, needs: &Needs) -> Result<()> {
        let args = args(op)?;
        if args.get("in_check").is_some() {
            return Err(Error::invalid(misbehave(&args)?));
        }
        needs.image("", IMAGE, None);
        if text(&args, "do") == "steps" {
            needs.volume("", volumes::VOLUME);
            needs.result("", "own");
        }
        Ok(())
    }

    fn run(op: &Op, job: &Job) -> Result<i32> {
        let args = args(op)?;
        let target = text(&args, "name");
        match text(&args, "do") {
            "take-name" => {
                let container = job.start(target, &shell("trap 'exit 7' TERM; sleep 60 & wait"))?;
                container.stop();
                container.wait().map(|_| 0)
            }
            "undeclared-image" => job.start("main", &ContainerSpec::new(target))?.wait(),
            "undeclared-volume" => {
                let spec = shell("true");
                spec.mount_volume(target, "/stolen", false);
                job.start("main", &spec)?.wait()
            }
            "steps" => volumes::take_steps(job, &args),
            "abandon" => job.start("main", &shell("exec sleep 60")).map(|_| 0),
            "retry" => {
                let code = job.start("once", &shell("echo ran; exit 5"))?.wait()?;
                job.print(Output::Stdout, &format!("saw {code}"));
                Err(Error::new(ErrorKind::Unavailable, "not yet").retry_after(Duration::from_millis(1)))
            }
            _ => {
                job.print(Output::Stdout, &misbehave(&args)?);
                Ok(0)
            }
        }
    }
}

berth_sdk::operation_plugin!(Unruly);
