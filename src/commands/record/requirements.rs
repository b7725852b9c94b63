//! What a machine needs for recording. `record` stops at the first that fails; `doctor` shows all.

use super::args::{DEFAULT_BUFFER, DEFAULT_SAMPLE_BUFFER};
use super::code::kcore::LiveKernel;
use super::session::MACHINE_RING;
use crate::commands::linux::event::{self, Event, Scope, abi};
use crate::commands::linux::kallsyms::Kallsyms;
use crate::commands::linux::pmu::Pmu;
use crate::commands::linux::rights::Capability;
use crate::commands::linux::ring::PAGE;
use crate::commands::linux::tracefs::{self, Tracefs};
use crate::commands::linux::{self, cpus, rights};
use crate::exit::Unsupported;
use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use ptslice_decoder::format::layout::aux_action;
use std::collections::HashMap;
use std::io::{BufRead, BufReader};

pub struct Requirement {
    pub title: &'static str,
    /// Says what was found, or fails with the cause and the cure.
    pub check: fn() -> Result<String>,
}

pub const ALL: [Requirement; 7] = [
    Requirement { title: "Intel PT", check: pt_unit },
    Requirement { title: "kernel", check: pause_and_resume },
    Requirement { title: "lockdown", check: no_lockdown },
    Requirement { title: "perf events", check: perf_events },
    Requirement { title: "tracepoints", check: tracepoints },
    Requirement { title: "kernel symbols", check: kernel_symbols },
    Requirement { title: "kernel code", check: kernel_code },
];

pub fn intel_pt() -> Result<Pmu, Unsupported> {
    Pmu::find("intel_pt").ok_or_else(|| {
        let cpu = CpuInfo::read();
        let has_flag = |flag| cpu.get("flags").split(' ').any(|found| found == flag);
        let cause = if has_flag("intel_pt") {
            "the CPU has it, but the kernel offers none\n  the kernel needs \
             CONFIG_CPU_SUP_INTEL=y, and firmware must leave the unit free (no hardware debugger)"
        } else if cpu.get("vendor_id") != "GenuineIntel" {
            "only Intel's CPUs do"
        } else if has_flag("hypervisor") {
            "it is virtual, and its hypervisor offers none"
        } else {
            "its CPU lacks it (Broadwell and later have it)"
        };
        Unsupported(format!("this machine has no Intel PT: {cause}"))
    })
}

/// The first CPU's lines of /proc/cpuinfo.
pub struct CpuInfo(HashMap<String, String>);

impl CpuInfo {
    pub fn read() -> Self {
        let file = std::fs::File::open("/proc/cpuinfo").into_iter();
        let lines = file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let pair =
            |line: String| line.split_once(':').map(|(k, v)| (k.trim().into(), v.trim().into()));
        Self(lines.map_while(pair).collect())
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// As perf spells it: `GenuineIntel,6,94,3`.
    pub fn id(&self) -> String {
        ["vendor_id", "cpu family", "model", "stepping"].map(|key| self.get(key)).join(",")
    }
}

fn pt_unit() -> Result<String> {
    let pmu = intel_pt()?;
    let optional = [("mtc", "timing"), ("psb_cyc", "cycle counts")];
    let mut found: Vec<_> =
        optional.iter().filter(|(cap, _)| pmu.cap(cap) != 0).map(|c| c.1.to_owned()).collect();
    found.push(format!("{} address filters", pmu.cap("num_address_ranges")));
    let kind = if ptslice_system::guest::in_guest() { "emulated" } else { "present" };
    Ok(format!("{kind}, with {}", found.join(", ")))
}

/// Asks the kernel, since distributions backport: one that knows `aux_action` refuses it on a
/// software event with EOPNOTSUPP, and an older one with EINVAL.
fn pause_and_resume() -> Result<String> {
    let release = linux::kernel_release();
    let mut attr = event::dummy();
    attr.set_exclude_kernel(1);
    event::set_aux_action(&mut attr, aux_action::START_PAUSED);
    let supported = match Event::open(&attr, Scope::cpu(cpus::online()?[0]), None) {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => true,
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => false,
        _ => version_of(&release) >= (6, 13),
    };
    if !supported {
        bail!(Unsupported(format!(
            "Linux {release} can't pause and resume a trace\n  boot Linux 6.13 or later"
        )));
    }
    Ok(format!("Linux {release} can pause and resume a trace"))
}

fn version_of(release: &str) -> (u32, u32) {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

fn no_lockdown() -> Result<String> {
    if rights::locked_down() {
        bail!(Unsupported(rights::LOCKDOWN.into()));
    }
    Ok("not in the way".into())
}

fn perf_events() -> Result<String> {
    let scope = Scope::cpu(cpus::online()?[0]);
    // The refusal is worded for the most demanding event that a recording opens.
    let mut demanding = event::attr(abi::PERF_TYPE_TRACEPOINT, 0);
    demanding.sample_type = abi::PERF_SAMPLE_RAW.into();
    if let Err(error) = Event::open(&event::dummy(), scope, None) {
        let error = rights::explain_open(error, "a perf event", &demanding, scope);
        if error.is::<Unsupported>() && !rights::has(Capability::SysRawio) {
            bail!(Unsupported(format!(
                "{error}\n  (that alone is not enough: reading the kernel's code takes root)"
            )));
        }
        return Err(error);
    }
    Ok(format!(
        "allowed (kernel.perf_event_paranoid is {})",
        rights::sysctl("perf_event_paranoid").unwrap_or(2)
    ))
}

fn tracepoints() -> Result<String> {
    let tracefs = Tracefs::open()?;
    if tracefs.find("raw_syscalls:sys_enter")?.is_none() {
        bail!(Unsupported(
            "this kernel has no system call tracepoints\n  boot one built with CONFIG_FTRACE=y \
             and CONFIG_FTRACE_SYSCALLS=y"
                .into()
        ));
    }
    let place =
        tracefs::mount_point().map_or("a private mount".into(), |p| p.display().to_string());
    Ok(match tracefs.find("syscalls:sys_enter_read")? {
        Some(_) => format!("in {place}"),
        None => format!("in {place}; without CONFIG_FTRACE_SYSCALLS, --where knows no arguments"),
    })
}

/// Whether the default buffers fit. Smaller ones may, so this is not among [`ALL`].
pub fn locked_memory() -> Result<String> {
    if rights::has(Capability::IpcLock) || rights::sysctl("perf_event_paranoid") == Some(-1) {
        return Ok("no limit on locked memory applies".into());
    }
    let needed = DEFAULT_BUFFER + DEFAULT_SAMPLE_BUFFER + MACHINE_RING + 2 * PAGE;
    let for_perf = rights::sysctl("perf_event_mlock_kb").unwrap_or(0).unsigned_abs() << 10;
    let for_process = getrlimit(Resource::RLIMIT_MEMLOCK)?.0 / cpus::online()?.len() as u64;
    if for_perf.saturating_add(for_process) < needed as u64 {
        return Err(rights::explain_map(Errno::EPERM.into(), needed));
    }
    Ok("the limit on locked memory has room for them".into())
}

fn kernel_symbols() -> Result<String> {
    Kallsyms::check()?;
    Ok("/proc/kallsyms shows addresses".into())
}

fn kernel_code() -> Result<String> {
    LiveKernel::open()?;
    Ok("/proc/kcore is readable".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_by_number() {
        assert!(version_of("6.9.12-generic") < (6, 13));
        assert_eq!(version_of("7.3+deb13-amd64"), (7, 3));
    }
}
