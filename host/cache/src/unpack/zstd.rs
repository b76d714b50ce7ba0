//! Reads a zstd stream.

use std::io::{self, BufRead, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// Reads every frame of a stream, where ruzstd's own reader stops after the first.
pub(super) struct Zstd<R> {
    input: R,
    frame: FrameDecoder,
    is_in_frame: bool,
}

impl<R: BufRead> Zstd<R> {
    pub fn new(input: R) -> Self {
        let mut frame = FrameDecoder::new();
        frame.set_max_window_size(super::MAX_WINDOW_BYTES.into());
        Self { input, frame, is_in_frame: false }
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_in_frame || self.frame.can_collect() == 0 {
            if self.is_in_frame && !self.frame.is_finished() {
                self.frame
                    .decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1))
                    .map_err(io::Error::other)?;
                continue;
            }
            let checksums = self.frame.get_checksum_from_data().zip(self.frame.get_calculated_checksum());
            if std::mem::take(&mut self.is_in_frame) && checksums.is_some_and(|(stated, found)| stated != found) {
                return Err(io::Error::other("its checksum is wrong"));
            }
            if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            }
            match self.frame.reset(&mut self.input) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    io::copy(&mut (&mut self.input).take(length.into()), &mut io::sink())?;
                }
                started => self.is_in_frame = started.map(|()| true).map_err(io::Error::other)?,
            }
        }
        self.frame.read(buffer)
    }
}
