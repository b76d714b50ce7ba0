//! `berth drain`, for a daemon or for one of a fleet's nodes.

use std::time::Duration;

use berth_client::HttpClient;
use berth_fleet::{Fleet, Member, NodeAnswer, NodeRequest};
use berth_job::units::Span;
use berth_job::{Code, Diagnostic, quote, suggest};
use berth_store::Home;
use serde_json::json;

use crate::args::{Drain, Global};
use crate::client::{self, Subject, fleet_client};
use crate::display::{counted, print_error_stream, printable, report};
use crate::exit::Exit;
use crate::setup::{self, Setup};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How many looks in a row a node must miss before it counts as gone, since a network may drop one.
const MISSES_UNTIL_GONE: usize = 3;

/// The node that is drained.
enum Drained<'a> {
    /// This machine's daemon, whose lock shows when it has exited.
    Daemon(HttpClient, Home),
    Remote(HttpClient),
    InFleet(&'a Fleet, Member),
}

impl Drained<'_> {
    fn subject(&self) -> String {
        match self {
            Self::Daemon(client, _) | Self::Remote(client) => client.subject(),
            Self::InFleet(_, member) => format!("the node {}", printable(member.title())),
        }
    }

    async fn ask(&self, fleet: &Fleet, member: &Member, request: NodeRequest) -> Result<usize, Diagnostic> {
        match fleet.ask(&member.id, &request).await? {
            Some(NodeAnswer { refusal: None, running, .. }) => Ok(running),
            Some(NodeAnswer { refusal: Some(cause), .. }) => {
                Err(Diagnostic::new(Code::Conflict, cause).context(self.subject()))
            }
            None => Err(Diagnostic::invalid(
                format!("{} does not answer", self.subject()),
                "it has just gone, or its Berth is of release 0.1; see `berth nodes`",
            )),
        }
    }

    /// Begins the drain, and gives how many jobs it waits for.
    async fn begin(&self, deadline: Option<Duration>) -> Result<usize, Diagnostic> {
        match self {
            Self::Daemon(client, _) | Self::Remote(client) => Ok(client.drain(deadline).await?.running),
            Self::InFleet(fleet, member) => self.ask(fleet, member, NodeRequest::Drain { deadline }).await,
        }
    }

    async fn cancel(&self) -> Result<(), Diagnostic> {
        match self {
            Self::Daemon(client, _) | Self::Remote(client) => client.cancel_drain().await.map(drop),
            Self::InFleet(fleet, member) => self.ask(fleet, member, NodeRequest::CancelDrain).await.map(drop),
        }
    }

    /// Whether the node is draining, and when it started if it says. `None` if it does not answer.
    async fn look(&self) -> Result<Option<(bool, Option<i64>)>, Diagnostic> {
        match self {
            Self::Daemon(client, _) | Self::Remote(client) => match client.status().await {
                Ok(status) => Ok(Some((status.draining, Some(status.started_at)))),
                Err(error) if matches!(error.code, Code::Unreachable | Code::Failed) => Ok(None),
                Err(error) => Err(error),
            },
            // Only the server's word that nobody listens counts. A server that is away says nothing of the node.
            Self::InFleet(fleet, member) => Ok(match fleet.ask(&member.id, &NodeRequest::Status).await {
                Ok(answer) => answer.map(|answer| (answer.is_draining, None)),
                Err(_) => Some((true, None)),
            }),
        }
    }

    /// Waits for the node's exit, and gives what to say of it. `started_at` tells the node from its successor.
    async fn until_exit(&self, started_at: Option<i64>) -> Result<String, Diagnostic> {
        let mut misses = 0;
        loop {
            if let Self::Daemon(_, home) = self
                && home.lock_for_daemon()?.is_some()
            {
                return Ok("the daemon has exited".into());
            }
            match self.look().await? {
                Some((_, since)) if since != started_at => {
                    return Ok(format!("{} has exited, and started again", self.subject()));
                }
                Some((true, _)) => misses = 0,
                Some((false, _)) => {
                    return Err(Diagnostic::failed("the drain was cancelled", "the node starts jobs again"));
                }
                None if matches!(self, Self::Daemon(..)) => {}
                None => misses += 1,
            }
            if misses == MISSES_UNTIL_GONE {
                return Ok(format!("{} no longer answers, as after its exit", self.subject()));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

async fn find_member(fleet: &Fleet, word: Option<&str>) -> Result<Member, Diagnostic> {
    let word = word.ok_or_else(|| {
        Diagnostic::invalid("no node is named", "write `berth drain NODE --nats URL`; `berth nodes` lists them")
    })?;
    let (mut named, others): (Vec<_>, Vec<_>) =
        fleet.members().await?.into_iter().partition(|it| it.id == word || it.title() == word);
    match named.pop() {
        Some(only) if named.is_empty() => Ok(only),
        Some(_) => Err(Diagnostic::invalid(
            format!("several nodes are called {}", quote(word)),
            "give an id from `berth nodes`",
        )),
        None => {
            let names = Vec::from_iter(others.iter().map(Member::title));
            let help = if names.is_empty() { "no node works this queue".into() } else { suggest(word, &names) };
            Err(Diagnostic::new(Code::NotFound, format!("the fleet has no node {}", quote(word))).with_help(help))
        }
    }
}

pub async fn drain(global: &Global, options: &Drain) -> Result<Exit, Diagnostic> {
    if options.fleet.nats.is_some() {
        let client = fleet_client(global, &Setup::load(global)?, &options.fleet)?;
        let fleet = client.fleet().await?;
        return act(global, options, Drained::InFleet(fleet, find_member(fleet, options.node.as_deref()).await?)).await;
    }
    let home = setup::home(global)?;
    let node = match client::remote(global, Subject::Node).await? {
        Some(client) => Drained::Remote(client),
        None => Drained::Daemon(HttpClient::to_running_daemon(&home).await?, home),
    };
    act(global, options, node).await
}

async fn act(global: &Global, options: &Drain, node: Drained<'_>) -> Result<Exit, Diagnostic> {
    let subject = node.subject();
    if options.cancel {
        let was_working = node.look().await?.is_some_and(|(is_draining, _)| !is_draining);
        node.cancel().await?;
        let news = if was_working { "was not draining" } else { "starts jobs again" };
        return report(global.json, &json!({"draining": false}), &format!("{subject} {news}")).map(|()| Exit::Success);
    }
    let started_at = node.look().await?.and_then(|(_, since)| since);
    let running = node.begin(options.deadline.map(|Span(time)| time)).await?;
    let limit = options.deadline.map(|time| format!(", for {time} at most")).unwrap_or_default();
    let news = format!("{subject} starts no more jobs, and waits for {}{limit}", counted(running, "job"));
    if options.no_wait {
        return report(global.json, &json!({"draining": true, "running": running}), &news).map(|()| Exit::Success);
    }
    print_error_stream(&news);
    report(global.json, &json!({"drained": true}), &node.until_exit(started_at).await?).map(|()| Exit::Success)
}
