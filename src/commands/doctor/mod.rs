//! `ptslice doctor`: what works on this machine, and for what doesn't, the cause and the cure.

pub mod list;
mod self_test;
mod workload;

use crate::commands::vm::{self, VmOptions};
use crate::exit::UNSUPPORTED;
use crate::terminal::{self, BAD, CAUTION, GOOD, HEADING};
use anyhow::Result;
use ptslice_live::linux::cpuinfo::CpuInfo;
use ptslice_live::linux::event::{self, Event, Scope, abi};
use ptslice_live::linux::rights;
use ptslice_live::record::requirements;
use std::io::{self, Write};
use std::process::ExitCode;

/// Check what this machine can record and count
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also record a known workload, and check every decoder at hand against it
    #[arg(long)]
    self_test: bool,
    #[command(flatten)]
    vm: VmOptions,
    /// Be the workload of the self-test
    #[arg(long, hide = true)]
    workload: bool,
}

const EXAMPLES: &str = "\
Exits with 3 if `record` can't work without --vm, and with 1 if the self-test finds a fault.

Examples:
  sudo ptslice doctor                what works here, and what would help
  sudo ptslice doctor --self-test    a result to put in a bug report
  ptslice doctor --self-test --vm    the same in the emulated guest";

pub fn run(args: Args) -> Result<ExitCode> {
    if args.workload {
        return workload::run().map(|()| ExitCode::SUCCESS);
    }
    if args.vm.wants_guest() {
        return vm::rerun_in_guest(&args.vm, &[]).map(ExitCode::from);
    }
    let mut report = Report::default();
    let cpu = CpuInfo::read();
    report.heading(&format!("ptslice {}", env!("CARGO_PKG_VERSION")))?;
    report.fact("CPU", &format!("{} ({})", cpu.get("model name"), cpu.id()))?;
    report.fact("microcode", cpu.get("microcode"))?;
    report.fact("kernel", &ptslice_system::procfs::kernel_release())?;

    report.heading("\nrecord")?;
    for requirement in &requirements::ALL {
        report.check(requirement.title, (requirement.check)())?;
    }
    report.advise("buffers", requirements::locked_memory())?;
    let can_record = !report.failed;
    report.heading("\nstat")?;
    report.advise(
        "software events",
        opens(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS),
    )?;
    report.advise(
        "hardware events",
        opens(abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS),
    )?;

    if !can_record {
        let next = if args.self_test {
            "doctor --self-test --vm"
        } else {
            "record --vm -s uname -- uname"
        };
        writeln!(
            io::stdout(),
            "\nThis machine can't record as it is. An emulated guest can: ptslice {next}"
        )?;
        return Ok(UNSUPPORTED.into());
    }
    if args.self_test {
        report.heading("\nself-test")?;
        self_test::run(&mut report)?;
    } else {
        writeln!(
            io::stdout(),
            "\nReady to record. To check the results too: ptslice doctor --self-test"
        )?;
    }
    Ok(u8::from(report.failed).into())
}

fn opens(kind: u32, config: u32) -> Result<String> {
    let (attr, scope) = (event::attr(kind, config.into()), Scope::THIS_THREAD);
    match Event::open(&attr, scope, None) {
        Ok(_) => Ok("available".into()),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EOPNOTSUPP)) => {
            anyhow::bail!("the kernel found no counters, as in most virtual machines")
        }
        Err(error) => Err(rights::explain_open(error, "a counter", &attr, scope)),
    }
}

/// Prints a line for each finding as it comes.
#[derive(Default)]
struct Report {
    failed: bool,
}

impl Report {
    fn heading(&self, text: &str) -> io::Result<()> {
        writeln!(anstream::stdout(), "{HEADING}{text}{HEADING:#}")
    }

    fn fact(&self, title: &str, text: &str) -> io::Result<()> {
        self.line(HEADING, "", title, text)
    }

    fn check(&mut self, title: &str, result: Result<String>) -> io::Result<()> {
        self.failed |= result.is_err();
        self.judge(title, result, BAD, "FAIL")
    }

    /// For what limits ptslice without stopping it.
    fn advise(&self, title: &str, result: Result<String>) -> io::Result<()> {
        self.judge(title, result, CAUTION, "no")
    }

    fn judge(
        &self,
        title: &str,
        result: Result<String>,
        style: anstyle::Style,
        bad: &str,
    ) -> io::Result<()> {
        match result {
            Ok(found) => self.line(GOOD, "ok", title, &found),
            Err(error) => self.line(style, bad, title, &format!("{error:#}")),
        }
    }

    fn line(
        &self,
        style: anstyle::Style,
        verdict: &str,
        title: &str,
        text: &str,
    ) -> io::Result<()> {
        let lines: Vec<_> = text.lines().map(|line| terminal::printable(line.trim())).collect();
        let text = lines.join(&format!("\n{:25}", ""));
        writeln!(anstream::stdout(), "  {style}{verdict:4}{style:#}  {title:17}{text}")
    }
}
