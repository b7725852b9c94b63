//! The sections at the end of perf.data that describe the machine and the events.

use super::writer::{Features, FileAttr};
use crate::linux::cpus;
use crate::linux::pmu::Pmu;
use crate::linux::ring::PAGE;
use crate::linux::tracefs::Tracefs;
use crate::record::plan::Plan;
use crate::record::plan::event::Placement;
use anyhow::Result;
use bytemuck::{Pod, bytes_of};
use ptslice_perf::layout::{self, TRACING_MAGIC, feature};
use ptslice_perf::notes::Setup;
use ptslice_system::procfs::read_value;
use std::collections::{BTreeMap, BTreeSet};

pub fn describe(
    setup: &Setup,
    plan: &Plan,
    attrs: &[FileAttr],
    tracefs: &Tracefs,
) -> Result<Features> {
    let text = |text: &str| Bytes::default().string(text);
    let possible = cpus::possible_count()?;
    let pmus = Pmu::all();
    let is_member =
        |place| matches!(place, Placement::Leader | Placement::Member | Placement::SilentMember);
    let members = plan.events.iter().filter(|event| is_member(event.placement)).count() as u32;
    let sections = [
        (feature::TRACING_DATA, tracing_data(plan, tracefs)?),
        (feature::HOSTNAME, text(&read_value("/proc/sys/kernel/hostname").unwrap_or_default())),
        (feature::OSRELEASE, text(&setup.kernel_release)),
        (feature::VERSION, text(concat!("ptslice ", env!("CARGO_PKG_VERSION")))),
        (feature::ARCH, text("x86_64")),
        (feature::NRCPUS, Bytes::default().value([possible, cpus::online()?.len() as u32])),
        (feature::CPUDESC, text(&setup.cpu_description)),
        (feature::CPUID, text(&setup.cpuid)),
        (feature::CMDLINE, Bytes(command_line(&setup.command))),
        (feature::EVENT_DESC, event_descriptions(plan, attrs)),
        (
            feature::PMU_MAPPINGS,
            Bytes::default().list(pmus.iter(), |out, pmu| out.value(pmu.kind).string(&pmu.name)),
        ),
        (
            feature::GROUP_DESC,
            Bytes::default().value(1u32).string("{anon_group}").value([0, members]),
        ),
    ];
    Ok(sections.into_iter().map(|(bit, bytes)| (bit, bytes.0)).collect())
}

pub fn command_line(words: &[String]) -> Vec<u8> {
    Bytes::default().list(words.iter(), |out, word| out.string(word)).0
}

fn event_descriptions(plan: &Plan, attrs: &[FileAttr]) -> Bytes {
    let start = Bytes::default().value([attrs.len() as u32, size_of::<layout::Attr>() as u32]);
    plan.events.iter().zip(attrs).fold(start, |out, (event, FileAttr { attr, ids })| {
        out.value(*attr).value(ids.len() as u32).string(&event.name).raw(bytemuck::cast_slice(ids))
    })
}

/// The tracepoints' formats, in trace-cmd's layout of version 0.6.
fn tracing_data(plan: &Plan, tracefs: &Tracefs) -> Result<Bytes> {
    let mut systems = BTreeMap::<_, BTreeSet<_>>::new();
    for event in &plan.events {
        if let Some(((system, _), format)) = event.name.split_once(':').zip(event.format.as_ref()) {
            systems.entry(system).or_default().insert(format);
        }
    }
    let (little_endian, size_of_long) = (0u8, 8u8);
    let mut out = Bytes::default().raw(TRACING_MAGIC).c_string("0.6");
    out = out.value([little_endian, size_of_long]).value(PAGE as u32);
    for name in ["header_page", "header_event"] {
        out = out.c_string(name).file(&tracefs.read(&format!("events/{name}"))?);
    }
    let (ftrace_formats, symbols, printk_formats, command_lines) = (0u32, 0u32, 0u32, 0u64);
    out = out.value(ftrace_formats).list(systems.iter(), |out, (system, formats)| {
        out.c_string(system).list(formats.iter(), |out, format| out.file(format))
    });
    Ok(out.value([symbols, printk_formats]).value(command_lines))
}

#[derive(Default)]
struct Bytes(Vec<u8>);

impl Bytes {
    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn value(self, value: impl Pod) -> Self {
        self.raw(bytes_of(&value))
    }

    fn c_string(self, text: &str) -> Self {
        self.raw(text.as_bytes()).value(0u8)
    }

    /// With its length in front, and padded as perf does.
    fn string(self, text: &str) -> Self {
        let length = (text.len() + 1).next_multiple_of(64);
        self.value(length as u32).raw(text.as_bytes()).raw(&[0; 64][..length - text.len()])
    }

    fn file(self, text: &str) -> Self {
        self.value(text.len() as u64).raw(text.as_bytes())
    }

    fn list<T>(
        self,
        items: impl ExactSizeIterator<Item = T>,
        put: impl FnMut(Self, T) -> Self,
    ) -> Self {
        let start = self.value(items.len() as u32);
        items.fold(start, put)
    }
}
