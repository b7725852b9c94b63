//! What is done with a window on the thread that folds it.

use crate::model::{Verdict, Visitor, Window};

/// Each thread has one. Which windows it gets depends on chance, so its sums must not depend on their order.
pub trait Sieve: Send {
    /// Is called as the window ends.
    fn sift(&mut self, window: &Window) -> Sifted;
}

/// What becomes of a window.
#[derive(Clone, Copy)]
pub struct Sifted {
    /// Whether the window goes into the profile.
    pub is_counted: bool,
    /// Whether the visitor gets it.
    pub is_kept: bool,
}

impl<Sift: FnMut(&Window) -> Sifted + Send> Sieve for Sift {
    fn sift(&mut self, window: &Window) -> Sifted {
        self(window)
    }
}

impl Sifted {
    pub(super) fn verdict(self) -> Verdict {
        if self.is_counted { Verdict::Count } else { Verdict::Skip }
    }
}

/// Who gets the windows.
pub(crate) struct Recipients<'a> {
    /// With one, the visitor gets only what it keeps, and can only stop the decoding.
    pub sieve: Option<&'a mut dyn Sieve>,
    pub visitor: &'a mut dyn Visitor,
}
