//! Debian's Linux 6.12, whose stable series has taken over the pausing of traces from 6.13.

use crate::support::recording::{Recording, check_all};
use crate::support::{Guest, GuestRun, stdout_of};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Unpacks the newest Linux 6.12 that this machine's apt offers, without its hardware's drivers.
const FETCH: &str = r#"
    package=$(apt-cache search --names-only '^linux-image-6\.12\.[0-9]+\+deb[0-9]+-amd64$' |
        cut -d ' ' -f 1 | sort -V | tail -n 1)
    apt-get download -qq "${package:?apt offers no Linux 6.12}"
    dpkg-deb --fsys-tarfile ./*.deb | tar -x --exclude=sound --exclude='drivers/[!cv]*'
    rm ./*.deb
    mv boot/vmlinuz-* boot/vmlinuz
"#;

fn old_kernel() -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let unpacked = scratch.join("old-kernel");
    if !unpacked.exists() {
        let draft = tempfile::tempdir_in(scratch).unwrap();
        stdout_of(Command::new("sh").args(["-ec", FETCH]).current_dir(&draft));
        std::fs::rename(draft.keep(), &unpacked).unwrap();
    }
    unpacked.join("boot/vmlinuz")
}

#[test]
#[ignore = "needs the apt of Debian 12 or 13"]
fn a_kernel_before_6_13() {
    let script = r#"
        freeze_symbols
        rec calls -s getpgid,nanosleep -- sh -c 'scenarios numbers 20; scenarios sleeper'
        rec starved -s getpgid --buffer 16K -- scenarios starve 300
        for method in bpf samples; do
            step $method ptslice stat --method $method --json -s readv -e page-faults -- known_answer 4
        done
    "#;
    let guest = Guest::new().flags([Path::new("--kernel"), &old_kernel()]).with_log();
    let checks = [calls_are_exact, a_full_buffer_starts_again, stat_is_exact];
    check_all(guest.workloads(&["scenarios", "known_answer"]), script, &checks);
}

fn calls_are_exact(run: &GuestRun) {
    Recording::of(run, "calls").whole(21).exact();
    let calls = Recording::decoded(run, "calls", &["-s", "getpgid"]);
    let own = calls.own_in_quiet_stretches("__x64_sys_getpgid")[0] as u64;
    assert!(crate::undisturbed_own(&calls).iter().all(|&count| count == own));
}

fn a_full_buffer_starts_again(run: &GuestRun) {
    let recording = Recording::of(run, "starved");
    // A full buffer may stop the triggers too, or only the trace.
    assert!(recording.report["totals"]["complete"].as_u64().unwrap() < 900);
    assert!(recording.numbers().ends_with(&[898, 899]));
    assert!(recording.column("complete").iter().rev().take(100).all(|complete| complete == true));
}

/// Three threads make four calls each, with 3, 4 and 5 faults in a call.
fn stat_is_exact(run: &GuestRun) {
    for method in ["bpf", "samples"] {
        let report: Value = serde_json::from_str(&run.step(method).ok().stderr).unwrap();
        let row = &report["rows"][0];
        assert_eq!([&row["calls"], &row["counters"]["page-faults"]], [12, 48], "{method}");
    }
}
