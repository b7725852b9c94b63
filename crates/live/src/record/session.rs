//! The open events and their rings.

use super::plan::Plan;
use super::plan::event::{Placement, PlannedEvent};
use super::settings::Settings;
use crate::linux::event::{self, Attr, Event, Scope, abi};
use crate::linux::ring::{AuxMode, PAGE, Ring};
use crate::linux::target::Target;
use crate::linux::{cpus, rights};
use anyhow::{Context, Result, bail, ensure};
use ptslice_system::Unsupported;
use std::os::fd::{AsFd, BorrowedFd};

/// Room for the pokes of a few thousand call sites between two wakeups.
pub const MACHINE_RING: usize = 256 << 10;

#[derive(Default)]
pub struct Session {
    pub rings: Vec<CpuRing>,
    pub events: Vec<OpenEvent>,
    /// These count the start triggers from outside the group, and so while it is disabled too.
    start_counters: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingKind {
    /// The target's records, with the trace in an AUX area.
    Trace,
    /// Changes to the kernel's code.
    CodeChanges,
}

/// A ring that several events of one CPU write to.
pub struct CpuRing {
    pub ring: Ring,
    pub scope: Scope,
    pub kind: RingKind,
    /// The leaders that write here, as indexes into [`Session::events`]. The first owns the ring.
    leaders: Vec<usize>,
}

pub struct OpenEvent {
    pub event: Event,
    /// Its index in [`Plan::events`].
    pub planned: usize,
    pub scope: Scope,
    /// An index into [`Session::rings`].
    pub ring: usize,
}

impl Session {
    /// Opens everything, disabled.
    pub fn open(settings: &Settings, plan: &Plan, target: &Target) -> Result<Self> {
        let mut session = Self::default();
        // Even one thread gets a ring for each CPU. The unit counts bytes to the next PSB for each CPU,
        // so a ring that followed a thread could begin without one.
        for scope in target.scopes() {
            session.open_group(settings, plan, scope)?;
        }
        ensure!(!session.rings.is_empty(), "the target has ended");
        for cpu in cpus::online()? {
            session.open_machine_events(plan, Scope::cpu(cpu))?;
        }
        Ok(session)
    }

    /// Stops early, without an error, if the thread has ended.
    fn open_group(&mut self, settings: &Settings, plan: &Plan, scope: Scope) -> Result<()> {
        // First, because it keeps the thread's events from moving to another while the group is built.
        let (index, tracking) =
            plan.placed(Placement::Tracking).next().expect("every plan has one");
        let Some(tracking) = open(tracking, scope, None)? else { return Ok(()) };
        let Some(event) = open(plan.leader(), scope, None)? else { return Ok(()) };
        let ring = match self.rings.iter().position(|ring| ring.scope.cpu == scope.cpu) {
            Some(shared) => shared,
            None => self.map_trace_ring(settings, &event, scope)?,
        };
        let leader = self.events.len();
        self.rings[ring].leaders.push(leader);
        self.add_to_ring(OpenEvent { event, planned: 0, scope, ring })?;
        self.add_to_ring(OpenEvent { event: tracking, planned: index, scope, ring })?;

        let members = plan.placed(Placement::SilentMember).chain(plan.placed(Placement::Member));
        for (planned, member) in members {
            let Some(event) = open(member, scope, Some(&mut self.events[leader].event))? else {
                return Ok(());
            };
            let opened = OpenEvent { event, planned, scope, ring };
            match member.placement {
                Placement::Member => self.add_to_ring(opened)?,
                _ => self.events.push(opened),
            }
        }
        // A breakpoint gets no counter, which would take another of the four debug registers.
        for start in plan.events.iter().filter(|event| event.is_start_tracepoint()) {
            let mut attr = event::attr(start.attr.type_, start.attr.config);
            attr.set_inherit(start.attr.inherit());
            attr.set_disabled(1);
            attr.set_enable_on_exec(plan.leader().attr.enable_on_exec());
            self.start_counters.extend(open_as(start, &attr, scope, None)?);
        }
        Ok(())
    }

    /// Returns the new ring's index.
    fn map_trace_ring(
        &mut self,
        settings: &Settings,
        owner: &Event,
        scope: Scope,
    ) -> Result<usize> {
        let (trace, samples) = (settings.trace.buffer, settings.trace.sample_buffer);
        let explain = |error| rights::explain_map(error, trace + samples + MACHINE_RING + PAGE);
        let mode =
            if settings.keep.is_snapshot() { AuxMode::Overwritten } else { AuxMode::Drained };
        let mut ring = Ring::map(owner, samples).map_err(explain)?;
        ring.map_aux(owner, trace, mode).map_err(explain)?;
        self.rings.push(CpuRing { ring, scope, kind: RingKind::Trace, leaders: Vec::new() });
        Ok(self.rings.len() - 1)
    }

    fn open_machine_events(&mut self, plan: &Plan, scope: Scope) -> Result<()> {
        let index = self.rings.len();
        for (planned, wanted) in plan.placed(Placement::Machine) {
            let event = open(wanted, scope, None)?.context("a CPU has gone")?;
            if self.rings.len() == index {
                let locked = self.rings[0].ring.size() + MACHINE_RING;
                let ring = Ring::map(&event, MACHINE_RING)
                    .map_err(|error| rights::explain_map(error, locked))?;
                let leaders = vec![self.events.len()];
                self.rings.push(CpuRing { ring, scope, kind: RingKind::CodeChanges, leaders });
            }
            self.add_to_ring(OpenEvent { event, planned, scope, ring: index })?;
        }
        Ok(())
    }

    fn add_to_ring(&mut self, opened: OpenEvent) -> Result<()> {
        // The owner itself is not in the list yet, and needs no redirection.
        if let Some(owner) = self.events.get(self.rings[opened.ring].leaders[0]) {
            opened
                .event
                .redirect_to(&owner.event)
                .context("can't share a buffer between events")?;
        }
        self.events.push(opened);
        Ok(())
    }

    /// The rings of one kind, each with its index.
    pub fn rings_of(&mut self, kind: RingKind) -> impl Iterator<Item = (usize, &mut CpuRing)> {
        self.rings.iter_mut().enumerate().filter(move |(_, ring)| ring.kind == kind)
    }

    pub fn enable(&mut self, plan: &Plan, placement: Placement) -> Result<()> {
        self.placed(plan, placement).try_for_each(Event::enable).context("can't enable the events")
    }

    /// The start counters start last and stop first, so that they never see more than the group.
    pub fn start(&mut self, plan: &Plan) -> Result<()> {
        self.enable(plan, Placement::Leader)?;
        Ok(self.start_counters.iter_mut().try_for_each(Event::enable)?)
    }

    /// Disabling a leader also hands over the last of its trace.
    pub fn stop(&mut self, plan: &Plan) -> Result<()> {
        self.start_counters.iter_mut().try_for_each(Event::disable)?;
        for placement in [Placement::Leader, Placement::Tracking, Placement::Machine] {
            let mut events = self.placed(plan, placement);
            events.try_for_each(Event::disable).context("can't stop the events")?;
        }
        Ok(())
    }

    /// Enables the leaders of a ring again, after its full buffer disabled them.
    pub fn restart(&mut self, ring: usize) -> Result<()> {
        for &leader in &self.rings[ring].leaders {
            self.events[leader].event.enable().context("can't restart the trace")?;
        }
        Ok(())
    }

    /// How often the start triggers fired, recorded or not.
    pub fn starts_fired(&mut self) -> u64 {
        self.start_counters.iter_mut().map(|event| event.counter().read().unwrap_or(0)).sum()
    }

    /// For each ring, an event that will wake us for it.
    pub fn wakers(&self, target: &Target) -> Vec<BorrowedFd<'_>> {
        let waker = |ring: &CpuRing| {
            let mut events = ring.leaders.iter().map(|&leader| self.events[leader].event.as_fd());
            events.find(|&event| !target.has_hung_up(event))
        };
        self.rings.iter().filter_map(waker).collect()
    }

    fn placed(&mut self, plan: &Plan, placement: Placement) -> impl Iterator<Item = &mut Event> {
        let is_there =
            move |opened: &&mut OpenEvent| plan.events[opened.planned].placement == placement;
        self.events.iter_mut().filter(is_there).map(|opened| &mut opened.event)
    }
}

fn open(planned: &PlannedEvent, scope: Scope, leader: Option<&mut Event>) -> Result<Option<Event>> {
    open_as(planned, &planned.attr, scope, leader)
}

/// `None` if the thread has ended.
fn open_as(
    planned: &PlannedEvent,
    attr: &Attr,
    scope: Scope,
    leader: Option<&mut Event>,
) -> Result<Option<Event>> {
    let name = &planned.name;
    let event = match Event::open(attr, scope, leader) {
        Ok(event) => event,
        Err(error) => match error.raw_os_error() {
            Some(libc::ESRCH) => return Ok(None),
            Some(libc::ENOSPC) if attr.type_ == abi::PERF_TYPE_BREAKPOINT => {
                bail!(Unsupported(format!("can't open {name}: all four debug registers are taken")))
            }
            _ => return Err(rights::explain_open(error, name, attr, scope)),
        },
    };
    if let Some(filter) = &planned.filter {
        event
            .set_filter(filter)
            .with_context(|| format!("the kernel refuses `{filter}` for {name}"))?;
    }
    Ok(Some(event))
}
