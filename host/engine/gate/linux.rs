//! The gate's system calls, for x86-64 and ARM64.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use crate::syscall::{self, AT_FDCWD, EINTR, bytes_of};
pub use crate::syscall::{Start, exit};

pub const SIGCHLD: usize = 17;
pub const ENOEXEC: usize = 8;
pub const EACCES: usize = 13;
const SIGNAL_SET_BYTES: usize = 8;

#[cfg(target_arch = "x86_64")]
mod number {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const CLOSE: usize = 3;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const CLONE: usize = 56;
    pub const EXECVE: usize = 59;
    pub const WAIT4: usize = 61;
    pub const KILL: usize = 62;
    pub const SETPGID: usize = 109;
    pub const RT_SIGTIMEDWAIT: usize = 128;
    pub const OPENAT: usize = 257;
    pub const FACCESSAT: usize = 269;
}

#[cfg(target_arch = "aarch64")]
mod number {
    pub const FACCESSAT: usize = 48;
    pub const OPENAT: usize = 56;
    pub const CLOSE: usize = 57;
    pub const READ: usize = 63;
    pub const WRITE: usize = 64;
    pub const KILL: usize = 129;
    pub const RT_SIGPROCMASK: usize = 135;
    pub const RT_SIGTIMEDWAIT: usize = 137;
    pub const SETPGID: usize = 154;
    pub const CLONE: usize = 220;
    pub const EXECVE: usize = 221;
    pub const WAIT4: usize = 260;
}

/// # Safety
/// As for [`syscall::call`].
unsafe fn call(number: usize, first: usize, second: usize, third: usize, fourth: usize) -> Result<usize, usize> {
    // SAFETY: the caller answers for the memory.
    unsafe { syscall::call(number, [first, second, third, fourth, 0]) }
}

impl Start {
    /// Empty if none is left.
    pub fn next_argument(&self) -> &'static [u8] {
        // SAFETY: the first is never the list's null, so an argument or that null follows it.
        unsafe { bytes_of(*self.arguments.add(1)) }
    }

    pub fn take_argument(&mut self) -> &'static [u8] {
        let argument = self.next_argument();
        if !argument.is_empty() {
            self.arguments = self.arguments.wrapping_add(1);
        }
        argument
    }

    /// Becomes the program at `path`, or gives the error's number.
    pub fn execute(&self, path: &CStr) -> usize {
        self.execute_with(path, self.arguments.wrapping_add(1))
    }

    /// Becomes a shell that reads the file at `path`. If it returns, the command line must not be used again.
    pub fn execute_as_script(&mut self, path: &CStr) {
        let shell = c"/bin/sh";
        // SAFETY: these are the place of the program's name, and the one before it.
        unsafe {
            *self.arguments = shell.as_ptr().cast();
            *self.arguments.add(1) = path.as_ptr().cast();
        }
        self.execute_with(shell, self.arguments);
    }

    fn execute_with(&self, path: &CStr, arguments: *const *const u8) -> usize {
        // SAFETY: the path is a C string, and both lists end with null.
        let outcome =
            unsafe { call(number::EXECVE, path.as_ptr() as usize, arguments as usize, self.variables as usize, 0) };
        outcome.err().unwrap_or_default()
    }
}

/// `false` if the input ends first.
pub fn wait_for_input() -> bool {
    let mut byte = 0_u8;
    loop {
        // SAFETY: one byte is read into one byte.
        match unsafe { call(number::READ, 0, &raw mut byte as usize, 1, 0) } {
            Err(EINTR) => {}
            outcome => return matches!(outcome, Ok(1)),
        }
    }
}

fn open(path: &CStr, flags: usize) -> Option<usize> {
    // SAFETY: the path is a C string.
    unsafe { call(number::OPENAT, AT_FDCWD, path.as_ptr() as usize, flags, 0) }.ok()
}

fn close(file: usize) {
    // SAFETY: it takes no address.
    unsafe { call(number::CLOSE, file, 0, 0, 0) }.ok();
}

fn write(file: usize, bytes: &[u8]) {
    // SAFETY: the address and the length are those of one slice.
    unsafe { call(number::WRITE, file, bytes.as_ptr() as usize, bytes.len(), 0) }.ok();
}

/// A file that is opened gets the lowest free number, which is then that of the input.
pub fn read_input_from(path: &CStr) {
    const O_RDWR: usize = 2;
    close(0);
    open(path, O_RDWR);
}

pub fn print_error(bytes: &[u8]) {
    write(2, bytes);
}

/// Replaces the content of a file that exists, if it can.
pub fn write_file(path: &CStr, bytes: &[u8]) {
    const O_WRONLY: usize = 1;
    const O_TRUNC: usize = 0o1000;
    if let Some(file) = open(path, O_WRONLY | O_TRUNC) {
        write(file, bytes);
        close(file);
    }
}

pub fn exists(path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { call(number::FACCESSAT, AT_FDCWD, path.as_ptr() as usize, 0, 0) }.is_ok()
}

/// Gives the child's id in the parent, and 0 in the child.
pub fn fork() -> Option<usize> {
    // SAFETY: with no flag but the signal for its end, the child gets a copy of all memory, and no address is used.
    unsafe { call(number::CLONE, SIGCHLD, 0, 0, 0) }.ok()
}

pub fn start_process_group() {
    // SAFETY: it takes no address.
    unsafe { call(number::SETPGID, 0, 0, 0, 0) }.ok();
}

#[derive(Clone, Copy)]
pub enum Signals {
    All,
    None,
}

/// Blocks these signals, and no others.
pub fn block(signals: Signals) {
    const SIG_SETMASK: usize = 2;
    let set = match signals {
        Signals::All => u64::MAX,
        Signals::None => 0,
    };
    // SAFETY: the set has the stated size.
    unsafe { call(number::RT_SIGPROCMASK, SIG_SETMASK, &raw const set as usize, 0, SIGNAL_SET_BYTES) }.ok();
}

pub struct Signal {
    pub number: usize,
    /// The id of the process that sent it.
    pub sender: u32,
}

/// The kernel's `siginfo_t`, as it is for a signal that a process has sent.
#[repr(C)]
struct SignalInfo {
    _head: [u64; 2],
    sender: u32,
    _rest: [u32; 27],
}

/// Takes the next blocked signal. `None` if the wait was interrupted.
pub fn wait_for_signal() -> Option<Signal> {
    let set = u64::MAX;
    let mut info = MaybeUninit::<SignalInfo>::uninit();
    let address = info.as_mut_ptr() as usize;
    // SAFETY: the set and the information have the sizes that the kernel takes them to have.
    let number =
        unsafe { call(number::RT_SIGTIMEDWAIT, &raw const set as usize, address, 0, SIGNAL_SET_BYTES) }.ok()?;
    // SAFETY: the call has succeeded, so the kernel has written all of it.
    Some(Signal { number, sender: unsafe { info.assume_init_ref() }.sender })
}

pub fn send_signal(process: usize, signal: usize) {
    // SAFETY: it takes no address.
    unsafe { call(number::KILL, process, signal, 0, 0) }.ok();
}

pub struct Ended {
    pub process: usize,
    /// For one that a signal ended it is 128 more than that signal, as in a shell.
    pub code: u8,
}

/// Takes a child that has ended, if there is one.
pub fn reap() -> Option<Ended> {
    const ANY_CHILD: usize = usize::MAX;
    const WNOHANG: usize = 1;
    let mut status = 0_u32;
    // SAFETY: the status has the size that the kernel writes.
    let process = unsafe { call(number::WAIT4, ANY_CHILD, &raw mut status as usize, WNOHANG, 0) }.ok()?;
    let [signal, code, ..] = status.to_le_bytes();
    (process != 0).then_some(Ended { process, code: if signal == 0 { code } else { signal | 128 } })
}
