//! The records of a pcap or pcapng file, which may be compressed.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Seek},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pcap_file::{
    DataLink,
    pcap::{PcapReadError, PcapReader, PcapTsResolution},
    pcapng::{Block, PcapNgReadError, PcapNgReader, blocks::enhanced_packet::EnhancedPacketOption},
};
use ratelimit_policy::files::compressed::Compression;

use super::link::Direction;

/// No record may be longer.
const BUFFER: usize = 2 << 20;
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

pub struct CaptureFile {
    file: File,
    /// When it was opened, so that every pass over a growing file sees the same packets.
    len: u64,
}

pub struct CapturedFrame<'a> {
    pub link: DataLink,
    pub at: Duration,
    pub data: &'a [u8],
    pub wire_len: u32,
    pub interface: u32,
    pub direction: Direction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    CutOff,
}

impl CaptureFile {
    /// `-` is the standard input. A pipe is copied to a temporary file, to be read several times.
    pub fn open(path: &Path) -> Result<Self> {
        let mut input: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            let file = File::open(path)?;
            if file.metadata()?.is_file() {
                return Self::new(file);
            }
            Box::new(file)
        };
        let mut copy = tempfile::tempfile().context("cannot create a temporary file")?;
        io::copy(&mut input, &mut copy)?;
        Self::new(copy)
    }

    pub fn new(file: File) -> Result<Self> {
        Ok(Self { len: file.metadata()?.len(), file })
    }

    /// Visits every record, and shows a terminal how far `task` has come.
    pub fn read(
        &self,
        task: &str,
        mut visit: impl FnMut(CapturedFrame) -> Result<()>,
    ) -> Result<Ending> {
        (&self.file).rewind()?;
        let progress = ProgressBar::new(self.len)
            .with_style(ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")?)
            .with_message(task.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let packed = progress.wrap_read((&self.file).take(self.len));
        let mut unpacked = Compression::of(&self.file)?.unpack(packed);
        let mut magic = [0; 4];
        unpacked.read_exact(&mut magic).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => anyhow!("it is empty"),
            _ => anyhow!("cannot unpack it: {error}"),
        })?;
        let input = magic.as_slice().chain(&mut unpacked);
        let mut count = 0;
        let counted = |record: CapturedFrame| {
            count += 1u64;
            visit(record)
        };
        let damage = match magic {
            PCAPNG_MAGIC => read_pcapng(input, counted)?,
            _ => read_pcap(input, counted)?,
        };
        match damage {
            None => Ok(Ending::Whole),
            Some(Damage::Short) if !matches!(unpacked.read(&mut [0]), Ok(1..)) => {
                Ok(Ending::CutOff)
            }
            Some(damage) => {
                let cause = match damage {
                    Damage::Short => anyhow!("a record claims more than {BUFFER} bytes"),
                    Damage::Invalid(error) => error,
                };
                bail!(
                    "it is damaged after packet {count} ({cause:#}); keep the part before with \
                     `tcpdump -r FILE -c {count} -w NEW`"
                )
            }
        }
    }
}

/// Why the records end before the file does.
enum Damage {
    Short,
    Invalid(Error),
}

impl Damage {
    fn of(error: io::Error) -> Result<Option<Self>> {
        if error.kind() == ErrorKind::UnexpectedEof {
            return Ok(Some(Self::Short));
        }
        Err(Error::new(error).context("it cannot be read to its end"))
    }
}

const NO_CAPTURE: &str = "it is neither pcap nor pcapng; write it with `tcpdump -w FILE`, and \
                          unpack it unless it is in gzip or zstd";

fn read_pcap(
    input: impl Read,
    mut visit: impl FnMut(CapturedFrame) -> Result<()>,
) -> Result<Option<Damage>> {
    let mut reader = PcapReader::with_capacity(input, BUFFER).map_err(|_| anyhow!(NO_CAPTURE))?;
    let header = reader.header();
    let unit = if header.ts_resolution == PcapTsResolution::NanoSecond { 1 } else { 1000 };
    // Raw, because real files break the rules on lengths that the checked form insists on.
    while let Some(packet) = reader.next_raw_packet() {
        match packet {
            Ok(packet) => visit(CapturedFrame {
                link: header.datalink,
                at: Duration::from_secs(packet.ts_sec.into())
                    + Duration::from_nanos(u64::from(packet.ts_frac) * unit),
                data: &packet.data,
                wire_len: packet.orig_len.max(packet.incl_len),
                interface: 0,
                direction: Direction::Unknown,
            })?,
            Err(PcapReadError::Io(error)) => return Damage::of(error),
            Err(error) => return Ok(Some(Damage::Invalid(error.into()))),
        }
    }
    Ok(None)
}

fn read_pcapng(
    input: impl Read,
    mut visit: impl FnMut(CapturedFrame) -> Result<()>,
) -> Result<Option<Damage>> {
    let mut reader = PcapNgReader::with_capacity(input, BUFFER).map_err(|_| anyhow!(NO_CAPTURE))?;
    while let Some(block) = reader.next_block() {
        match block {
            Ok((Block::EnhancedPacket(packet), state)) => visit(CapturedFrame {
                link: (state.interfaces().get(packet.interface_id as usize))
                    .context("a packet names an interface that the file does not describe")?
                    .linktype,
                at: packet.timestamp,
                data: &packet.data,
                wire_len: packet.original_len,
                interface: packet.interface_id,
                direction: direction(&packet.options),
            })?,
            Ok((Block::SimplePacket(_), _)) => {
                bail!("its packets have no timestamps; capture them with tcpdump or Wireshark")
            }
            Ok((Block::Packet(_), _)) => {
                bail!("it is an obsolete kind of pcapng; convert it with `editcap FILE NEW`")
            }
            Ok(_) => {}
            Err(PcapNgReadError::Io(error)) => return Damage::of(error),
            Err(error) => return Ok(Some(Damage::Invalid(error.into()))),
        }
    }
    Ok(None)
}

fn direction(options: &[EnhancedPacketOption]) -> Direction {
    let marked = options.iter().find_map(|option| match option {
        EnhancedPacketOption::Flags(flags) if flags & 3 == 1 => Some(Direction::In),
        EnhancedPacketOption::Flags(flags) if flags & 3 == 2 => Some(Direction::Out),
        _ => None,
    });
    marked.unwrap_or(Direction::Unknown)
}
