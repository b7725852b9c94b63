//! The perf.data container, as a file or as a pipe: its events, its features and its records.

use crate::Error;
use crate::bytes::{Bytes, Reader, range_within};
use crate::event_ids::EventIds;
use crate::features::Features;
use crate::layout::{self, Attr, FileHeader, Section, record};
use crate::notes::Setup;
use crate::record::{EventInfo, Record, Records};
use crate::sample::Layout;
use crate::tracepoint::Format;
use std::io::Write;
use std::ops::Range;

/// How much the compressed records of one file may inflate to.
pub const MAX_INFLATED: usize = 4 << 30;
/// perf's records inflate some tens of times, so a small file need not be followed that far.
const MAX_INFLATION: usize = 1000;
/// Over twice the tracepoints of a distribution's kernel.
const MAX_EVENTS: usize = 8192;
/// The first version of `perf_event_attr`.
const MIN_ATTR_SIZE: u64 = 64;

#[derive(Default)]
pub struct PerfData {
    pub file: Bytes,
    records: Range<usize>,
    inflated: Bytes,
    pub events: Vec<EventInfo>,
    /// By event.
    pub(crate) layouts: Vec<Layout>,
    pub event_of_id: EventIds,
    pub features: Features,
    /// Where the file stops making sense, if it does before its end.
    pub cut_at: Option<u64>,
}

impl PerfData {
    /// Reads the headers. Only [`Self::read_records`] finds the compressed records, and any damage among the others.
    pub fn parse(file: Bytes) -> Result<Self, Error> {
        check_magic(&file)?;
        let header: FileHeader = Reader(&file).read_padded();
        let mut data = Self { file: file.clone(), ..Self::default() };
        if header.size == layout::PIPE_HEADER_SIZE {
            data.records = header.size as usize..file.len();
            data.read_inline_headers()?;
        } else {
            data.read_sections(&header)?;
        }
        if data.events.is_empty() {
            return Err(Error::Damaged("the recording ends before it lists its events".into()));
        }
        data.features.describe(&mut data.events, &data.event_of_id);
        Ok(data)
    }

    /// Takes what the recorder noted at the start, which a killed recorder has nowhere else.
    pub fn adopt(&mut self, setup: &Setup) {
        for (event, note) in self.events.iter_mut().zip(&setup.events) {
            event.name.clone_from(&note.name);
            event.role = Some(note.role);
            event.function.clone_from(&note.function);
            event.format = event.format.take().or(note.format.as_deref().and_then(Format::parse));
        }
        let fill = |known: &mut Option<String>, noted: &String| {
            *known = known.take().or(Some(noted.clone()).filter(|text| !text.is_empty()));
        };
        fill(&mut self.features.cpuid, &setup.cpuid);
        fill(&mut self.features.cpu_description, &setup.cpu_description);
        fill(&mut self.features.kernel_release, &setup.kernel_release);
    }

    /// Gives `each` the records as [`Self::records`] then has them.
    pub fn read_records(&mut self, mut each: impl FnMut(&Self, Record<'_>)) -> Result<(), Error> {
        let file = self.file.clone();
        let mut records = Records::new(&file[self.records.clone()], self.records.start as u64);
        let mut compressed = Vec::new();
        for (index, found) in records.by_ref().enumerate() {
            file.release_pages_at(index + 1);
            let mut body = Reader(found.body);
            match found.kind {
                record::COMPRESSED => compressed.push((found.offset, found.body)),
                record::COMPRESSED2 => {
                    let length = body.read_padded();
                    compressed.push((found.offset, body.take(length).unwrap_or_default()));
                }
                _ => each(self, found),
            }
        }
        self.cut_at = records.cut_at.or(self.cut_at);
        self.inflate(&compressed)?;
        Records::new(&self.inflated, file.len() as u64).for_each(|found| each(self, found));
        Ok(())
    }

    /// Every record in the order of the file, then those that were compressed.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records_in(self.records.start as u64..u64::MAX)
    }

    /// Those that start at these offsets. One must start at the first.
    #[inline]
    pub fn records_in(&self, offsets: Range<u64>) -> impl Iterator<Item = Record<'_>> {
        let file_size = self.file.len() as u64;
        let plain = self.file.get(offsets.start as usize..self.records.end).unwrap_or_default();
        let first_inflated = offsets.start.max(file_size);
        let inflated =
            self.inflated.get((first_inflated - file_size) as usize..).unwrap_or_default();
        let all = Records::new(plain, offsets.start).chain(Records::new(inflated, first_inflated));
        all.take_while(move |found| found.offset < offsets.end)
    }

    /// The bytes at an offset as [`Record`] counts them.
    #[inline]
    pub fn bytes(&self, offset: u64, length: u64) -> &[u8] {
        let file = &*self.file;
        let (source, offset) = match offset.checked_sub(file.len() as u64) {
            Some(offset) => (&*self.inflated, offset),
            None => (file, offset),
        };
        range_within(source.len(), offset, length).map_or(&[], |range| &source[range])
    }

    fn read_sections(&mut self, header: &FileHeader) -> Result<(), Error> {
        let file = self.file.clone();
        let section = |at: Section| range_within(file.len(), at.offset, at.size).map(|r| &file[r]);
        let cut_short = || Error::Damaged("the recording is cut short inside its header".into());
        let entry_size = size_of::<Section>() as u64 + MIN_ATTR_SIZE..=4096;
        if file.len() < size_of::<FileHeader>() || header.data.offset > file.len() as u64 {
            return Err(cut_short());
        } else if !entry_size.contains(&header.attr_size) {
            return Err(Error::Damaged("the recording's header is corrupt".into()));
        }
        let mut ids_left = file.len();
        for entry in
            section(header.attrs).ok_or_else(cut_short)?.chunks_exact(header.attr_size as _)
        {
            let (attr, ids) = entry.split_at(entry.len() - size_of::<Section>());
            let ids = section(Reader(ids).read_padded()).ok_or_else(cut_short)?;
            // Lists that overlap could otherwise make a small file take hours.
            ids_left = ids_left.checked_sub(ids.len()).ok_or_else(cut_short)?;
            self.add_event(attr, ids)?;
        }
        let whole = range_within(file.len(), header.data.offset, header.data.size);
        let Some(records) = whole.filter(|records| !records.is_empty()) else {
            self.records = header.data.offset as usize..file.len();
            self.cut_at = Some(file.len() as u64);
            return Ok(());
        };
        let mut table = Reader(&file[records.end..]);
        self.records = records;
        for bit in (0..256).filter(|bit| header.features[bit / 64] >> (bit % 64) & 1 != 0) {
            match table.read().and_then(section) {
                Some(bytes) => self.features.read(bit as u32, bytes),
                None => self.cut_at = Some(file.len() as u64),
            }
        }
        Ok(())
    }

    /// Reads the records that stand in for a pipe's header.
    fn read_inline_headers(&mut self) -> Result<(), Error> {
        let file = self.file.clone();
        let records = Records::new(&file[self.records.clone()], self.records.start as u64);
        for (index, found) in records.enumerate() {
            file.release_pages_at(index + 1);
            let mut body = Reader(found.body);
            match found.kind {
                record::HEADER_ATTR => {
                    let size = body.read_padded::<Attr>().size as usize;
                    let (attr, ids) = found.body.split_at(size.min(found.body.len()));
                    self.add_event(attr, ids)?;
                }
                record::HEADER_TRACING_DATA => {
                    self.features.read(layout::feature::TRACING_DATA, found.payload);
                }
                record::HEADER_FEATURE => {
                    let feature = body.read_padded::<u64>() as u32;
                    self.features.read(feature, body.0);
                }
                record::HEADER_BUILD_ID => self.features.read_build_id(found),
                _ => {}
            }
        }
        Ok(())
    }

    /// The parts are one zstd stream, and a record may span several of them.
    fn inflate(&mut self, parts: &[(u64, &[u8])]) -> Result<(), Error> {
        if parts.is_empty() {
            return Ok(());
        }
        let mut inflater = zstd::stream::write::Decoder::new(Vec::new())
            .map_err(|error| Error::Damaged(format!("zstd did not start: {error}")))?;
        let size: usize = parts.iter().map(|part| part.1.len()).sum();
        let limit = size.saturating_mul(MAX_INFLATION).clamp(64 << 20, MAX_INFLATED);
        for &(offset, part) in parts {
            // Small steps keep the limit close: one byte can inflate to 32 KiB.
            let written = part.chunks(1024).try_for_each(|step| {
                if inflater.get_ref().len() > limit { Ok(()) } else { inflater.write_all(step) }
            });
            if inflater.get_ref().len() > limit {
                let limit = limit >> 20;
                let advice = "record less, or without -z";
                return Err(Error::TooLarge(format!(
                    "the records inflate past {limit} MiB; {advice}"
                )));
            } else if written.and_then(|()| inflater.flush()).is_err() {
                self.cut_at = Some(offset);
                break;
            }
        }
        self.inflated = inflater.into_inner().into();
        Ok(())
    }

    fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<(), Error> {
        if self.events.len() == MAX_EVENTS {
            return Err(Error::TooLarge(format!("the recording has over {MAX_EVENTS} events")));
        }
        let index = self.events.len() as u16;
        for id in ids.chunks_exact(8) {
            self.event_of_id.insert(bytemuck::pod_read_unaligned(id), index);
        }
        let attr: Attr = Reader(attr).read_padded();
        self.layouts.push(Layout::of(attr.sample_type));
        self.events.push(EventInfo { attr, ..EventInfo::default() });
        Ok(())
    }
}

fn check_magic(file: &[u8]) -> Result<(), Error> {
    let magic = &file[..file.len().min(layout::MAGIC.len())];
    let foreign = |text: &str| Err(Error::Foreign(text.into()));
    match magic {
        [] => Err(Error::Damaged("the file is empty".into())),
        _ if magic == layout::MAGIC && file.len() >= layout::PIPE_HEADER_SIZE as usize => Ok(()),
        _ if layout::MAGIC.starts_with(magic) => {
            Err(Error::Damaged("the recording is cut short inside its header".into()))
        }
        b"2ELIFREP" => foreign("the recording is from a big-endian machine, which has no Intel PT"),
        b"PERFFILE" => foreign("the recording is in perf's first format, which predates Intel PT"),
        [0, 0, 0, 0, 0, 0, 0, 0] if crate::packet::find_psb(file).is_none() => {
            Err(Error::Damaged("the recorder was killed before it wrote a header".into()))
        }
        [0x1f, 0x8b, ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', ..]
        | [b'P', b'K', 3, 4, ..] => foreign("the file is compressed; unpack it first"),
        _ if file.get(257..262) == Some(b"ustar") => {
            foreign("this is a tar archive; unpack it first")
        }
        _ => foreign("this is no perf.data file or pack; for a bare PT stream use --raw"),
    }
}
