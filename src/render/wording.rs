//! How all views spell a call's arguments and result, a function, a path and where a trace is from.

use ptslice_decoder::{Argument, Classes, Function, Origin, Trace, Window, syscall};

const AT_FDCWD: i32 = -100;
pub const EMULATED: &str = "emulated: instruction counts are exact, times mean nothing";
pub const ENTRY_CODE: &str =
    "Entry and exit code, where most mitigations run, lies outside every window.";

pub fn errno(errno: u32) -> String {
    syscall::errno_name(errno).map_or_else(|| format!("errno {errno}"), Into::into)
}

/// `3`, `-ENOENT`, an address, or `?`.
pub fn result(window: &Window) -> String {
    match (window.errno(), window.ret) {
        (Some(number), _) => format!("-{}", errno(number)),
        (_, Some(value)) if i32::try_from(value).is_ok() => value.to_string(),
        (_, Some(address)) => format!("{address:#x}"),
        _ => "?".into(),
    }
}

/// `dfd=AT_FDCWD, filename="/etc/passwd"`, if they are known.
pub fn arguments(trace: &Trace, window: &Window) -> Option<String> {
    let named = |argument: &Argument| format!("{}={}", argument.name, value(argument));
    Some(trace.arguments(window)?.iter().map(named).collect::<Vec<_>>().join(", "))
}

/// Why a string argument isn't shown as the program passed it, if it isn't.
pub fn argument_note(arguments: &[Argument]) -> Option<&'static str> {
    let mut texts = arguments.iter().filter_map(|argument| argument.text.as_ref());
    texts.any(|text| text.contains(char::REPLACEMENT_CHARACTER)).then_some(
        "a string argument is not valid UTF-8 as recorded: the kernel replaces the bytes 0x80 to 0x9f by `.`",
    )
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

/// `vfs_read`, or `v9fs_vfs_lookup [9p]`.
pub fn function(function: &Function) -> String {
    match &function.module {
        Some(module) => format!("{} [{module}]", function.name),
        None => function.name.clone(),
    }
}

/// Enough of a path's id for `--path`.
pub fn short_path(id: u64) -> String {
    format!("{:08x}", id >> 32)
}

/// `own+fault`.
pub fn classes(classes: Classes) -> String {
    classes.iter().map(|class| class.name()).collect::<Vec<_>>().join("+")
}

/// `Linux 7.3.4 on Intel Core…`, as far as it is known.
pub fn machine(origin: &Origin) -> Option<String> {
    let kernel = origin.kernel.as_ref().map(|release| format!("Linux {release}"));
    kernel.into_iter().chain(origin.cpu.clone()).reduce(|kernel, cpu| format!("{kernel} on {cpu}"))
}
