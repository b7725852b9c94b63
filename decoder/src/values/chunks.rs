//! The file of values: each CPU's records, in chunks that are compressed one by one.

use super::missing::Missing;
use bytemuck::{Pod, Zeroable};
use ptslice_perf::bytes::{Bytes, Reader};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};

const MAGIC: [u8; 8] = *b"PTSLVALS";
const VERSION: u32 = 1;
const MAX_INFLATED: u32 = 1 << 20;
/// In place of a CPU's number, this marks the end. `since` is then the limit that was reached, or 0.
const END: u32 = u32::MAX;

/// What the software PT unit puts before a chunk's records.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawHeader {
    cpu: u32,
    inflated: u32,
    /// The TSC of that CPU's last anchor before the chunk.
    since: u64,
}

impl RawHeader {
    /// For the mark of the end.
    fn limit_reached(&self) -> Option<Missing> {
        if self.since == 0 { None } else { Some(Missing::at_limit(self.since)) }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    raw: RawHeader,
    stored: u32,
    /// CRC-32 of the fields before it. The zstd frame has a checksum of its own.
    checksum: u32,
}

impl Header {
    fn true_checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..std::mem::offset_of!(Self, checksum)])
    }
}

/// Turns the software PT unit's log into a recording's. Returns why it ends early, if it does.
pub fn compress(mut raw: impl Read, mut out: impl Write) -> io::Result<Option<Missing>> {
    out.write_all(&MAGIC)?;
    out.write_all(&VERSION.to_le_bytes())?;
    let mut packer = zstd::bulk::Compressor::new(3)?;
    packer.include_checksum(true)?;
    let mut records = Vec::new();
    loop {
        let mut header = Header::zeroed();
        let read = raw.read_exact(bytemuck::bytes_of_mut(&mut header.raw)).and_then(|()| {
            records.resize(header.raw.inflated.min(MAX_INFLATED) as usize, 0);
            raw.read_exact(&mut records)
        });
        match read {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Ok(Some(Missing::cut_short()));
            }
            read => read?,
        }
        let frame = packer.compress(&records)?;
        header.stored = frame.len() as u32;
        header.checksum = header.true_checksum();
        out.write_all(bytemuck::bytes_of(&header))?;
        out.write_all(&frame)?;
        if header.raw.cpu == END {
            return Ok(header.raw.limit_reached());
        }
    }
}

pub(super) struct Chunk {
    /// The TSC of its CPU's last anchor before it.
    pub since: u64,
    frame: Bytes,
    inflated: u32,
}

impl Chunk {
    pub fn inflate(&self) -> Result<Vec<u8>, Missing> {
        let records = zstd::bulk::decompress(&self.frame, self.inflated as usize);
        self.frame.release_pages();
        records.map_err(|_| Missing::damaged("fails its checksum"))
    }
}

pub(super) struct Chunks {
    pub by_cpu: BTreeMap<u32, Vec<Chunk>>,
    /// Why the chunks end before the recording does, if they do.
    pub early_end: Option<Missing>,
}

impl Chunks {
    /// Reads only the headers, as far as they are sound.
    pub fn read(file: &Bytes) -> Result<Self, Missing> {
        let mut rest = Reader(file);
        match (rest.read::<[u8; 8]>(), rest.read::<u32>()) {
            (Some(MAGIC), Some(VERSION)) => {}
            (Some(MAGIC), Some(version)) => {
                return Err(Missing::Damaged(format!(
                    "the log of values has format version {version} and this ptslice reads \
                     {VERSION}; upgrade it"
                )));
            }
            (_, Some(_)) => return Err(Missing::damaged("does not start as one")),
            (_, None) => return Err(Missing::cut_short()),
        }
        let mut by_cpu = BTreeMap::<u32, Vec<Chunk>>::new();
        let early_end = loop {
            let Some(header) = rest.read::<Header>() else { break Some(Missing::cut_short()) };
            let RawHeader { cpu, inflated, since } = header.raw;
            if header.checksum != header.true_checksum() || inflated > MAX_INFLATED {
                break Some(Missing::damaged("fails its checksum"));
            } else if cpu == END {
                break header.raw.limit_reached();
            }
            let offset = (file.len() - rest.0.len()) as u64;
            let Some(frame) = file.part(offset, header.stored.into()) else {
                break Some(Missing::cut_short());
            };
            rest.take(header.stored.into());
            by_cpu.entry(cpu).or_default().push(Chunk { since, frame, inflated });
            // Reading one header maps the pages around it too.
            file.release_pages();
        };
        Ok(Self { by_cpu, early_end })
    }
}
