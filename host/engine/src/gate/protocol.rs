//! What the gate and the host agree on. Both are compiled with this file.

use core::ffi::CStr;

/// The `PATH` that both engines give a container whose image sets none.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The option that closes the gate: it waits for a byte of input before it runs the program.
pub const WAIT: &str = "--wait";
/// The option that makes the gate stay as the program's init and keep the [`STOP_RECORD`]. Without it the gate becomes
/// the program.
pub const INIT: &str = "--init";
/// The option that makes even one of the [`STEERING_SIGNALS`] a request to stop.
pub const ANY_SIGNAL_STOPS: &str = "--any-signal-stops";
pub const END_OF_OPTIONS: &str = "--";

/// The names and numbers of the signals with which operators steer a program that is to go on.
pub const STEERING_SIGNALS: [(&str, usize); 4] = [("HUP", 1), ("USR1", 10), ("USR2", 12), ("CONT", 18)];

/// The file that says whether the program has been told to stop from outside the container. The two answers differ in
/// length, since an engine gives a file's size much sooner than its content.
pub const STOP_RECORD: &CStr = c"/.berth/stopped";
pub const NOT_TOLD: &[u8] = b"no";
pub const TOLD: &[u8] = b"yes";

/// The start of the gate's messages. The program's name follows, and then one of the causes below.
pub const MESSAGE_START: &str = "berth-gate: ";
pub const NOT_FOUND: &str = ": no such program";
pub const NOT_EXECUTABLE: &str = ": permission denied";
pub const NOT_LOADABLE: &str = ": cannot be loaded";
