//! What a recording lacks, and the warnings that name the causes.

use super::counters::Counts;
use super::exits::ExitMatcher;
use super::plan::event::PlannedEvent;
use super::plan::{MODULE_FREE, MODULE_LOAD, Plan};
use crate::linux::foreign_bpf::ForeignPrograms;
use crate::syscalls::{RAW_ENTER, RAW_EXIT};
use ptslice_perf::notes::Role;
use ptslice_text::{counted, grouped};

const REFUSED: &str = "seccomp or a ptrace tracer refused the call before it began";
const HIDDEN_OR_REFUSED: &str = "a BPF program hid the entry, or seccomp refused the call";

/// What the kernel's records have shown.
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
    /// The start samples of tasks that have no id in our pid namespace.
    pub outside_namespace: u64,
    /// Another tool loaded a BPF program, and may have attached it between two of our looks.
    pub bpf_was_loaded: bool,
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
        if self.buffer_may_have_filled() {
            let bound = if self.counts_other_calls(plan) { "or fewer " } else { "" };
            warn(
                starts_fired.saturating_sub(self.starts_sampled),
                &format!("{bound}calls began while a buffer was full, and have no window"),
            );
        }
        warn(
            self.lost_code_changes,
            "changes to the kernel's code were lost, so the trace may not decode",
        );
        if plan.has_named_calls() && !plan.windows.compat {
            warn(
                plan.running_32_bit + self.processes_32_bit,
                "32-bit programs ran, and their calls were not recorded; add --compat",
            );
        }
        warn(
            self.outside_namespace,
            "calls of tasks outside this pid namespace have no window; record on the host to get them",
        );
        let is_uncounted =
            |event: &PlannedEvent| event.role == Role::Start && !event.is_start_tracepoint();
        if self.buffer_may_have_filled() && plan.events.iter().any(is_uncounted) {
            warnings.push(
                "a buffer may have been full, and the hits of a breakpoint that it missed can't be counted; \
                 a larger --buffer helps".into(),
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

    fn buffer_may_have_filled(&self) -> bool {
        self.nearly_full || self.full_buffers + self.lost_records > 0
    }

    /// Whether the counters may have counted calls that only share a number with a chosen one.
    fn counts_other_calls(&self, plan: &Plan) -> bool {
        let saw_32_bit = plan.running_32_bit + self.processes_32_bit > 0;
        plan.has_i386_numbers() || plan.has_named_calls() && saw_32_bit
    }
}

/// All that is known of a recording.
pub struct Evidence<'a> {
    pub plan: &'a Plan,
    pub losses: &'a Losses,
    /// `None` while it runs: the counters are then ahead of the samples, and prove nothing.
    pub counts: Option<Counts>,
    pub windows: u64,
    pub exits: Option<&'a ExitMatcher>,
    pub programs: &'a ForeignPrograms,
    /// The start of a warning, if a CPU came online.
    pub hotplug: Option<String>,
}

impl Evidence<'_> {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.losses.warnings(self.counts.unwrap_or_default().starts, self.plan);
        if let Some(hotplug) = &self.hotplug {
            warnings.push(format!(
                "{hotplug}: calls that ran there, and changes to the kernel's code, may be missing"
            ));
        }
        warnings.extend(self.about_foreign_programs());
        if let Some(exits) = self.exits {
            warnings.extend(self.about_missing_entries(exits));
        }
        warnings
    }

    fn about_foreign_programs(&self) -> Vec<String> {
        // A tracepoint that serves twice is explained by its weightier use.
        let mut events: Vec<_> = self.plan.events.iter().collect();
        events.sort_by_key(|event| event.role == Role::Helper);
        let mut explained = Vec::new();
        let mut warnings = Vec::new();
        for event in events {
            if let Some(cause) = self.programs.describe(&event.name)
                && !explained.contains(&&event.name)
            {
                explained.push(&event.name);
                warnings.push(format!("{cause}: {}", effect_of_hiding(event)));
            }
        }
        warnings
    }

    /// Tells calls whose entry was hidden from those that were refused: the entry counter sees the
    /// first kind and not the second.
    fn about_missing_entries(&self, exits: &ExitMatcher) -> Vec<String> {
        let Self { plan, losses, .. } = self;
        let lone = exits.lone.count();
        let starts = || plan.events.iter().filter(|event| event.role == Role::Start);
        let program_on_start = starts().any(|start| self.programs.any_on(&start.name));
        let bpf_may_hide = program_on_start || losses.bpf_was_loaded;
        let has_other_cause = plan.windows.condition.is_some()
            || losses.buffer_may_have_filled()
            || self.hotplug.is_some();
        let Some(counts) = self.counts else {
            let cause = if bpf_may_hide { HIDDEN_OR_REFUSED } else { REFUSED };
            let warning = format!("no window for {}: {cause}", exits.lone.list());
            return if lone > 0 && !has_other_cause { vec![warning] } else { Vec::new() };
        };
        // The counter starts after the triggers and before `exits` does, which gives two bounds.
        let least_unsampled = counts.entries.saturating_sub(losses.starts_sampled);
        let most_unsampled =
            counts.entries.saturating_sub(exits.entries + losses.outside_namespace);

        let mut warnings = Vec::new();
        let hidden = match (bpf_may_hide, losses.counts_other_calls(plan)) {
            _ if has_other_cause => 0,
            (true, false) => least_unsampled,
            (false, true) => 0,
            _ => least_unsampled.min(lone),
        };
        if hidden > 0 {
            let cause = if program_on_start {
                "that BPF program hid the entry"
            } else if losses.bpf_was_loaded {
                "a BPF program was loaded meanwhile, and can hide the entry from other tools"
            } else {
                "the entry's tracepoint was hidden by a BPF program, or passed by with `int 0x80`"
            };
            warnings.push(format!("no window for {}: {cause}", counted(hidden, "call")));
        }

        let explained = if has_other_cause || bpf_may_hide { most_unsampled } else { hidden };
        let refused = lone.saturating_sub(explained);
        if refused > 0 {
            let calls = match explained {
                0 => exits.lone.list(),
                _ => format!("at least {}", counted(refused, "call")),
            };
            let counter_may_be_hidden = program_on_start && self.programs.any_on(RAW_ENTER)
                || losses.bpf_was_loaded && starts().any(|start| start.name == RAW_ENTER);
            let cause = if counter_may_be_hidden { HIDDEN_OR_REFUSED } else { REFUSED };
            warnings.push(format!("no window for {calls}: {cause}"));
        }

        // Beside other windows these two are ordinary. Alone, they explain an empty recording.
        if self.windows == 0 && plan.windows.condition.is_some() && counts.entries > 0 {
            warnings.push(format!(
                "no window for {}: --where matched none",
                counted(counts.entries, "call")
            ));
        } else if self.windows == 0 && exits.lone.under_way > 0 && warnings.is_empty() {
            warnings.push(format!(
                "no window for {}: the entry came before the recording or on another CPU, or \
                 seccomp refused the call",
                counted(exits.lone.under_way, "call")
            ));
        }
        warnings
    }
}

fn effect_of_hiding(event: &PlannedEvent) -> &'static str {
    match (event.role, event.name.as_str()) {
        (Role::Start, _) => "such a hit opens no window",
        (Role::Stop, _) => "such a hit closes no window",
        (_, RAW_EXIT) => "the trace may then run on between windows, and fill its buffer",
        (_, MODULE_LOAD | MODULE_FREE) => "a module's code may then be missing or out of date",
        _ => "a call that sleeps may then be incomplete",
    }
}
