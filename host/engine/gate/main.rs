//! The gate is the first process of a job's container, and runs its command: `gate OPTION... -- PROGRAM ARGUMENT...`.
//! [`protocol`] has the options.
//!
//! It uses no C library, so it runs in any image and takes a few kilobytes. `build.rs` compiles it.

#![no_std]
#![no_main]
// Or the compiler would turn loops into calls to the C library.
#![no_builtins]

mod linux;
mod program;
#[path = "../src/gate/protocol.rs"]
mod protocol;
mod syscall;

use linux::{Signal, Signals, Start};

/// The exit code when the gate itself fails, as `docker run` has it.
const GATE_FAILED: u8 = 125;

#[derive(Default)]
struct Options {
    waits: bool,
    is_init: bool,
    any_signal_stops: bool,
}

impl Options {
    fn take_from(start: &mut Start) -> Self {
        let mut options = Self::default();
        loop {
            let argument = start.take_argument();
            let is = |option: &str| argument.iter().eq(option.as_bytes());
            if argument.is_empty() || is(protocol::END_OF_OPTIONS) {
                return options;
            }
            options.waits |= is(protocol::WAIT);
            options.is_init |= is(protocol::INIT);
            options.any_signal_stops |= is(protocol::ANY_SIGNAL_STOPS);
        }
    }

    fn is_request_to_stop(&self, signal: &Signal) -> bool {
        // A process outside the container has no id within it.
        let is_from_outside = signal.sender == 0;
        let is_steering = protocol::STEERING_SIGNALS.iter().any(|(_, number)| *number == signal.number);
        is_from_outside && (self.any_signal_stops || !is_steering)
    }
}

fn main(mut start: Start) -> ! {
    let options = Options::take_from(&mut start);
    if options.is_init {
        // A signal that comes before the first wait is then kept for it.
        linux::block(Signals::All);
        match linux::fork() {
            None => fail(b"", b"it cannot start a process", GATE_FAILED),
            Some(0) => {
                // A signal that the program sends to its own group must not come back to it through the gate.
                linux::start_process_group();
                linux::block(Signals::None);
            }
            Some(child) => supervise(child, &options),
        }
    }
    if options.waits && !linux::wait_for_input() {
        fail(b"", b"its input was closed", GATE_FAILED);
    }
    linux::read_input_from(c"/dev/null");
    program::run(start)
}

/// Passes signals on and reaps orphans, and ends as the child ends.
fn supervise(child: usize, options: &Options) -> ! {
    linux::write_file(protocol::STOP_RECORD, protocol::NOT_TOLD);
    loop {
        if let Some(signal) = linux::wait_for_signal().filter(|signal| signal.number != linux::SIGCHLD) {
            if options.is_request_to_stop(&signal) {
                linux::write_file(protocol::STOP_RECORD, protocol::TOLD);
            }
            linux::send_signal(child, signal.number);
        }
        while let Some(ended) = linux::reap() {
            if ended.process == child {
                linux::exit(ended.code);
            }
        }
    }
}

fn fail(program: &[u8], cause: &[u8], code: u8) -> ! {
    linux::print_error(protocol::MESSAGE_START.as_bytes());
    linux::print_error(program);
    linux::print_error(cause);
    linux::print_error(b"\n");
    linux::exit(code)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    linux::exit(GATE_FAILED)
}
