//! Which events open and close windows, and what their samples say.

use crate::capture::Capture;
use crate::capture::timed::Sample;
use crate::code::Code;
use crate::error::Error;
use crate::model::{Argument, Cut, View};
use crate::window::symbolizer::best_name;
use ptslice_kernel::syscall::Syscall;
use ptslice_perf::layout::{aux_action, pmu};
use ptslice_perf::notes::Role;
use ptslice_perf::record::{EventInfo, SyscallTracepoint};
use ptslice_perf::tracepoint::{Field, Format};
use rustc_hash::FxHashSet;

/// What a pair of triggers encloses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Syscall,
    Function,
    Anything,
}

pub(crate) struct Trigger<'a> {
    pub event: &'a EventInfo,
    pub role: Role,
    pub syscall: Option<SyscallTracepoint<'a>>,
    number: Option<Field>,
    result: Option<Field>,
}

pub(crate) struct Triggers<'a> {
    capture: &'a Capture,
    /// By event.
    pub all: Vec<Trigger<'a>>,
    pub scope: Scope,
    pub warning: Option<&'static str>,
}

impl<'a> Triggers<'a> {
    /// Unless `cut` names the events that start and stop, they are those that resumed and paused
    /// the trace, or else any syscall tracepoints.
    pub fn new(capture: &'a Capture, cut: &Cut) -> Result<Self, Error> {
        let named = if let Cut::Events(on, off) = cut { Some((on, off)) } else { None };
        let events = &capture.data.events;
        let has_actions =
            events.iter().any(|event| event.attr.aux_action > aux_action::START_PAUSED);
        let role_of = |event: &EventInfo| match (named, event.role) {
            (Some((on, _)), _) if is_named(event, on) => Role::Start,
            (Some((_, off)), _) if is_named(event, off) => Role::Stop,
            (Some(_), _) => Role::Helper,
            (None, Some(role)) => role,
            (None, None) if has_actions => role_by_action(event),
            (None, None) => event.syscall().map_or(Role::Helper, |(role, _)| role),
        };
        let all = events.iter().map(|event| Trigger::new(event, role_of(event))).collect();
        let mut triggers = Self { capture, all, scope: Scope::Anything, warning: None };
        for (name, role) in
            named.iter().flat_map(|&(on, off)| [(on, Role::Start), (off, Role::Stop)])
        {
            if triggers.with_role(role).next().is_none() {
                let known: Vec<_> = events.iter().map(|event| &event.name[..]).collect();
                let known = known.join(", ");
                return Err(Error::Cut(format!(
                    "name two different events, and not {name}: the recording has {known}"
                )));
            }
        }
        triggers.guess_lost_formats();
        triggers.scope = triggers.find_scope();
        Ok(triggers)
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Trigger<'a>> {
        self.all.iter().filter(move |trigger| trigger.role == role)
    }

    /// Whether the samples mark every traced call among these, or among all if none is named.
    pub fn can_cut_at(&self, calls: &[Syscall]) -> bool {
        let starts = || self.with_role(Role::Start);
        let has_start = |tracepoint| starts().any(|start| start.syscall == Some(tracepoint));
        let resumes_trace = starts().any(|start| start.event.attr.aux_action != 0);
        let has_each = calls.iter().all(|call| has_start(SyscallTracepoint::Named(call.name)));
        self.scope == Scope::Syscall
            && (resumes_trace || has_start(SyscallTracepoint::Raw) || !calls.is_empty() && has_each)
    }

    /// How many samples the events that start calls have.
    pub fn start_samples(&self) -> u64 {
        let counts = self.all.iter().zip(&self.capture.sideband.sample_counts);
        counts.filter(|(trigger, _)| trigger.role == Role::Start).map(|(_, count)| count).sum()
    }

    /// How many calls there are, if each of the entries that the epochs count starts one.
    pub fn count_without_pairing(&self) -> Option<u64> {
        let mut events = self.all.iter().zip(&self.capture.epochs.is_entry);
        let are_entries =
            events.all(|(trigger, &is_entry)| (trigger.role == Role::Start) == is_entry);
        let starts = self.with_role(Role::Start).count();
        let name = |start: &Trigger<'a>| match start.syscall? {
            SyscallTracepoint::Named(name) => start.number.as_ref().and(Some(name)),
            SyscallTracepoint::Raw => None,
        };
        let names: FxHashSet<_> = self.with_role(Role::Start).filter_map(name).collect();
        // Otherwise one call may fire two of them.
        let are_distinct = starts == 1 || names.len() == starts;
        (self.scope == Scope::Syscall && are_entries && are_distinct).then(|| self.start_samples())
    }

    /// The name of a call that turned out to be a 32-bit task's.
    pub fn name_as_32_bit(&self, entry: &Sample) -> Option<&'static str> {
        ptslice_kernel::syscall::i386_name(self.number(entry)?.try_into().ok()?)
    }

    fn find_scope(&self) -> Scope {
        let (starts, stops) = (|| self.with_role(Role::Start), || self.with_role(Role::Stop));
        let marks_its_own_end = |trigger: &Trigger<'_>| {
            trigger.syscall.is_some()
                && trigger.event.syscall().is_none_or(|(role, _)| role == trigger.role)
        };
        let is_closed = |start: &Trigger<'_>| {
            let closes = |stop: &Trigger<'_>| {
                stop.syscall == Some(SyscallTracepoint::Raw) || stop.syscall == start.syscall
            };
            start.syscall == Some(SyscallTracepoint::Raw)
                || stops().next().is_none()
                || stops().any(closes)
        };
        let is_probe = |trigger: &Trigger<'_>, field| {
            trigger.event.function.is_some() || trigger.field(field).is_some()
        };
        if starts().chain(stops()).all(marks_its_own_end) && starts().all(is_closed) {
            Scope::Syscall
        } else if starts().all(|t| is_probe(t, "__probe_ip"))
            && stops().all(|t| is_probe(t, "__probe_func"))
        {
            Scope::Function
        } else {
            Scope::Anything
        }
    }

    /// The formats lie at the end of the file, so one that is cut short has none. All syscall
    /// tracepoints start alike, and those of exits have one size.
    fn guess_lost_formats(&mut self) {
        const EXIT_SIZE: usize = 28;
        let data = &self.capture.data;
        let is_bare =
            |t: &Trigger<'_>| t.event.attr.kind == pmu::TRACEPOINT && t.event.format.is_none();
        if !self.with_role(Role::Start).chain(self.with_role(Role::Stop)).all(is_bare) {
            return;
        }
        let samples = Sample::all(data);
        let mut exits = samples.filter(|sample| self.of(sample).role == Role::Stop).peekable();
        if exits.peek().is_none() || exits.any(|exit| exit.raw(data).len() != EXIT_SIZE) {
            return;
        }
        drop(exits);
        let field = |offset, size| {
            Some(Field {
                name: String::new(),
                c_type: String::new(),
                is_array: false,
                offset,
                size,
                signed: true,
            })
        };
        for trigger in &mut self.all {
            trigger.syscall = Some(SyscallTracepoint::Raw);
            trigger.number = field(8, 4);
            trigger.result = field(16, 8);
        }
        self.warning =
            Some("the tracepoints' formats are lost; from their size they are taken for syscalls");
    }

    pub fn of(&self, sample: &Sample) -> &Trigger<'a> {
        &self.all[usize::from(sample.event)]
    }

    pub fn number(&self, sample: &Sample) -> Option<i64> {
        Some(self.of(sample).number.as_ref()?.integer(sample.raw(&self.capture.data))? as i64)
    }

    pub fn result(&self, sample: &Sample) -> Option<i64> {
        Some(self.of(sample).result.as_ref()?.integer(sample.raw(&self.capture.data))? as i64)
    }

    /// Whether a sample with thread id 0 may be the idle thread's. That makes no system calls, and a
    /// tracepoint's own field has the id in the outermost PID namespace.
    pub fn may_be_idle(&self, sample: &Sample) -> bool {
        let field = self.of(sample).field("common_pid");
        let outermost = field.and_then(|field| field.integer(sample.raw(&self.capture.data)));
        self.scope != Scope::Syscall && outermost.is_none_or(|id| id == 0)
    }

    /// Where a probe's function is, in which address space.
    pub fn probed_address(&self, code: &Code, sample: &Sample) -> Option<(u64, View)> {
        let trigger = self.of(sample);
        let field = trigger.field("__probe_func").or(trigger.field("__probe_ip"))?;
        let space = code.user.space_at(sample.stamp.pid, sample.stamp.time).id;
        Some((field.integer(sample.raw(&self.capture.data))?, View { space, ..View::default() }))
    }

    /// The name of a probe's function, as the window stage will know it.
    pub fn probed_function<'c>(&self, code: &'c Code, sample: &Sample) -> Option<&'c str> {
        let (address, view) = self.probed_address(code, sample)?;
        Some(best_name(&code.symbol(view, address)?.names))
    }
}

impl<'a> Trigger<'a> {
    fn new(event: &'a EventInfo, role: Role) -> Self {
        let syscall = event.syscall().map(|(_, tracepoint)| tracepoint);
        let mut trigger = Self { event, role, syscall, number: None, result: None };
        trigger.number =
            trigger.field("__syscall_nr").or(trigger.field("nr")).or(trigger.field("id")).cloned();
        trigger.result = trigger.field("ret").cloned();
        trigger
    }

    fn field(&self, name: &str) -> Option<&'a Field> {
        self.event.format.as_ref()?.field(name)
    }
}

fn is_named(event: &EventInfo, name: &str) -> bool {
    let without_terms = event.name.split('/').next().unwrap_or_default();
    event.name == name
        || without_terms == name
        || event.format.as_ref().is_some_and(|f| f.name == name)
}

fn role_by_action(event: &EventInfo) -> Role {
    const CONTEXT_SWITCHES: u64 = 3;
    const CPU_MIGRATIONS: u64 = 4;
    // Migrations and switches resume the trace only to keep it on inside a window.
    let follows_thread = event.attr.kind == pmu::SOFTWARE
        && matches!(event.attr.config, CONTEXT_SWITCHES | CPU_MIGRATIONS);
    match event.attr.aux_action {
        aux_action::RESUME if !follows_thread => Role::Start,
        aux_action::PAUSE => Role::Stop,
        _ => Role::Helper,
    }
}

/// The arguments in a trigger's sample.
pub(crate) fn arguments(event: &EventInfo, raw: &[u8]) -> Option<Vec<Argument>> {
    let format = event.format.as_ref()?;
    let is_raw = event.name.starts_with("raw_syscalls:");
    if is_raw && let Some(registers) = format.field("args") {
        let values = registers.bytes(raw)?.chunks_exact(8).map(bytemuck::pod_read_unaligned);
        let argument = |(index, value)| Argument {
            name: format!("arg{}", index + 1),
            c_type: "unsigned long".into(),
            value,
            text: None,
        };
        return Some(values.enumerate().map(argument).collect());
    }
    let fields = format.arguments().filter(|field| event.syscall().is_none() || field.name != "nr");
    Some(fields.map(|field| argument(format, field, raw)).collect())
}

fn argument(format: &Format, field: &Field, raw: &[u8]) -> Argument {
    // Newer kernels copy the strings that some arguments point to.
    let copy = format.field(&format!("__{}_val", field.name));
    let text =
        copy.unwrap_or(field).text(raw).map(|text| String::from_utf8_lossy(text).into_owned());
    let value = if field.text(raw).is_some() { 0 } else { field.integer(raw).unwrap_or(0) };
    Argument { name: field.name.clone(), c_type: field.c_type.clone(), value, text }
}
