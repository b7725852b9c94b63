//! One event of a plan.

use crate::linux::event::{self, Attr, Event, Scope, abi};
use crate::linux::rights;
use crate::linux::tracefs::Tracepoint;
use crate::record::sample::COMMON_FIELDS;
use crate::syscalls::number_filter;
use anyhow::{Context, Result, bail};
use ptslice_perf::layout::aux_action;
use ptslice_perf::notes::Role;
use ptslice_perf::tracepoint::Format;
use ptslice_system::Unsupported;

/// Where an event is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The PT event, which leads the group.
    Leader,
    Member,
    /// A member with no ring: it pauses or resumes the trace, and writes no sample.
    SilentMember,
    /// Beside the group, so that it goes on while a full buffer has the group disabled.
    Tracking,
    /// On every CPU whatever the target, because the kernel's code is shared.
    Machine,
}

/// The width of the task that made a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskWidth {
    Bits32,
    Bits64,
}

pub struct PlannedEvent {
    pub name: String,
    pub attr: Attr,
    pub placement: Placement,
    pub role: Role,
    /// A tracepoint's condition, or the leader's address filters.
    pub filter: Option<String>,
    /// A tracepoint's `format` file.
    pub format: Option<String>,
    /// The function whose entry or return a probe sits on.
    pub function: Option<String>,
    /// The recorder drops the samples of other tasks, since no filter in the kernel can.
    pub only_from: Option<TaskWidth>,
}

impl PlannedEvent {
    pub fn new(name: &str, mut attr: Attr, placement: Placement) -> Self {
        attr.sample_type |= COMMON_FIELDS;
        attr.set_sample_id_all(1);
        // An event without a period never acts.
        attr.sample_period = 1;
        Self {
            name: name.into(),
            attr,
            placement,
            role: Role::Helper,
            filter: None,
            format: None,
            function: None,
            only_from: None,
        }
    }

    /// Makes it open or close windows.
    pub fn trigger(mut self, role: Role) -> Self {
        self.role = role;
        self.attr.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
        let action = if role == Role::Start { aux_action::RESUME } else { aux_action::PAUSE };
        event::set_aux_action(&mut self.attr, action);
        self
    }

    /// Makes it a [`Placement::SilentMember`] with this aux action.
    pub fn silent(mut self, action: u32) -> Self {
        self.placement = Placement::SilentMember;
        event::set_aux_action(&mut self.attr, action);
        self
    }

    /// Adds to the conditions that a hit must meet.
    pub fn require(&mut self, condition: &str) {
        self.filter = Some(match self.filter.take() {
            Some(filter) => format!("({filter}) && ({condition})"),
            None => condition.into(),
        });
    }

    /// For a `raw_syscalls` tracepoint.
    pub fn require_number(&mut self, numbers: impl IntoIterator<Item = i64>) {
        self.require(&number_filter(numbers));
    }

    /// Makes each sample say whether its task is a 32-bit one. That comes with any user register.
    pub fn sample_task_width(&mut self) {
        const INSTRUCTION_POINTER: u64 = 1 << 8;
        self.attr.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER);
        self.attr.sample_regs_user = INSTRUCTION_POINTER;
    }

    /// Probes are tracepoints too; a breakpoint is not.
    pub fn is_start_tracepoint(&self) -> bool {
        self.role == Role::Start && self.format.is_some()
    }

    /// Opens it with this attr in place of its own. `None` if the thread has ended.
    pub fn open_as(
        &self,
        attr: &Attr,
        scope: Scope,
        leader: Option<&mut Event>,
    ) -> Result<Option<Event>> {
        let name = &self.name;
        let event = match Event::open(attr, scope, leader) {
            Ok(event) => event,
            Err(error) => match error.raw_os_error() {
                Some(libc::ESRCH) => return Ok(None),
                Some(libc::ENOSPC) if attr.type_ == abi::PERF_TYPE_BREAKPOINT => {
                    bail!(Unsupported(format!(
                        "can't open {name}: all four debug registers are taken"
                    )))
                }
                _ => return Err(rights::explain_open(error, name, attr, scope)),
            },
        };
        if let Some(filter) = &self.filter {
            event
                .set_filter(filter)
                .with_context(|| format!("the kernel refuses `{filter}` for {name}"))?;
        }
        Ok(Some(event))
    }

    pub fn fields(&self) -> Option<Format> {
        Format::parse(self.format.as_deref()?)
    }
}

impl From<Tracepoint> for PlannedEvent {
    fn from(tracepoint: Tracepoint) -> Self {
        let mut event = Self::new(&tracepoint.name, tracepoint.attr(), Placement::Member);
        event.format = Some(tracepoint.format);
        event
    }
}
