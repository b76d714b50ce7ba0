//! The one way in which commands reach jobs, wherever those are: in this machine's folder, on a node that is reached
//! over HTTP, or in a fleet. It also has the replies that the API and its clients share.

mod data_client;
mod document;
mod fleet;
mod fleet_data;
mod fleet_pull;
mod gpus;
mod http;
mod local;
mod local_data;
mod logs;
mod node_client;
mod pull;
mod remote;
mod remotes;
pub mod replies;
mod secrets;
mod shell;
mod uploads;

use berth_job::Diagnostic;

pub use self::data_client::DataClient;
pub use self::document::JobDocument;
pub use self::fleet::FleetClient;
pub use self::fleet_pull::NodePull;
pub use self::gpus::{ClearedGpu, GpuReport, ListedGpu};
pub use self::http::HttpClient;
pub use self::local::LocalClient;
pub use self::logs::{LogItem, LogQuery, LogStream, check_attempt};
pub use self::node_client::{JobDetail, NodeClient, Receipt, Submission, secrets_in_environment};
pub use self::pull::{PullPlan, PullReport};
pub use self::remote::{Identity, Remote, node_url};
pub use self::remotes::Remotes;
pub use self::secrets::ListedSecret;
pub use self::shell::{Shell, ShellInput, ShellOutput, ShellRequest, Terminal, container_for};
pub use self::uploads::{FilesReply, OfferReply, OutgoingUpload, UploadClient};

type Result<T, E = Diagnostic> = std::result::Result<T, E>;
