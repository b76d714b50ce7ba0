//! A server of SFTP version 3, with OpenSSH's extensions and two of Berth's, on standard input and output.
//!
//! It runs in a job's container as the container's user, so the kernel resolves each path there and checks each right.
//! It uses no C library and no heap, so it runs in any image and its memory is fixed. `build.rs` compiles it.

#![no_std]
#![no_main]
// Or the compiler would turn the loops in `memory` into calls to themselves.
#![no_builtins]
// Cargo does not compile this program, so the workspace's lints do not reach it.
#![warn(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::undocumented_unsafe_blocks)]

mod attributes;
mod buffer;
mod error;
mod extensions;
mod handles;
mod linux;
mod listing;
mod memory;
mod paths;
#[path = "../src/sftp/protocol.rs"]
mod protocol;
mod reply;
mod requests;
mod survey;
#[path = "../gate/syscall.rs"]
#[expect(dead_code, reason = "the server takes no arguments")]
mod syscall;
mod writers;

use handles::Handles;
use protocol::{Fields, MAX_PACKET_BYTES};
use reply::Reply;
use syscall::{Start, exit};
use writers::Writers;

/// The exit code after input that is not SFTP, or output that nobody takes.
const BROKEN: u8 = 1;

struct Server {
    /// The folder that `~` stands for.
    home: &'static [u8],
    handles: Handles,
    writers: Writers,
    reply: Reply,
}

fn main(start: Start) -> ! {
    let mut server = Server {
        home: start.variable(b"HOME=").filter(|home| !home.is_empty()).unwrap_or(b"/"),
        handles: Handles::new(),
        writers: Writers::new(),
        reply: Reply::new(),
    };
    let mut input = [0; MAX_PACKET_BYTES];
    loop {
        let mut length = [0; 4];
        if !linux::read_input(&mut length) {
            exit(0);
        }
        let Some(packet) = input.get_mut(..u32::from_be_bytes(length) as usize) else { exit(BROKEN) };
        if !linux::read_input(packet) {
            exit(BROKEN);
        }
        let mut fields = Fields(packet);
        let (Ok(kind), Ok(id)) = (fields.u8(), fields.u32()) else { exit(BROKEN) };
        server.reply.id = id;
        if let Err(error) = server.answer(kind, &mut fields) {
            server.reply.status(Err(error)).unwrap_or_else(|_| exit(BROKEN));
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    exit(BROKEN)
}
