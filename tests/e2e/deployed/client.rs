//! A client of a service. It speaks HTTP/1.0 on a socket of its own, so that hundreds of requests cost little.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Address {
    pub url: String,
    pub key: Option<String>,
}

/// A request that has been sent.
pub struct Pending(BufReader<TcpStream>);

impl Address {
    pub fn of(deployed: &Value) -> Self {
        Self { url: deployed["url"].as_str().unwrap().into(), key: deployed["key"].as_str().map(Into::into) }
    }

    pub fn with_key(&self, key: Option<&str>) -> Self {
        Self { url: self.url.clone(), key: key.map(Into::into) }
    }

    pub fn try_send(&self, path: &str) -> io::Result<Pending> {
        let host = self.url.trim_start_matches("http://");
        let mut stream = TcpStream::connect(format!("127.0.0.1:{}", host.rsplit(':').next().unwrap()))?;
        stream.set_read_timeout(Some(Duration::from_secs(90)))?;
        let key = self.key.as_ref().map(|key| format!("Authorization: Bearer {key}\r\n")).unwrap_or_default();
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n{key}\r\n").as_bytes())?;
        Ok(Pending(BufReader::new(stream)))
    }

    #[track_caller]
    pub fn send(&self, path: &str) -> Pending {
        self.try_send(path).unwrap()
    }

    #[track_caller]
    pub fn status(&self) -> u16 {
        self.send("/").reply().0
    }

    /// The version that the service says.
    #[track_caller]
    pub fn version(&self) -> String {
        self.send("/").text()
    }

    /// Opens a stream that goes on until its replica is let go. Gives the replica's job too.
    #[track_caller]
    pub fn drip(&self) -> (Pending, String) {
        let mut stream = self.send("/cgi-bin/drip");
        assert_eq!(stream.head(), 200);
        let job = stream.line();
        (stream, job)
    }
}

impl Pending {
    #[track_caller]
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim().into()
    }

    /// Reads the reply's head, and gives its status.
    #[track_caller]
    fn head(&mut self) -> u16 {
        let status = self.line().split(' ').nth(1).expect("no reply came").parse().unwrap();
        while !self.line().is_empty() {}
        status
    }

    /// What is left of the body.
    #[track_caller]
    pub fn rest(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text.trim().into()
    }

    #[track_caller]
    pub fn reply(mut self) -> (u16, String) {
        (self.head(), self.rest())
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn text(self) -> String {
        let (status, text) = self.reply();
        assert_eq!(status, 200, "{text}");
        text
    }
}

/// Sets a flag when it is dropped, so that a test that fails does not wait for its load for ever.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Does `work` while short requests and long streams go to each of `services`. It fails if one of those fails or is cut.
/// Gives the versions that each service said, in their order and without repeats.
pub fn under_load(services: &[&Address], work: impl FnOnce()) -> Vec<Vec<String>> {
    let is_over = AtomicBool::new(false);
    let ask = |service: &Address| {
        let mut versions = vec![service.version()];
        while !is_over.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(20));
            versions.push(service.version());
        }
        versions.push(service.version());
        versions.dedup();
        versions
    };
    let stream = |service: &Address, delay| {
        std::thread::sleep(Duration::from_millis(delay));
        while !is_over.load(Ordering::Relaxed) {
            let text = service.send("/cgi-bin/count").text();
            assert!(text.lines().count() == 9 && text.ends_with("end"), "a stream was cut: {text}");
        }
    };
    std::thread::scope(|scope| {
        let guard = SetOnDrop(&is_over);
        let asking = Vec::from_iter(services.iter().map(|service| scope.spawn(|| ask(service))));
        for (service, delay) in services.iter().flat_map(|service| [(service, 0), (service, 1000)]) {
            scope.spawn(move || stream(service, delay));
        }
        work();
        drop(guard);
        asking.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
