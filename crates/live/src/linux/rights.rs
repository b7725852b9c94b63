//! What this process may do, and the messages for what it may not. Each names a cause and a cure.

use super::event::{Attr, Scope, abi};
use nix::errno::Errno;
use nix::unistd::geteuid;
use ptslice_system::Unsupported;
use ptslice_system::procfs::{own_status_has, read_value, status_of};
use std::io;
use std::path::Path;

#[derive(Clone, Copy, Debug)]
pub enum Capability {
    IpcLock = 14,
    SysRawio = 17,
    SysAdmin = 21,
    Perfmon = 38,
}

pub fn has(capability: Capability) -> bool {
    own_status_has("CapEff", capability as u32)
}

/// A number under /proc/sys/kernel.
pub fn sysctl(name: &str) -> Option<i64> {
    read_value(format!("/proc/sys/kernel/{name}"))?.parse().ok()
}

/// Whether lockdown hides kernel memory, probes and tracefs even from root.
pub fn locked_down() -> bool {
    read_value("/sys/kernel/security/lockdown").is_some_and(|s| s.contains("[confidentiality]"))
}

pub const LOCKDOWN: &str = "the kernel is locked down (confidentiality), which hides its memory \
    and tracepoints even from root\n  boot with lockdown=integrity or lockdown=none";

/// Our own command line, quoted for a shell, with `extra` after the subcommand.
pub fn command_line_with(extra: &[&str]) -> String {
    let mut words: Vec<_> = std::env::args_os().map(|w| w.to_string_lossy().into_owned()).collect();
    let after_subcommand = words.len().min(2);
    words.splice(after_subcommand..after_subcommand, extra.iter().map(|&word| word.into()));
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// The line of a message that says to run this very command as root.
pub fn as_root() -> String {
    if geteuid().is_root() {
        "  this root lacks rights: in a container, start it with --privileged".into()
    } else {
        format!("  run it as root: sudo {}", command_line_with(&[]))
    }
}

pub fn tracefs_is_closed(root: &Path) -> String {
    if locked_down() {
        return LOCKDOWN.into();
    }
    let root = root.display();
    format!(
        "{root} is closed to this user\n{}\n  or open it to your group: sudo mount -o \
         remount,mode=750,gid=$(id -g) {root}",
        as_root()
    )
}

pub fn no_tracefs(errno: Errno) -> String {
    match errno {
        Errno::ENODEV => {
            "this kernel has no tracefs\n  boot one built with CONFIG_EVENT_TRACING=y".into()
        }
        _ => format!(
            "tracefs is not mounted\n{}\n  or mount it: sudo mount -t tracefs -o \
             mode=750,gid=$(id -g) tracefs /sys/kernel/tracing",
            as_root()
        ),
    }
}

/// Explains a failure to open the event `name`. Missing rights and features become [`Unsupported`].
pub fn explain_open(error: io::Error, name: &str, attr: &Attr, scope: Scope) -> anyhow::Error {
    let cause = match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::EACCES | Errno::EPERM => denial(attr, scope),
        Errno::ENOSYS => "this kernel was built without CONFIG_PERF_EVENTS".into(),
        Errno::EBUSY => "another program is using this PMU\n  find it: sudo ls -l /proc/*/fd \
                         | grep perf_event"
            .into(),
        Errno::ESRCH => return anyhow::anyhow!("task {} has ended", scope.task.unwrap_or(0)),
        _ => return anyhow::Error::new(error).context(format!("can't open {name}")),
    };
    Unsupported(format!("can't open {name}: {cause}")).into()
}

fn denial(attr: &Attr, scope: Scope) -> String {
    let level = sysctl("perf_event_paranoid").unwrap_or(2);
    let needed = paranoia_allowing(attr, scope);
    // Levels above 2 are a distribution's addition, and ignore CAP_PERFMON.
    let exempt = has(Capability::SysAdmin) || (level <= 2 && has(Capability::Perfmon));
    if !exempt && level > needed {
        format!(
            "kernel.perf_event_paranoid is {level}, and this needs {needed}\n{}\n  \
             or allow it: sudo sysctl kernel.perf_event_paranoid={needed}",
            as_root()
        )
    } else if locked_down() {
        LOCKDOWN.into()
    } else if !exempt {
        format!("only root may use this event or watch another user's task\n{}", as_root())
    } else if status_of("self", "Seccomp").is_some_and(|mode| mode != "0") {
        "a seccomp filter refuses it\n  in a container, start it with --privileged".into()
    } else {
        format!("the kernel or a security module refuses it\n{}", as_root())
    }
}

/// The highest `perf_event_paranoid` under which any user may open the event.
fn paranoia_allowing(attr: &Attr, scope: Scope) -> i64 {
    let raw = attr.sample_type & u64::from(abi::PERF_SAMPLE_RAW) != 0;
    match scope.task {
        _ if raw && attr.type_ == abi::PERF_TYPE_TRACEPOINT => -1,
        None => 0,
        Some(_) if attr.exclude_kernel() == 0 => 1,
        Some(_) => 2,
    }
}

/// Explains a failure to map rings of `bytes` for each CPU.
pub fn explain_map(error: io::Error, bytes: usize) -> anyhow::Error {
    let kib = bytes.div_ceil(1024) + 4;
    let cause = match error.raw_os_error() {
        Some(libc::EPERM) => format!(
            "kernel.perf_event_mlock_kb allows {} KiB for each CPU\n{}\n  \
             or allow it: sudo sysctl kernel.perf_event_mlock_kb={kib}",
            sysctl("perf_event_mlock_kb").unwrap_or(0),
            as_root()
        ),
        Some(libc::ENOMEM) => "the kernel has no memory for them\n  ask for smaller ones".into(),
        _ => return anyhow::Error::new(error).context("can't map an event's buffer"),
    };
    Unsupported(format!("can't lock buffers of {kib} KiB for each CPU: {cause}")).into()
}
