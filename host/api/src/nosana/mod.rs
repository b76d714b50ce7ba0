//! The routes and sockets that Nosana's clients use, in the shapes that those expect.

pub(crate) mod closing;
mod frames;
mod grant;
pub(crate) mod info;
pub(crate) mod keys;
pub(crate) mod machine;
mod node_info;
pub(crate) mod sockets;
pub(crate) mod state;
pub(crate) mod stats;
pub(crate) mod steer;
mod terminal;
