//! The ingress before a service that closes its connections, or answers, when a proxy least expects it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use super::{QUICK, Running, checked, service};
use crate::support::{Node, eventually, job};

/// More than the sockets on the way can hold.
const LARGE: usize = 32 << 20;

/// One connection of a client that sends all of a request before it reads, as Python's do.
struct Client {
    host: String,
    stream: BufReader<TcpStream>,
}

impl Client {
    fn to(url: &str) -> Self {
        let host = url.strip_prefix("http://").unwrap().to_owned();
        let stream = TcpStream::connect(format!("127.0.0.1:{}", host.rsplit(':').next().unwrap())).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_write_timeout(Some(Duration::from_secs(60))).unwrap();
        Self { host, stream: BufReader::new(stream) }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.stream.read_line(&mut line).unwrap(), 0, "the ingress closed the connection");
        line.trim_end().to_lowercase()
    }

    fn text(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    /// Gives the reply's status and body, with a space between.
    fn ask(&mut self, request: &str, body: &[u8]) -> String {
        let head = format!("{request} HTTP/1.1\r\nHost: {}\r\nContent-Length: {}\r\n\r\n", self.host, body.len());
        self.stream.get_mut().write_all(&[head.as_bytes(), body].concat()).unwrap();
        let head = Vec::from_iter(std::iter::repeat_with(|| self.line()).take_while(|line| !line.is_empty()));
        let mut reply = head[0][9..13].to_owned();
        if let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: ")) {
            return reply + &self.text(length.parse().unwrap());
        }
        loop {
            let length = usize::from_str_radix(&self.line(), 16).unwrap();
            reply += &self.text(length);
            self.line();
            if length == 0 {
                return reply;
            }
        }
    }
}

/// Runs `script` for each connection, and gives the URL too.
fn start<'a>(node: &'a Node, script: &str) -> (Running<'a>, String) {
    let command = "echo \"$SCRIPT\" > /tmp/serve; nc -ll -p 80 -e sh /tmp/serve";
    let mut op = service("rude", command, checked(80, json!({"type": "tcp"})));
    op["args"]["env"] = json!({"SCRIPT": script});
    let running = Running::start(node, &job([op]), &[]);
    let url = running.url_once("ONLINE");
    (running, url)
}

fn seen(url: &str) -> String {
    Client::to(url).ask("GET /seen", b"")
}

#[test]
#[ignore = "needs an engine"]
fn a_closing_service_loses_no_request_and_gets_none_twice() {
    let node = Node::new().with(QUICK);
    let (running, url) = start(&node, include_str!("rude.sh"));
    let mut client = Client::to(&url);
    for (method, body) in
        [("POST", "a"), ("POST", "b"), ("GET", ""), ("GET", ""), ("POST", ""), ("GET", ""), ("PUT", "c")]
    {
        assert_eq!(client.ask(&format!("{method} /idle"), body.as_bytes()), format!("200 {body}"));
    }
    for method in ["POST", "DELETE"] {
        assert_eq!(client.ask("GET /keep", b""), "200 ");
        assert!(client.ask(&format!("{method} /die"), b"").starts_with("502 "));
    }
    let seen = seen(&url);
    let counts =
        ["POST /idle", "GET /idle", "PUT /idle", "POST /die", "DELETE /die"].map(|it| seen.matches(it).count());
    assert_eq!(counts, [3, 3, 1, 1, 1], "{seen}");
    running.stop();
}

#[test]
#[ignore = "needs an engine"]
fn an_early_answer_reaches_a_client_that_is_still_sending() {
    let node = Node::new().with(QUICK);
    let (running, url) = start(&node, include_str!("rude.sh"));
    let body = vec![b'x'; LARGE];
    for path in ["/refuse", "/refuse-and-stall", "/refuse-unframed"].repeat(3) {
        assert_eq!(Client::to(&url).ask(&format!("POST {path}"), &body), "413 too large", "{path}");
    }
    assert!(Client::to(&url).ask("POST /die", &body).starts_with("502 "));
    let unknown = url.replacen("http://", "http://x", 1);
    assert_eq!(Client::to(&unknown).ask("POST /", &body), "404 berth: no running job or service has this address\n");
    let mut patient = Client::to(&url);
    assert_eq!(patient.ask("POST /accept-first", &body), "202 ");
    eventually("the whole body", || seen(&url).contains(&format!("read {LARGE}")).then_some(()));
    running.stop();
}

#[test]
#[ignore = "needs an engine"]
fn an_answer_that_comes_before_the_request_is_passed_on() {
    let node = Node::new().with(QUICK);
    let reply = r"HTTP/1.1 503 Busy\r\nConnection: close\r\nContent-Length: 4\r\n\r\nbusy";
    let (running, url) = start(&node, &format!("printf '{reply}'; cat > /dev/null"));
    let mut client = Client::to(&url);
    for request in ["GET /", "DELETE /"].repeat(20) {
        assert_eq!(client.ask(request, b""), "503 busy");
    }
    running.stop();
}
