//! How much of each call a comparison covers.

use crate::Recording;
use ptslice_decoder::{Class, Window};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Own,
    /// From SYSCALL to SYSRET.
    WithEntry,
}

impl Scope {
    /// As much as all of them have.
    pub fn of(recordings: &[&Recording]) -> Self {
        let have_entry = recordings.iter().all(|recording| recording.trace.origin().covers_entry);
        if have_entry { Self::WithEntry } else { Self::Own }
    }

    /// Faults and the scheduler come and go, so they are never among them.
    pub fn classes(self) -> &'static [Class] {
        match self {
            Self::Own => &[Class::Own],
            Self::WithEntry => &[Class::Own, Class::Dispatch, Class::Entry],
        }
    }

    /// Makes the views of a recording cover it.
    pub fn include_in(self, recording: &mut Recording) {
        for &class in self.classes() {
            recording.options.included = recording.options.included.with(class);
        }
    }

    pub(super) fn has(self, class: Class) -> bool {
        self.classes().contains(&class)
    }

    /// `None` if its classes aren't known.
    pub fn instructions_of(self, window: &Window) -> Option<u64> {
        self.classes().iter().map(|&class| window.instructions.of(class)).sum()
    }
}
