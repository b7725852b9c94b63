//! The profile of a stock recording without Intel PT: ordinary samples, switched on and off for each
//! thread by the samples of the syscall tracepoints.

use super::names::Names;
use crate::Recording;
use crate::select::Selection;
use anyhow::{Context, Result, ensure};
use ptslice_decoder::Class;
use ptslice_decoder::format::layout::{Attr, attr_flag, pmu, sample};
use ptslice_decoder::format::tracepoint::{Field, Format};
use ptslice_decoder::records::{self, Sample};
use ptslice_decoder::syscall::Syscall;
use ptslice_kernel::sampled::{Owner, Owners, Profile, UNKNOWN};
use ptslice_perf::pairing::{OpenCalls, ThreadKey};

const RECIPE: &str =
    "perf record -g -e cycles/freq=4000/ -e syscalls:sys_enter_NAME -e syscalls:sys_exit_NAME";

pub struct SampledProfile {
    /// Of the complete calls.
    pub profile: Profile,
    pub calls: u64,
    pub complete: u64,
    pub warnings: Vec<String>,
}

impl SampledProfile {
    /// `None` if the recording has Intel PT, or no syscall tracepoint.
    pub fn of(selection: &Selection<'_>) -> Result<Option<Self>> {
        let (recording, trace) = (selection.recording, &selection.recording.trace);
        let mut sampled = Vec::new();
        let roles: Vec<_> =
            records::events(trace).map(|event| Role::of(event, &mut sampled)).collect();
        if trace.has_pt()
            || !roles.iter().any(|role| matches!(role, Role::Entry(_) | Role::Exit(_)))
        {
            return Ok(None);
        }
        check(recording, selection, &roles)
            .with_context(|| recording.path.display().to_string())?;

        let names = Names::new(trace);
        let mut warnings = [records::warnings(trace), &recording.timeline.warnings].concat();
        warnings.extend(names.warning());
        let found = Self { profile: Profile::new(sampled), calls: 0, complete: 0, warnings };
        let mut reader = Reader { recording, names, owners: Owners::default(), found };
        reader.read(&roles);
        Ok(Some(reader.found))
    }
}

enum Role<'a> {
    Entry(Source<'a>),
    Exit(Source<'a>),
    /// With its place in the profile.
    Sampled(usize),
    Other,
}

/// How a tracepoint says which call it is in.
#[derive(Clone, Copy)]
enum Source<'a> {
    Name(&'a str),
    Number(&'a Field),
}

impl<'a> Role<'a> {
    /// Adds the name of an ordinary event to `sampled`.
    fn of(
        (name, attr, format): (&'a str, &Attr, Option<&'a Format>),
        sampled: &mut Vec<String>,
    ) -> Self {
        const DUMMY: u64 = 9;
        let tracepoint = format.map_or(name.trim_start_matches("syscalls:"), |format| &format.name);
        let source = |prefix| match tracepoint.strip_prefix(prefix)? {
            "" => Some(Source::Number(format?.field("id")?)),
            rest => Some(Source::Name(rest.strip_prefix('_')?)),
        };
        let trigger = source("sys_enter").map(Self::Entry).or(source("sys_exit").map(Self::Exit));
        trigger.unwrap_or_else(|| {
            if attr.sample_period == 0 || (attr.kind, attr.config) == (pmu::SOFTWARE, DUMMY) {
                return Self::Other;
            }
            sampled.push(name.to_owned());
            Self::Sampled(sampled.len() - 1)
        })
    }
}

impl<'a> Source<'a> {
    fn covers(self, call: &str) -> bool {
        !matches!(self, Self::Name(name) if name != call)
    }

    fn call(self, sample: &Sample) -> Option<&'a str> {
        match self {
            Self::Name(name) => Some(name),
            Self::Number(field) => {
                Some(Syscall::from_number(field.integer(sample.raw)?.try_into().ok()?)?.name)
            }
        }
    }
}

fn has_exit(roles: &[Role], call: &str) -> bool {
    roles.iter().any(|role| matches!(role, Role::Exit(source) if source.covers(call)))
}

fn check(recording: &Recording, selection: &Selection, roles: &[Role]) -> Result<()> {
    let lack = |what: &str| {
        format!("the recording has no Intel PT trace, and {what}; record with `{RECIPE}`")
    };
    for call in recording.syscalls.iter().flatten() {
        let has_entry =
            roles.iter().any(|role| matches!(role, Role::Entry(source) if source.covers(call)));
        ensure!(
            has_entry && has_exit(roles, call),
            lack(&format!("not both tracepoints of {call}"))
        );
    }
    let any = |wanted: fn(&Role) -> bool| roles.iter().any(wanted);
    ensure!(
        any(|role| matches!(role, Role::Entry(_))) && any(|role| matches!(role, Role::Exit(_))),
        lack("only one end of each call")
    );
    ensure!(any(|role| matches!(role, Role::Sampled(_))), lack("no samples to make a profile of"));

    let is_trigger = |event: usize| matches!(roles[event], Role::Entry(_) | Role::Exit(_));
    for (event, (_, attr, _)) in records::events(&recording.trace).enumerate() {
        let needed = sample::TID | sample::TIME;
        ensure!(
            attr.sample_type & needed == needed || matches!(roles[event], Role::Other),
            lack("its samples have no time")
        );
        let skips = attr.sample_period != 1 && attr.flags & attr_flag::FREQUENCY == 0;
        ensure!(
            !(is_trigger(event) && skips),
            lack("-c or a group made its tracepoints skip calls")
        );
    }
    let skipped = records::samples(&recording.trace)
        .any(|sample| is_trigger(sample.event) && sample.period != 1);
    ensure!(!skipped, lack("-F made its tracepoints skip calls"));
    ensure!(
        !selection.is_narrowed() && selection.ids.is_empty(),
        "without Intel PT, only -s and --time select calls"
    );
    Ok(())
}

struct Reader<'a> {
    recording: &'a Recording,
    names: Names<'a>,
    owners: Owners,
    found: SampledProfile,
}

struct OpenCall<'a> {
    name: &'a str,
    start: u64,
    /// They count only once the exit is seen. Each comes with its place in the profile.
    samples: Vec<(usize, Sample<'a>)>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, roles: &[Role<'a>]) {
        let recording = self.recording;
        let is_wanted = |name: &&str| {
            has_exit(roles, name)
                && recording.syscalls.as_ref().is_none_or(|names| names.contains(name))
        };
        let mut open = OpenCalls::<OpenCall>::default();
        for sample in records::samples(&recording.trace) {
            let thread = ThreadKey::new(sample.tid, None);
            match roles[sample.event] {
                Role::Entry(source) => {
                    // With both kinds of tracepoint, each call has two entries.
                    let name = source.call(&sample);
                    if matches!(source, Source::Number(_))
                        && name.is_some_and(|name| has_own_entry(roles, name))
                    {
                        continue;
                    }
                    if let Some(unfinished) = open.abandon(thread) {
                        self.close(unfinished, None);
                    }
                    if let Some(name) = name.filter(is_wanted) {
                        open.enter(
                            thread,
                            OpenCall { name, start: sample.time, samples: Vec::new() },
                        );
                    }
                }
                Role::Exit(source) => {
                    let Some(call) = open.exit(thread) else { continue };
                    let end = source.covers(call.name).then_some(sample.time);
                    self.close(call, end);
                }
                Role::Sampled(place) if sample.in_kernel => {
                    if let Some(call) = open.get_mut(thread) {
                        call.samples.push((place, sample));
                    }
                }
                _ => {}
            }
        }
        open.abandon_all().for_each(|call| self.close(call, None));
    }

    fn close(&mut self, call: OpenCall, end: Option<u64>) {
        if !self.recording.timeline.selects(call.start, end.unwrap_or(call.start)) {
            return;
        }
        self.found.calls += 1;
        let losses = records::losses(&self.recording.trace);
        let next_loss = losses.get(losses.partition_point(|&time| time <= call.start));
        if end.is_none_or(|end| next_loss.is_some_and(|&loss| loss <= end)) {
            return;
        }
        self.found.complete += 1;
        let included = self.recording.options.included;
        for (place, sample) in call.samples {
            let owner = match self.owners.of(sample.ip, sample.call_chain(), |at| self.names.at(at))
            {
                Owner::Tracer if included.contains(Class::Tracer) => Owner::Call,
                Owner::Interrupt if included.contains(Class::Irq) => Owner::Call,
                owner => owner,
            };
            self.found.profile.add(
                place,
                sample.period,
                self.names.at(sample.ip).unwrap_or(UNKNOWN),
                owner,
            );
        }
    }
}

fn has_own_entry(roles: &[Role], call: &str) -> bool {
    roles.iter().any(|role| matches!(role, Role::Entry(Source::Name(name)) if *name == call))
}
