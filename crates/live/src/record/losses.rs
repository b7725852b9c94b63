//! What a recording lacks, and the warnings that say so.

use super::plan::Plan;
use ptslice_text::grouped;

#[derive(Default)]
pub struct Losses {
    /// The samples that the kernel wrote for the start triggers that are also counted.
    pub starts_sampled: u64,
    pub full_buffers: u64,
    /// A buffer was more than half full. Not every loss leaves a record.
    pub nearly_full: bool,
    /// Some of the trace is missing because a hypervisor had the unit.
    pub partial: bool,
    pub lost_records: u64,
    pub lost_code_changes: u64,
    pub processes_32_bit: u64,
}

impl Losses {
    /// `starts_fired` is how often the start triggers really fired.
    pub fn warnings(&self, starts_fired: u64, plan: &Plan) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut warn = |count: u64, what: &str| {
            if count > 0 {
                warnings.push(format!("{} {what}", grouped(count)));
            }
        };
        warn(
            self.full_buffers,
            "times the trace buffer was full; a larger --buffer or a --where helps",
        );
        warn(
            self.lost_records,
            "samples and task events were lost; a larger --sample-buffer helps",
        );
        // A few tracepoints count more than they fire, so the difference alone proves nothing.
        if self.nearly_full || self.full_buffers + self.lost_records > 0 {
            let missed = starts_fired.saturating_sub(self.starts_sampled);
            warn(missed, "calls began while a buffer was full, and have no window");
        }
        warn(
            self.lost_code_changes,
            "changes to the kernel's code were lost, so the trace may not decode",
        );
        if let Some(running) = plan.missed_32_bit {
            warn(
                running + self.processes_32_bit,
                "32-bit programs ran, and their calls were not recorded; add --compat",
            );
        }
        if self.partial {
            warnings.push(
                "this CPU can't trace while a hypervisor runs on it: stop all virtual machines"
                    .into(),
            );
        }
        warnings
    }
}
