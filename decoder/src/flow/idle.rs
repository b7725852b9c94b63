//! Tells when code that needs no packet is a loop with no way out.

/// Code that runs this long without needing a packet is taken to be such a loop.
const MAX_INSTRUCTIONS: u32 = 1 << 20;

/// A stretch of code that has needed no packet, so that its address alone says how it goes on.
#[derive(Default)]
pub(super) struct Idle {
    pub instructions: u32,
    steps: u32,
    landmark: u64,
}

impl Idle {
    /// Adds a step, and returns whether the stretch never ends.
    pub fn step(&mut self, from: u64, to: u64, instructions: u16) -> bool {
        self.instructions += u32::from(instructions);
        // Brent's method: a loop comes back to a landmark that moves ever more rarely.
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.landmark = from;
        }
        to == self.landmark || self.instructions > MAX_INSTRUCTIONS
    }
}
