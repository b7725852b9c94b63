//! Records a known workload with the real commands, and checks what each decoder makes of it.

use super::{Report, workload};
use crate::terminal::grouped;
use anyhow::{Context, Result, bail, ensure};
use ptslice_system::process::find_program;
use serde_json::Value;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

pub fn run(report: &mut Report) -> Result<()> {
    let place = tempfile::Builder::new().prefix("ptslice-self-test-").tempdir()?;
    let trace = place.path().join("ptslice.data");
    let program = std::env::current_exe().context("can't find this program's file")?;
    let ptslice = |words: &[&str]| output_of(Command::new(&program).args(words).arg(&trace));

    let mut record = Command::new(&program);
    record.args(["record", "--no-report", "-s", workload::SYSCALLS, "-o"]).arg(&trace);
    record.arg("--").arg(&program).args(["doctor", "--workload"]);
    let decoded = output_of(&mut record)
        .and_then(|_| Ok(serde_json::from_str::<Value>(&ptslice(&["decode", "--json"])?)?));
    match decoded {
        Err(error) => report.check("recording", Err(error))?,
        Ok(decoded) => {
            let windows = decoded["windows"].as_array().map_or(&[][..], Vec::as_slice);
            report.check("calls", calls_match(windows))?;
            report.check("whole windows", all_whole(windows, &decoded["totals"]))?;
            report.check("repeatability", quick_calls_repeat(windows))?;
            let ours = ptslice(&["dump", "--ips"])?;
            if cfg!(feature = "libipt") {
                report.check("libipt", libipt_agrees(&program, &trace))?;
            } else {
                report.fact("libipt", "not compared: this build lacks it")?;
            }
            match find_program(OsStr::new("perf")) {
                Some(perf) => report.check("perf", perf_agrees(&perf, &trace, &ours))?,
                None => report.fact("perf", "not compared: it is not installed")?,
            }
        }
    }
    if report.failed && trace.exists() && !ptslice_system::guest::in_guest() {
        let _ = place.keep();
        let advice = "kept; `ptslice pack` makes it small. It reveals kernel addresses";
        report.fact("recording", &format!("{} is {advice}", trace.display()))?;
    }
    Ok(())
}

fn calls_match(windows: &[Value]) -> Result<String> {
    let count = workload::expected().count();
    ensure!(windows.len() == count, "{} windows for {count} calls", windows.len());
    for (window, (name, result)) in windows.iter().zip(workload::expected()) {
        let (id, found, ret) = (&window["id"], &window["name"], &window["ret"]);
        ensure!(
            found == name && ret == result,
            "window {id} is {found} = {ret}, not {name} = {result}"
        );
    }
    Ok(format!("all {count}, in order and with their results"))
}

fn all_whole(windows: &[Value], totals: &Value) -> Result<String> {
    if let Some(window) = windows.iter().find(|window| window["complete"] != true) {
        let (whole, id, problem) =
            (&totals["complete"], &window["id"], &window["problems"][0]["message"]);
        bail!("only {whole} of {}; window {id}: {problem}", windows.len());
    }
    ensure!(totals["gaps"] == 0, "all, but the trace has {} gaps", totals["gaps"]);
    Ok("all, and the trace has no gap".into())
}

/// An interrupt can send the odd call down a slow path, but most must be alike.
fn quick_calls_repeat(windows: &[Value]) -> Result<String> {
    let mut counts = HashMap::<_, usize>::new();
    for window in windows.iter().take(workload::QUICK_CALLS) {
        *counts.entry(window["instructions"]["own"].as_u64()).or_default() += 1;
    }
    let (own, count) = counts.into_iter().max_by_key(|&(_, count)| count).unwrap_or_default();
    let own = own.context("the calls' own instructions were not found")?;
    let text = format!("{count} of {} equal calls ran {own} instructions", workload::QUICK_CALLS);
    ensure!(count * 10 >= workload::QUICK_CALLS * 9, "only {text}");
    Ok(text)
}

/// `--verify` knows the few instructions that libipt is not expected to report.
fn libipt_agrees(ptslice: &Path, trace: &Path) -> Result<String> {
    let (_, verdict) = outputs_of(Command::new(ptslice).args(["decode", "--verify"]).arg(trace))?;
    let agreed = verdict.lines().find_map(|line| line.split_once(" agree on "));
    Ok(format!("agrees on {}", agreed.with_context(|| format!("no verdict in: {verdict}"))?.1))
}

fn perf_agrees(perf: &Path, trace: &Path, ours: &str) -> Result<String> {
    let version = output_of(Command::new(perf).arg("--version"))?;
    let mut script = Command::new(perf);
    script.args(["script", "--force", "--itrace=i1ie", "-F", "cpu,event,ip", "-i"]).arg(trace);
    let printed = output_of(&mut script)?;
    if let Some(error) = printed.lines().find(|line| line.contains("instruction trace error")) {
        bail!("{}: {}", version.trim(), error.trim());
    }
    // perf merges the CPUs by time, and we print one after the other.
    let columns = printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut rows: Vec<_> =
        columns.filter(|row| row.len() == 3 && row[1].starts_with("instructions")).collect();
    rows.sort_by_key(|row| (row[0].len(), row[0]));
    let theirs = rows.iter().map(|row| row[2]).collect::<Vec<_>>().join("\n");
    Ok(format!("{} ({})", agree(ours, &theirs).context(version.trim().to_owned())?, version.trim()))
}

fn agree(ours: &str, theirs: &str) -> Result<String> {
    let same = ours.lines().zip(theirs.lines()).take_while(|(a, b)| a == b).count();
    match (ours.lines().nth(same), theirs.lines().nth(same)) {
        (None, None) if same > 0 => {
            Ok(format!("agrees on all {} instructions", grouped(same as u64)))
        }
        (ours, theirs) => bail!(
            "after {same} instructions it has {}, and ptslice {}",
            theirs.unwrap_or("no more"),
            ours.unwrap_or("no more")
        ),
    }
}

fn output_of(command: &mut Command) -> Result<String> {
    Ok(outputs_of(command)?.0)
}

/// The stdout and stderr of a command that must succeed.
fn outputs_of(command: &mut Command) -> Result<(String, String)> {
    let name = command.get_args().next().unwrap_or_default().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("can't run `{name}`"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{name}` failed ({})\n{complaint}", output.status);
    Ok((String::from_utf8_lossy(&output.stdout).into_owned(), complaint.into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn any_difference_between_decoders_fails() {
        assert!(agree("a\nb\n", "a\nb").is_ok());
        assert!(
            agree("a\nb", "a\nc").unwrap_err().to_string().ends_with("it has c, and ptslice b")
        );
        assert!(agree("a\nb", "a").is_err() && agree("", "").is_err());
    }

    #[test]
    fn a_missing_or_wrong_call_fails() {
        let mut windows: Vec<_> =
            workload::expected().map(|(name, ret)| json!({"name": name, "ret": ret})).collect();
        assert!(calls_match(&windows).is_ok() && calls_match(&windows[1..]).is_err());
        windows[120]["ret"] = json!(0);
        assert!(calls_match(&windows).is_err());
    }
}
