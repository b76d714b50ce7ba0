//! A small HTTP server on loopback, which can be told to misbehave.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path with its query.
    pub target: String,
    headers: HashMap<String, String>,
    pub body: Vec<u8>,
    /// How many came before it.
    pub number: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// First and last byte. Only closed ranges are understood.
    pub fn range(&self) -> Option<(usize, usize)> {
        let (first, last) = self.header("range")?.strip_prefix("bytes=").unwrap().split_once('-').unwrap();
        Some((first.parse().unwrap(), last.parse().unwrap()))
    }
}

#[derive(Default)]
pub struct Reply {
    status: u16,
    headers: String,
    pub body: Vec<u8>,
    /// Hang up after this many bytes of the body.
    pub cut_after: Option<usize>,
    /// Go silent after this many.
    pub silent_after: Option<usize>,
    /// Wait this long after each 16 KiB.
    pub pause: Duration,
    pub hides_length: bool,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub fn redirect(to: &str) -> Self {
        Self::new(302, "").header("location", to)
    }

    /// What a sound server sends of a file.
    pub fn file(request: &Request, content: &[u8], etag: &str) -> Self {
        let etag = format!("\"{etag}\"");
        match request.range() {
            _ if request.header("if-match").is_some_and(|wanted| wanted != etag) => Self::new(412, ""),
            Some((first, _)) if first >= content.len() => Self::new(416, ""),
            Some((first, last)) => {
                let last = last.min(content.len() - 1);
                Self::new(206, &content[first..=last])
                    .header("content-range", &format!("bytes {first}-{last}/{}", content.len()))
            }
            None => Self::new(200, content),
        }
        .header("etag", &etag)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

#[derive(Default)]
struct Record {
    requests: Mutex<Vec<Request>>,
    is_down: AtomicBool,
}

pub struct Server {
    pub authority: String,
    record: Arc<Record>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_on("127.0.0.1", answer)
    }

    /// The same on another address of the loopback interface, such as one that a job can reach.
    pub fn start_on(address: &str, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let server = Self { authority: listener.local_addr().unwrap().to_string(), record: Arc::default() };
        let record = server.record.clone();
        let answer = Arc::new(answer);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().filter(|_| !record.is_down.load(SeqCst)) {
                let record = record.clone();
                let answer = answer.clone();
                std::thread::spawn(move || serve(stream, &record, &*answer));
            }
        });
        server
    }

    pub fn saying(body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self::start(move |request| Reply::file(request, &body, "only"))
    }

    pub fn redirecting(to: String) -> Self {
        Self::start(move |_| Reply::redirect(&to))
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.authority)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.record.requests.lock().unwrap().clone()
    }

    /// From now on it hangs up on everyone.
    pub fn go_down(&self) {
        self.record.is_down.store(true, SeqCst);
    }
}

fn serve(mut stream: TcpStream, record: &Record, answer: &dyn Fn(&Request) -> Reply) -> io::Result<()> {
    let mut input = BufReader::new(stream.try_clone()?);
    // This answer to the first byte of TLS is what makes some clients try plain HTTP.
    if input.fill_buf()?.starts_with(&[0x16]) {
        return stream.write_all(b"HTTP/1.1 400 -\r\nconnection: close\r\n\r\n");
    }
    let head: Vec<String> = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let [method, target, _] = head.first().map_or("", |line| line).split(' ').collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    let headers =
        head.iter().filter_map(|line| line.split_once(": ")).map(|(name, value)| (name.to_lowercase(), value.into()));
    let mut request = Request {
        method: method.into(),
        target: target.into(),
        headers: headers.collect(),
        body: Vec::new(),
        number: 0,
    };
    input
        .by_ref()
        .take(request.header("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_end(&mut request.body)?;
    {
        let mut requests = record.requests.lock().unwrap();
        request.number = requests.len();
        requests.push(request.clone());
    }
    let Reply { status, headers, body, cut_after, silent_after, pause, hides_length } = answer(&request);
    let length = if hides_length { String::new() } else { format!("content-length: {}\r\n", body.len()) };
    stream.write_all(format!("HTTP/1.1 {status} -\r\n{headers}{length}connection: close\r\n\r\n").as_bytes())?;
    let end =
        if method == "HEAD" { 0 } else { cut_after.or(silent_after).map_or(body.len(), |end| end.min(body.len())) };
    for piece in body[..end].chunks(16 << 10) {
        stream.write_all(piece)?;
        std::thread::sleep(pause);
    }
    if silent_after.is_some() {
        io::copy(&mut input, &mut io::sink())?;
    }
    Ok(())
}
