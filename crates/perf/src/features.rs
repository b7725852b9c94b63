//! The sections that describe a recording: its machine, build ids, event names and tracepoint formats.
//! None is needed to read the records, so a damaged one yields what it can.

use crate::bytes::{MAX_NAME, Reader, at_most};
use crate::event_ids::EventIds;
use crate::layout::{RecordHeader, TRACING_MAGIC, feature, misc, pmu};
use crate::record::{EventInfo, Record};
use crate::tracepoint::Format;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Features {
    pub kernel_release: Option<String>,
    pub cpuid: Option<String>,
    pub cpu_description: Option<String>,
    /// By file name.
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    /// Whether the records lie in further files, one for each recording thread.
    pub is_split: bool,
    /// Each event's name and first id.
    names: Vec<(String, Option<u64>)>,
    /// By id, with the name of its system.
    formats: FxHashMap<u64, (String, Format)>,
}

impl Features {
    pub fn read(&mut self, feature: u32, bytes: &[u8]) {
        let mut reader = Reader(bytes);
        match feature {
            feature::OSRELEASE => self.kernel_release = string(&mut reader),
            feature::CPUID => self.cpuid = string(&mut reader),
            feature::CPUDESC => self.cpu_description = string(&mut reader),
            feature::DIR_FORMAT => self.is_split = true,
            feature::TRACING_DATA => _ = self.read_tracing_data(reader),
            feature::EVENT_DESC => _ = self.read_event_names(reader),
            feature::BUILD_ID => _ = self.read_build_ids(reader),
            _ => {}
        }
    }

    /// Gives each event its name and its format.
    pub fn describe(&self, events: &mut [EventInfo], event_of_id: &EventIds) {
        for (position, (name, id)) in self.names.iter().enumerate() {
            let by_id = id.and_then(|id| event_of_id.get(id)).map(usize::from);
            if let Some(event) = events.get_mut(by_id.unwrap_or(position)) {
                event.name.clone_from(name);
            }
        }
        for event in events.iter_mut().filter(|event| event.attr.kind == pmu::TRACEPOINT) {
            if let Some((system, format)) = self.formats.get(&event.attr.config) {
                // The name that the user typed may carry terms, or be a pattern.
                event.name = format!("{system}:{}", format.name);
                event.format = Some(format.clone());
            }
        }
    }

    pub fn read_build_id(&mut self, record: Record<'_>) {
        let mut body = Reader(record.body);
        let Some((_pid, id)) = body.read::<u32>().zip(body.read::<[u8; 24]>()) else { return };
        let length = if record.misc & misc::BUILD_ID_SIZE != 0 { id[20].min(20) } else { 20 };
        self.build_ids.insert(body.c_string().into(), id[..length.into()].into());
    }

    fn read_build_ids(&mut self, mut reader: Reader<'_>) -> Option<()> {
        loop {
            let RecordHeader { kind, misc, size } = reader.read()?;
            let body = reader.take(u64::from(size).checked_sub(8)?)?;
            self.read_build_id(Record { offset: 0, kind, misc, body, payload: &[] });
        }
    }

    fn read_event_names(&mut self, mut reader: Reader<'_>) -> Option<()> {
        let [count, attr_size] = reader.read::<[u32; 2]>()?;
        for _ in 0..count {
            reader.take(attr_size.into())?;
            let ids = u64::from(reader.read::<u32>()?);
            let name = string(&mut reader)?;
            self.names.push((name, Reader(reader.take(ids * 8)?).read()));
        }
        Some(())
    }

    fn read_tracing_data(&mut self, mut reader: Reader<'_>) -> Option<()> {
        reader.0 = reader.0.strip_prefix(TRACING_MAGIC)?;
        let _version = reader.c_string();
        let _byte_order_and_sizes = reader.take(6)?;
        for _header_page_and_header_event in 0..2 {
            reader.c_string();
            file(&mut reader)?;
        }
        self.read_formats("ftrace", &mut reader)?;
        for _ in 0..reader.read::<u32>()? {
            let system = Reader(at_most(reader.c_string(), MAX_NAME)).text();
            self.read_formats(&system, &mut reader)?;
        }
        Some(())
    }

    fn read_formats(&mut self, system: &str, reader: &mut Reader<'_>) -> Option<()> {
        for _ in 0..reader.read::<u32>()? {
            if let Some(format) = Format::parse(&String::from_utf8_lossy(file(reader)?)) {
                self.formats.insert(format.id, (system.into(), format));
            }
        }
        Some(())
    }
}

fn string(reader: &mut Reader<'_>) -> Option<String> {
    let length = reader.read::<u32>()?;
    Some(Reader(reader.take(length.into())?).text())
}

fn file<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let length = reader.read()?;
    reader.take(length)
}
