//! The same profile from a stock recording without Intel PT: ordinary samples, switched on and off
//! for each thread by the samples of the syscall tracepoints.

use crate::input::Input;
use crate::input::select::Selection;
use crate::terminal::{self, HEADING};
use crate::wording::counted;
use anyhow::{Context, Result, ensure};
use ptslice_decoder::format::layout::{Attr, attr_flag, pmu, sample};
use ptslice_decoder::format::tracepoint::{Field, Format};
use ptslice_decoder::records::{self, Sample};
use ptslice_decoder::syscall::Syscall;
use ptslice_decoder::{Class, Trace, View};
use ptslice_kernel::kallsyms::Kallsyms;
use ptslice_kernel::sampled::{Owner, Owners, Profile, UNKNOWN};
use ptslice_system::procfs::kernel_release;
use rustc_hash::FxHashMap;
use serde_json::json;
use std::io::Write;
use std::ops::Range;

const RECIPE: &str =
    "perf record -g -e cycles/freq=4000/ -e syscalls:sys_enter_NAME -e syscalls:sys_exit_NAME";

/// Writes the profile and returns true, unless the recording has Intel PT or no syscall tracepoint.
pub fn write(
    input: &Input,
    selection: &Selection,
    as_json: bool,
    top: usize,
    out: &mut dyn Write,
) -> Result<bool> {
    let trace = &input.trace;
    let mut sampled = Vec::new();
    let roles: Vec<_> = records::events(trace).map(|event| Role::of(event, &mut sampled)).collect();
    if trace.has_pt() || !roles.iter().any(|role| matches!(role, Role::Entry(_) | Role::Exit(_))) {
        return Ok(false);
    }
    check(input, selection, &roles).with_context(|| input.path.display().to_string())?;

    let mut reader = Reader {
        input,
        names: Names::new(trace),
        profile: Profile::new(sampled),
        owners: Owners::default(),
        calls: 0,
        complete: 0,
    };
    reader.read(&roles);
    let Reader { names, profile, calls, complete, .. } = reader;
    let mut warnings: Vec<_> =
        records::warnings(trace).iter().chain(&input.timeline.warnings).cloned().collect();
    warnings.extend(names.warning());
    if as_json {
        let object = json!({
            "schema": 1,
            "kernel": trace.origin().kernel,
            "totals": {"windows": calls, "complete": complete},
            "profile": crate::render::sampled::to_json(&profile),
            "warnings": warnings,
        });
        writeln!(out, "{object}")?;
    } else {
        let (calls, complete) = (counted(calls, "call"), terminal::grouped(complete));
        writeln!(
            out,
            "{HEADING}{calls}{HEADING:#}, {complete} of them complete; sampled, without Intel PT"
        )?;
        crate::render::sampled::write_text(&profile, out, top)?;
    }
    out.flush()?;
    warnings.into_iter().for_each(terminal::warn);
    Ok(true)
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

fn check(input: &Input, selection: &Selection, roles: &[Role]) -> Result<()> {
    let lack = |what: &str| {
        format!("the recording has no Intel PT trace, and {what}; record with `{RECIPE}`")
    };
    for call in input.syscalls.iter().flatten() {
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
    for (event, (_, attr, _)) in records::events(&input.trace).enumerate() {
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
    let skipped =
        records::samples(&input.trace).any(|sample| is_trigger(sample.event) && sample.period != 1);
    ensure!(!skipped, lack("-F made its tracepoints skip calls"));
    ensure!(
        !selection.is_narrowed() && selection.ids.is_empty(),
        "without Intel PT, only -s and --time select calls"
    );
    Ok(())
}

struct Reader<'a> {
    input: &'a Input,
    names: Names<'a>,
    owners: Owners,
    profile: Profile,
    calls: u64,
    complete: u64,
}

struct OpenCall<'a> {
    name: &'a str,
    start: u64,
    /// They count only once the exit is seen. Each comes with its place in the profile.
    samples: Vec<(usize, Sample<'a>)>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, roles: &[Role<'a>]) {
        let input = self.input;
        let is_wanted = |name: &&str| {
            has_exit(roles, name)
                && input.syscalls.as_ref().is_none_or(|names| names.contains(name))
        };
        let mut open = FxHashMap::<u32, OpenCall>::default();
        for sample in records::samples(&input.trace) {
            match roles[sample.event] {
                Role::Entry(source) => {
                    // With both kinds of tracepoint, each call has two entries.
                    let name = source.call(&sample);
                    if matches!(source, Source::Number(_))
                        && name.is_some_and(|name| has_own_entry(roles, name))
                    {
                        continue;
                    }
                    open.remove(&sample.tid).into_iter().for_each(|call| self.close(call, None));
                    let call = |name| OpenCall { name, start: sample.time, samples: Vec::new() };
                    open.extend(name.filter(is_wanted).map(|name| (sample.tid, call(name))));
                }
                Role::Exit(source) => {
                    let Some(call) = open.remove(&sample.tid) else { continue };
                    let end = source.covers(call.name).then_some(sample.time);
                    self.close(call, end);
                }
                Role::Sampled(place) if sample.in_kernel => {
                    open.entry(sample.tid).and_modify(|call| call.samples.push((place, sample)));
                }
                _ => {}
            }
        }
        open.into_values().for_each(|call| self.close(call, None));
    }

    fn close(&mut self, call: OpenCall, end: Option<u64>) {
        if !self.input.timeline.selects(call.start, end.unwrap_or(call.start)) {
            return;
        }
        self.calls += 1;
        let losses = records::losses(&self.input.trace);
        let next_loss = losses.get(losses.partition_point(|&time| time <= call.start));
        if end.is_none_or(|end| next_loss.is_some_and(|&loss| loss <= end)) {
            return;
        }
        self.complete += 1;
        let included = self.input.options.included;
        for (place, sample) in call.samples {
            let share = match self.owners.of(sample.ip, sample.call_chain(), |at| self.names.at(at))
            {
                Owner::Tracer if included.contains(Class::Tracer) => Owner::Call,
                Owner::Interrupt if included.contains(Class::Irq) => Owner::Call,
                share => share,
            };
            self.profile.add(
                place,
                sample.period,
                self.names.at(sample.ip).unwrap_or(UNKNOWN),
                share,
            );
        }
    }
}

fn has_own_entry(roles: &[Role], call: &str) -> bool {
    roles.iter().any(|role| matches!(role, Role::Entry(Source::Name(name)) if *name == call))
}

/// The recording's own symbols, or else those of the running kernel if it is the recorded one.
struct Names<'a> {
    trace: &'a Trace,
    has_own: bool,
    running: Option<RunningKernel>,
}

struct RunningKernel {
    functions: Kallsyms,
    /// How far it lies from where it lay in the recording's boot.
    slide: u64,
    /// After another boot, only the kernel's own text has moved as one.
    valid: Range<u64>,
}

impl<'a> Names<'a> {
    fn new(trace: &'a Trace) -> Self {
        let text = records::kernel_map(trace).map(|(_, address, _)| address);
        let has_own = text.is_some_and(|text| !trace.code(View::default(), text, 1).is_empty());
        Self {
            trace,
            has_own,
            running: (!has_own).then(|| RunningKernel::if_recorded(trace)).flatten(),
        }
    }

    fn at(&self, address: u64) -> Option<&str> {
        self.trace.symbol(View::default(), address).map(|symbol| symbol.name).or_else(|| {
            let RunningKernel { functions, slide, valid } = self.running.as_ref()?;
            Some(address.wrapping_add(*slide))
                .filter(|at| valid.contains(at))
                .and_then(|at| Some(functions.find(at)?.names[0]))
        })
    }

    fn warning(&self) -> Option<String> {
        let message = "the recorded kernel is not running here, or hides its symbols from this user, so no \
                       function has a name; give --vmlinux, or record with --kcore";
        (!self.has_own && self.running.is_none()).then(|| message.into())
    }
}

impl RunningKernel {
    fn if_recorded(trace: &Trace) -> Option<Self> {
        let (map, recorded, build_id) = records::kernel_map(trace)?;
        let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
        let is_same_build = build_id.map(|id| memchr::memmem::find(&notes, id).is_some());
        if is_same_build == Some(false) || trace.origin().kernel? != kernel_release() {
            return None;
        }
        let kallsyms = Kallsyms::new(std::fs::read("/proc/kallsyms").ok()?);
        let start = kallsyms.address_of(map.rsplit(']').next()?).filter(|&start| start != 0)?;
        let valid = match start.wrapping_sub(recorded) {
            0 => 0..u64::MAX,
            _ => start..kallsyms.address_of("_etext").filter(|_| is_same_build.is_some())?,
        };
        Some(Self { functions: kallsyms, slide: start.wrapping_sub(recorded), valid })
    }
}
