//! The container of a pack: a header, then named sections in one zstd frame. See docs/formats.md.

use crate::error::Error;
use bytemuck::{Pod, Zeroable};
use ptslice_perf::bytes::{Bytes, Reader};
use std::io::{self, Read, Write};

pub const MAGIC: [u8; 8] = *b"PTSLPACK";
pub const VERSION: u32 = 1;
/// The sections are held in memory.
pub const MAX_INFLATED: u64 = 4 << 30;
const MAX_SECTIONS: usize = 64;

pub(crate) mod section {
    pub const DATA: &str = "data";
    pub const NOTES: &str = "notes";
    pub const MODULES: &str = "modules";
    pub const CRASH: &str = "crash";
    pub const INDEX: &str = "index";
    pub const CODE: &str = "code";
    pub const VALUES: &str = "values";
    pub const KALLSYMS: &str = "kallsyms";
    /// The module's name follows.
    pub const BTF: &str = "btf/";
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u32,
    /// CRC-32 of all that follows it.
    checksum: u32,
    stored: u64,
    inflated: u64,
}

impl Header {
    fn checksum_with(&self, body: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&bytemuck::bytes_of(self)[std::mem::offset_of!(Self, stored)..]);
        hasher.update(body);
        hasher.finalize()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Sections(Vec<Section>);

#[derive(Clone)]
struct Section {
    name: String,
    bytes: Bytes,
}

/// Whether the file starts like a pack, even if it ends before the magic does.
pub(crate) fn is_pack(file: &[u8]) -> bool {
    file.starts_with(&MAGIC) || file.len() > 1 && MAGIC.starts_with(file)
}

pub(crate) fn damaged(cause: &str) -> Error {
    Error::Foreign(format!("the pack {cause}; get another copy, or pack the recording again"))
}

impl Sections {
    pub fn get(&self, name: &str) -> Option<&Bytes> {
        self.0.iter().find(|section| section.name == name).map(|section| &section.bytes)
    }

    /// Those whose names start with `prefix`, by the rest of their names.
    pub fn under(&self, prefix: &str) -> impl Iterator<Item = (&str, &Bytes)> {
        self.0.iter().filter_map(move |each| Some((each.name.strip_prefix(prefix)?, &each.bytes)))
    }

    pub fn set(&mut self, name: &str, bytes: Bytes) {
        self.0.retain(|section| section.name != name);
        self.0.push(Section { name: name.into(), bytes });
    }

    pub fn read(file: &[u8]) -> Result<Self, Error> {
        let mut rest = Reader(file);
        let header: Header = rest.read().ok_or_else(|| damaged("is cut short in its header"))?;
        let Header { version, stored, inflated, .. } = header;
        if version > VERSION {
            return Err(Error::Foreign(format!(
                "the pack has format version {version} and this ptslice reads up to {VERSION}; upgrade it"
            )));
        }
        let has = rest.0.len();
        let cut = || damaged(&format!("is cut short: it has {has} of {stored} bytes of content"));
        let body = rest.take(stored).ok_or_else(cut)?;
        if version == 0 || header.checksum != header.checksum_with(body) {
            return Err(damaged("fails its checksum"));
        }
        check_size(inflated)?;
        Self::split(inflate(body, inflated)?.into()).ok_or_else(|| damaged("has a broken section"))
    }

    fn split(content: Bytes) -> Option<Self> {
        let (mut rest, mut sections) = (Reader(&content), Vec::new());
        while !rest.0.is_empty() && sections.len() < MAX_SECTIONS {
            let (name, length) = (rest.text(), rest.read()?);
            let bytes = content.part((content.len() - rest.0.len()) as u64, length)?;
            sections.push(Section { name, bytes });
            rest.take(length)?;
        }
        rest.0.is_empty().then_some(Self(sections))
    }

    pub fn inflated_size(&self) -> u64 {
        let size = |Section { name, bytes }: &Section| name.len() + 1 + 8 + bytes.len();
        self.0.iter().map(size).sum::<usize>() as u64
    }

    /// Returns the size of the file.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<u64> {
        /// Up to this size, the tightest compression takes about a second.
        const SMALL: u64 = 4 << 20;
        let inflated = self.inflated_size();
        let mut packer = zstd::Encoder::new(Vec::new(), if inflated < SMALL { 19 } else { 6 })?;
        packer.set_pledged_src_size(Some(inflated))?;
        for Section { name, bytes } in &self.0 {
            let parts = [name.as_bytes(), &[0], &(bytes.len() as u64).to_le_bytes(), bytes];
            parts.iter().try_for_each(|part| packer.write_all(part))?;
        }
        let body = packer.finish()?;
        let stored = body.len() as u64;
        let mut header = Header { magic: MAGIC, version: VERSION, checksum: 0, stored, inflated };
        header.checksum = header.checksum_with(&body);
        out.write_all(bytemuck::bytes_of(&header))?;
        out.write_all(&body)?;
        Ok(size_of::<Header>() as u64 + stored)
    }
}

pub(crate) fn check_size(inflated: u64) -> Result<(), Error> {
    let limit = MAX_INFLATED >> 30;
    match inflated {
        ..=MAX_INFLATED => Ok(()),
        _ => Err(Error::TooLarge(format!(
            "a pack holds up to {limit} GiB; record less, or copy the recording's directory"
        ))),
    }
}

/// Memory grows with what really comes out, and stops at what the header promised.
fn inflate(body: &[u8], size: u64) -> Result<Vec<u8>, Error> {
    let mut content = Vec::new();
    let inflater = zstd::Decoder::with_buffer(body);
    match inflater.and_then(|inflater| inflater.take(size + 1).read_to_end(&mut content)) {
        Ok(length) if length as u64 == size => Ok(content),
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err(Error::TooLarge(format!(
            "the pack needs {} MiB of memory, and there is less",
            size >> 20
        ))),
        _ => Err(damaged("does not inflate to the size that it states")),
    }
}
