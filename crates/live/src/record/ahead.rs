//! What the guest's init finds out before its boot is saved, for the recorder that it forks later.

use super::code::kernel::Landmarks;
use super::requirements;
use crate::linux::kallsyms::Kallsyms;
use crate::linux::read_ahead;
use std::sync::OnceLock;

static LANDMARKS: OnceLock<Landmarks> = OnceLock::new();

/// Does the part of a recording's start that is the same in every run. What fails here is left to
/// the recorder, which reports it.
pub fn prepare_ahead() {
    if let Some(text) = read_ahead::start()
        && requirements::check_all().is_ok()
        && let Ok(found) = Landmarks::find(&Kallsyms::new(text))
    {
        LANDMARKS.get_or_init(|| found);
    }
}

/// Present only if the machine has met the requirements.
pub fn landmarks() -> Option<Landmarks> {
    LANDMARKS.get().copied()
}
