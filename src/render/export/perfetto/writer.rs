//! Tracks, slices and instants, written as they come. Perfetto sorts them by time.

use super::proto::*;
use prost::Message;
use ptslice_text::printable;
use std::io::{Result, Write};

pub struct Writer<'a> {
    out: &'a mut dyn Write,
    tracks: u64,
}

#[derive(Clone, Copy)]
pub struct Track(u64);

pub type Arguments = Vec<DebugAnnotation>;

pub fn number(name: &str, value: u64) -> DebugAnnotation {
    DebugAnnotation { name: name.into(), uint_value: Some(value), string_value: None }
}

pub fn text(name: &str, value: &str) -> DebugAnnotation {
    DebugAnnotation { name: name.into(), uint_value: None, string_value: Some(safe(value)) }
}

fn safe(text: &str) -> String {
    printable(text).into_owned()
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, tracks: 0 }
    }

    pub fn track(&mut self, name: &str) -> Result<Track> {
        self.describe(TrackDescriptor { name: Some(safe(name)), ..Default::default() })
    }

    pub fn thread(&mut self, pid: u32, tid: u32, name: Option<&str>) -> Result<Track> {
        let (pid, tid, thread_name) = (pid as i32, i64::from(tid as i32), name.map(safe));
        if i64::from(pid) == tid {
            let process = Some(ProcessDescriptor { pid, process_name: thread_name.clone() });
            self.describe(TrackDescriptor { process, ..Default::default() })?;
        }
        let thread = Some(ThreadDescriptor { pid, tid, thread_name });
        self.describe(TrackDescriptor { thread, ..Default::default() })
    }

    pub fn begin(
        &mut self,
        track: Track,
        at: u64,
        category: &str,
        name: &str,
        arguments: Arguments,
    ) -> Result<()> {
        self.event(TYPE_SLICE_BEGIN, track, at, Some((category, name)), arguments)
    }

    /// Perfetto adds the arguments to those of the slice's beginning.
    pub fn end(&mut self, track: Track, at: u64, arguments: Arguments) -> Result<()> {
        self.event(TYPE_SLICE_END, track, at, None, arguments)
    }

    pub fn instant(&mut self, track: Track, at: u64, category: &str, name: &str) -> Result<()> {
        self.event(TYPE_INSTANT, track, at, Some((category, name)), Vec::new())
    }

    fn event(
        &mut self,
        r#type: i32,
        track: Track,
        at: u64,
        label: Option<(&str, &str)>,
        debug_annotations: Arguments,
    ) -> Result<()> {
        let (category, name) = label.unzip();
        let (categories, name) = (Vec::from_iter(category.map(Into::into)), name.map(safe));
        let event = TrackEvent { debug_annotations, r#type, track_uuid: track.0, categories, name };
        self.put(TracePacket {
            timestamp: Some(at),
            track_event: Some(event),
            ..Default::default()
        })
    }

    fn describe(&mut self, track: TrackDescriptor) -> Result<Track> {
        self.tracks += 1;
        let track_descriptor = Some(TrackDescriptor { uuid: self.tracks, ..track });
        self.put(TracePacket { track_descriptor, ..Default::default() })?;
        Ok(Track(self.tracks))
    }

    fn put(&mut self, packet: TracePacket) -> Result<()> {
        let packet = Some(TracePacket { trusted_packet_sequence_id: 1, ..packet });
        self.out.write_all(&Trace { packet }.encode_to_vec())
    }
}
