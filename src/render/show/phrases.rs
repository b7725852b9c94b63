//! What the tree and the flow say alike.

use crate::render::terminal::{CAUTION, GOOD};
use anstyle::Style;
use ptslice_analysis::call::Invocation;
use ptslice_analysis::show::{Label, Remark, Scope};
use ptslice_text::{counted, duration};

/// What a line that stands for a whole invocation must tell, beside its covered instructions.
pub fn left_out(scope: &Scope<'_>, invocation: Invocation<'_>) -> String {
    let count = counted(invocation.total - invocation.inclusive, "instruction");
    match invocation.duration() {
        Some(ns)
            if Label::of(invocation) == Some(Label::Sleep) && scope.recording.has_real_times() =>
        {
            format!("{}, {count} left out", duration(ns))
        }
        _ => format!("{count} left out"),
    }
}

pub fn remark(scope: &Scope<'_>, remark: Remark<'_>) -> (String, Style) {
    match remark {
        Remark::Gap(cause) => (format!("[gap] {}", cause.explanation()), CAUTION),
        Remark::Ptwrite(value) => (format!("[ptwrite] {value:#x}"), GOOD),
        Remark::Mark(mark) => (
            format!("[mark] {} at {}", mark.label, scope.recording.timeline.format(mark.perf)),
            GOOD,
        ),
    }
}
