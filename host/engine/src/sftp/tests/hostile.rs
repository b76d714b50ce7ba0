//! The client against servers that a job has put in the place of the real one.

use std::path::{Component, Path};
use std::time::Duration;

use berth_job::state::Stream;
use futures_util::{StreamExt, stream};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::io::{Sink, sink};

use super::{packet, string};
use crate::sftp::connection::Connection;
use crate::sftp::error::SftpError;
use crate::sftp::protocol::{DATA, EXTENDED_REPLY, FETCH, STATUS, SURVEY, VERSION};
use crate::sftp::records::Listing;

/// The id of the first request after the greeting.
const ID: u32 = 4;

fn frames(bytes: impl futures_util::Stream<Item = Vec<u8>> + Send + 'static) -> crate::Output {
    bytes.map(|bytes| Ok((Stream::Stdout, bytes.into()))).boxed()
}

async fn server(replies: impl futures_util::Stream<Item = Vec<u8>> + Send + 'static) -> Connection<Sink> {
    let greeting = packet(VERSION, 3, &[SURVEY, b"1", FETCH, b"1"].map(string).concat());
    Connection::greet(sink(), frames(stream::iter([greeting]).chain(replies))).await.unwrap()
}

fn record(path: impl AsRef<[u8]>, size: u64) -> Vec<u8> {
    [&string(path)[..], &size.to_be_bytes(), &[0; 9]].concat()
}

fn done() -> Vec<u8> {
    packet(STATUS, ID, &[0; 12])
}

#[tokio::test]
async fn another_program_is_not_taken_for_the_server() {
    for greeting in [packet(VERSION, 3, &[]), b"exec failed: no such file".into(), Vec::new()] {
        assert!(Connection::greet(sink(), frames(stream::iter([greeting]))).await.is_err());
    }
}

#[tokio::test]
async fn a_listing_with_an_unclean_path_is_refused() {
    let too_deep = "a/".repeat(64) + "a";
    for path in ["..", "a/../../b", "/etc/passwd", "a//b", "a/", "./a", "a\0b", "", &too_deep, &"a".repeat(4096)] {
        let records = packet(EXTENDED_REPLY, ID, &[record("good", 1), record(path, 1)].concat());
        let outcome = server(stream::iter([records, done()])).await.survey("/out", 9).await;
        assert!(matches!(outcome, Err(SftpError::Malformed(_))), "{path}: {outcome:?}");
    }
}

#[tokio::test]
async fn an_endless_reply_ends_at_a_limit() {
    let endless = |kind, body: Vec<u8>| server(stream::repeat(packet(kind, ID, &body)));
    let outcome = endless(EXTENDED_REPLY, record(b"\xff", 1)).await.survey("/out", 1000).await;
    assert!(matches!(outcome, Err(SftpError::TooManyFiles(_))));
    let mut out = Vec::new();
    let outcome = endless(DATA, string([0; 30])).await.fetch("/out", 100, &mut out).await;
    assert!(matches!(outcome, Err(SftpError::Malformed(_))));
    assert_eq!(out.len(), 90);
    assert!(endless(DATA, string("")).await.fetch("/out", 100, &mut out).await.is_err());
    let outcome = server(stream::repeat(vec![0xff; 9])).await.survey("/out", 9).await;
    assert!(matches!(outcome, Err(SftpError::Malformed(_))));
}

#[tokio::test]
async fn silence_and_a_trickle_both_time_out() {
    let trickle = stream::repeat(packet(DATA, ID, &string("x"))).then(|packet| async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        packet
    });
    for mut connection in [server(stream::pending()).await, server(trickle).await] {
        connection.timeout = Duration::from_millis(50);
        assert!(matches!(connection.fetch("/out", u64::MAX, &mut sink()).await, Err(SftpError::Stalled)));
    }
}

#[tokio::test]
async fn a_file_that_comes_short_is_not_whole() {
    let replies = [packet(DATA, ID, &string("abc")), packet(EXTENDED_REPLY, ID, &record("", 4))];
    assert!(server(stream::iter(replies)).await.fetch("/out", 9, &mut sink()).await.unwrap().open_for_write);
}

#[tokio::test]
async fn a_servers_message_is_cut_and_loses_its_control_characters() {
    let status = packet(STATUS, ID, &[&[0, 0, 0, 4][..], &string("\x1b[2J".repeat(9999))].concat());
    let message = server(stream::iter([status])).await.survey("/out", 9).await.unwrap_err().to_string();
    assert!(message.len() < 1000 && !message.contains('\x1b'), "{message}");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_path_that_is_accepted_stays_below_the_root(path in "[a./\\x00]{1,6}") {
        let mut listing = Listing::new(1);
        let normal = Path::new(&path).components().filter(|part| matches!(part, Component::Normal(_)));
        let is_clean = normal.count() == path.split('/').count() && !path.contains('\0');
        prop_assert_eq!(listing.add(&record(&path, 0)).is_ok(), is_clean);
    }

    #[test]
    fn a_damaged_reply_keeps_to_the_limits(place: usize, byte: u8, frame_bytes in 1..20_usize) {
        let mut reply = [packet(DATA, ID, &string("abcde")), packet(EXTENDED_REPLY, ID, &record("", 5))].concat();
        let place = place % reply.len();
        reply[place] = byte;
        let pieces = Vec::from_iter(reply.chunks(frame_bytes).map(Vec::from));
        let mut out = Vec::new();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let outcome = runtime.block_on(async { server(stream::iter(pieces)).await.fetch("/out", 5, &mut out).await });
        prop_assert!(out.len() <= 5);
        prop_assert!(outcome.ok().is_none_or(|facts| facts.open_for_write || facts.size == out.len() as u64));
    }
}
