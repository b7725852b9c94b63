//! A window's arguments: their names, their strings, and how they read.

use crate::Recording;
use crate::values::{Event, Replay, Values};
use ptslice_decoder::{Argument, Trace, Window};
use ptslice_kernel::syscall::constants::{format_bits, format_mode, format_number, format_string};
use ptslice_kernel::syscall::{self, Parameter};
use rustc_hash::FxHashMap;

/// PATH_MAX.
const MAX_STRING: u64 = 4096;

/// The calls whose parameters have another order on i386, or take two registers.
const DIFFERENT_ON_I386: [&str; 10] = [
    "clone",
    "fadvise64",
    "fallocate",
    "fanotify_mark",
    "mmap",
    "pread64",
    "pwrite64",
    "readahead",
    "select",
    "sync_file_range",
];

/// A window's arguments. A system call's have their names even if only registers were recorded.
pub fn arguments(trace: &Trace, window: &Window) -> Option<Vec<Argument>> {
    let mut arguments = trace.arguments(window)?;
    // A tracepoint copies a null pointer's string as an empty one.
    for argument in arguments.iter_mut().filter(|argument| argument.value == 0) {
        argument.text.take_if(|text| text.is_empty());
    }
    let are_registers = arguments.len() == 6 && arguments[0].name == "arg1";
    let differs = window.is_32_bit && DIFFERENT_ON_I386.contains(&&*window.name);
    if are_registers
        && !differs
        && let Some(parameters) = syscall::parameters(&window.name)
    {
        arguments.truncate(parameters.len());
        for (argument, parameter) in arguments.iter_mut().zip(parameters) {
            argument.name = parameter.name.into();
        }
    }
    Some(arguments)
}

/// By window. Strings that the tracepoint didn't copy come from the values, if there are any. Those
/// of a log that is cut or damaged stay unknown.
pub fn arguments_with_strings(
    recording: &Recording,
    windows: &[&Window],
) -> FxHashMap<u64, Vec<Argument>> {
    let known = |window: &&Window| Some((window.id, arguments(&recording.trace, window)?));
    let mut all: FxHashMap<_, _> = windows.iter().filter_map(known).collect();
    let Ok(Some(values)) = Values::of(&recording.trace) else { return all };
    let lacks_a_string = |window: &&&Window| {
        all.get(&window.id).is_some_and(|known| !unread_strings(known, window).is_empty())
    };
    let ids: Vec<_> = windows.iter().filter(lacks_a_string).map(|window| window.id).collect();
    // The windows were decoded before, so this fails only if the file has changed since.
    let _ = recording.replay(&ids, |window, steps| {
        if let Some(arguments) = all.get_mut(&window.id) {
            read_strings(arguments, &window, values.replay(&window, &steps));
        }
        Ok(())
    });
    all
}

/// Fills in each string as it was when the kernel read it, and replays no further than that.
pub fn read_strings(arguments: &mut [Argument], window: &Window, mut replay: Replay<'_>) {
    let mut unread = unread_strings(arguments, window);
    while !unread.is_empty()
        && let Ok(Some(event)) = replay.advance()
    {
        if !matches!(event, Event::Instruction) {
            continue;
        }
        for access in &replay.current().accesses {
            unread.retain(|&position| {
                let argument = &mut arguments[position];
                if access.address.wrapping_sub(argument.value) < MAX_STRING {
                    let text = replay.memory().string(argument.value, MAX_STRING as usize);
                    argument.text = text.map(|text| String::from_utf8_lossy(&text).into_owned());
                }
                argument.text.is_none()
            });
        }
    }
}

/// The positions of the arguments that point to a string which isn't known.
fn unread_strings(arguments: &[Argument], window: &Window) -> Vec<usize> {
    let pairs = arguments.iter().zip(parameters_of(window, arguments).unwrap_or_default());
    let is_unread = |(argument, parameter): (&Argument, &Parameter)| {
        parameter.is_string() && argument.value != 0 && argument.text.is_none()
    };
    pairs.enumerate().filter(|&(_, pair)| is_unread(pair)).map(|(position, _)| position).collect()
}

/// `None` unless these are a system call's arguments. A probe's may have any order.
fn parameters_of(window: &Window, arguments: &[Argument]) -> Option<&'static [Parameter]> {
    let parameters = syscall::parameters(&window.name)?;
    // Kernels rename parameters, and add new ones at the end.
    let is_same = |(argument, parameter): (&Argument, &Parameter)| argument.name == parameter.name;
    let same = arguments.iter().zip(parameters).filter(|&pair| is_same(pair)).count();
    (arguments.len() <= parameters.len() && 2 * same >= arguments.len()).then_some(parameters)
}

/// Each argument as strace spells it: `AT_FDCWD`, `"/etc/passwd"`, `O_RDONLY|O_CLOEXEC`.
pub fn spell_arguments(window: &Window, arguments: &[Argument]) -> Vec<String> {
    let all: Vec<_> = arguments.iter().map(|argument| argument.value).collect();
    let is_known = parameters_of(window, arguments).is_some();
    let spell = |(position, argument): (usize, &Argument)| match &argument.text {
        Some(text) => format_string(text),
        None if is_known => syscall::format_argument(&window.name, position, &all, argument.value),
        None => spell_by_type(argument),
    };
    arguments.iter().enumerate().map(spell).collect()
}

/// For a probe's or another event's field.
fn spell_by_type(Argument { name, c_type, value, .. }: &Argument) -> String {
    match c_type.trim_start_matches("const ") {
        pointer if pointer.contains('*') && *value == 0 => "NULL".into(),
        "umode_t" => format_mode(value & 0xffff),
        other if other.contains('*') || name.contains("flags") => format_bits(*value),
        // Registers are recorded whole, and an int's upper half means nothing.
        "int" | "pid_t" | "clockid_t" => (*value as i32).to_string(),
        _ => format_number(*value as i64),
    }
}
