//! A file that a resource plugin is describing, before it joins a listing.

use berth_cache::{Archive, Remote};

#[derive(Default)]
pub struct FileDraft {
    pub(crate) path: String,
    pub(crate) inline: Option<Vec<u8>>,
    pub(crate) remote: Remote,
    pub(crate) archive: Option<Archive>,
    pub(crate) strip: u32,
    pub(crate) fault: Option<&'static str>,
}
