//! The runner with the real plugins and database, against a scripted engine. These tests need no Docker.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod scripted_engine;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use berth_config::Config;
use berth_engine::{Address, Engine};
use berth_job::state::{FlowState, JobPhase, OpState, Outcome};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic};
use berth_net::Client;
use berth_runner::results::Matchers;
use berth_runner::{
    ArtifactStore, Control, EngineRetry, Events, JobSnapshot, Node, NodeParts, Purpose, Routes, RunOptions, Runner,
    check_definition,
};
use berth_sandbox::Sandbox;
use berth_store::{Home, JobOrigin, JobRecord, NodeKey, Store, StoredDefinition, random_job_id};
use serde_json::{Value, json};

use crate::scripted_engine::{IMAGE, Script, ScriptedEngine};

const SETTINGS: &str = "network.firewall = 'off'\ncontainers.init = false\ncontainers.stop-grace = 0";

async fn node(folder: &Path, socket: &Path) -> Node {
    let home = Home::new(folder.join("home"));
    let config = Config::parse(&home, SETTINGS).unwrap();
    let store = Arc::new(Store::open(&home).unwrap());
    let client = Arc::new(Client::new(config.http.clone()));
    // The compiled plugins are kept between tests, since a debug build takes seconds for each.
    let sandbox = Sandbox::new(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("runner-plugins")).unwrap();
    let plugins = berth_plugins::load(&home, &config, client.clone(), Some(sandbox)).await.unwrap();
    Node::new(NodeParts {
        engine: Engine::connect(Address::Unix(socket.into()), store.node_id()).await.unwrap(),
        key: NodeKey::of_node(&home).unwrap(),
        artifacts: ArtifactStore::open(&home, &config, store.clone(), &plugins).await.unwrap(),
        routes: Routes::new(store, &config).into(),
        matchers: Matchers::new(Vec::new()).into(),
        config,
        client,
        plugins,
    })
}

/// Runs a job with an op for each script, and gives its last state and the containers that were started.
async fn run(
    scripts: &[Script],
    execution: Value,
    adjust: impl FnOnce(&mut RunOptions),
) -> (JobSnapshot, Vec<(usize, Value)>) {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("engine.sock");
    let engine = ScriptedEngine::listen(&socket, scripts);
    let node = Arc::new(node(folder.path(), &socket).await);
    let op = |index: usize| json!({"type": "container/run", "id": format!("op{index}"), "execution": execution, "args": {"image": IMAGE, "cmd": ["step", index.to_string()]}});
    let definition = json!({"ops": Vec::from_iter((0..scripts.len()).map(op))}).to_string();
    let job = check_definition("job", definition.as_bytes(), &node.plugins, Purpose::Run).await.0.unwrap();

    let flow = FlowState::started(random_job_id().unwrap().to_string(), now_ms());
    let _lock = node.home.lock_job(&flow.id).unwrap();
    let ops = Vec::from_iter(job.definition.ops.iter().map(OpState::waiting));
    let record = JobRecord::new(flow.clone(), JobOrigin::Run, "a test", &node.engine.key());
    node.store.add_job(&record, &StoredDefinition { ops: &ops, ..StoredDefinition::default() }).unwrap();
    let mut options = RunOptions {
        submitter: Default::default(),
        owner: node.key.address(),
        has_operators_rights: true,
        data_owner: berth_job::OPERATOR.into(),
        delivery: Default::default(),
        courier: None,
        secrets: Default::default(),
        timeout: None,
        fail_fast: false,
        site: node.config.ingress.site(),
        url_secret: String::new(),
        published: Vec::new(),
        overrides: None,
        replica: None,
        is_resumable: false,
        is_resumed: false,
        next_phase: JobPhase::Ended,
    };
    adjust(&mut options);

    let runner =
        Runner::new(node.clone(), job, flow.clone(), options, Control::default(), Events::unwatched()).unwrap();
    runner.begin(flow).await.unwrap();
    runner.run().await;
    runner.clean_up().await;
    let state = runner.state();
    engine.assert_clean();
    assert_eq!(node.store.ops(&state.flow.id).unwrap(), state.ops);
    (state, engine.started())
}

fn outcomes(state: &JobSnapshot) -> Vec<&str> {
    let of_ops = state.ops.iter().map(|op| op.outcome);
    [state.flow.outcome].into_iter().chain(of_ops).map(|outcome| outcome.map_or("none", Outcome::name)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn ops_run_in_order_and_one_that_fails_fails_the_job() {
    let (state, started) = run(&[Script::Exit("one\n", 3), Script::Exit("two\n", 0)], Value::Null, |_| {}).await;
    assert_eq!(started, [(0, json!(["step", "0"])), (1, json!(["step", "1"]))]);
    assert_eq!(outcomes(&state), ["failed", "failed", "succeeded"]);
    assert_eq!(state.ops[0].exit_code, Some(3));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_fail_fast_no_op_starts_after_a_failure() {
    let (state, started) =
        run(&[Script::Exit("", 3), Script::Hang], Value::Null, |options| options.fail_fast = true).await;
    assert_eq!(started.len(), 1);
    assert_eq!(outcomes(&state), ["failed", "failed", "skipped"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_timeout_stops_all_that_runs() {
    let timeout = |options: &mut RunOptions| options.timeout = Some(Duration::from_secs(1));
    let (state, _) = run(&[Script::Hang, Script::Hang], json!({"group": "together"}), timeout).await;
    assert_eq!(outcomes(&state), ["expired"; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_that_docker_hears_of_late_is_diagnosed_for_its_own_container_alone() {
    let (state, _) = run(&[Script::LateOomKill, Script::Exit("", 137)], json!({"group": "together"}), |_| {}).await;
    let ends = Vec::from_iter(state.ops.iter().map(|op| (op.exit_code, op.was_oom_killed())));
    assert_eq!(ends, [(Some(137), true), (Some(137), false)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_start_is_the_ops_error_and_leaves_no_container() {
    let (state, started) = run(&[Script::Refuse("no room in the kernel")], Value::Null, |_| {}).await;
    assert_eq!(started, []);
    assert_eq!(outcomes(&state), ["failed"; 2]);
    let message = &state.ops[0].errors[0].message;
    assert!(
        message.starts_with("cannot start the container") && message.contains("no room in the kernel"),
        "{message}"
    );
}

/// The container is known only by its name, which a restart of the op would use again.
#[tokio::test(flavor = "multi_thread")]
async fn an_op_whose_creation_failed_ends_only_once_its_container_is_gone() {
    let (state, _) = run(&[Script::HalfMade, Script::Exit("", 0)], Value::Null, |_| {}).await;
    assert_eq!(outcomes(&state), ["failed", "failed", "succeeded"]);
}

#[tokio::test]
async fn only_a_refusal_that_follows_an_outage_gets_one_more_try() {
    use Code::{EngineRefused as Refused, EngineUnreachable as Unreachable};
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("engine.sock");
    ScriptedEngine::listen(&socket, &[]);
    let engine = Engine::connect(Address::Unix(socket), "node").await.unwrap();
    let retry = EngineRetry::new(engine, Some(Default::default()));
    let after = async |failures: &[Code]| {
        let calls = AtomicUsize::new(0);
        let call = || async {
            let failure = failures.get(calls.fetch_add(1, Ordering::SeqCst));
            failure.map_or(Ok(()), |code| Err(Diagnostic::new(*code, "no")))
        };
        (retry.call(call).await.is_ok(), calls.into_inner())
    };
    assert_eq!(after(&[Unreachable, Refused]).await, (true, 3));
    assert_eq!(after(&[Unreachable, Refused, Refused]).await, (false, 3));
    assert_eq!(after(&[Refused]).await, (false, 1));
}
