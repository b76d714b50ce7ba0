//! The options of the doctor, and of the commands that deal with sources of work.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use berth_job::image::ImageRef;
use clap::Args;

use super::market::MarketOptions;

#[derive(Args)]
pub struct Doctor {
    /// Pull this image, and fail if that cannot be done [default: try hello-world]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| text.parse::<ImageRef>().map_err(|cause| cause.to_string()))]
    pub image: Option<ImageRef>,
    /// Pull nothing
    #[arg(long, conflicts_with = "image")]
    pub offline: bool,
}

#[derive(Args)]
pub struct Work {
    /// A FlashML coordinator [default: `work.coordinator`]
    #[arg(long, value_name = "URL")]
    pub coordinator: Option<String>,
    /// A NATS server with JetStream, or several with commas [default: `work.nats`]
    #[arg(long, value_name = "URL")]
    pub nats: Option<String>,
    /// A Nosana market; this process is then the node's daemon too [default: `work.market`]
    #[arg(long, value_name = "ADDRESS")]
    pub market: Option<String>,
    /// What a fleet calls this node [default: the host name]
    #[arg(long, value_parser = label)]
    pub name: Option<String>,
    /// How many tasks of each source may run at once [default: 1]
    #[arg(long, value_name = "N")]
    pub slots: Option<NonZeroUsize>,
    /// Exit once this many results have been accepted
    #[arg(long, value_name = "N")]
    pub max_tasks: Option<NonZeroU64>,
    /// Check the node again after this many failures in a row; 0 is never [default: 3]
    #[arg(long, value_name = "N")]
    pub max_consecutive_failures: Option<u32>,
    /// Allow this image, or those that a pattern with `*` names; may be repeated
    #[arg(long, value_name = "PATTERN")]
    pub allow_image: Vec<String>,
    /// Also take work that is meant for this pool; may be repeated
    #[arg(long, value_name = "NAME", value_parser = label)]
    pub pool: Vec<String>,
    /// Offer a folder to FlashML tasks that name its label; may be repeated
    #[arg(long, value_name = "LABEL=DIR", value_parser = local_data)]
    pub local_data: Vec<(String, PathBuf)>,
    /// Log JSON lines on a terminal too
    #[arg(long)]
    pub log_json: bool,
    #[command(flatten)]
    pub for_market: MarketOptions,
}

#[derive(Args)]
pub struct Coordinator {
    /// The FlashML coordinator [default: `work.coordinator`]
    pub url: Option<String>,
}

#[derive(Args)]
pub struct Login {
    #[command(flatten)]
    pub coordinator: Coordinator,
    /// Read a token from the prompt or standard input, in place of approving a code in a browser
    #[arg(long)]
    pub token: bool,
}

#[derive(Args, Default)]
pub struct Fleet {
    /// Use a fleet's queue on this NATS server, in place of this node; alone, the one in `work.nats`
    #[arg(long, value_name = "URL")]
    pub nats: Option<Option<String>>,
}

pub(super) fn label(text: &str) -> Result<String, &'static str> {
    berth_config::is_label(text)
        .then(|| text.into())
        .ok_or("use letters, digits and `._-`, and start with a letter or digit")
}

fn local_data(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("expected a label and a folder, such as scans=/data/scans")?;
    Ok((label(name)?, std::path::absolute(path).map_err(|_| "the folder is missing")?))
}
