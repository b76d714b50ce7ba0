//! The checks that start containers.

use std::collections::BTreeSet;

use berth_engine::Mode;
use berth_engine::firewall::Guarded;
use berth_engine::gpu::Gpu;
use berth_engine::{ContainerPolicy, User};
use berth_job::units::Size;
use tokio_util::task::TaskTracker;

use super::probe::Sight;
use super::trial::{Kit, Setting, Trial};
use super::{CheckTopic, Finding, Scope};
use berth_job::Diagnostic;
use berth_runner::Node;

const MOUNT_FIX: &str = "put `cache.folder` where the engine can mount and run files; if the engine calls that folder \
                         otherwise, set `cache.engine-folder`";
const HARDENING_FIX: &str =
    "upgrade the engine; a rootless one needs cgroup v2, with the cpu, memory and pids controllers";
const NETWORK_FIX: &str = "see the engine's own log, and that `network.range` overlaps no other network";

pub(super) struct ContainerFindings {
    pub mounts: Finding,
    pub hardening: Finding,
    pub networks: Finding,
    pub gpus: Finding,
}

/// Runs the checks that start containers. `gpus` is `None` if the check of the GPUs has failed.
///
/// The checks are a task of `cleaning`, so that a caller who gives up on them leaves nothing half made.
pub(super) async fn check(
    node: Result<&Node, CheckTopic>,
    scope: Scope<'_>,
    gpus: Option<&Vec<Gpu>>,
    cleaning: &TaskTracker,
) -> ContainerFindings {
    let scope = if matches!(scope, Scope::Tasks) { Scope::Tasks } else { Scope::Jobs };
    let checking = cleaning.spawn(run_checks(node.cloned(), scope, gpus.cloned(), cleaning.clone()));
    checking.await.unwrap_or_else(|cause| {
        let failed = Finding::fail(format!("the check did not finish: {cause}"), "run `berth doctor` again");
        ContainerFindings { mounts: failed.clone(), hardening: failed.clone(), networks: failed.clone(), gpus: failed }
    })
}

async fn run_checks(
    node: Result<Node, CheckTopic>,
    scope: Scope<'static>,
    gpus: Option<Vec<Gpu>>,
    cleaning: TaskTracker,
) -> ContainerFindings {
    let node = node.as_ref().map_err(|needed| *needed);
    let gpus = gpus.as_ref();
    let trial = match node {
        Ok(node) => Trial::begin(node).await.map_err(|error| Finding::of_error(error, MOUNT_FIX)),
        Err(needed) => Err(Finding::skip(needed)),
    };
    let kit = match &trial {
        Ok(trial) => trial.kit().await.map_err(|error| Finding::of_error(error, MOUNT_FIX)),
        Err(finding) => Err(finding.clone()),
    };
    let ready = trial.as_ref().ok().zip(kit.as_ref().ok());
    let (mounts, hardening) = match ready {
        Some((trial, kit)) => trial.check_mounts_and_hardening(kit).await,
        None => (
            kit.as_ref().err().cloned().unwrap_or(Finding::skip(CheckTopic::Engine)),
            Finding::skip(node.err().unwrap_or(CheckTopic::BindMounts)),
        ),
    };
    let ready = ready.filter(|_| mounts.passes());
    let networks = async {
        match (&trial, scope) {
            (_, Scope::Tasks) => Finding::info("tasks have none"),
            (Ok(trial), _) => trial
                .check_network(ready.map(|(_, kit)| kit))
                .await
                .unwrap_or_else(|it| Finding::of_error(it, NETWORK_FIX)),
            (Err(_), _) => hardening.clone(),
        }
    };
    let gpus = async {
        match (gpus, ready) {
            (None, _) => Finding::skip(CheckTopic::Gpus),
            (Some(gpus), _) if gpus.is_empty() => Finding::info("there are none to give"),
            (Some(gpus), Some((trial, kit))) => trial.check_gpus(kit, gpus).await,
            (Some(_), None) => hardening.clone(),
        }
    };
    let (networks, gpus) = tokio::join!(networks, gpus);
    if let Ok(trial) = trial {
        cleaning.spawn(trial.end());
    }
    ContainerFindings { mounts, hardening, networks, gpus }
}

fn judge_hardening(sight: &Sight, policy: &ContainerPolicy) -> Finding {
    let faults = [
        (sight.user == 0, "it runs as root"),
        (sight.has_capabilities, "it has capabilities"),
        (sight.may_gain_privileges, "it may gain privileges"),
        (sight.is_root_writable, "its root folder is writable"),
        (sight.has_network, "it has a network"),
    ];
    let faults = Vec::from_iter(faults.into_iter().filter_map(|(is_so, fault)| is_so.then_some(fault)));
    match sight.memory_limit.map(Size).filter(|limit| Some(*limit) <= policy.memory) {
        _ if !faults.is_empty() => {
            Finding::fail(format!("the engine ignores what it is asked: {}", faults.join(", ")), HARDENING_FIX)
        }
        Some(limit) => {
            Finding::ok(format!("as user {}, read-only, with no network and {limit} of memory", User::unprivileged()))
        }
        None => Finding::info("it runs, but shows no limit on its memory").with_fix(HARDENING_FIX),
    }
}

impl Trial<'_> {
    /// Checks bind mounts and hardening. One container answers both, unless it fails.
    async fn check_mounts_and_hardening(&self, kit: &Kit) -> (Finding, Finding) {
        let config = &self.node.config;
        let plain = &config.containers;
        let hardened = config.containers.hardened(config.flashml.cpus, config.flashml.memory);
        let run = |name, policy| self.run(kit, Setting { name, policy, network: None, gpus: None });
        let mounted =
            Finding::ok(format!("a container reads and writes in {}", self.node.artifacts.cache.root().display()));
        match run("hardened", &hardened).await {
            Ok(sight) => (mounted, judge_hardening(&sight, &hardened)),
            Err(first) => match run("plain", plain).await {
                Ok(_) => (mounted, Finding::of_error(first, HARDENING_FIX)),
                Err(second) => (Finding::of_error(second, MOUNT_FIX), Finding::skip(CheckTopic::BindMounts)),
            },
        }
    }

    /// Checks a job's network and its firewall. Without a kit, no container can try the network.
    async fn check_network(&self, kit: Option<&Kit>) -> Result<Finding, Diagnostic> {
        let Node { config, engine, .. } = self.node;
        let network = self.node.networks.lease(&self.job).await?;
        let guard = async |guarded: Guarded<'_>| {
            engine.guard_network(&network, &config.network, guarded).await.map(|_| "behind the firewall")
        };
        let guarded = match kit {
            _ if config.network.firewall == Mode::Off => Ok("no firewall, as set"),
            _ if !engine.guards_each_start() => guard(Guarded::Job(&self.job)).await,
            Some(kit) => guard(Guarded::Container(&self.idle_container(kit, &network.name).await?)).await,
            None => Ok("firewall not tried"),
        };
        if let Some(kit) = kit {
            let setting =
                Setting { name: "network", policy: &config.containers, network: Some(&network.name), gpus: None };
            if !self.run(kit, setting).await?.has_network {
                return Ok(Finding::fail("a container on a job's network has no route", NETWORK_FIX));
            }
        }
        Ok(match guarded {
            Ok(state) => Finding::ok(format!("{}, {state}", network.subnet)),
            Err(cause) if config.network.firewall == Mode::Require => Finding::fail(
                format!("no firewall rules can be set, so jobs are refused: {cause}"),
                berth_runner::firewall_help(&cause),
            ),
            Err(cause) => {
                let risk = "no firewall rules can be set, so jobs may reach this machine and its networks";
                Finding::info(format!("{risk}: {cause}")).with_fix(cause.help())
            }
        })
    }

    async fn check_gpus(&self, kit: &Kit, gpus: &[Gpu]) -> Finding {
        let uuids = gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        let request = match self.node.engine.gpu_request(uuids, self.node.config.gpus.docker_driver).await {
            Ok(request) => request,
            Err(error) => return Finding::of_error(error, "see the engine's own log"),
        };
        let cards = BTreeSet::from_iter(gpus.iter().map(|gpu| gpu.mig_of.as_ref().unwrap_or(&gpu.uuid))).len();
        match self
            .run(
                kit,
                Setting { name: "gpus", policy: &self.node.config.containers, network: None, gpus: Some(&request) },
            )
            .await
        {
            Ok(sight) if sight.has_all_gpus || sight.gpus >= cards => Finding::ok(format!("it can open all {cards}")),
            Ok(sight) => Finding::fail(format!("it can open {} of {cards}", sight.gpus), request.help()),
            Err(error) => Finding::of_error(error, request.help()),
        }
    }
}
