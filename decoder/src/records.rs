//! A recording's samples and clocks, for ptslice's own commands.

use crate::trace::Trace;
use ptslice_perf::layout::{Attr, TimeConv, misc, record};
use ptslice_perf::notes::ClockSample;
use ptslice_perf::tracepoint::Format;

pub struct Sample<'a> {
    /// An index into [`events`].
    pub event: usize,
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub ip: u64,
    pub in_kernel: bool,
    pub period: u64,
    pub raw: &'a [u8],
    call_chain: &'a [u8],
}

impl Sample<'_> {
    /// Innermost first, with the kernel's markers of context among the addresses.
    pub fn call_chain(&self) -> impl Iterator<Item = u64> {
        self.call_chain.chunks_exact(8).map(bytemuck::pod_read_unaligned)
    }
}

/// Each event's name, attr and format.
pub fn events(trace: &Trace) -> impl Iterator<Item = (&str, &Attr, Option<&Format>)> {
    trace
        .capture
        .data
        .events
        .iter()
        .map(|event| (&event.name[..], &event.attr, event.format.as_ref()))
}

/// In time order.
pub fn samples(trace: &Trace) -> impl Iterator<Item = Sample<'_>> {
    // The capture keeps only what windows need of them.
    let data = &trace.capture.data;
    let records = data.records().filter(|found| found.kind == record::SAMPLE);
    let mut samples: Vec<_> = records.filter_map(|found| data.sample(&found)).collect();
    samples.sort_by_key(|sample| sample.stamp.time);
    samples.into_iter().map(|sample| Sample {
        event: sample.event.into(),
        time: sample.stamp.time,
        pid: sample.stamp.pid,
        tid: sample.stamp.tid,
        cpu: sample.stamp.cpu,
        ip: sample.ip,
        in_kernel: sample.misc & misc::MODE_MASK == misc::KERNEL,
        period: sample.period,
        raw: data.raw_of(&sample),
        call_chain: data.call_chain_of(&sample),
    })
}

/// The times at which records were lost, in order.
pub fn losses(trace: &Trace) -> &[u64] {
    &trace.capture.sideband.loss_times
}

/// What was lost or guessed in reading the file.
pub fn warnings(trace: &Trace) -> &[String] {
    &trace.capture.warnings
}

/// The name, address and build id of the kernel's mapping, as `[kernel.kallsyms]_text`.
pub fn kernel_map(trace: &Trace) -> Option<(String, u64, Option<&[u8]>)> {
    let map =
        trace.capture.sideband.kernel_maps.iter().find(|map| map.name.starts_with(b"[kernel."))?;
    Some((
        String::from_utf8_lossy(&map.name).into_owned(),
        map.file_offset,
        map.build_id.as_deref(),
    ))
}

pub fn clock_samples(trace: &Trace) -> &[ClockSample] {
    &trace.capture.clock_samples
}

pub fn tsc_conversion(trace: &Trace) -> Option<TimeConv> {
    let from_pt = trace.capture.config.as_ref().and_then(|config| config.clock);
    from_pt.or(trace.capture.sideband.clock).map(TimeConv::from)
}

/// The times of the first and the last record.
pub fn span(trace: &Trace) -> Option<(u64, u64)> {
    trace.capture.sideband.span
}
