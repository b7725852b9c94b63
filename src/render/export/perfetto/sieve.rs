//! Leaves out the steps of the classes that are not included.

use ptslice_decoder::{Classes, Step};

/// Tells, for each step of a window in turn, whether it belongs to the included classes.
pub struct Sieve {
    included: Classes,
    open: Vec<bool>,
}

impl Sieve {
    pub fn new(included: Classes) -> Self {
        Self { included, open: Vec::new() }
    }

    pub fn passes(&mut self, step: &Step) -> bool {
        match step {
            Step::Enter { class, .. } => {
                self.open.push(self.included.contains(*class));
                self.included.contains(*class)
            }
            Step::Leave => self.open.pop().unwrap_or(false),
            Step::Block(block) => self.included.contains(block.class),
            _ => true,
        }
    }
}
