//! What every view says about a call before and after its own part.

use super::call::Call;
use crate::input::Input;
use crate::terminal::{BAD, CAUTION, DIM, HEADING, duration, grouped, printable};
use crate::wording::{self, counted};
use anyhow::Result;
use ptslice_decoder::{Argument, Class, Window};
use std::io::{self, Write};

const AT_FDCWD: i32 = -100;

/// `#1 openat(dfd=AT_FDCWD, filename="/etc/passwd", flags=0, mode=0) = 3`, and any problems.
pub fn write_call(input: &Input, window: &Window, out: &mut dyn Write) -> io::Result<()> {
    let named = |argument: &Argument| format!("{}={}", argument.name, value(argument));
    let arguments = match input.trace.arguments(window) {
        Some(arguments) => arguments.iter().map(named).collect::<Vec<_>>().join(", "),
        None => "...".into(),
    };
    let (name, arguments) = (printable(&window.name), printable(&arguments));
    let style = if window.errno().is_some() { BAD.bold() } else { HEADING };
    let result = wording::result(window);
    writeln!(
        out,
        "{DIM}#{}{DIM:#} {HEADING}{name}{HEADING:#}({arguments}) = {style}{result}{style:#}",
        window.id
    )?;
    for problem in &window.problems {
        writeln!(out, "{CAUTION}incomplete: {}{CAUTION:#}", printable(&problem.message))?;
    }
    Ok(())
}

fn value(Argument { name, c_type, value, text, .. }: &Argument) -> String {
    let is_pointer = c_type.contains('*');
    // Registers are recorded whole, and an int's upper half means nothing.
    let is_int = matches!(c_type.trim_start_matches("const "), "int" | "pid_t" | "clockid_t");
    let signed = if is_int { i64::from(*value as i32) } else { *value as i64 };
    match text {
        Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        None if *value == 0 => if is_pointer { "NULL" } else { "0" }.into(),
        None if name.ends_with("fd") && *value as i32 == AT_FDCWD => "AT_FDCWD".into(),
        None if c_type == "umode_t" => format!("0{:o}", *value as u16),
        None if is_pointer || name.contains("flags") || name == "prot" => format!("{value:#x}"),
        None if is_int || (-4096..1 << 24).contains(&signed) => signed.to_string(),
        None => format!("{value:#x}"),
    }
}

/// Who made the call, when, and on which path.
pub fn write_details(input: &Input, window: &Window, out: &mut dyn Write) -> io::Result<()> {
    let name = input.trace.thread_name(window).map(|name| format!(" ({})", printable(name)));
    let timeline = &input.timeline;
    let details = [
        window.tid.map(|tid| format!("thread {tid}{}", name.unwrap_or_default())),
        window.start_ns.map(|time| format!("at {} ({})", timeline.format(time), timeline.clock)),
        window.duration_ns().map(|ns| format!("{} from entry to exit", duration(ns))),
        window.path.map(|path| format!("path {}", wording::short_path(path))),
    ];
    let details: Vec<_> = details.into_iter().flatten().collect();
    if details.is_empty() { Ok(()) } else { writeln!(out, "{DIM}{}{DIM:#}", details.join(", ")) }
}

pub fn write_emulated(inputs: &[&Input], out: &mut dyn Write) -> io::Result<()> {
    let is_emulated = inputs.iter().any(|input| input.trace.origin().emulated);
    if is_emulated { writeln!(out, "{CAUTION}{}{CAUTION:#}", wording::EMULATED) } else { Ok(()) }
}

/// `161 instructions (own 161); left out: dispatch 47, tracer 572`.
pub fn coverage(call: &Call) -> String {
    let (inside, outside): (Vec<_>, Vec<_>) =
        call.by_class().partition(|class| call.classes.contains(class.0));
    let list = |classes: &[(Class, u64)]| {
        let each =
            classes.iter().map(|(class, count)| format!("{} {}", class.name(), grouped(*count)));
        each.collect::<Vec<_>>().join(", ")
    };
    let mut text = counted(inside.iter().map(|class| class.1).sum(), "instruction");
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

/// One object on a line.
pub fn write_json(value: &serde_json::Value, out: &mut dyn Write) -> Result<()> {
    Ok(writeln!(out, "{value}")?)
}
