//! How all views spell a call's arguments and result, a function, a path and where a trace is from.

use ptslice_analysis::types;
use ptslice_decoder::{Argument, Classes, Function, Origin, Trace, Window, syscall};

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
    Some(named_arguments(window, &types::arguments(trace, window)?))
}

pub fn named_arguments(window: &Window, arguments: &[Argument]) -> String {
    let values = types::spell_arguments(window, arguments);
    let named = arguments.iter().zip(values).map(|(it, value)| format!("{}={value}", it.name));
    named.collect::<Vec<_>>().join(", ")
}

/// Why a string argument isn't shown as the program passed it, if it isn't.
pub fn argument_note(arguments: &[Argument]) -> Option<&'static str> {
    let mut texts = arguments.iter().filter_map(|argument| argument.text.as_ref());
    texts.any(|text| text.contains(char::REPLACEMENT_CHARACTER)).then_some(
        "a string argument is not valid UTF-8 as recorded: the kernel replaces the bytes 0x80 to 0x9f by `.`",
    )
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
