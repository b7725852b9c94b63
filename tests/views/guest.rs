//! Recordings of tests/workloads/errors.c, whose kernel side and whose own lines are both known.

use crate::run;
use crate::support::{Guest, GuestRun};
use serde_json::Value;
use std::sync::LazyLock;

static RUN: LazyLock<GuestRun> = LazyLock::new(|| {
    Guest::new().workloads(&["errors"]).run(
        r#"ptslice record -o kernel.data -s recvfrom,ioctl,clock_getres -- errors
        ptslice record -o user.data --user -f "$(command -v errors):main" -- errors"#,
    )
});

fn why(flags: &str) -> Value {
    run("why", &[&RUN.path("kernel.data")], &format!("--json {flags}")).exits(0).json()
}

#[test]
fn a_sockets_pending_error_is_blamed_on_no_function() {
    let answer = why("--errno ECONNREFUSED");
    assert!(answer["function"].is_null(), "{answer}");
    assert_eq!(answer["loaded"]["function"], "__skb_recv_udp");
    // This one is handed up through a pointer to a caller's variable.
    assert_eq!(why("--errno EAGAIN")["function"], "__skb_recv_udp");
}

#[test]
fn translated_and_computed_errnos_are_followed() {
    let earlier = &why("--errno ENOTTY")["translated_from"][0];
    assert_eq!([&earlier["errno"], &earlier["function"]], ["ENOIOCTLCMD", "pipe_ioctl"]);
    let answer = why("-s clock_getres");
    assert_eq!(answer["function"], "__x64_sys_clock_getres");
    assert_eq!(answer["decision"]["tested"], "put_timespec64");
}

#[test]
fn a_programs_lines_come_in_the_order_of_its_source() {
    let shown = run("show", &[&RUN.path("user.data")], "-w 1 --source --depth 1").exits(0);
    let source = include_str!("../workloads/errors.c").lines().zip(1..);
    let mut rest = &shown.stdout[..];
    for (text, number) in source.filter(|line| line.0.contains("syscall(")) {
        let line = format!("errors.c:{number}  {}", text.trim());
        rest = rest.split_once(&line).unwrap_or_else(|| panic!("{line}:\n{}", shown.stdout)).1;
    }
}

#[test]
fn a_vmlinux_of_another_build_is_refused_and_none_is_no_obstacle() {
    let (trace, program) = (RUN.path("kernel.data"), crate::support::workload("errors"));
    let flags = format!("-w 1 --source --vmlinux {}", program.display());
    assert_eq!(run("show", &[&trace], &flags).exits(2).says("is refused").stdout, "");
    run("show", &[&trace], "-w 1 --source").exits(0).says("__x64_sys_ioctl");
}
