//! What the gate and the host agree on. Both are compiled with this file.

use core::ffi::CStr;

/// What both engines give a container whose image sets no `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// With this as its first argument the gate does not wait. With any other it does.
pub const OPEN: &str = "--open";

/// The file in which the gate notes whether its program has been told to stop from outside the container.
pub const SIGNAL_RECORD: &CStr = c"/.berth/signals";
pub const NO_SIGNAL: &[u8] = b"none";
pub const SIGNALLED: &[u8] = b"some";

/// The gate's messages have this, then the program's name, and then one of the causes below.
pub const MESSAGE_START: &str = "berth-gate: ";
pub const NOT_FOUND: &str = ": no such program";
pub const NOT_EXECUTABLE: &str = ": permission denied";
pub const NOT_LOADABLE: &str = ": cannot be loaded";
