//! Writes perf.data so that it ends at a whole record at every moment.

use bytemuck::{bytes_of, cast_slice};
use ptslice_perf::bytes::{Bytes, Reader};
use ptslice_perf::layout::{self, AuxTrace, FileHeader, RecordHeader, Section, feature, record};
use ptslice_perf::perf_data::PerfData;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// An event's settings, and the ids of its instances.
pub struct FileAttr {
    pub attr: layout::Attr,
    pub ids: Vec<u64>,
}

/// The sections after the records, by their bit.
pub type Features = BTreeMap<u32, Vec<u8>>;

pub struct DataFile {
    file: File,
    header: FileHeader,
    end: u64,
    /// Where the AUXTRACE records are.
    index: Vec<Section>,
}

impl DataFile {
    pub fn create(file: File, attrs: &[FileAttr]) -> io::Result<Self> {
        let mut bytes = vec![0; size_of::<FileHeader>()];
        let mut table = Vec::new();
        for FileAttr { attr, ids } in attrs {
            table.extend(bytes_of(attr));
            table.extend(bytes_of(&push(&mut bytes, cast_slice(ids))));
        }
        let header = FileHeader {
            magic: layout::MAGIC,
            size: size_of::<FileHeader>() as u64,
            attr_size: (size_of::<layout::Attr>() + size_of::<Section>()) as u64,
            attrs: push(&mut bytes, &table),
            data: push(&mut bytes, &[]),
            ..Default::default()
        };
        bytes[..size_of::<FileHeader>()].copy_from_slice(bytes_of(&header));
        let mut data = Self { file, header, end: 0, index: Vec::new() };
        data.append([&bytes])?;
        Ok(data)
    }

    /// Takes up a file that was never finished.
    pub fn reopen(path: &Path) -> anyhow::Result<Self> {
        let parsed = PerfData::parse(Bytes::map(path)?)?;
        let traces = parsed.records().filter(|found| found.kind == record::AUXTRACE);
        let index =
            traces.map(|at| Section { offset: at.offset, size: at.payload_offset() - at.offset });
        let mut file = File::options().write(true).open(path)?;
        let end = file.seek(SeekFrom::End(0))?;
        Ok(Self { file, header: Reader(&parsed.file).read_padded(), end, index: index.collect() })
    }

    /// Appends all the parts, or on an error none of them.
    pub fn append<const N: usize>(&mut self, parts: [&[u8]; N]) -> io::Result<()> {
        let result = write_all(&mut self.file, &mut parts.map(IoSlice::new));
        match result {
            Ok(()) => self.end += parts.iter().map(|part| part.len() as u64).sum::<u64>(),
            Err(_) => self.cut_at(self.end)?,
        }
        result
    }

    fn cut_at(&mut self, end: u64) -> io::Result<()> {
        self.file.set_len(end)?;
        self.end = self.file.seek(SeekFrom::Start(end))?;
        Ok(())
    }

    /// Appends trace bytes straight from their ring. The size in `body` is filled in.
    pub fn append_trace(
        &mut self,
        mut body: AuxTrace,
        [first, second]: [&[u8]; 2],
    ) -> io::Result<()> {
        let length = first.len() + second.len();
        let padded = length.next_multiple_of(8);
        body.size = padded as u64;
        let size = (size_of::<RecordHeader>() + size_of::<AuxTrace>()) as u16;
        let header = RecordHeader { kind: record::AUXTRACE, misc: 0, size };
        let offset = self.end;
        self.append([
            bytes_of(&header),
            bytes_of(&body),
            first,
            second,
            &[0; 8][..padded - length],
        ])?;
        self.index.push(Section { offset, size: size.into() });
        Ok(())
    }

    /// Takes back the last trace bytes, and whatever was appended after them.
    pub fn retract_trace(&mut self) -> io::Result<()> {
        self.index.pop().map_or(Ok(()), |last| self.cut_at(last.offset))
    }

    /// Adds the features, and only then the header that promises them.
    pub fn finish(mut self, mut features: Features) -> io::Result<()> {
        let count = self.index.len() as u64;
        features.insert(feature::AUXTRACE, [bytes_of(&count), cast_slice(&self.index)].concat());
        self.header.data.size = self.end - self.header.data.offset;
        let start = self.end + (features.len() * size_of::<Section>()) as u64;
        let (mut table, mut contents) = (Vec::new(), Vec::new());
        for (bit, bytes) in features {
            self.header.features[bit as usize / 64] |= 1 << (bit % 64);
            let section = push(&mut contents, &bytes);
            table.push(Section { offset: start + section.offset, ..section });
        }
        self.append([cast_slice(&table), &contents])?;
        self.file.write_all_at(bytes_of(&self.header), 0)
    }
}

fn push(bytes: &mut Vec<u8>, more: &[u8]) -> Section {
    let section = Section { offset: bytes.len() as u64, size: more.len() as u64 };
    bytes.extend(more);
    section
}

fn write_all(file: &mut File, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
    IoSlice::advance_slices(&mut parts, 0);
    while !parts.is_empty() {
        match file.write_vectored(parts) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut parts, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
