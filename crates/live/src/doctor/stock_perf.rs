//! Compares a decode with that of the perf tool.

use super::findings::Finding;
use super::programs;
use anyhow::{Context, Result, bail};
use ptslice_system::process::find_program;
use ptslice_text::grouped;
use std::path::Path;
use std::process::Command;

/// `ours` has the address of each instruction in `trace` on a line, one CPU after the other.
pub fn compare(trace: &Path, ours: &str) -> Finding {
    match find_program("perf".as_ref()) {
        Some(perf) => compare_with(&perf, trace, ours),
        None => Finding::fact("perf", "not compared: it is not installed"),
    }
}

fn compare_with(perf: &Path, trace: &Path, ours: &str) -> Finding {
    // Ubuntu's `perf` is a script, which exists even if the tool for this kernel doesn't.
    match programs::run(Command::new(perf).arg("--version")) {
        Ok(version) => {
            Finding::required("perf", perf_agrees(perf, version.stdout.trim(), trace, ours))
        }
        Err(_) => Finding::fact(
            "perf",
            format!(
                "not compared: {} doesn't run; this kernel's tools may be missing",
                perf.display()
            ),
        ),
    }
}

fn perf_agrees(perf: &Path, version: &str, trace: &Path, ours: &str) -> Result<String> {
    let mut script = Command::new(perf);
    script.args(["script", "--force", "--itrace=i1ie", "-F", "cpu,event,ip", "-i"]).arg(trace);
    let printed = programs::run(&mut script)?.stdout;
    if let Some(error) = printed.lines().find(|line| line.contains("instruction trace error")) {
        bail!("{}: {}", version, error.trim());
    }
    // perf merges the CPUs by time, and we print one after the other.
    let columns = printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut rows: Vec<_> =
        columns.filter(|row| row.len() == 3 && row[1].starts_with("instructions")).collect();
    rows.sort_by_key(|row| (row[0].len(), row[0]));
    let theirs = rows.iter().map(|row| row[2]).collect::<Vec<_>>().join("\n");
    Ok(format!("{} ({})", agree(ours, &theirs).context(version.to_owned())?, version))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_perf_that_does_not_run_is_no_fault_but_one_that_disagrees_is() {
        let compare = |program: &str| compare_with(program.as_ref(), "trace".as_ref(), "1000\n");
        let wrapper = compare("false");
        assert!(!wrapper.has_failed() && wrapper.text.starts_with("not compared"));
        assert!(compare("true").has_failed());
    }

    #[test]
    fn any_difference_between_decoders_fails() {
        assert!(agree("a\nb\n", "a\nb").is_ok());
        assert!(
            agree("a\nb", "a\nc").unwrap_err().to_string().ends_with("it has c, and ptslice b")
        );
        assert!(agree("a\nb", "a").is_err() && agree("", "").is_err());
    }
}
