//! Tells when code that needs no packet is a loop with no way out.

/// Code that runs this long without needing a packet is taken to be such a loop.
const MAX_INSTRUCTIONS: u32 = 1 << 20;

/// Watches a stretch of code that has needed no packet. There the address alone decides how the flow
/// goes on, so an address that comes twice proves an endless loop.
#[derive(Default)]
pub(super) struct LoopDetector {
    pub instructions: u32,
    steps: u32,
    checkpoint: u64,
}

impl LoopDetector {
    /// Adds a step, and returns whether the stretch never ends.
    pub fn step(&mut self, from: u64, to: u64, instructions: u16) -> bool {
        self.instructions += u32::from(instructions);
        // Brent's method: a loop comes back to a checkpoint that moves ever more rarely.
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.checkpoint = from;
        }
        to == self.checkpoint || self.instructions > MAX_INSTRUCTIONS
    }
}
