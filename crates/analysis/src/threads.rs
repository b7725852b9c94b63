//! Doing two things at once.

use std::{panic, thread};

/// `there` runs on a thread of its own, or after `here` if none can be started.
pub(crate) fn side_by_side<Here, There: Send>(
    here: impl FnOnce() -> Here,
    there: impl Fn() -> There + Sync,
) -> (Here, There) {
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, &there);
        let first = here();
        let second = match other {
            Ok(other) => other.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
            Err(_) => there(),
        };
        (first, second)
    })
}
