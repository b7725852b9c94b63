//! Recording on machines that are not the plain one: with other tracers, namespaces, clocks and kernels.

mod busy;
mod old_kernel;
#[path = "../support/mod.rs"]
mod support;
mod unstable_tsc;

use support::recording::Recording;

/// The own instructions of each call that nothing interrupted.
fn undisturbed_own(recording: &Recording<'_>) -> Vec<u64> {
    let counts = recording.windows().iter().map(|window| &window["instructions"]);
    let undisturbed = counts.filter(|counts| counts["irq"] == 0 && counts["sched"] == 0);
    let own: Vec<_> = undisturbed.map(|counts| counts["own"].as_u64().unwrap()).collect();
    assert!(!own.is_empty(), "every call was interrupted");
    own
}
