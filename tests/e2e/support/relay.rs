//! A relay to a server that can hold a transfer half way, so that a test can act in the middle of it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};

use rustix::net::{Shutdown, shutdown};

use super::eventually;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Request,
    Reply,
}

/// Where an exchange is held.
#[derive(Clone, Copy)]
pub struct Hold {
    /// Parts of the first line of its request.
    pub request: &'static [&'static str],
    pub direction: Direction,
    /// The most bytes that pass in that direction.
    pub after_bytes: usize,
}

#[derive(Default)]
struct State {
    hold: Option<Hold>,
    is_holding: bool,
}

/// The hold that one connection's request has met, with the bytes that may still pass.
type Pending = Mutex<Option<Hold>>;

#[derive(Clone, Default)]
pub struct Relay(Arc<(Mutex<State>, Condvar)>);

impl Relay {
    /// Relays from a new port on loopback to `server`, and gives that port's address.
    pub fn listen_for_tcp(&self, server: String) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        self.serve(move || Ok([listener.accept()?.0.into(), TcpStream::connect(&server)?.into()]));
        address
    }

    /// Relays from a new socket at `path` to the one at `server`.
    pub fn listen_for_unix(&self, path: &Path, server: String) {
        let listener = UnixListener::bind(path).unwrap();
        self.serve(move || Ok([listener.accept()?.0.into(), UnixStream::connect(&server)?.into()]));
    }

    /// `accept` gives a client's socket, and one to the server for it.
    fn serve(&self, accept: impl Fn() -> io::Result<[OwnedFd; 2]> + Send + 'static) {
        let relay = self.clone();
        std::thread::spawn(move || {
            while let Ok(sockets) = accept() {
                let [client, server] = sockets.map(|socket| Arc::new(File::from(socket)));
                let pending = Arc::new(Pending::default());
                let ways = [(Direction::Request, client.clone(), server.clone()), (Direction::Reply, server, client)];
                for (direction, from, to) in ways {
                    let relay = relay.clone();
                    let pending = pending.clone();
                    std::thread::spawn(move || relay.carry(direction, &from, &to, &pending));
                }
            }
        });
    }

    fn carry(&self, direction: Direction, mut from: &File, mut to: &File, pending: &Pending) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..count];
            if direction == Direction::Request
                && let Some(hold) = self.hold_for(bytes)
            {
                *pending.lock().unwrap() = Some(hold);
            }
            if !may_pass(pending, direction, count) {
                self.wait_for_cut();
                shutdown(from, Shutdown::Both).ok();
                break;
            }
            if to.write_all(bytes).is_err() {
                break;
            }
        }
        shutdown(to, Shutdown::Write).ok();
    }

    fn hold_for(&self, bytes: &[u8]) -> Option<Hold> {
        let hold = self.0.0.lock().unwrap().hold?;
        let line = String::from_utf8_lossy(&bytes[..memchr::memchr(b'\n', bytes)?]);
        hold.request.iter().all(|part| line.contains(part)).then_some(hold)
    }

    fn wait_for_cut(&self) {
        let (state, changed) = &*self.0;
        let mut state = state.lock().unwrap();
        state.is_holding = state.hold.is_some();
        drop(changed.wait_while(state, |state| state.is_holding).unwrap());
    }

    /// Holds each such exchange from now on.
    pub fn hold(&self, hold: Hold) {
        self.0.0.lock().unwrap().hold = Some(hold);
    }

    #[track_caller]
    pub fn wait_until_holding(&self) {
        eventually("the exchange that is to be held", || self.0.0.lock().unwrap().is_holding.then_some(()));
    }

    /// Ends the connections that are held, and lets all later ones pass.
    pub fn cut(&self) {
        *self.0.0.lock().unwrap() = State::default();
        self.0.1.notify_all();
    }
}

/// Counts bytes against a connection's hold. `false` once they would go past it.
fn may_pass(pending: &Pending, direction: Direction, count: usize) -> bool {
    let mut pending = pending.lock().unwrap();
    let Some(hold) = pending.as_mut().filter(|hold| hold.direction == direction) else { return true };
    let Some(left) = hold.after_bytes.checked_sub(count) else { return false };
    hold.after_bytes = left;
    true
}
