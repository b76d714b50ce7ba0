//! Whether the kernel killed a container for lack of memory, where the engine's record of it does not say so.

use std::collections::HashMap;
use std::time::Duration;

use bollard::query_parameters::EventsOptions;
use futures_util::StreamExt;
use http::Method;

use crate::connect::text;
use crate::log::parse_time;
use crate::{Engine, Exit, Kind};

/// How long Docker is given to report a kill after the exit. Every other kill waits this out, so it is short.
const LATE_EVENT_WAIT: Duration = Duration::from_millis(250);
/// A diagnosis is not worth a longer wait for an engine that has stalled.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// The number of out-of-memory kills on the engine's machine, where Berth has to go by that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct OomKillCount(Option<u64>);

impl Engine {
    /// Call it before a container starts, and give the count to [`Engine::had_unrecorded_oom_kill`].
    pub fn oom_kill_count(&self) -> OomKillCount {
        let read = || {
            let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
            counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
        };
        OomKillCount((self.kind == Kind::Podman && self.is_local()).then(read).flatten())
    }

    /// Whether a killed container ran out of memory, although its record lacks `OOMKilled`.
    ///
    /// Docker leaves that out when it hears of the exit before the kill, but then still sends an event for the kill.
    /// Podman's service before version 5 tells nothing, so there any such kill on the machine counts.
    pub async fn had_unrecorded_oom_kill(&self, id: &str, exit: &Exit, before: OomKillCount) -> bool {
        match self.kind {
            Kind::Docker => tokio::time::timeout(ANSWER_TIMEOUT, self.oom_event(id, exit)).await == Ok(Some(())),
            Kind::Podman => self.oom_kill_count() > before,
        }
    }

    /// Waits for Docker's `oom` event of the run that ended with `exit`.
    async fn oom_event(&self, id: &str, exit: &Exit) -> Option<()> {
        let timestamp = |time: Duration| Some(format!("{}.{:09}", time.as_secs(), time.subsec_nanos()));
        let filters = [("container", id), ("event", "oom")].map(|(key, value)| (key.into(), vec![value.into()]));
        // `Engine::clock` has whole seconds, which is too coarse for so short a wait.
        let about = self.call(Method::GET, "/info", None).await.ok()?;
        let now = parse_time(text(&about, "/SystemTime")?)?;
        let options = EventsOptions {
            since: timestamp(exit.started_at()?),
            until: timestamp(now + LATE_EVENT_WAIT),
            filters: Some(HashMap::from(filters)),
        };
        self.docker.events(Some(options)).next().await?.ok().map(drop)
    }
}
