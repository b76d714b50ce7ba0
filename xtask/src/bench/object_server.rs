//! Serves `/bucket/N` as an object of N MiB, on connections that may each be capped.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const PIECE_BYTES: usize = 64 << 10;

/// Gives the bucket's URL. The server lasts as long as this process.
pub fn start(bytes_per_second: Option<f64>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || serve(stream, bytes_per_second));
        }
    });
    Ok(url)
}

fn serve(mut stream: TcpStream, bytes_per_second: Option<f64>) -> Result<()> {
    let head: Vec<String> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let request = head.first().context("no request")?;
    let Some(size) =
        request.split(['/', ' ']).nth(3).and_then(|name| name.parse::<usize>().ok()).map(|count| count << 20)
    else {
        return Ok(stream.write_all(b"HTTP/1.1 403 -\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")?);
    };
    let range = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
    let (first, last) = range.map_or(Ok((0, size - 1)), |(first, last)| anyhow::Ok((first.parse()?, last.parse()?)))?;
    let status = range.map_or("200 -".into(), |_| format!("206 -\r\ncontent-range: bytes {first}-{last}/{size}"));
    let length = last + 1 - first;
    stream.write_all(
        format!("HTTP/1.1 {status}\r\netag: \"1\"\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n").as_bytes(),
    )?;
    let piece = vec![7; PIECE_BYTES];
    let started = Instant::now();
    for sent in (0..length).step_by(PIECE_BYTES).filter(|_| request.starts_with("GET")) {
        if let Some(rate) = bytes_per_second {
            std::thread::sleep(Duration::from_secs_f64(sent as f64 / rate).saturating_sub(started.elapsed()));
        }
        stream.write_all(piece.get(..length - sent).unwrap_or(&piece))?;
    }
    Ok(())
}
