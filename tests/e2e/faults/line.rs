//! A line to the real engine that can break or go silent, so that only one test's Berth loses its engine.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex};

use crate::support::{engine, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Every connection ends, and new ones end at once.
    Killed,
    /// Connections are taken, and nothing passes.
    Hung,
}

#[derive(Default)]
struct State {
    /// A method, a part of the path, and what follows such a request.
    trap: Option<(&'static str, &'static str, Fault)>,
    fault: Option<Fault>,
    clients: Vec<UnixStream>,
    /// The id of a container whose record is shown without its start.
    hidden_start: Option<String>,
}

impl State {
    fn strike(&mut self, fault: Fault) {
        self.trap = None;
        self.fault = Some(fault);
        if fault == Fault::Killed {
            self.clients.drain(..).for_each(|client| client.shutdown(Shutdown::Both).unwrap_or(()));
        }
    }
}

/// Docker gives a time that is not set as one in the year 1.
fn erase_start(reply: &mut [u8], container: &str) {
    const KEY: &[u8] = br#""StartedAt":""#;
    let find = |part: &[u8]| reply.windows(part.len()).position(|window| window == part);
    if let Some(key) = find(container.as_bytes()).and(find(KEY)) {
        reply[key + KEY.len()..][..4].copy_from_slice(b"0001");
    }
}

#[derive(Clone)]
pub struct Line {
    shared: Arc<(Mutex<State>, Condvar)>,
    folder: Arc<tempfile::TempDir>,
}

impl Line {
    pub fn open() -> Self {
        let line = Self { shared: Arc::default(), folder: Arc::new(tempfile::tempdir().unwrap()) };
        let listener = UnixListener::bind(line.socket()).unwrap();
        let this = line.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| this.connect(client)));
        line
    }

    pub fn socket(&self) -> String {
        self.folder.path().join("engine.sock").display().to_string()
    }

    fn connect(&self, client: UnixStream) {
        let mut state = self.shared.0.lock().unwrap();
        if state.fault == Some(Fault::Killed) {
            return;
        }
        state.clients.push(client.try_clone().unwrap());
        let engine = UnixStream::connect(engine::socket()).unwrap();
        for (from, to) in [(client.try_clone().unwrap(), engine.try_clone().unwrap()), (engine, client)] {
            let this = self.clone();
            std::thread::spawn(move || this.carry(from, to));
        }
    }

    fn carry(&self, mut from: UnixStream, mut to: UnixStream) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let is_hung = |state: &mut State| state.fault == Some(Fault::Hung);
            let mut state = self.shared.1.wait_while(self.shared.0.lock().unwrap(), is_hung).unwrap();
            let text = String::from_utf8_lossy(&buffer[..count]);
            let request = text.lines().next().unwrap_or_default();
            let sprung = state.trap.filter(|(method, path, _)| request.starts_with(method) && request.contains(path));
            sprung.inspect(|(.., fault)| state.strike(*fault));
            state.hidden_start.iter().for_each(|container| erase_start(&mut buffer[..count], container));
            drop(state);
            // The request itself still arrives: an outcome that Berth never hears of is the harder case.
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Write).ok();
    }

    pub fn strike_at(&self, method: &'static str, path: &'static str, fault: Fault) {
        self.shared.0.lock().unwrap().trap = Some((method, path, fault));
    }

    pub fn strike(&self, fault: Fault) {
        self.shared.0.lock().unwrap().strike(fault);
    }

    /// Shows a container as Docker does when it went down before it had recorded the start.
    pub fn hide_start_of(&self, container: &str) {
        self.shared.0.lock().unwrap().hidden_start = Some(container.into());
    }

    #[track_caller]
    pub fn wait_until_struck(&self) {
        eventually("the request that springs the trap", || self.shared.0.lock().unwrap().fault);
    }

    pub fn mend(&self) {
        self.shared.0.lock().unwrap().fault = None;
        self.shared.1.notify_all();
    }
}
