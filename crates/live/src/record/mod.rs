//! Recording with Intel PT. The [`settings`] become a `plan` of events, a `session` holds those
//! open, and the `recorder` drains their rings into a directory.

mod ahead;
mod aux_drain;
pub(crate) mod calls;
mod code;
mod counters;
mod exits;
pub(crate) mod file;
mod inspector;
mod losses;
pub(crate) mod plan;
mod recorder;
pub mod requirements;
mod restarts;
pub(crate) mod round;
pub(crate) mod sample;
pub(crate) mod session;
pub mod settings;
pub(crate) mod snapshot;

pub use ahead::prepare_ahead;
pub use file::{check_room, is_replaceable};
pub use plan::condition::translate as translate_condition;
pub use plan::probes::guard as guard_probes;
pub use plan::spec::{Function, Spec};
pub use recorder::Outcome;

use crate::linux::open_files;
use crate::linux::tracefs::Tracefs;
use anyhow::Result;
use plan::Plan;
use plan::probes::Probes;
use recorder::Recorder;
use settings::Settings;

/// Records until the target ends. An error means that there is no new recording, and that an
/// earlier one is where it was.
pub fn run(settings: &Settings) -> Result<Outcome> {
    open_files::raise_limit();
    record(settings).map_err(open_files::explain)
}

fn record(settings: &Settings) -> Result<Outcome> {
    settings.check()?;
    if ahead::landmarks().is_none() {
        requirements::check_all()?;
    }
    check_room(&settings.output)?;
    let (pmu, tracefs) = (requirements::intel_pt()?, Tracefs::open()?);
    let mut target = settings.target.prepare()?;
    if settings.keep.is_snapshot() {
        target.signals.stop_on(libc::SIGUSR2)?;
    }
    let mut probes = Probes::new(&tracefs, &settings.probe_guard_arguments);
    let plan = Plan::new(settings, &target, &pmu, &tracefs, &mut probes)?;
    let recorder = Recorder::prepare(settings, &plan, &target, &pmu, &tracefs)?;
    if settings.target.command.is_empty() {
        log::info!("recording; Ctrl-C stops");
    }
    Ok(recorder.run(target))
}
