//! What every view says about a call before and after its own part.

use crate::render::terminal::{BAD, CAUTION, DIM, HEADING};
use crate::render::wording;
use ptslice_analysis::Recording;
use ptslice_analysis::call::Call;
use ptslice_analysis::types;
use ptslice_decoder::{Class, Window};
use ptslice_text::{counted, duration, grouped, printable};
use std::io::{self, Write};

/// `#1 openat(dfd=AT_FDCWD, filename="/etc/passwd", flags=O_RDONLY, mode=0) = 3`, and any problems.
pub fn write_call(recording: &Recording, window: &Window, out: &mut dyn Write) -> io::Result<()> {
    let known = types::arguments_with_strings(recording, &[window]).remove(&window.id);
    let arguments =
        known.as_ref().map_or("...".into(), |all| wording::named_arguments(window, all));
    let (name, arguments) = (printable(&window.name), printable(&arguments));
    let style = if window.errno().is_some() { BAD.bold() } else { HEADING };
    let result = wording::result(window);
    writeln!(
        out,
        "{DIM}#{}{DIM:#} {HEADING}{name}{HEADING:#}({arguments}) = {style}{result}{style:#}",
        window.id
    )?;
    if let Some(note) = known.as_deref().and_then(wording::argument_note) {
        writeln!(out, "{DIM}{note}{DIM:#}")?;
    }
    for problem in &window.problems {
        writeln!(out, "{CAUTION}incomplete: {}{CAUTION:#}", printable(&problem.message))?;
    }
    Ok(())
}

/// Who made the call, when, and on which path.
pub fn write_details(
    recording: &Recording,
    window: &Window,
    out: &mut dyn Write,
) -> io::Result<()> {
    let name = recording.trace.thread_name(window).map(|name| format!(" ({})", printable(name)));
    let timeline = &recording.timeline;
    let ns = if recording.has_real_times() { window.duration_ns() } else { None };
    let details = [
        window.tid.map(|tid| format!("thread {tid}{}", name.unwrap_or_default())),
        window.start_ns.map(|time| format!("at {} ({})", timeline.format(time), timeline.clock)),
        ns.map(|ns| format!("{} from entry to exit", duration(ns))),
        window.path.map(|path| format!("path {}", wording::short_path(path))),
    ];
    let details: Vec<_> = details.into_iter().flatten().collect();
    if details.is_empty() { Ok(()) } else { writeln!(out, "{DIM}{}{DIM:#}", details.join(", ")) }
}

pub fn write_emulated(inputs: &[&Recording], out: &mut dyn Write) -> io::Result<()> {
    let is_emulated = inputs.iter().any(|recording| recording.trace.origin().emulated);
    if is_emulated { writeln!(out, "{CAUTION}{}{CAUTION:#}", wording::EMULATED) } else { Ok(()) }
}

/// `161 instructions (own 161); left out: dispatch 47, tracer 572`.
pub fn coverage(call: &Call) -> String {
    let (inside, outside): (Vec<_>, Vec<_>) =
        call.by_class().into_iter().partition(|&(class, _)| call.classes.contains(class));
    let list = |classes: &[(Class, u64)]| {
        let each =
            classes.iter().map(|(class, count)| format!("{} {}", class.name(), grouped(*count)));
        each.collect::<Vec<_>>().join(", ")
    };
    let mut text = counted(inside.iter().map(|&(_, count)| count).sum(), "instruction");
    if !inside.is_empty() {
        text += &format!(" ({})", list(&inside));
    }
    if !outside.is_empty() {
        text += &format!("; left out: {}", list(&outside));
    }
    if call.window.instructions.of(Class::Own).is_none() {
        text += "; the classes are guesses";
    }
    text
}
