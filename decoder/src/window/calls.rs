//! The calls that the samples tell of: each start paired with its thread's next stop.

use super::stack::BodyStart;
use super::symbolizer::base_name_hash;
use super::triggers::{Scope, SyscallTracepoint, Triggers};
use crate::capture::Capture;
use crate::capture::losses::Placement;
use crate::capture::samples::Sample;
use crate::capture::sideband::{Switch, SwitchRecord};
use crate::code::Code;
use crate::model::{Cause, Problem};
use ptslice_kernel::syscall::Syscall;
use ptslice_perf::notes::Role;
use ptslice_perf::pairing::{OpenCalls, ThreadKey};
use ptslice_perf::sample::Stamp;
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Calls {
    /// In order of start.
    pub all: Vec<Call>,
    kinds: Vec<CallKind>,
}

/// There may be millions, so it repeats little that its samples hold.
pub(crate) struct Call {
    /// Indexes of samples. An exit is never the first.
    pub entry: u32,
    pub exit: Option<NonZeroU32>,
    /// The exit's. Pairing reads the samples in order, and fetching it later would miss every cache.
    pub result: i64,
    pub has_result: bool,
    /// Nothing of the call runs after this.
    pub deadline: u64,
    pub doubt: Option<Doubt>,
    /// An index into the kinds.
    kind: u32,
    /// Whether its stop is a probe on another function than its start.
    stops_elsewhere: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct CallKind {
    name: Arc<str>,
    body_start: BodyStart,
}

impl Calls {
    pub fn name(&self, call: usize) -> &Arc<str> {
        &self.kinds[self.all[call].kind as usize].name
    }

    pub fn body_start(&self, call: usize) -> BodyStart {
        let Call { kind, stops_elsewhere, .. } = self.all[call];
        if stops_elsewhere { BodyStart::Anything } else { self.kinds[kind as usize].body_start }
    }
}

/// Why the thread's next exit may be another call's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doubt {
    LostRecords,
    /// Threads outside the recorder's PID namespace all have the id 0, and one of them was switched.
    NamelessThread,
}

impl From<Doubt> for Problem {
    fn from(doubt: Doubt) -> Self {
        match doubt {
            Doubt::LostRecords => Cause::Lost.into(),
            Doubt::NamelessThread => Self {
                cause: Cause::Untraced,
                message: "the thread is outside the recorder's PID namespace, and has no id to follow it \
                    by through a switch; record from the outermost namespace".into(),
            },
        }
    }
}

pub(crate) fn pair(capture: &Capture, code: &Code, triggers: &Triggers<'_>) -> Calls {
    let samples = &capture.sideband.samples;
    let calls =
        Calls { all: Vec::with_capacity(samples.len() as usize / 2 + 1), kinds: Vec::new() };
    let mut pairing = Pairing {
        capture,
        code,
        triggers,
        calls,
        open: OpenCalls::default(),
        kinds_of_events: FxHashMap::default(),
        kind_indexes: FxHashMap::default(),
        functions: FxHashMap::default(),
    };
    for (sample, index) in samples.iter().zip(0..) {
        capture.data.file.release_pages_at(index as usize);
        match triggers.of(&sample).role {
            Role::Start => pairing.start(index, &sample),
            Role::Stop => pairing.stop(index, &sample),
            Role::Helper => {}
        }
    }
    pairing.end_with_threads();
    pairing.doubt_open_calls();
    pairing.calls
}

struct Pairing<'a> {
    capture: &'a Capture,
    code: &'a Code,
    triggers: &'a Triggers<'a>,
    calls: Calls,
    /// Indexes into the calls.
    open: OpenCalls<usize>,
    /// By event and syscall number.
    kinds_of_events: FxHashMap<(u16, i64), u32>,
    kind_indexes: FxHashMap<CallKind, u32>,
    /// By address and space.
    functions: FxHashMap<(u64, u32), Option<Arc<str>>>,
}

impl Pairing<'_> {
    fn start(&mut self, index: u32, sample: &Sample) {
        let key = thread_key(&sample.stamp);
        if let Some(&call) = self.open.get(key) {
            let (entry, doubt) = (self.entry_of(call), self.doubt(call, Some(index)));
            let is_inside = match self.triggers.scope {
                // The named and the raw tracepoint both fired.
                Scope::Syscall => {
                    entry.event != sample.event
                        && self.triggers.number(&entry) == self.triggers.number(sample)
                }
                Scope::Function | Scope::Anything => true,
            };
            if is_inside && doubt.is_none() {
                if matches!(self.calls.body_start(call), BodyStart::Function(_)) {
                    self.open.nest(key);
                }
                return;
            }
            let call = &mut self.calls.all[call];
            (call.deadline, call.doubt) = (sample.stamp.time, doubt);
        }
        let kind = self.kind_of(sample);
        self.open.enter(key, self.calls.all.len());
        self.calls.all.push(Call {
            entry: index,
            exit: None,
            result: 0,
            has_result: false,
            deadline: u64::MAX,
            doubt: None,
            kind,
            stops_elsewhere: false,
        });
    }

    fn stop(&mut self, index: u32, sample: &Sample) {
        let Some(call) = self.open.exit(thread_key(&sample.stamp)) else { return };
        let (entry, doubt) = (self.entry_of(call), self.doubt(call, Some(index)));
        let is_ours = self.triggers.scope != Scope::Syscall
            || may_exit_as(self.triggers.number(&entry), self.triggers.number(sample));
        let stops_elsewhere = self.function_of(sample).is_some_and(|name| {
            self.calls.body_start(call) != BodyStart::Function(base_name_hash(&name))
        });
        let call = &mut self.calls.all[call];
        call.deadline = sample.stamp.time;
        call.doubt = doubt;
        call.stops_elsewhere = stops_elsewhere;
        if is_ours && doubt.is_none() {
            let result = self.triggers.result(sample);
            call.exit = NonZeroU32::new(index);
            (call.result, call.has_result) = (result.unwrap_or(0), result.is_some());
        }
    }

    fn entry_of(&self, call: usize) -> Sample {
        self.capture.sideband.samples.at(self.calls.all[call].entry)
    }

    /// A call that never returns ends with its thread.
    fn end_with_threads(&mut self) {
        /// CPU-wide, the trace goes on through the rest of the exit.
        const REST_OF_EXIT: u64 = 1_000_000_000;
        let rest = if self.capture.schedule.is_cpu_wide { REST_OF_EXIT } else { 1 };
        for SwitchRecord { stamp, kind } in &self.capture.sideband.switches {
            if *kind == Switch::Exit
                && let Some(&call) = self.open.get(thread_key(stamp))
                && self.entry_of(call).stamp.time <= stamp.time
            {
                let call = &mut self.calls.all[call];
                call.deadline = call.deadline.min(stamp.time.saturating_add(rest));
            }
        }
    }

    /// A call may lack its exit just because that was lost.
    fn doubt_open_calls(&mut self) {
        for call in self.open.abandon_all().collect::<Vec<_>>() {
            self.calls.all[call].doubt = self.doubt(call, None);
        }
    }

    /// What may have happened unseen between a call's entry and its thread's next sample, or its end.
    fn doubt(&self, call: usize, next_sample: Option<u32>) -> Option<Doubt> {
        let Capture { sideband, schedule, losses, .. } = self.capture;
        let (entry, call) = (self.entry_of(call), &self.calls.all[call]);
        let until = next_sample.map_or(call.deadline, |next| sideband.samples.at(next).stamp.time);
        let Stamp { time, tid, cpu, .. } = entry.stamp;
        if losses.can_touch(Placement { thread: thread_key(&entry.stamp), time, cpu }, tid, until) {
            return Some(Doubt::LostRecords);
        }
        let timeslice = |sample: u32| schedule.sample_timeslices[sample as usize];
        let is_nameless = tid == 0 && !self.triggers.may_be_idle(&entry);
        if is_nameless && next_sample.is_none_or(|next| timeslice(next) != timeslice(call.entry)) {
            return Some(Doubt::NamelessThread);
        }
        None
    }

    fn kind_of(&mut self, sample: &Sample) -> u32 {
        let trigger = self.triggers.of(sample);
        if let Some(function) = self.function_of(sample) {
            let body_start = BodyStart::Function(base_name_hash(&function));
            // The user may have named it by another alias.
            let name = trigger.event.function.as_deref().map_or(function, Arc::from);
            return self.index_of(CallKind { name, body_start });
        }
        let is_syscall = self.triggers.scope == Scope::Syscall;
        let number = if is_syscall { self.triggers.number(sample).unwrap_or(-1) } else { -1 };
        if let Some(&kind) = self.kinds_of_events.get(&(sample.event, number)) {
            return kind;
        }
        let name = match trigger.syscall {
            _ if !is_syscall => trigger.event.name.as_str().into(),
            Some(SyscallTracepoint::Named(name)) => name.into(),
            _ => match u32::try_from(number).ok().and_then(Syscall::from_number) {
                Some(call) => call.name.into(),
                None => format!("syscall_{number}").into(),
            },
        };
        let body_start = if is_syscall { BodyStart::Syscall } else { BodyStart::Anything };
        let kind = self.index_of(CallKind { name, body_start });
        self.kinds_of_events.insert((sample.event, number), kind);
        kind
    }

    fn index_of(&mut self, kind: CallKind) -> u32 {
        *self.kind_indexes.entry(kind).or_insert_with_key(|kind| {
            self.calls.kinds.push(kind.clone());
            self.calls.kinds.len() as u32 - 1
        })
    }

    /// The function that a sample's probe sits on, if windows are cut at probes.
    fn function_of(&mut self, sample: &Sample) -> Option<Arc<str>> {
        if self.triggers.scope != Scope::Function {
            return None;
        }
        let noted = || self.triggers.of(sample).event.function.as_deref().map(Arc::from);
        let Some((address, view)) = self.triggers.probed_address(self.code, sample) else {
            return noted();
        };
        let find = || self.triggers.probed_function(self.code, sample).map(Arc::from);
        self.functions.entry((address, view.space)).or_insert_with(find).clone().or_else(noted)
    }
}

pub(super) fn thread_key(stamp: &Stamp) -> ThreadKey {
    ThreadKey::new(stamp.identity, stamp.cpu)
}

/// `rt_sigreturn` forgets its number, and an exec returns as the new program's `execve`.
fn may_exit_as(entry: Option<i64>, exit: Option<i64>) -> bool {
    const EXECS: [i64; 4] = [59, 322, 11, 358];
    let is_exec = |number: Option<i64>| number.is_some_and(|number| EXECS.contains(&number));
    entry == exit || exit == Some(-1) || is_exec(entry) && is_exec(exit)
}
