//! The frames of RFC 6455, section 5.2. A client masks what it sends, and a server does not.

pub const TEXT: u8 = 0x1;
pub const CLOSE: u8 = 0x8;
pub const PING: u8 = 0x9;
pub const PONG: u8 = 0xA;
const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;

pub struct Frame<'a> {
    pub opcode: u8,
    pub payload: &'a [u8],
}

pub fn encode(opcode: u8, payload: &[u8], mask: [u8; 4]) -> Vec<u8> {
    let length = match (u8::try_from(payload.len()), u16::try_from(payload.len())) {
        (Ok(short @ 0..126), _) => vec![MASKED | short],
        (_, Ok(medium)) => [&[MASKED | 126][..], &medium.to_be_bytes()].concat(),
        _ => [&[MASKED | 127][..], &(payload.len() as u64).to_be_bytes()].concat(),
    };
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [FINAL | opcode].into_iter().chain(length).chain(mask).chain(masked).collect()
}

/// The first frame and its length, once all of it is there.
pub fn decode(bytes: &[u8]) -> Option<(Frame<'_>, usize)> {
    let ([first, second], rest) = bytes.split_first_chunk()?;
    let (length, rest) = match second & !MASKED {
        126 => rest.split_first_chunk().map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest))?,
        127 => rest.split_first_chunk().map(|(length, rest)| (u64::from_be_bytes(*length), rest))?,
        short => (short.into(), rest),
    };
    let (payload, rest) = rest.split_at_checked(usize::try_from(length).ok()?)?;
    Some((Frame { opcode: first & 0x0F, payload }, bytes.len() - rest.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn the_masked_example_of_the_rfc_matches() {
        let expected = [0x81, 0x85, 0x37, 0xfa, 0x21, 0x3d, 0x7f, 0x9f, 0x4d, 0x51, 0x58];
        assert_eq!(encode(TEXT, b"Hello", [0x37, 0xfa, 0x21, 0x3d]), expected);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_frame_of_any_length_is_read_only_when_whole(length in prop_oneof![120..130_usize, 65_530..65_540_usize], cut: usize) {
            let payload = vec![7; length];
            let mut bytes = encode(PING, &payload, [0; 4]);
            bytes.drain(bytes.len() - length - 4..bytes.len() - length);
            prop_assert!(decode(&bytes[..cut % bytes.len()]).is_none());
            let (frame, taken) = decode(&bytes).unwrap();
            prop_assert_eq!((frame.opcode, frame.payload, taken), (PING, &payload[..], bytes.len()));
        }
    }
}
