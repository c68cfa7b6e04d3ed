//! Unpacks files that are compressed with gzip or zstd.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read},
    os::unix::fs::FileExt,
};

use flate2::read::MultiGzDecoder;
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// By the first bytes of `file`, whatever its name.
    pub fn of(file: &File) -> io::Result<Self> {
        let mut magic = [0; 4];
        file.read_at(&mut magic, 0)?;
        Ok(match magic {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Self::Zstd,
            _ => Self::None,
        })
    }

    /// Reading fails with [`ErrorKind::UnexpectedEof`] where compressed `input` is cut off.
    pub fn unpack<'a>(self, input: impl Read + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(MultiGzDecoder::new(input)),
            Self::Zstd => Box::new(ZstdFrames {
                input: BufReader::new(input),
                frame: FrameDecoder::new(),
                is_cut_off: false,
            }),
        }
    }
}

/// An empty last block, and room for a checksum.
const FRAME_END: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];

/// ruzstd's own reader stops after the first frame, and does not compare checksums.
struct ZstdFrames<R> {
    input: R,
    frame: FrameDecoder,
    is_cut_off: bool,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if self.is_cut_off {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let step = if !self.frame.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.input, one).map(drop)
            } else if (self.frame.get_checksum_from_data())
                .is_some_and(|sum| Some(sum) != self.frame.get_calculated_checksum())
            {
                return Err(io::Error::new(ErrorKind::InvalidData, "the zstd checksum is wrong"));
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.frame.init(&mut self.input)
            };
            match step {
                Ok(()) => {}
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => _ = io::copy(&mut (&mut self.input).take(length.into()), &mut io::sink())?,
                Err(_) if self.input.fill_buf()?.is_empty() => {
                    // The decoder holds back its window until the frame ends.
                    _ = self.frame.decode_blocks(&FRAME_END[..], BlockDecodingStrategy::All);
                    self.is_cut_off = true;
                }
                Err(error) => return Err(io::Error::new(ErrorKind::InvalidData, error)),
            }
        }
        self.frame.read(buffer)
    }
}
