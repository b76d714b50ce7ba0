//! The one way in which commands reach jobs, wherever those are: in this machine's folder, on a node that is reached
//! over HTTP, or in a fleet. It also has the replies that the API and its clients share.

mod document;
mod fleet;
mod http;
mod local;
mod logs;
mod node_client;
pub mod replies;

use berth_job::Diagnostic;

pub use self::document::JobDocument;
pub use self::fleet::FleetClient;
pub use self::http::HttpClient;
pub use self::local::LocalClient;
pub use self::logs::{LogItem, LogStream};
pub use self::node_client::{JobDetail, NodeClient, Receipt, Submission};

type Result<T, E = Diagnostic> = std::result::Result<T, E>;
