//! The line that `ls -l` would show for a file. Clients print it as it is, and some parse it.
//!
//! Owners are numbers and times are in UTC, since an image need have neither users nor time zones.

use core::fmt::Write;

use crate::attributes::seconds;
use crate::buffer::Buffer;
use crate::error::{ENAMETOOLONG, Result};
use crate::linux::{Clock, NANOSECONDS_A_SECOND, Stat};

const SECONDS_A_DAY: u32 = 86_400;
/// A file that is older shows its year in place of its time of day.
const RECENT_SECONDS: i64 = 182 * SECONDS_A_DAY as i64;
/// The letters for the kinds of file, by the top four bits of the mode.
const KINDS: &[u8; 16] = b"?pc?d?b?-?l?s???";

/// The year, the month and the day of the month, for a count of days since 1970.
fn date(mut days: u32) -> (u32, &'static str, u32) {
    let mut year = 1970_u32;
    loop {
        let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let months = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
        let lengths = [31, 28 + u32::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        for (month, length) in months.into_iter().zip(lengths) {
            if days < length {
                return (year, month, days + 1);
            }
            days -= length;
        }
        year += 1;
    }
}

/// The three letters for one class of users. `special` is the bit that shows as `letter` in place of the `x`.
fn rights(mode: u16, shift: u16, special: u16, letter: u8) -> [u8; 3] {
    let shown = |bit: u16, letter| if (mode >> shift) & bit == 0 { b'-' } else { letter };
    let execute = match shown(1, b'x') {
        plain if mode & special == 0 => plain,
        b'x' => letter,
        _ => letter.to_ascii_uppercase(),
    };
    [shown(4, b'r'), shown(2, b'w'), execute]
}

pub fn long_name(name: &[u8], stat: &Stat) -> Result<Buffer<2048>> {
    let Stat { mode, links, user, group, size, .. } = *stat;
    let mut line = Buffer::new();
    line.push(&[*KINDS.get(usize::from(mode >> 12)).unwrap_or(&b'?')])?;
    line.push(&rights(mode, 6, 0o4000, b's'))?;
    line.push(&rights(mode, 3, 0o2000, b's'))?;
    line.push(&rights(mode, 0, 0o1000, b't'))?;
    let time = seconds(stat.modified);
    let (year, month, day) = date(time / SECONDS_A_DAY);
    write!(line, " {links:>4} {user:<8} {group:<8} {size:>8} {month} {day:>2} ").map_err(|_| ENAMETOOLONG)?;
    let age = Clock::Real.now() / NANOSECONDS_A_SECOND - i64::from(time);
    let written = if (0..RECENT_SECONDS).contains(&age) {
        write!(line, "{:02}:{:02} ", time / 3600 % 24, time / 60 % 60)
    } else {
        write!(line, "{year:>5} ")
    };
    written.map_err(|_| ENAMETOOLONG)?;
    line.push(name)?;
    Ok(line)
}
