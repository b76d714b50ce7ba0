//! An admission plugin that does what its settings say.

use std::hint::black_box;

use berth_sdk::admission::{Admission, Decision, Job};
use berth_sdk::http::Request;
use berth_sdk::{Error, Manifest, Result, secrets, setting};

struct Doorman;

impl Admission for Doorman {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("doorman")
            .admission("doorman")
            .setting("do", "A misdeed")
            .setting("ask", "A URL that is sent each job, and answers 200 or the reason to refuse it")
            .wants_http("setting:ask")
    }

    #[expect(clippy::panic, reason = "a panic is one of the misdeeds")]
    fn admit(job: &Job) -> Result<Decision> {
        let text = |name| setting(name).and_then(|value| value.as_str().map(String::from)).unwrap_or_default();
        match &*text("do") {
            "" => {}
            "trap" => panic!("the doorman gave up"),
            "loop" => loop {
                black_box(());
            },
            "memory" => loop {
                black_box(vec![1_u8; 1 << 20]).leak();
            },
            "secret" => drop(secrets::get("OTHER")?),
            "shout" => return Ok(Decision::Refuse("\u{1b}[2Jno".repeat(100_000))),
            _ => return Err(Error::invalid("no such deed")),
        }
        let reply = Request::new("POST", text("ask")).json(&job.json).send()?;
        Ok(match reply.status {
            200 => Decision::Allow,
            _ => Decision::Refuse(String::from_utf8_lossy(&reply.body).into()),
        })
    }
}

berth_sdk::admission_plugin!(Doorman);
