//! What is done with a window on the thread that folds it.

use crate::model::{FoldedSteps, Step, Verdict, Visitor, Window};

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

/// Puts a sieve before a visitor, which can then only stop the decoding.
pub(super) struct Sifting<'a> {
    pub sieve: &'a mut dyn Sieve,
    pub visitor: &'a mut dyn Visitor,
}

impl Visitor for Sifting<'_> {
    fn window(&mut self, window: Window, _: Option<Vec<Step>>) -> Verdict {
        self.folded_window(window, None)
    }

    fn folded_window(&mut self, window: Window, _: Option<FoldedSteps>) -> Verdict {
        let Sifted { is_counted, is_kept } = self.sieve.sift(&window);
        if is_kept && self.visitor.folded_window(window, None) == Verdict::Stop {
            Verdict::Stop
        } else if is_counted {
            Verdict::Count
        } else {
            Verdict::Skip
        }
    }

    fn progress(&mut self, bytes: u64) {
        self.visitor.progress(bytes);
    }
}
