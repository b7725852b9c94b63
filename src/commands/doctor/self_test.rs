//! Records a known workload with the real commands, and checks what each decoder makes of it.

use anyhow::{Context, Result};
use ptslice_live::doctor::findings::Finding;
use ptslice_live::doctor::{programs, stock_perf, verdicts, workload};
use ptslice_system::guest::in_guest;
use serde_json::Value;
use std::path::Path;
use std::process::Command;

pub fn run() -> Result<Vec<Finding>> {
    let place = tempfile::Builder::new().prefix("ptslice-self-test-").tempdir()?;
    let trace = place.path().join("ptslice.data");
    let ptslice = std::env::current_exe().context("can't find this program's file")?;
    let mut findings = match record_and_decode(&ptslice, &trace) {
        Ok(decoded) => {
            let mut findings = verdicts::judge(&decoded);
            findings.push(if cfg!(feature = "libipt") {
                Finding::required("libipt", libipt_agrees(&ptslice, &trace))
            } else {
                Finding::fact("libipt", "not compared: this build lacks it")
            });
            let ours = programs::run(Command::new(&ptslice).args(["dump", "--ips"]).arg(&trace))?;
            findings.push(stock_perf::compare(&trace, &ours.stdout));
            findings
        }
        Err(error) => vec![Finding::required("recording", Err(error))],
    };
    if findings.iter().any(Finding::has_failed) && trace.exists() && !in_guest() {
        let _ = place.keep();
        let advice = "kept; `ptslice pack` makes it small. It reveals kernel addresses";
        findings.push(Finding::fact("recording", format!("{} is {advice}", trace.display())));
    }
    Ok(findings)
}

fn record_and_decode(ptslice: &Path, trace: &Path) -> Result<Value> {
    let mut record = Command::new(ptslice);
    record.args(["record", "--no-report", "-s", workload::SYSCALLS, "-o"]).arg(trace);
    programs::run(record.arg("--").arg(ptslice).args(["doctor", "--workload"]))?;
    let decoded = programs::run(Command::new(ptslice).args(["decode", "--json"]).arg(trace))?;
    Ok(serde_json::from_str(&decoded.stdout)?)
}

/// `--verify` knows the few instructions that libipt is not expected to report.
fn libipt_agrees(ptslice: &Path, trace: &Path) -> Result<String> {
    let verdict =
        programs::run(Command::new(ptslice).args(["decode", "--verify"]).arg(trace))?.stderr;
    let agreed = verdict.lines().find_map(|line| line.split_once(" agree on "));
    Ok(format!("agrees on {}", agreed.with_context(|| format!("no verdict in: {verdict}"))?.1))
}
