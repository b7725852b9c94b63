//! Doing two things at once.

use crate::Recording;
use anyhow::Result;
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

/// What `work` makes of each of two recordings, which it is told by their index.
pub(crate) fn of_both<Output: Send>(
    recordings: [&Recording; 2],
    work: impl Fn(usize) -> Result<Output> + Sync,
) -> Result<[Output; 2]> {
    if recordings[0].options.threads < 2 {
        return Ok([work(0)?, work(1)?]);
    }
    let (first, second) = side_by_side(|| work(0), || work(1));
    Ok([first?, second?])
}
