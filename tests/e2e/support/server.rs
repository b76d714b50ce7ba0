//! A small HTTP server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub struct Server {
    pub authority: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets a request's head, and gives the status with any header lines after it, and the body.
    pub fn start(answer: impl Fn(&str) -> (String, Vec<u8>) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { authority: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n");
                let (status, body) = answer(&head);
                requests.lock().unwrap().push(head);
                let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
                stream.write_all(&[head.as_bytes(), &body].concat()).ok();
            }
        });
        server
    }

    pub fn saying(body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self::start(move |_| ("200 OK".into(), body.clone()))
    }

    pub fn redirecting(to: String) -> Self {
        Self::start(move |_| (format!("302 Found\r\nLocation: {to}"), Vec::new()))
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.authority)
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
