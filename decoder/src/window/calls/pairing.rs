//! Pairs each start with its thread's next stop.

use super::call::{Call, CallKind, CallStage, Doubt, Exit};
use super::triggers::{Scope, Triggers};
use crate::capture::Capture;
use crate::capture::losses::Placement;
use crate::capture::schedule::{Scheduled, Source, ThreadRecord};
use crate::capture::sideband::Switching;
use crate::capture::timed::Sample;
use crate::code::Code;
use crate::window::stack::BodyStart;
use crate::window::symbolizer::base_name_hash;
use ptslice_kernel::syscall::Syscall;
use ptslice_perf::notes::Role;
use ptslice_perf::pairing::{OpenCalls, ThreadKey};
use ptslice_perf::record::SyscallTracepoint;
use ptslice_perf::sample::Stamp;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::Arc;

/// Is given the records in time order.
#[derive(Clone)]
pub(super) struct Pairing<'a> {
    capture: &'a Capture,
    code: &'a Code,
    triggers: &'a Triggers<'a>,
    /// How many calls have started, which is the next one's index.
    pub started: u64,
    open: OpenCalls<OpenCall>,
    /// By event and syscall number.
    kinds_of_events: FxHashMap<(u16, i64), Rc<CallKind>>,
    /// By address and space.
    functions: FxHashMap<(u64, u32), Option<Arc<str>>>,
}

#[derive(Clone)]
struct OpenCall {
    call: Call,
    /// Of the system call, if it is one.
    number: Option<i64>,
}

impl<'a> Pairing<'a> {
    pub fn new(capture: &'a Capture, code: &'a Code, triggers: &'a Triggers<'a>) -> Self {
        Self {
            capture,
            code,
            triggers,
            started: 0,
            open: OpenCalls::default(),
            kinds_of_events: FxHashMap::default(),
            functions: FxHashMap::default(),
        }
    }

    /// Returns the call that is over with this record, if there is one.
    #[inline]
    pub fn pass(&mut self, scheduled: &Scheduled<'_>) -> Option<Call> {
        let Scheduled { record, key, source, .. } = scheduled;
        match source {
            Source::Sample(sample) => match self.triggers.of(sample).role {
                Role::Start => self.start(*key, sample, record),
                Role::Stop => self.stop(*key, sample, record),
                Role::Helper => None,
            },
            Source::Exit => self.end_with_thread(*key, record.time),
            Source::Switch => None,
        }
    }

    /// Goes on after a stretch of records that was left out, with the index that the next call has.
    pub fn skip_to(&mut self, index: u64) {
        (self.open, self.started) = (OpenCalls::default(), index);
    }

    /// The calls that are still open after the last record.
    pub fn finish(&mut self) -> impl Iterator<Item = Call> {
        let left: Vec<_> = self.open.abandon_all().collect();
        left.into_iter().map(|OpenCall { mut call, .. }| {
            // A call may lack its exit just because that was lost.
            call.doubt = self.doubt(&call, None);
            call
        })
    }

    fn start(&mut self, key: ThreadKey, sample: &Sample, record: &ThreadRecord) -> Option<Call> {
        let (number, mut doubt) = (self.number_of(sample), None);
        if let Some(open) = self.open.get(key) {
            doubt = self.doubt(&open.call, Some(record));
            let is_inside = match self.triggers.scope {
                // The named and the raw tracepoint both fired.
                Scope::Syscall => open.call.entry.event != sample.event && open.number == number,
                Scope::Function | Scope::Anything => true,
            };
            if is_inside && doubt.is_none() {
                if matches!(open.call.body_start(), BodyStart::Function(_)) {
                    self.open.nest(key);
                }
                return None;
            }
        }
        let call = Call {
            index: self.started,
            entry: *sample,
            timeslice: record.timeslice,
            exit: None,
            deadline: u64::MAX,
            doubt: None,
            kind: self.kind_of(sample, number),
            stops_elsewhere: false,
            stage: CallStage::Waiting.into(),
        };
        self.started += 1;
        let mut earlier = self.open.enter(key, OpenCall { call, number })?.call;
        (earlier.deadline, earlier.doubt) = (record.time, doubt);
        Some(earlier)
    }

    fn stop(&mut self, key: ThreadKey, sample: &Sample, record: &ThreadRecord) -> Option<Call> {
        let OpenCall { mut call, number } = self.open.exit(key)?;
        (call.deadline, call.doubt) = (record.time, self.doubt(&call, Some(record)));
        let function = self.function_of(sample);
        call.stops_elsewhere = function
            .is_some_and(|name| call.body_start() != BodyStart::Function(base_name_hash(&name)));
        if may_exit_as(number, self.number_of(sample)) && call.doubt.is_none() {
            let timeslices = record.timeslice - call.timeslice;
            call.exit = Some(Exit { result: self.triggers.result(sample), timeslices });
        }
        Some(call)
    }

    fn number_of(&self, sample: &Sample) -> Option<i64> {
        if self.triggers.scope == Scope::Syscall { self.triggers.number(sample) } else { None }
    }

    /// A call that never returns ends with its thread.
    fn end_with_thread(&mut self, key: ThreadKey, time: u64) -> Option<Call> {
        /// CPU-wide, the trace goes on through the rest of the exit.
        const REST_OF_EXIT: u64 = 1_000_000_000;
        let Switching { is_recorded, is_cpu_wide, .. } = self.capture.sideband.switching;
        let call = &mut self.open.get_mut(key)?.call;
        call.deadline =
            call.deadline.min(time.saturating_add(if is_cpu_wide { REST_OF_EXIT } else { 1 }));
        // Only a task's own events surely end here. Those of a CPU go on, even in a thread that
        // lost its own by an exec of a setuid program.
        if is_cpu_wide || !is_recorded || self.triggers.scope != Scope::Syscall {
            return None;
        }
        let OpenCall { mut call, .. } = self.open.abandon(key)?;
        call.doubt = self.doubt(&call, None);
        Some(call)
    }

    /// What may have happened unseen between a call's entry and its thread's next sample, or its end.
    #[inline]
    fn doubt(&self, call: &Call, next: Option<&ThreadRecord>) -> Option<Doubt> {
        let until = next.map_or(call.deadline, |next| next.time);
        let Stamp { time, tid, cpu, .. } = call.entry.stamp;
        if self.capture.losses.can_touch(Placement { thread: call.thread(), time, cpu }, tid, until)
        {
            return Some(Doubt::LostRecords);
        }
        let is_nameless = tid == 0 && !self.triggers.may_be_idle(&call.entry);
        if is_nameless && next.is_none_or(|next| next.timeslice != call.timeslice) {
            return Some(Doubt::NamelessThread);
        }
        None
    }

    fn kind_of(&mut self, sample: &Sample, number: Option<i64>) -> Rc<CallKind> {
        let trigger = self.triggers.of(sample);
        if let Some(function) = self.function_of(sample) {
            let body_start = BodyStart::Function(base_name_hash(&function));
            // The user may have named it by another alias.
            let name = trigger.event.function.as_deref().map_or(function, Arc::from);
            return Rc::new(CallKind { name, body_start });
        }
        let (is_syscall, number) = (self.triggers.scope == Scope::Syscall, number.unwrap_or(-1));
        if let Some(kind) = self.kinds_of_events.get(&(sample.event, number)) {
            return kind.clone();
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
        let kind = Rc::new(CallKind { name, body_start });
        self.kinds_of_events.insert((sample.event, number), kind.clone());
        kind
    }

    /// The function that a sample's probe sits on, if windows are cut at probes.
    #[inline]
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
