//! kprobes and uprobes, defined in tracefs for the length of one recording.
//!
//! perf's own kprobe and uprobe PMUs would clean up by themselves, but their events can't be
//! inherited: each copy reads the probe's name from the forking task's memory, and the fork fails.
//! So a guard process removes the definitions if the recorder is killed, and each recorder removes
//! those whose guard was killed too.

use super::program;
use super::spec::{Function, ProbePoint};
use crate::linux::kallsyms;
use crate::linux::rights;
use crate::linux::tracefs::{Tracefs, Tracepoint};
use anyhow::{Context, Result, anyhow};
use ptslice_system::Unsupported;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const GROUP_PREFIX: &str = "ptslice_";
const KERNEL_LIST: &str = "kprobe_events";
const USER_LIST: &str = "uprobe_events";
/// How many tasks may sleep in the function at once. The kernel's default misses returns past 10.
const MAX_ACTIVE: u32 = 2048;
const LONGEST_INSTRUCTION: usize = 15;
const ARGUMENT_REGISTERS: &str = "arg1=%di arg2=%si arg3=%dx arg4=%cx arg5=%r8 arg6=%r9";

/// Drop this after the events that use the probes: the kernel keeps a busy one.
pub struct Probes<'a> {
    tracefs: &'a Tracefs,
    group: String,
    names: Vec<String>,
    guard_arguments: &'a [String],
    guard: Option<Child>,
    /// The code at each uprobe.
    pub uprobe_sites: Vec<Vec<u8>>,
}

impl<'a> Probes<'a> {
    pub fn new(tracefs: &'a Tracefs, guard_arguments: &'a [String]) -> Self {
        let group = format!("{GROUP_PREFIX}{}", std::process::id());
        let is_orphan = |owner: &str| !Path::new("/proc").join(owner).exists();
        remove(tracefs, |found| found == group || is_orphan(&found[GROUP_PREFIX.len()..]));
        Self {
            tracefs,
            group,
            names: Vec::new(),
            guard_arguments,
            guard: None,
            uprobe_sites: Vec::new(),
        }
    }

    pub fn define(&mut self, function: &Function, point: ProbePoint) -> Result<Tracepoint> {
        let offset = point.offset();
        let file = function.file.as_deref().map(program::locate).transpose()?;
        // A descriptor's path holds none of the characters that the kernel splits a line at.
        let opened = file.as_ref().map(File::open).transpose()?;
        let (list, place) = match file.as_ref().zip(opened.as_ref()) {
            Some((path, opened)) => {
                let offset = program::extent_of(path, &function.name)?.start.saturating_add(offset);
                let mut code = vec![0; LONGEST_INSTRUCTION];
                let length = opened.read_at(&mut code, offset)?;
                code.truncate(length);
                self.uprobe_sites.push(code);
                (USER_LIST, format!("/proc/self/fd/{}:{offset:#x}", opened.as_raw_fd()))
            }
            None => (KERNEL_LIST, format!("{}+{offset}", function.name)),
        };
        // Where the kernel has BTF, `$arg*` and `$retval` bring the real names and types.
        let (kind, fetches): (_, &[&str]) = match (point, list) {
            (ProbePoint::Return, KERNEL_LIST) => (format!("r{MAX_ACTIVE}"), &["ret=$retval", ""]),
            (ProbePoint::Return, _) => ("r".into(), &["ret=$retval:s64"]),
            (ProbePoint::Offset(1..), _) => ("p".into(), &[""]),
            (ProbePoint::Offset(0), KERNEL_LIST) => ("p".into(), &["$arg*", ARGUMENT_REGISTERS]),
            (ProbePoint::Offset(0), _) => ("p".into(), &[ARGUMENT_REGISTERS]),
        };
        let name = self.new_name(&function.name, point);
        self.start_guard().context("can't start the process that removes probes after a kill")?;
        let mut result = Ok(());
        for fetch in fetches {
            let line = format!("{kind}:{}/{name} {place} {fetch}\n", self.group);
            result = self.tracefs.append(list, &line);
            if result.is_ok() {
                break;
            }
        }
        result.map_err(|error| self.explain(error, list, function))?;
        self.tracefs.tracepoint(&format!("{}:{name}", self.group))
    }

    /// Named as `perf probe` would.
    fn new_name(&mut self, function: &str, point: ProbePoint) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let mut name: String = function.chars().map(plain).take(48).collect();
        if name.starts_with(char::is_numeric) {
            name.insert_str(0, "at_");
        }
        if point == ProbePoint::Return {
            name += "__return";
        }
        if self.names.contains(&name) {
            name += &format!("_{}", self.names.len());
        }
        self.names.push(name.clone());
        name
    }

    fn start_guard(&mut self) -> io::Result<()> {
        if self.guard.is_none() {
            let mut guard = Command::new("/proc/self/exe");
            guard.arg0("ptslice").args(self.guard_arguments).arg(&self.group);
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            // In a group of its own, it survives a signal to ours.
            self.guard = Some(guard.process_group(0).spawn()?);
        }
        Ok(())
    }

    fn explain(&self, error: io::Error, list: &str, function: &Function) -> anyhow::Error {
        let name = &function.name;
        let unsupported = |text: String| Unsupported(text).into();
        match self.tracefs.read(list).map_err(|error| error.kind()) {
            Err(ErrorKind::NotFound) => unsupported(format!(
                "this kernel has no such probes\n  boot one built with CONFIG_{}=y",
                list.to_uppercase()
            )),
            _ if error.kind() == ErrorKind::PermissionDenied => {
                unsupported(format!("only root may define probes\n{}", rights::as_root()))
            }
            _ if error.kind() == ErrorKind::AddrNotAvailable => {
                anyhow!("the kernel has several functions named {name}; probe its caller instead")
            }
            _ if list == USER_LIST => anyhow!("the kernel refuses a probe on {name}: {error}"),
            _ => kallsyms::read().and_then(|all| kallsyms::require(&all, name)).err().unwrap_or_else(|| {
                anyhow!(
                    "the kernel refuses a probe on {name}: {error}\n  entry code, the tracer and \
                     the middle of an instruction can't be probed; try its caller"
                )
            }),
        }
    }
}

impl Drop for Probes<'_> {
    fn drop(&mut self) {
        // What can't be removed yet is left to the guard.
        if let Some(mut guard) = self.guard.take()
            && remove(self.tracefs, |found| found == self.group)
        {
            let _ = guard.kill();
            let _ = guard.wait();
        }
    }
}

/// Runs in the guard process: waits for the recorder to end, then removes its probes.
pub fn guard(group: &str) -> Result<()> {
    let tracefs = Tracefs::open()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    // The kernel may close the recorder's events some time after its pipe.
    for _ in 0..600 {
        if remove(&tracefs, |found| found == group) {
            break;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Removes ptslice's probes in the chosen groups, and says whether all are gone.
fn remove(tracefs: &Tracefs, is_chosen: impl Fn(&str) -> bool) -> bool {
    let mut all_gone = true;
    for list in [KERNEL_LIST, USER_LIST] {
        for line in tracefs.read(list).unwrap_or_default().lines() {
            let event = line.split([':', ' ']).nth(1).unwrap_or("");
            let group = event.split('/').next().unwrap_or("");
            let owner = group.strip_prefix(GROUP_PREFIX).and_then(|pid| pid.parse::<u32>().ok());
            if owner.is_some() && is_chosen(group) {
                all_gone &= tracefs.append(list, &format!("-:{event}\n")).is_ok();
            }
        }
    }
    all_gone
}
