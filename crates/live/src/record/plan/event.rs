//! One event of a plan.

use crate::linux::event::{self, Attr, abi};
use crate::linux::tracefs::Tracepoint;
use crate::record::sample::COMMON_FIELDS;
use ptslice_perf::layout::aux_action;
use ptslice_perf::notes::Role;
use ptslice_perf::tracepoint::Format;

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

    /// Probes are tracepoints too; a breakpoint is not.
    pub fn is_start_tracepoint(&self) -> bool {
        self.role == Role::Start && self.format.is_some()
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
