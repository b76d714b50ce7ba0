//! Keeps all of a node's transfers, in all of its processes, to `cache.max-rate`.
//!
//! Each direction has a clock: the time at which the bytes that have been granted will have passed at that rate. The
//! processes share the clocks through a small file. They take no lock on it, since a process that is suspended would
//! then stop all others. Two writes at the same instant lose one turn, which is a hundredth of a second's bytes.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_job::units::Rate;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// The longest turn of one transfer. Short turns keep a small call from waiting behind large ones.
const TURN: Duration = Duration::from_millis(10);
/// How much unused time can be made up for.
const MAX_CREDIT: Duration = Duration::from_millis(100);
/// A transfer that is not urgent gets a turn only while this much time is unused, which an urgent one never leaves.
const SPARE_CREDIT: Duration = Duration::from_millis(40);
/// A clock that is further ahead than this was set before the machine last started.
const MAX_BACKLOG: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub enum Direction {
    In,
    Out,
}

#[derive(Debug)]
pub struct RateLimit {
    rate: Rate,
    /// The shared clocks. It is `None` in a folder that cannot be written to, and then the limit is this process's.
    file: Option<File>,
    /// The clocks as this process last set them: that of incoming bytes, and that of outgoing ones.
    clocks: [Mutex<Duration>; 2],
}

fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The clock after a turn that takes `cost`. `None` if the transfer has to leave that turn to urgent ones.
fn after_turn(clock: Duration, now: Duration, cost: Duration, is_urgent: bool) -> Option<Duration> {
    let clock = if clock > now + MAX_BACKLOG { Duration::ZERO } else { clock };
    (is_urgent || clock + SPARE_CREDIT <= now).then(|| clock.max(now.saturating_sub(MAX_CREDIT)) + cost)
}

impl RateLimit {
    /// A limit that is shared with every process that names the same file.
    pub fn new(rate: Rate, path: &Path) -> Arc<Self> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path).ok();
        Arc::new(Self { rate, file, clocks: Default::default() })
    }

    fn turn_bytes(&self) -> usize {
        usize::try_from(u128::from(self.rate.bytes_per_second()) * TURN.as_millis() / 1000).unwrap_or(usize::MAX)
    }

    /// Books a turn, and gives how long it is until that has passed.
    fn book(&self, direction: Direction, bytes: usize, is_urgent: bool) -> Option<Duration> {
        let [incoming, outgoing] = &self.clocks;
        let (mut clock, offset) = match direction {
            Direction::In => (incoming.lock(), 0),
            Direction::Out => (outgoing.lock(), 8),
        };
        let mut shared = [0; 8];
        if self.file.as_ref().is_some_and(|file| file.read_exact_at(&mut shared, offset).is_ok()) {
            *clock = Duration::from_nanos(u64::from_le_bytes(shared));
        }
        let now = uptime();
        let cost = Duration::from_secs_f64(bytes as f64 / self.rate.bytes_per_second() as f64);
        *clock = after_turn(*clock, now, cost, is_urgent)?;
        if let Some((file, nanos)) = self.file.as_ref().zip(u64::try_from(clock.as_nanos()).ok()) {
            file.write_all_at(&nanos.to_le_bytes(), offset).ok();
        }
        Some(clock.saturating_sub(now))
    }

    /// Waits for the time that `bytes` take. While `is_urgent` says no, they get only what urgent transfers leave.
    pub async fn take_when(&self, direction: Direction, mut bytes: usize, is_urgent: impl Fn() -> bool) {
        while bytes > 0 {
            let turn = bytes.min(self.turn_bytes());
            let booked = self.book(direction, turn, is_urgent());
            if booked.is_some() {
                bytes -= turn;
            }
            if booked != Some(Duration::ZERO) {
                tokio::time::sleep(booked.unwrap_or(TURN)).await;
            }
        }
    }

    /// Waits for the time that `bytes` of an urgent transfer take.
    pub async fn take(&self, direction: Direction, bytes: usize) {
        self.take_when(direction, bytes, || true).await;
    }

    /// Lets out `pieces` a turn at a time, so that whoever watches for a stall sees them move.
    pub fn pace<E>(
        self: Arc<Self>,
        pieces: impl Stream<Item = Result<Bytes, E>>,
    ) -> impl Stream<Item = Result<Bytes, E>> {
        stream::try_unfold((self, Box::pin(pieces), Bytes::new()), async |(limit, mut pieces, mut rest)| {
            while rest.is_empty() {
                let Some(piece) = pieces.try_next().await? else { return Ok(None) };
                rest = piece;
            }
            let turn = rest.split_to(rest.len().min(limit.turn_bytes()));
            limit.take(Direction::Out, turn.len()).await;
            Ok(Some((turn, (limit, pieces, rest))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays ten seconds in steps of a millisecond. Each transfer asks for a turn `pause` after its last has passed.
    /// Gives the turns that each got.
    fn turns(transfers: &[(bool, Duration)]) -> Vec<u32> {
        let start = Duration::from_secs(1000);
        let mut clock = Duration::ZERO;
        let mut states = vec![(start, 0); transfers.len()];
        for now in (0..10_000).map(|step| start + Duration::from_millis(step)) {
            for ((is_urgent, pause), (ready_at, count)) in transfers.iter().zip(&mut states) {
                if *ready_at <= now
                    && let Some(later) = after_turn(clock, now, TURN, *is_urgent)
                {
                    clock = later;
                    *ready_at = later.max(now) + *pause;
                    *count += 1;
                }
            }
        }
        states.into_iter().map(|(_, count)| count).collect()
    }

    #[test]
    fn all_transfers_together_get_the_rate_and_urgent_ones_come_first() {
        let [urgent, ahead] = [true, false].map(|is_urgent| (is_urgent, Duration::ZERO));
        let slow_urgent = (true, Duration::from_millis(100));
        for transfers in [&[urgent][..], &[ahead], &[urgent; 30], &[ahead; 30], &[ahead, urgent], &[slow_urgent, ahead]]
        {
            let total: u32 = turns(transfers).iter().sum();
            assert!((1000..=1040).contains(&total), "{total} turns for {transfers:?}");
        }
        assert!(turns(&[ahead, urgent])[0] < 10);
        assert_eq!(turns(&[slow_urgent, ahead])[0], 100);
    }

    #[test]
    fn processes_share_a_clock_for_each_direction() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rate");
        // What a machine that had been up for long left behind.
        std::fs::write(&path, [0xFF; 16]).unwrap();
        let [one, other] = [(); 2].map(|()| RateLimit::new("10kB/s".parse().unwrap(), &path));
        assert!(one.book(Direction::In, 300_000, true).unwrap() < Duration::from_secs(30));
        assert_eq!(other.book(Direction::In, 1, false), None);
        assert!(other.book(Direction::In, 200_000, true).unwrap() > Duration::from_secs(30));
        assert_eq!(other.book(Direction::Out, 1, false), Some(Duration::ZERO));
    }
}
