//! The sizes of `shm_size`, `memory` and `disk`, in Docker's notation: every unit is a power of 1024, with or without its `i`.

use berth_sdk::{Field, Value, quote};

/// The largest whole number that JavaScript holds exactly, which is the Nosana validator's limit.
const TOO_LARGE: f64 = 9_007_199_254_740_992.0;

const HELP: &str = "write a size such as \"512m\" or \"2GiB\"";

pub fn read(field: &Field<'_>) -> Option<u64> {
    match field.value() {
        Value::String(text) => bytes(text).or_else(|| field.fail(format!("{} is not a size", quote(text)), HELP)),
        Value::Number(number) if number.as_f64().is_some_and(|number| number > 0.0) => {
            field.fail("the size has no unit", HELP)
        }
        _ => field.fail("this is not a size", HELP),
    }
}

fn bytes(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.strip_prefix(' ').unwrap_or(unit);
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let unit = unit.strip_suffix('i').unwrap_or(unit);
    let (_, power) = ["", "k", "m", "g", "t", "p"].into_iter().zip(0..).find(|(name, _)| *name == unit)?;
    let bytes = number.parse::<f64>().ok()? * 1024_f64.powi(power);
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked")]
    (1.0..TOO_LARGE).contains(&bytes).then_some(bytes as u64)
}
