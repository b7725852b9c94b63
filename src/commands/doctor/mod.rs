//! `ptslice doctor`: what works on this machine, and for what doesn't, the cause and the cure.

mod self_test;

use crate::commands::vm::{self, VmOptions};
use crate::exit::UNSUPPORTED;
use crate::render::doctor::write_section;
use anyhow::Result;
use ptslice_live::doctor::findings::{self, Finding, Status};
use ptslice_live::doctor::workload;
use ptslice_system::guest::in_guest;
use std::io::Write;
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
    let out = &mut anstream::stdout();
    write_section(out, concat!("ptslice ", env!("CARGO_PKG_VERSION")), &findings::about_machine())?;
    let for_record = findings::for_record();
    write_section(out, "\nrecord", &for_record)?;
    write_section(out, "\nstat", &findings::for_stat())?;
    let for_guest = if in_guest() { Vec::new() } else { findings_for_guest() };
    if !for_guest.is_empty() {
        write_section(out, "\n--vm", &for_guest)?;
    }

    if for_record.iter().any(Finding::has_failed) {
        let next = if args.self_test {
            "doctor --self-test --vm"
        } else {
            "record --vm -s uname -- uname"
        };
        let is_ready = for_guest.iter().all(|finding| finding.status != Status::Limited);
        let when = if is_ready { "" } else { ", once it has the above" };
        writeln!(
            out,
            "\nThis machine can't record as it is. An emulated guest can{when}: ptslice {next}"
        )?;
        return Ok(UNSUPPORTED.into());
    }
    if !args.self_test {
        writeln!(out, "\nReady to record. To check the results too: ptslice doctor --self-test")?;
        return Ok(ExitCode::SUCCESS);
    }
    let results = self_test::run()?;
    write_section(out, "\nself-test", &results)?;
    Ok(u8::from(results.iter().any(Finding::has_failed)).into())
}

fn findings_for_guest() -> Vec<Finding> {
    let survey = ptslice_vm::Setup::survey();
    vec![
        Finding::fact("distribution", survey.distribution),
        Finding::optional("QEMU", survey.qemu),
        Finding::optional("guest kernel", survey.kernel),
    ]
}
