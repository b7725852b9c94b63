//! `--engine libipt` and `--verify`.

mod support;

use std::process::Output;
use support::ptslice;

/// Tracing starts at 0x1000, takes a TIP to 0x1004, and stops at 0x1005.
fn run_bare(code: &[u8], flags: &[&str]) -> (Option<i32>, String, String) {
    let packets = b"\x99\x01\x3d\x00\x10\x02\x23\x2d\x04\x10\x3d\x05\x10\x01";
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("pt"), [&b"\x02\x82".repeat(8)[..], packets].concat())
        .unwrap();
    std::fs::write(directory.path().join("code"), code).unwrap();
    let mut command = ptslice();
    command.args(["dump", "--ips", "--raw", "pt", "--image", "code@1000"]).args(flags);
    let Output { status, stdout, stderr } = command.current_dir(&directory).output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// jmp rax; nop; nop; nop
const INDIRECT_JUMP: &[u8] = b"\xff\xe0\x90\x90\x90";

#[cfg(not(feature = "libipt"))]
#[test]
fn without_the_feature_both_flags_say_how_to_get_it() {
    for flags in [&["--engine", "libipt"][..], &["--verify"]] {
        let (code, _, stderr) = run_bare(INDIRECT_JUMP, flags);
        assert_eq!(code, Some(3));
        assert!(stderr.contains("--features libipt"), "{stderr}");
    }
}

#[cfg(feature = "libipt")]
mod with_libipt {
    use super::support::{capture, stdout_of};
    use super::*;
    use serde_json::Value;

    #[test]
    fn agreement_is_told_and_the_command_goes_on() {
        let (code, stdout, stderr) = run_bare(INDIRECT_JUMP, &["--verify", "--engine", "libipt"]);
        assert_eq!((code, &*stdout), (Some(0), "1000\n1004\n"));
        assert!(stderr.contains("agree on 2 instructions"), "{stderr}");
    }

    /// libipt 2.1 takes ERETS for an instruction that doesn't branch.
    #[test]
    fn the_first_difference_is_named() {
        let erets = b"\x90\x90\x90\x90\x90\xf2\x0f\x01\xca\x90\xc3";
        let (code, stdout, stderr) = run_bare(erets, &["--verify"]);
        assert_eq!((code, &*stdout), (Some(2), ""));
        let expected = "after 0x1005: ptslice has 0x1004, and libipt has 0x1009";
        assert!(stderr.contains(expected), "{stderr}");
        assert!(run_bare(erets, &["--engine", "libipt"]).1.contains("1005\n1009\n"));
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn both_engines_give_the_same_windows() {
        for name in ["cyc", "fault", "kprobe", "migrate-load", "overflow", "quirks", "snapshot"] {
            let directory = capture(name);
            let [ours, libipts] = ["own", "libipt"].map(|engine| {
                let mut command = ptslice();
                command
                    .args(["decode", "--json", "--engine", engine])
                    .arg(directory.join("perf.data"));
                let report: Value = serde_json::from_str(&stdout_of(&mut command)).unwrap();
                let keys = ["tid", "ret", "complete", "path", "instructions"];
                let windows = report["windows"].as_array().unwrap().iter();
                windows.map(|window| keys.map(|key| window[key].clone())).collect::<Vec<_>>()
            });
            assert!(!ours.is_empty());
            assert_eq!(ours, libipts, "{name}");
        }
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn what_libipt_leaves_out_is_allowed_for_and_told() {
        for (name, told) in [("text-poke", "write to CR3"), ("lost", "next to gaps")] {
            let directory = capture(name);
            let mut command = ptslice();
            let output = command
                .args(["decode", "--verify"])
                .arg(directory.join("perf.data"))
                .output()
                .unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() && stderr.contains(told), "{stderr}");
        }
    }
}
