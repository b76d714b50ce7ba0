//! Scheduling, restarts, timeouts and literals.

use serde_json::{Value, json};

use crate::support::{Node, assert_has, engine, error_of, job, log_of, repository, script, shell};

const UNTIL_STOPPED: &str = "trap 'exit 0' TERM; sleep 120 & wait";

fn together(depends_on: &[&str]) -> Value {
    json!({"execution": {"group": "g", "depends_on": depends_on}})
}

fn field<'a>(ops: &'a [Value], key: &str) -> Vec<&'a str> {
    ops.iter().map(|op| op[key].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs an engine"]
fn the_example_pipeline_adds_up() {
    let ran = Node::new().berth(&["run", repository().join("examples/pipeline.json").to_str().unwrap()]).exits(0);
    assert_has(&ran.says("sum = [\"5050\"]").stdout, "report   | the sum is 5050\n");
}

#[test]
#[ignore = "needs an engine"]
fn a_dependent_waits_for_all_and_says_why_it_never_started() {
    let mut broken = shell("broken", "", together(&[]));
    broken["args"]["cmd"] = json!(["/no/such/program"]);
    let ops = [
        shell("a", "true", together(&[])),
        shell("b", "true", together(&["a"])),
        shell("both", "echo once", together(&["a", "b"])),
        broken,
        shell("never", "true", together(&["a", "broken"])),
    ];
    let ran = Node::new().run(&job(ops)).exits(1);
    let ops = ran.ops();
    assert_eq!(field(&ops, "status"), ["success", "success", "success", "failed", "init"]);
    assert_eq!(log_of(&ops[2]), "once\n");
    assert!(ops[2]["startTime"].as_i64() > ops[1]["startTime"].as_i64());
    assert_eq!(ops[3]["errors"][0]["event"], "container-runtime-error");
    assert_has(error_of(&ops[3]), "/no/such/program");
    assert_has(error_of(&ops[4]), "it depends on `broken`, which never came up");
    assert_eq!(engine::remains_of(ran.json()["id"].as_str().unwrap()), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn an_op_that_is_stopped_before_it_runs_says_so() {
    let volume =
        json!({"type": "container/create-volume", "id": "v", "args": {"name": "v"}, "execution": {"group": "g"}});
    let doomed = json!({"execution": {"group": "g", "depends_on": ["v"], "stop_if_dependent_stops": true}});
    let ops = Node::new().run(&job([volume, shell("a", "true", doomed)])).exits(0).says("it never ran").ops();
    assert_eq!((&ops[1]["status"], &ops[1]["exitCode"]), (&json!("stopped"), &json!(0)));
}

#[test]
#[ignore = "needs an engine"]
fn fail_fast_stops_siblings_and_skips_the_rest() {
    let ops = [
        shell("long", UNTIL_STOPPED, together(&[])),
        shell("bad", "exit 3", together(&["long"])),
        shell("next", "true", json!({})),
    ];
    let ops = Node::new().start(&job(ops), &["--fail-fast"]).finish().exits(1).ops();
    assert_eq!(field(&ops, "outcome"), ["stopped", "failed", "skipped"]);
    assert_has(error_of(&ops[2]), "`bad` failed");
}

#[test]
#[ignore = "needs an engine"]
fn a_job_and_an_op_run_out_of_time() {
    let node = Node::new().with("containers.stop-grace = 1");
    let ops = [shell("slow", UNTIL_STOPPED, json!({"execution": {"timeout": 1.5}})), shell("next", "true", json!({}))];
    let ops = node.run(&job(ops)).exits(1).ops();
    assert_eq!(
        (field(&ops, "status"), field(&ops, "outcome")),
        (vec!["failed", "success"], vec!["expired", "succeeded"])
    );
    assert_has(error_of(&ops[0]), "`execution.timeout` of 1s 500ms");

    let ops = [shell("slow", "exec sleep 120", json!({})), shell("next", "true", json!({}))];
    let ran = node.start(&job(ops), &["--timeout", "2"]).finish().exits(1);
    assert_eq!((&ran.json()["status"], &ran.json()["outcome"]), (&json!("success"), &json!("expired")));
    assert_eq!(field(&ran.ops(), "outcome"), ["expired", "skipped"]);
    assert_eq!(ran.ops()[0]["diagnostics"]["reason"]["jobExpired"], true);
    assert_eq!(engine::remains_of(ran.json()["id"].as_str().unwrap()), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn restart_policies_keep_the_container_and_all_its_output() {
    let count = "echo . >> /tmp/runs; n=$(wc -l < /tmp/runs); echo run $n";
    let restart = |policy: Value| json!({"args": {"restart_policy": policy}});
    let always = json!({"args": {"restart_policy": "always"}, "execution": {"group": "g", "depends_on": ["watch"], "stop_if_dependent_stops": true}});
    let ops = [
        shell("heals", &format!("{count}; test $n = 3"), restart(json!("on-failure"))),
        shell("gives-up", &format!("{count}; exit 4"), restart(json!({"policy": "on-failure", "restart_tries": 1}))),
        shell("watch", "nc -l -p 80 -e true", together(&[])),
        shell("always", &format!("{count}; test $n = 1 || {{ nc %%ops.watch.host%% 80; {UNTIL_STOPPED}; }}"), always),
    ];
    let ops = Node::new().with("containers.stop-grace = 1").run(&job(ops)).exits(1).ops();
    assert_eq!(field(&ops, "status"), ["success", "failed", "success", "stopped"]);
    assert_eq!([0, 1, 3].map(|op| log_of(&ops[op])), ["run 1\nrun 2\nrun 3\n", "run 1\nrun 2\n", "run 1\nrun 2\n"]);
    assert_eq!((&ops[0]["diagnostics"]["state"]["RestartCount"], &ops[1]["exitCode"]), (&json!(2), &json!(4)));
}

#[test]
#[ignore = "needs an engine"]
fn what_a_result_injects_is_checked() {
    let ops = [
        shell("first", "echo '/x,type=bind,source=/etc'", json!({"results": {"path": "/.*"}})),
        shell("second", "true", json!({"args": {"volumes": [{"name": "v", "dest": "%%ops.first.results.path%%"}]}})),
    ];
    assert_has(error_of(&Node::new().run(&job(ops)).exits(1).ops()[1]), "args.volumes[0].dest is wrong");
}

#[test]
#[ignore = "needs an engine"]
fn the_node_has_a_lasting_key_or_a_wallets() {
    let node = Node::new();
    let job = script("echo %%global.host%% %%global.project%%");
    let own = log_of(&node.run(&job).exits(0).ops()[0]);
    assert_eq!(log_of(&node.run(&job).ops()[0]), own);
    // The first key of RFC 8032, section 7.1.
    let key = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60\
               d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
    let bytes = key.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap());
    let wallet = node.write("wallet.json", format!("{:?}", bytes.collect::<Vec<u8>>()));
    let address = "FVen3X669xLzsi6N2V91DoiyzHzg1uAgqiT8jZ9nS96Z";
    assert_eq!(log_of(&node.start(&job, &["--wallet", wallet]).finish().ops()[0]), format!("{address} {address}\n"));
    assert!(own.len() > 80 && !own.contains(address));
}

#[test]
#[ignore = "needs an engine"]
fn a_runaway_regex_costs_only_its_own_result() {
    let results = json!({"results": {"before": "b", "runaway": "^(a+)+$", "after": "a{3}"}});
    let op =
        Node::new().run(&job([shell("a", &format!("echo {}b", "a".repeat(60)), results)])).exits(0).ops().remove(0);
    assert_eq!((&op["results"]["before"], &op["results"]["after"]), (&json!(["b"]), &json!(["aaa"])));
    assert_has(op["results"]["runaway"].as_str().unwrap(), "took too much time");
}
