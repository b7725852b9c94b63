//! The calls that the samples tell of: each start paired with its thread's next stop.

use super::stack::BodyStart;
use super::symbolizer::base_name_hash;
use super::triggers::{Scope, SyscallTracepoint, Triggers};
use crate::capture::Capture;
use crate::capture::losses::Placement;
use crate::capture::schedule::Thread;
use crate::capture::sideband::{Switch, SwitchRecord};
use crate::code::Code;
use crate::model::{Cause, Problem};
use ptslice_kernel::syscall::Syscall;
use ptslice_perf::notes::Role;
use ptslice_perf::pairing::{OpenCalls, ThreadKey};
use ptslice_perf::sample::Sample;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(crate) struct Call {
    pub thread: Thread,
    pub key: ThreadKey,
    pub cpu: Option<u32>,
    pub name: Arc<str>,
    pub body_start: BodyStart,
    /// Indexes of samples.
    pub entry: u32,
    pub exit: Option<u32>,
    pub start: u64,
    pub result: Option<i64>,
    /// Nothing of the call runs after this.
    pub deadline: u64,
    pub doubt: Option<Doubt>,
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

/// In order of start.
pub(crate) fn pair(capture: &Capture, code: &Code, triggers: &Triggers<'_>) -> Vec<Call> {
    let calls = Vec::with_capacity(capture.sideband.samples.len() / 2 + 1);
    let mut pairing = Pairing {
        capture,
        code,
        triggers,
        calls,
        open: OpenCalls::default(),
        names: FxHashMap::default(),
        functions: FxHashMap::default(),
    };
    for (index, sample) in capture.sideband.samples.iter().enumerate() {
        capture.data.file.release_pages_at(index);
        match triggers.of(sample).role {
            Role::Start => pairing.start(index as u32, sample),
            Role::Stop => pairing.stop(index as u32, sample),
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
    calls: Vec<Call>,
    /// Indexes into `calls`.
    open: OpenCalls<usize>,
    /// By event and syscall number.
    names: FxHashMap<(u16, i64), Arc<str>>,
    /// By address and space.
    functions: FxHashMap<(u64, u32), Option<Arc<str>>>,
}

impl Pairing<'_> {
    fn start(&mut self, index: u32, sample: &Sample) {
        let (thread, start) = (Thread::of(&sample.stamp), sample.stamp.time);
        let key = thread.key(sample.stamp.cpu);
        if let Some(&call) = self.open.get(key) {
            let doubt = self.doubt(&self.calls[call], Some(index));
            let call = &mut self.calls[call];
            let entry = &self.capture.sideband.samples[call.entry as usize];
            call.doubt = doubt;
            let is_inside = match self.triggers.scope {
                // The named and the raw tracepoint both fired.
                Scope::Syscall => {
                    entry.event != sample.event
                        && self.triggers.number(entry) == self.triggers.number(sample)
                }
                Scope::Function | Scope::Anything => true,
            };
            if is_inside && doubt.is_none() {
                if call.body_start != BodyStart::Anything && self.triggers.scope == Scope::Function
                {
                    self.open.nest(key);
                }
                return;
            }
            call.deadline = start;
        }
        let (name, body_start) = self.name_and_body_start(sample);
        self.open.enter(key, self.calls.len());
        self.calls.push(Call {
            thread,
            key,
            cpu: sample.stamp.cpu,
            name,
            body_start,
            entry: index,
            exit: None,
            start,
            result: None,
            deadline: u64::MAX,
            doubt: None,
        });
    }

    fn stop(&mut self, index: u32, sample: &Sample) {
        let key = Thread::of(&sample.stamp).key(sample.stamp.cpu);
        let Some(call) = self.open.exit(key) else { return };
        let returns_from = self.function_of(sample);
        let doubt = self.doubt(&self.calls[call], Some(index));
        let call = &mut self.calls[call];
        let entry = &self.capture.sideband.samples[call.entry as usize];
        call.deadline = sample.stamp.time;
        call.doubt = doubt;
        let is_ours = self.triggers.scope != Scope::Syscall
            || may_exit_as(self.triggers.number(entry), self.triggers.number(sample));
        if is_ours && doubt.is_none() {
            call.exit = Some(index);
            call.result = self.triggers.result(sample);
        }
        if returns_from
            .is_some_and(|name| call.body_start != BodyStart::Function(base_name_hash(&name)))
        {
            call.body_start = BodyStart::Anything;
        }
    }

    /// A call that never returns ends with its thread.
    fn end_with_threads(&mut self) {
        /// CPU-wide, the trace goes on through the rest of the exit.
        const REST_OF_EXIT: u64 = 1_000_000_000;
        let rest = if self.capture.schedule.is_cpu_wide { REST_OF_EXIT } else { 1 };
        let exits =
            self.capture.sideband.switches.iter().filter(|switch| switch.kind == Switch::Exit);
        for SwitchRecord { stamp, .. } in exits {
            let open =
                self.open.get(Thread::of(stamp).key(stamp.cpu)).map(|&call| &mut self.calls[call]);
            if let Some(call) = open.filter(|call| call.start <= stamp.time) {
                call.deadline = call.deadline.min(stamp.time.saturating_add(rest));
            }
        }
    }

    /// A call may lack its exit just because that was lost.
    fn doubt_open_calls(&mut self) {
        for call in self.open.abandon_all().collect::<Vec<_>>() {
            self.calls[call].doubt = self.doubt(&self.calls[call], None);
        }
    }

    /// What may have happened unseen between a call's entry and its thread's next sample, or its end.
    fn doubt(&self, call: &Call, next_sample: Option<u32>) -> Option<Doubt> {
        let Capture { sideband, schedule, losses, .. } = self.capture;
        let until =
            next_sample.map_or(call.deadline, |next| sideband.samples[next as usize].stamp.time);
        let entry = Placement { thread: call.key, time: call.start, cpu: call.cpu };
        if losses.can_touch(entry, call.thread.tid, until) {
            return Some(Doubt::LostRecords);
        }
        let timeslice = |sample: u32| schedule.sample_timeslices[sample as usize];
        let is_nameless = call.thread.tid == 0
            && !self.triggers.may_be_idle(&sideband.samples[call.entry as usize]);
        if is_nameless && next_sample.is_none_or(|next| timeslice(next) != timeslice(call.entry)) {
            return Some(Doubt::NamelessThread);
        }
        None
    }

    fn name_and_body_start(&mut self, sample: &Sample) -> (Arc<str>, BodyStart) {
        if let Some(function) = self.function_of(sample) {
            // The user may have named it by another alias.
            let noted = self.triggers.of(sample).event.function.as_deref().map(Arc::from);
            return (
                noted.unwrap_or(function.clone()),
                BodyStart::Function(base_name_hash(&function)),
            );
        }
        let (trigger, is_syscall) =
            (self.triggers.of(sample), self.triggers.scope == Scope::Syscall);
        let number = if is_syscall { self.triggers.number(sample).unwrap_or(-1) } else { -1 };
        let name =
            self.names.entry((sample.event, number)).or_insert_with(|| match trigger.syscall {
                Some(SyscallTracepoint::Named(name)) if is_syscall => name.into(),
                _ if is_syscall => {
                    match u32::try_from(number).ok().and_then(Syscall::from_number) {
                        Some(call) => call.name.into(),
                        None => format!("syscall_{number}").into(),
                    }
                }
                _ => trigger.event.name.as_str().into(),
            });
        (name.clone(), if is_syscall { BodyStart::Syscall } else { BodyStart::Anything })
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

/// `rt_sigreturn` forgets its number, and an exec returns as the new program's `execve`.
fn may_exit_as(entry: Option<i64>, exit: Option<i64>) -> bool {
    const EXECS: [i64; 4] = [59, 322, 11, 358];
    let is_exec = |number: Option<i64>| number.is_some_and(|number| EXECS.contains(&number));
    entry == exit || exit == Some(-1) || is_exec(entry) && is_exec(exit)
}
