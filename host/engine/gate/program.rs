//! Finds a program by `PATH` and becomes it, as `execvp` does in an engine's init.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use crate::linux::{self, Start};
use crate::{fail, protocol};

/// The kernel's limit, with the closing zero.
const MAX_PATH_BYTES: usize = 4096;

pub fn run(mut start: Start) -> ! {
    let program = start.next_argument();
    let has_folder = program.iter().rfind(|byte| **byte == b'/').is_some();
    let folders = if has_folder { b"" } else { start.variable(b"PATH=").unwrap_or(protocol::DEFAULT_PATH.as_bytes()) };
    let mut failure = (protocol::NOT_FOUND, 127);
    let mut buffer = [const { MaybeUninit::uninit() }; MAX_PATH_BYTES];
    for folder in folders.split(|byte| *byte == b':') {
        let Some(path) = join(&mut buffer, folder, program) else { continue };
        match start.execute(path) {
            linux::ENOEXEC => {
                start.execute_as_script(path);
                fail(program, protocol::NOT_LOADABLE.as_bytes(), 127);
            }
            linux::EACCES => failure = (protocol::NOT_EXECUTABLE, 126),
            // The kernel says the same of a missing interpreter as of a missing program.
            _ if linux::exists(path) => failure = (protocol::NOT_LOADABLE, 127),
            _ => {}
        }
    }
    let (cause, code) = failure;
    fail(program, cause.as_bytes(), code)
}

/// `None` if the path is too long.
fn join<'a>(buffer: &'a mut [MaybeUninit<u8>], folder: &[u8], name: &[u8]) -> Option<&'a CStr> {
    let separator: &[u8] = if folder.is_empty() { b"" } else { b"/" };
    let mut length = 0;
    for part in [folder, separator, name, b"\0"] {
        for byte in part {
            buffer.get_mut(length)?.write(*byte);
            length += 1;
        }
    }
    // SAFETY: the first `length` bytes were just written. Only the last is zero, since the parts come from C strings.
    Some(unsafe { CStr::from_bytes_with_nul_unchecked(buffer.get(..length)?.assume_init_ref()) })
}
