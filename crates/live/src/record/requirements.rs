//! What a machine needs for recording. `record` stops at the first that fails; `doctor` shows all.

use super::code::kcore::LiveKernel;
use super::session::MACHINE_RING;
use super::settings::{DEFAULT_BUFFER, DEFAULT_SAMPLE_BUFFER};
use crate::linux::cpuinfo::CpuInfo;
use crate::linux::event::{self, Event, Scope, abi};
use crate::linux::pmu::Pmu;
use crate::linux::rights::Capability;
use crate::linux::ring::{PAGE, Ring};
use crate::linux::tracefs::{self, Tracefs};
use crate::linux::{cpus, kallsyms, rights, version};
use crate::syscalls::RAW_ENTER;
use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use ptslice_perf::layout::aux_action;
use ptslice_system::Unsupported;
use ptslice_system::procfs::kernel_release;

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

pub fn check_all() -> Result<()> {
    ALL.iter().try_for_each(|requirement| (requirement.check)().map(drop))
}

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

fn pt_unit() -> Result<String> {
    let pmu = intel_pt()?;
    let mut found = Vec::new();
    for (capability, feature) in [("mtc", "timing"), ("psb_cyc", "cycle counts")] {
        if pmu.cap(capability) != 0 {
            found.push(feature.to_owned());
        }
    }
    found.push(format!("{} address filters", pmu.cap("num_address_ranges")));
    let kind = if ptslice_system::guest::in_guest() { "emulated" } else { "present" };
    Ok(format!("{kind}, with {}", found.join(", ")))
}

/// An older kernel is asked, since distributions backport. Only a PT event tells: later versions of
/// Linux 6.12 know `aux_action`, but their PT driver doesn't.
fn pause_and_resume() -> Result<String> {
    let release = kernel_release();
    let ask = |pmu: Pmu| {
        let mut attr = pmu.attr();
        attr.set_disabled(1);
        attr.set_exclude_kernel(1);
        event::set_aux_action(&mut attr, aux_action::START_PAUSED);
        Event::open(&attr, Scope::THIS_THREAD, None).is_ok()
    };
    let supported = version::is_at_least(6, 13) || Pmu::find("intel_pt").is_some_and(ask);
    if !supported {
        bail!(Unsupported(format!(
            "Linux {release} can't pause and resume a trace\n  boot Linux 6.13 or later"
        )));
    }
    Ok(format!("Linux {release} can pause and resume a trace"))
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
    if tracefs.find(RAW_ENTER)?.is_none() {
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

/// Without it a trace is still recorded, so this is not among [`ALL`].
pub fn trusted_tsc() -> Result<String> {
    let (mut attr, scope) = (event::dummy(), Scope::THIS_THREAD);
    attr.set_exclude_kernel(1);
    let event = Event::open(&attr, scope, None)
        .map_err(|error| rights::explain_open(error, "a perf event", &attr, scope))?;
    let ring = Ring::map(&event, PAGE).map_err(|error| rights::explain_map(error, PAGE))?;
    if ring.tsc_conversion().is_none() {
        bail!(
            "the kernel doesn't trust the TSC, so windows get no times, threads, arguments or \
             results\n  boot with tsc=reliable"
        );
    }
    Ok("the kernel relates the TSC to perf's clock".into())
}

fn kernel_symbols() -> Result<String> {
    kallsyms::check()?;
    Ok("/proc/kallsyms shows addresses".into())
}

fn kernel_code() -> Result<String> {
    LiveKernel::open()?;
    Ok("/proc/kcore is readable".into())
}
