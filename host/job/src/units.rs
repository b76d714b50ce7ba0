//! Sizes and lengths of time, as people write and read them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use berth_fields::quote;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserialize, Deserializer, Error};

/// A number of bytes: `4096`, `"64MiB"` or `"2 GB"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A length of time: a number of seconds, `"500ms"` or `"1h 30m"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span(pub Duration);

/// A speed: `"50MB/s"` in bytes, or `"400Mbit/s"` in bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate(u64);

/// The lowest rate, in bytes a second. A lower number has most likely lost its unit.
const MIN_RATE: u64 = 10_000;

/// The longest span: far enough off to mean never, and near enough to add to any clock.
const MAX_SPAN: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl Size {
    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }

    pub fn as_usize(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl Span {
    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.0)).map_err(|_| format!("{} is not a size; write one such as \"64MiB\"", quote(text)))
    }
}

impl Rate {
    pub fn bytes_per_second(self) -> u64 {
        self.0
    }
}

/// A small `b` is a bit, as it is where lines are sold.
impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = text.trim();
        let amount =
            ["/s", "/sec", "ps"].iter().find_map(|per_second| amount.strip_suffix(per_second)).unwrap_or(amount);
        let bytes = match amount.strip_suffix("bit").or(amount.strip_suffix('b')) {
            Some(bits) => format!("{bits}B").parse().map(|Size(bits)| bits / 8),
            None => amount.parse().map(|Size(bytes)| bytes),
        };
        let help = "write one such as \"50MB/s\" or \"400Mbit/s\"";
        match bytes {
            Ok(bytes @ MIN_RATE..) => Ok(Self(bytes)),
            Ok(_) => Err(format!("{} is less than 10 kB a second; {help}", quote(text))),
            Err(_) => Err(format!("{} is not a rate; {help}", quote(text))),
        }
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        number_or_text(deserializer)
    }
}

impl JsonSchema for Rate {
    fn schema_name() -> Cow<'static, str> {
        "Rate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "string"], "minimum": MIN_RATE, "pattern": "^[0-9.]+\\s*[A-Za-z/]*$", "examples": ["50MB/s"]})
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let span = seconds.or_else(|| humantime::parse_duration(text).ok());
        span.map(|span| Self(span.min(MAX_SPAN))).ok_or_else(|| {
            format!("{} is not a length of time; write seconds, or one such as \"90s\" or \"2h\"", quote(text))
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&bytesize::ByteSize(self.0).display().iec().to_string().replace(".0 ", " "))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

fn number_or_text<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(deserializer: D) -> Result<T, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    }
    .map_err(D::Error::custom)
}

/// Writes `amount` in the largest unit that divides it. `units` has the largest first, and ends with 1.
fn in_largest_unit(amount: u128, units: &[(u128, &str)]) -> String {
    let (factor, name) = units.iter().find(|(factor, _)| amount.is_multiple_of(*factor)).unwrap_or(&(1, ""));
    format!("{}{name}", amount / factor)
}

/// Writes it exactly, in the largest unit that divides it.
impl serde::Serialize for Size {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&in_largest_unit(
            self.0.into(),
            &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")],
        ))
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "string"], "minimum": 0, "pattern": "^[0-9.]+\\s*[A-Za-z]*$", "examples": ["64MiB"]})
    }
}

/// Writes it exactly, in the largest unit that divides it.
impl serde::Serialize for Span {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&in_largest_unit(
            self.0.as_millis(),
            &[(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")],
        ))
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "string"], "minimum": 0, "pattern": "^\\s*[+0-9.]", "examples": ["90s"]})
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        number_or_text(deserializer)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        number_or_text(deserializer)
    }
}

pub fn since_epoch() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// Unix time in milliseconds.
pub fn now_ms() -> i64 {
    i64::try_from(since_epoch().as_millis()).unwrap_or(i64::MAX)
}

/// The moment of these Unix milliseconds, if it is in the years 1970 to 9999. Formatting any other would panic.
pub fn printable_time(milliseconds: i64) -> Option<SystemTime> {
    const YEAR_10000_MS: u64 = 253_402_300_800_000;
    let milliseconds = u64::try_from(milliseconds).ok().filter(|it| *it < YEAR_10000_MS)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(milliseconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_tells_bits_from_bytes() {
        for text in ["50MB/s", "50 MB/sec", "50M", "50000000", "400Mbit/s", "400 Mb/s", "400mbps", "0.4Gbit", "50MBps"]
        {
            assert_eq!(text.parse(), Ok(Rate(50_000_000)), "{text}");
        }
        assert_eq!("1MiB/s".parse(), Ok(Rate(1 << 20)));
        assert!(["", "50", "0", "-1MB/s", "fast", "5MB/min", "b"].iter().all(|text| text.parse::<Rate>().is_err()));
    }

    #[test]
    fn numbers_and_words_both_work() {
        assert_eq!(["64MiB", "67108864", "64 mib"].map(str::parse), [const { Ok(Size::mebibytes(64)) }; 3]);
        assert_eq!(["90", "1m 30s", "90.0"].map(str::parse), [const { Ok(Span::seconds(90)) }; 3]);
        assert!("-1".parse::<Span>().is_err() && "-1".parse::<Size>().is_err() && "nan".parse::<Span>().is_err());
        assert_eq!([Size(4 << 30), Size(1536)].map(|size| size.to_string()), ["4 GiB", "1.5 KiB"]);
    }
}
