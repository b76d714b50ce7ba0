//! The gate runs a job's command in its container: `gate --closed|--open PROGRAM ARGUMENT...`.
//!
//! A closed gate first waits for a byte of input. Behind an init the gate stays as the program's parent, passes signals
//! on, and notes in a file whether one from outside has told it to stop. As the container's first process it becomes the program,
//! which may need that place.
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

use linux::{Signal, Signals, Start};

/// The exit code when the gate itself fails, as `docker run` has it.
const GATE_FAILED: u8 = 125;

fn main(mut start: Start) -> ! {
    let is_open = start.take_argument().iter().eq(protocol::OPEN.as_bytes());
    if !is_open && !linux::wait_for_input() {
        fail(b"", b"its input was closed", GATE_FAILED);
    }
    linux::read_input_from(c"/dev/null");
    if linux::is_first_process() {
        program::run(start);
    }
    // A signal that comes before the first wait is then kept for it.
    linux::block(Signals::All);
    match linux::fork() {
        None => fail(b"", b"it cannot start a process", GATE_FAILED),
        Some(0) => {
            // A signal that the program sends to its own group must not come back to it through the gate.
            linux::start_process_group();
            linux::block(Signals::None);
            program::run(start)
        }
        Some(child) => watch(child),
    }
}

/// Ends as the child ends.
fn watch(child: usize) -> ! {
    linux::overwrite(protocol::SIGNAL_RECORD, protocol::NO_SIGNAL);
    loop {
        if let Some(signal) = linux::wait_for_signal().filter(|signal| signal.number != linux::SIGCHLD) {
            if is_request_to_stop(&signal) {
                linux::overwrite(protocol::SIGNAL_RECORD, protocol::SIGNALLED);
            }
            linux::send_signal(child, signal.number);
        }
        if let Some(code) = linux::exit_code_of(child) {
            linux::exit(code);
        }
    }
}

/// An image may choose its stop signal, so this leaves out only those with which operators steer a program.
fn is_request_to_stop(signal: &Signal) -> bool {
    // The sender is 0 for a process outside the container, and 1 for the init, which passes those on.
    let is_from_outside = signal.sender <= 1;
    is_from_outside && !matches!(signal.number, linux::SIGHUP | linux::SIGUSR1 | linux::SIGUSR2 | linux::SIGCONT)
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
