//! The open events and their rings.

use super::counters::Counters;
use super::plan::Plan;
use super::plan::event::{Placement, PlannedEvent};
use super::settings::Settings;
use crate::linux::event::{Event, Scope, abi};
use crate::linux::foreign_bpf::ForeignPrograms;
use crate::linux::ring::{AuxMode, PAGE, Ring};
use crate::linux::target::Target;
use crate::linux::{cpus, open_files, rights};
use crate::syscalls::RAW_ENTER;
use anyhow::{Context, Result, ensure};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// Room for the pokes of a few thousand call sites between two wakeups.
pub const MACHINE_RING: usize = 256 << 10;

#[derive(Default)]
pub struct Session {
    pub rings: Vec<CpuRing>,
    pub events: Vec<OpenEvent>,
    pub counters: Counters,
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
        session.counters = Counters::open(plan, target)?;
        open_files::require_spare()?;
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

    /// The counters start last and stop first, so that they never see more than the group.
    pub fn start(&mut self, plan: &Plan) -> Result<()> {
        self.enable(plan, Placement::Leader)?;
        Ok(self.counters.all().try_for_each(Event::enable)?)
    }

    /// Disabling a leader also hands over the last of its trace.
    pub fn stop(&mut self, plan: &Plan) -> Result<()> {
        self.counters.all().try_for_each(Event::disable)?;
        for placement in [Placement::Leader, Placement::Tracking, Placement::Machine] {
            let mut events = self.placed(plan, placement);
            events.try_for_each(Event::disable).context("can't stop the events")?;
        }
        Ok(())
    }

    pub fn enable_leaders(&mut self, ring: usize) -> Result<()> {
        self.leaders_of(ring, Event::enable)
    }

    pub fn disable_leaders(&mut self, ring: usize) -> Result<()> {
        self.leaders_of(ring, Event::disable)
    }

    fn leaders_of(&mut self, ring: usize, act: fn(&mut Event) -> io::Result<()>) -> Result<()> {
        for &leader in &self.rings[ring].leaders {
            act(&mut self.events[leader].event).context("can't restart the trace")?;
        }
        Ok(())
    }

    /// For each ring, how many records found it full.
    pub fn lost_records(&mut self) -> Vec<u64> {
        let mut lost = vec![0; self.rings.len()];
        for opened in &mut self.events {
            let reading = opened.event.counter().read_full();
            lost[opened.ring] += reading.ok().and_then(|reading| reading.lost()).unwrap_or(0);
        }
        lost
    }

    /// The id of the event that owns a ring.
    pub fn owner_id(&self, ring: usize) -> u64 {
        self.events[self.rings[ring].leaders[0]].event.id()
    }

    /// Looks for other tools' BPF programs on each tracepoint that we use.
    pub fn look_for_programs(&self, plan: &Plan, programs: &mut ForeignPrograms) {
        let mut unasked: Vec<_> = plan.events.iter().map(|event| event.format.is_some()).collect();
        for opened in &self.events {
            if std::mem::take(&mut unasked[opened.planned]) {
                programs.look(&plan.events[opened.planned].name, &opened.event);
            }
        }
        if let Some(counter) = self.counters.entries.first() {
            programs.look(RAW_ENTER, counter);
        }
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
    // The file's attr lacks this, because perf before 6.0 would refuse it.
    let mut attr = planned.attr;
    attr.read_format |= u64::from(abi::PERF_FORMAT_LOST);
    planned.open_as(&attr, scope, leader)
}
