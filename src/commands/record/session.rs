//! The open events and their rings.

use super::args::Args;
use super::plan::{Place, Plan, Planned};
use crate::commands::linux::event::{self, Event, Scope, abi};
use crate::commands::linux::ring::{PAGE, Ring};
use crate::commands::linux::target::Target;
use crate::commands::linux::{cpus, rights};
use crate::exit::Unsupported;
use anyhow::{Context, Result, ensure};
use ptslice_decoder::format::notes::Role;
use std::os::fd::{AsFd, BorrowedFd};

/// Room for the pokes of a few thousand call sites between two wakeups.
pub const MACHINE_RING: usize = 256 << 10;

pub struct Session {
    pub lanes: Vec<Lane>,
    pub opened: Vec<Opened>,
    /// Count the start triggers from outside the group, and so while it is disabled too.
    witnesses: Vec<Event>,
}

/// One ring, and the events that write to it: those of one CPU.
pub struct Lane {
    pub ring: Ring,
    pub scope: Scope,
    /// It has an AUX area. The others carry changes to the kernel's code.
    pub traces: bool,
    /// Indices into `opened` of the events that can wake us; the first owns the ring.
    heads: Vec<usize>,
}

pub struct Opened {
    pub event: Event,
    /// Its index in the plan.
    pub planned: usize,
    pub scope: Scope,
    pub lane: usize,
}

impl Session {
    /// Opens everything, disabled.
    pub fn open(args: &Args, plan: &Plan, target: &Target) -> Result<Self> {
        let mut session = Self { lanes: Vec::new(), opened: Vec::new(), witnesses: Vec::new() };
        // Even one thread gets a ring for each CPU. The unit counts bytes to the next PSB for each CPU,
        // so a ring that followed a thread could begin without one.
        for scope in target.scopes() {
            session.open_group(args, plan, scope)?;
        }
        ensure!(!session.lanes.is_empty(), "the target has ended");
        for cpu in cpus::online()? {
            session.open_machine_events(plan, Scope::cpu(cpu))?;
        }
        Ok(session)
    }

    /// Stops early, without an error, if the thread has ended.
    fn open_group(&mut self, args: &Args, plan: &Plan, scope: Scope) -> Result<()> {
        let at = |place| plan.events.iter().enumerate().filter(move |(_, e)| e.place == place);
        // First, because it keeps the thread's events from moving to another while the group is built.
        let (index, tracking) = at(Place::Tracking).next().expect("every plan has one");
        let Some(tracking) = open(tracking, scope, None)? else { return Ok(()) };
        let Some(event) = open(plan.leader(), scope, None)? else { return Ok(()) };
        let shared = self.lanes.iter().position(|lane| lane.scope.cpu == scope.cpu);
        let lane = shared.unwrap_or(self.lanes.len());
        if shared.is_none() {
            let (trace, samples) = (args.trace.buffer, args.trace.sample_buffer);
            let explain = |error| rights::explain_map(error, trace + samples + MACHINE_RING + PAGE);
            let mut ring = Ring::map(&event, samples).map_err(explain)?;
            ring.map_aux(&event, trace, args.keep.is_snapshot()).map_err(explain)?;
            self.lanes.push(Lane { ring, scope, traces: true, heads: Vec::new() });
        }
        let leader = self.opened.len();
        self.lanes[lane].heads.push(leader);
        self.attach(Opened { event, planned: 0, scope, lane })?;
        self.attach(Opened { event: tracking, planned: index, scope, lane })?;

        for (planned, member) in at(Place::SilentMember).chain(at(Place::Member)) {
            let Some(event) = open(member, scope, Some(&mut self.opened[leader].event))? else {
                return Ok(());
            };
            let opened = Opened { event, planned, scope, lane };
            match member.place {
                Place::Member => self.attach(opened)?,
                _ => self.opened.push(opened),
            }
        }
        // A second breakpoint would take one of the four debug registers.
        let has_witness = |event: &&Planned| event.role == Role::Start && event.format.is_some();
        for start in plan.events.iter().filter(has_witness) {
            let mut attr = event::attr(start.attr.type_, start.attr.config);
            attr.set_inherit(start.attr.inherit());
            attr.set_disabled(1);
            attr.set_enable_on_exec(plan.leader().attr.enable_on_exec());
            self.witnesses.extend(open_as(start, &attr, scope, None)?);
        }
        Ok(())
    }

    fn open_machine_events(&mut self, plan: &Plan, scope: Scope) -> Result<()> {
        let lane = self.lanes.len();
        for (planned, wanted) in
            plan.events.iter().enumerate().filter(|e| e.1.place == Place::Machine)
        {
            let event = open(wanted, scope, None)?.context("a CPU has gone")?;
            if self.lanes.len() == lane {
                let ring = Ring::map(&event, MACHINE_RING);
                let ring =
                    ring.map_err(|error| rights::explain_map(error, self.locked_per_cpu()))?;
                self.lanes.push(Lane {
                    ring,
                    scope,
                    traces: false,
                    heads: vec![self.opened.len()],
                });
            }
            self.attach(Opened { event, planned, scope, lane })?;
        }
        Ok(())
    }

    fn locked_per_cpu(&self) -> usize {
        self.lanes[0].ring.size() + MACHINE_RING
    }

    fn attach(&mut self, opened: Opened) -> Result<()> {
        if let Some(owner) = self.opened.get(self.lanes[opened.lane].heads[0]) {
            opened
                .event
                .redirect_to(&owner.event)
                .context("can't share a buffer between events")?;
        }
        self.opened.push(opened);
        Ok(())
    }

    pub fn enable(&mut self, plan: &Plan, place: Place) -> Result<()> {
        self.at(plan, place).try_for_each(Event::enable).context("can't enable the events")
    }

    /// The witnesses go last and, in [`Self::stop`], first: they must never see more than the group.
    pub fn start(&mut self, plan: &Plan) -> Result<()> {
        self.enable(plan, Place::Leader)?;
        Ok(self.witnesses.iter_mut().try_for_each(Event::enable)?)
    }

    /// Disabling a leader also hands over the last of its trace.
    pub fn stop(&mut self, plan: &Plan) -> Result<()> {
        self.witnesses.iter_mut().try_for_each(Event::disable)?;
        for place in [Place::Leader, Place::Tracking, Place::Machine] {
            self.at(plan, place).try_for_each(Event::disable).context("can't stop the events")?;
        }
        Ok(())
    }

    /// Enables the leaders of a lane again, after its full buffer disabled them.
    pub fn revive(&mut self, lane: usize) -> Result<()> {
        let mut heads = self.lanes[lane].heads.iter();
        heads
            .try_for_each(|&head| self.opened[head].event.enable())
            .context("can't restart the trace")
    }

    /// How often the start triggers fired, recorded or not.
    pub fn starts_witnessed(&mut self) -> u64 {
        self.witnesses.iter_mut().map(|witness| witness.counter().read().unwrap_or(0)).sum()
    }

    /// For each ring, an event that will wake us for it.
    pub fn wakers(&self, target: &Target) -> Vec<BorrowedFd<'_>> {
        let waker = |lane: &Lane| {
            let mut events = lane.heads.iter().map(|&head| self.opened[head].event.as_fd());
            events.find(|&event| !target.has_hung_up(event))
        };
        self.lanes.iter().filter_map(waker).collect()
    }

    fn at(&mut self, plan: &Plan, place: Place) -> impl Iterator<Item = &mut Event> {
        let is_there = move |opened: &&mut Opened| plan.events[opened.planned].place == place;
        self.opened.iter_mut().filter(is_there).map(|opened| &mut opened.event)
    }
}

fn open(planned: &Planned, scope: Scope, leader: Option<&mut Event>) -> Result<Option<Event>> {
    open_as(planned, &planned.attr, scope, leader)
}

/// `None` if the thread has ended.
fn open_as(
    planned: &Planned,
    attr: &event::Attr,
    scope: Scope,
    leader: Option<&mut Event>,
) -> Result<Option<Event>> {
    let name = &planned.name;
    let event = match Event::open(attr, scope, leader) {
        Ok(event) => event,
        Err(error) => {
            return match (error.raw_os_error(), attr.type_) {
                (Some(libc::ESRCH), _) => Ok(None),
                (Some(libc::ENOSPC), abi::PERF_TYPE_BREAKPOINT) => Err(Unsupported(format!(
                    "can't open {name}: all four debug registers are taken"
                ))
                .into()),
                _ => Err(rights::explain_open(error, name, attr, scope)),
            };
        }
    };
    if let Some(filter) = &planned.filter {
        event
            .set_filter(filter)
            .with_context(|| format!("the kernel refuses `{filter}` for {name}"))?;
    }
    Ok(Some(event))
}
