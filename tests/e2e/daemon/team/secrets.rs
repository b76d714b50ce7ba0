//! Secrets in jobs: which a job can read, and that they show nowhere.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::fed;
use crate::daemon::{Daemon, HOLD, node};
use crate::images::reading;
use crate::support::engine::docker;
use crate::support::registry::{PASSWORD, Registry};
use crate::support::server::{Reply, Server};
use crate::support::{
    IMAGE, Node, Ran, assert_has, error_of, eventually, files_holding, job, log_of, processes_holding, shell,
};

const MARKER: &str = "m4rker-7f3a9c1e-never-to-be-seen";

fn using_key(script: &str) -> Value {
    job([shell("main", script, json!({"args": {"env": {"KEY": "%%secrets.KEY%%"}}, "results": {"key": "key=(.*)"}}))])
}

#[test]
#[ignore = "needs an engine"]
fn a_secret_reaches_its_job_and_is_in_no_file_reply_log_or_argument() {
    let node = node("serve.requests-per-second = 10000");
    let daemon = Daemon::of(&node, &mut node.command(&["serve", "--listen", "0", "--verbose"]));
    let alice = daemon.add_user("alice", &[]);
    fed(&mut alice.command(&["secret", "set", "PEM"]), format!("-----BEGIN-----\n{MARKER}-of-two\n-----END-----\n"))
        .exits(0);
    let script = format!(
        "echo key=$KEY; echo \"$PEM\" >&2; echo $KEY | tr a-z A-Z; printf 'slow %.9s' $KEY; until [ -e /tmp/rest ]; do sleep 0.1; done; \
         echo $KEY | cut -c 10-; printf 'split %.9s' $KEY; sleep 0.2; echo $KEY | cut -c 10-; {HOLD}; \
         echo meanwhile $KEY; printf 'cut short %.6s' $KEY"
    );
    let mut definition = using_key(&script);
    definition["global"] = json!({"env": {"PEM": "%%secrets.PEM%%"}});
    let mut submit = alice.command(&["submit", "-", "--secret", "KEY", "--secret", "PEM"]);
    let id = fed(submit.env("KEY", MARKER), definition.to_string()).exits(0).stdout.trim().to_owned();
    node.printed(&id, "slow ");
    node.berth(&["exec", &id, "touch", "/tmp/rest"]).exits(0);
    node.printed(&id, "holding");
    assert_eq!(processes_holding(MARKER), [""; 0]);

    // The rest of the output comes from the engine's own log, where Podman has each piece of a line by itself.
    let first_log = std::fs::read_to_string(node.path("daemon.log")).unwrap();
    daemon.end(Signal::KILL);
    node.berth(&["exec", &id, "touch", "/tmp/go"]);
    let daemon = Daemon::start(&node);
    let op = node.ended(&id)["opStates"][0].clone();
    let output = node.berth(&["logs", &id]).exits(0);
    let shouted = MARKER.to_uppercase();
    let before_the_crash = format!("key=***\n{shouted}\nslow ***\nsplit ***\nholding\n");
    assert_eq!(output.stdout, format!("{before_the_crash}released\nmeanwhile ***\ncut short m4rker"));
    assert_eq!(output.stderr, "***\n***\n***\n");
    assert_has(&op["results"].to_string(), "***");

    for (_, template, _) in daemon.routes().iter().filter(|(method, ..)| method == "GET") {
        let path = template.replace("{job}", &id).replace("{group}", "main").replace("{op}", "main");
        for token in [daemon.operator(), alice.bearer()] {
            assert!(!daemon.call("GET", &path, &token, None).stdout.contains(MARKER), "{template}");
        }
    }
    daemon.as_owner("GET", &id, "job-definition", None).exits(401);
    daemon.call("GET", &format!("/job/{id}/job-definition"), &alice.bearer(), None).prints("%%secrets.KEY%%");
    for path in ["/flog", "/log", "/status"] {
        let frames = json!(daemon.feed(path, &id, &alice.bearer()).rest().0).to_string();
        assert!(frames.len() > 100 && !frames.contains(MARKER), "{frames}");
    }
    assert!(!first_log.contains(MARKER));
    assert_eq!(
        [files_holding(&node.path(""), MARKER), files_holding(&alice.laptop.path(""), MARKER)].concat(),
        [""; 0]
    );
    assert_ne!(files_holding(&node.home(), &shouted), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn a_run_that_ends_on_the_start_of_a_secret_costs_the_next_run_no_line() {
    let node = node("");
    node.berth_with_input(&["secret", "set", "KEY"], MARKER).exits(0);
    let daemon = Daemon::start(&node);
    let mut definition = using_key(
        "[ -e /tmp/first ] || { touch /tmp/first; printf 'loss 3m'; exit 1; }; \
         touch /tmp/second; until [ -e /tmp/go ]; do sleep 0.1; done; echo hello",
    );
    definition["ops"][0]["args"]["restart_policy"] = "on-failure".into();
    let id = node.submit(&definition, &["--secret", "KEY"]);
    eventually("the second run", || (node.berth(&["exec", &id, "ls", "/tmp/second"]).code == 0).then_some(()));
    daemon.end(Signal::KILL);
    node.berth(&["exec", &id, "touch", "/tmp/go"]);
    let _daemon = Daemon::start(&node);
    node.ended(&id);
    assert_eq!(node.berth(&["logs", &id]).stdout, "loss 3mhello\n");
}

#[test]
#[ignore = "needs an engine"]
fn a_job_reads_only_what_its_submitter_passes_of_their_own() {
    let node = node("");
    node.berth_with_input(&["secret", "set", "KEY"], "of-a-plugin").exits(0);
    let daemon = Daemon::of(&node, node.command(&["serve", "--listen", "0"]).env("OF_DAEMON", "inherited"));
    let shouting = using_key("echo $KEY | tr a-z A-Z");
    let alice = daemon.add_user("alice", &[]);
    let ada = daemon.add_user("ada", &["--admin"]);

    node.try_submit(&shouting, &[])
        .exits(2)
        .says("wants the secret KEY, which was not passed")
        .says("$.ops[0].args.env.KEY");
    node.run(&shouting).exits(2).says("--secret KEY");
    daemon.call("POST", "/jobs", &daemon.operator(), Some(&shouting)).exits(400).prints("was not passed");
    for person in [&alice, &ada] {
        person.try_submit(&shouting, &["--secret", "KEY"]).exits(2).says("nor among your stored secrets");
    }
    node.try_submit(&job([]), &["--secret", "OF_DAEMON"]).exits(2).says("nor among your stored secrets");
    assert!(!node.try_submit(&shouting, &["--secret", "KEY=hunter2"]).exits(2).stderr.contains("hunter2"));
    let on_command_line = job([shell("main", "echo %%secrets.KEY%%", json!({}))]);
    node.try_submit(&on_command_line, &["--secret", "KEY"]).exits(2).says("may stand only in `env`");
    node.try_submit(&job([]), &["--secret", "KEY"]).exits(0).says("does not use it");

    node.try_submit(&shouting, &["--secret", "KEY", "-f"]).exits(0).prints("OF-A-PLUGIN");
    assert_eq!(log_of(&node.start(&shouting, &["--secret", "KEY"]).finish().exits(0).ops()[0]), "OF-A-PLUGIN\n");
    let store = |value| fed(&mut alice.command(&["secret", "set", "KEY"]), value).exits(0);
    store("first");
    alice.try_submit(&shouting, &["--secret", "KEY", "-f", "--name", "stored"]).exits(0).prints("FIRST");
    let mut exported = alice.command(&["submit", "-", "--secret", "KEY", "-f", "--name", "exported"]);
    fed(exported.env("KEY", "exported"), shouting.to_string()).exits(0).prints("EXPORTED");
    store("second");
    alice.berth(&["rerun", "stored", "-f"]).exits(0).prints("SECOND");
    alice.berth(&["rerun", "exported", "-f"]).exits(0).prints("EXPORTED");
    alice.berth(&["secret", "remove", "KEY"]).exits(0);
    node.try_submit(&shouting, &["--secret", "KEY", "-f", "--owner", "alice", "--name", "lent"]).exits(0);
    alice.berth(&["rerun", "lent"]).exits(2).says("someone else passed");
    node.berth(&["secret", "list"]).prints("KEY");
}

#[test]
#[ignore = "needs an engine and a registry"]
fn a_secret_serves_as_a_registry_login_an_access_token_and_a_key_of_iam() {
    let node = Node::new();
    let run = |definition: &Value, value: &str| {
        let file = node.write("job.json", definition.to_string());
        Ran::of(node.command(&["run", "--json", file, "--secret", "KEY"]).env("KEY", value))
    };
    let registry = Registry::start(true);
    let private = reading(&registry.publish("team/app", "inside").0, Some("%%secrets.KEY%%"));
    run(&private, "wrong").exits(1);
    assert_has(&log_of(&run(&private, PASSWORD).exits(0).ops()[0]), "inside");

    // This server quotes the credentials in its refusal, as careless ones do.
    let server = Server::start(|request| {
        let heard = request.header("authorization").unwrap_or_default();
        let body = format!("<Error><Code>AccessDenied</Code><Message>{heard}</Message></Error>");
        Reply::new(403, body).header("x-error-message", heard)
    });
    let origin = server.origin();
    node.configure(format!(
        "plugins.huggingface.settings.endpoint = {origin:?}\nplugins.s3.settings.endpoint = {origin:?}"
    ));
    let resources = [
        json!({"type": "HF", "repo": "me/private", "accessToken": "%%secrets.KEY%%", "target": "/m"}),
        json!({"type": "S3", "url": "s3://b/m", "IAM": {"ACCESS_KEY_ID": "%%secrets.KEY%%", "SECRET_ACCESS_KEY": "s"}, "target": "/m"}),
    ];
    for resource in resources {
        let ran = run(&job([shell("main", "true", json!({"args": {"resources": [resource]}}))]), MARKER).exits(1);
        assert_has(server.requests().last().unwrap().header("authorization").unwrap(), MARKER);
        assert_has(error_of(&ran.ops()[0]), "403");
        assert!(!ran.stdout.contains(MARKER) && !ran.stderr.contains(MARKER), "{}", ran.stderr);
    }
    assert_eq!(files_holding(&node.path(""), MARKER), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn the_engines_state_of_a_container_is_masked_and_a_message_is_masked_once() {
    let template = docker(&[
        "create",
        "--health-cmd=echo saw $KEY; echo >> /tmp/checks",
        "--health-interval=100ms",
        IMAGE,
        "true",
    ]);
    docker(&["commit", &template, "local/health-check:1"]);
    docker(&["rm", &template]);
    let node = node("");
    let _daemon = Daemon::start(&node);
    let submit = |definition: &Value, key: &str| {
        let mut submit = node.command(&["submit", "-", "--secret", "KEY", "-f", "--json"]);
        fed(submit.env("KEY", key), definition.to_string())
    };
    let mut checked = using_key("touch /tmp/checks; until [ $(wc -l < /tmp/checks) -ge 2 ]; do sleep 0.1; done");
    checked["ops"][0]["args"]["image"] = "local/health-check:1".into();
    submit(&checked, MARKER).exits(0).prints("saw ***");
    assert!(files_holding(&node.home(), MARKER).is_empty());

    let mut failing = using_key("true");
    failing["ops"][0]["args"]["cmd"] = json!(["/no*such"]);
    let message = error_of(&submit(&failing, "*").exits(1).ops()[0]).to_owned();
    assert_has(&message, "/no***such");
}
