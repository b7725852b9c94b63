//! Recordings of tests/workloads/errors.c, whose kernel side and whose own lines are both known.

mod long_call;

use crate::run;
use crate::support::{Guest, GuestRun, ptslice, stdout_of, workload_with};
use serde_json::Value;
use std::process::Command;
use std::sync::LazyLock;

static RUN: LazyLock<GuestRun> = LazyLock::new(|| {
    let shifted = ["-static", "-falign-functions=256", "-Wl,--build-id=0x5eed5eed"];
    let (guest, built) = (Guest::new(), workload_with("errors", "errors-shifted", &shifted));
    let objcopy = |flags: &[&str], to: &str| {
        stdout_of(
            Command::new("objcopy").args(flags).arg(&built).arg(to).current_dir(guest.directory()),
        )
    };
    objcopy(&["--only-keep-debug"], "errors.debug");
    objcopy(&["--strip-debug", "--add-gnu-debuglink=errors.debug"], "errors");
    guest.workloads(&["errors", "inlined", "overbook", "populate"]).run(
        r#"ptslice record -o kernel.data -s recvfrom,ioctl,clock_getres -- errors
        ptslice record -o user.data --user -f "$(command -v errors):main" -- errors
        ptslice record -o shifted.data --user -f ./errors:main -- ./errors
        ptslice record -o inlined.data --user -f "$(command -v inlined):main" -- inlined
        ptslice record -o overbook.data -s sched_setattr -- overbook
        ptslice record -o short.data -s madvise --where 'arg3 == 23' -- populate 1
        ptslice record -o long.data -s madvise --where 'arg3 == 23' -- populate 3000"#,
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
fn a_helpers_minus_one_is_no_eperm() {
    let answer = run("why", &[&RUN.path("overbook.data")], "--json").exits(0).json();
    assert_eq!([&answer["errno"], &answer["decision"]["tested"]], ["EBUSY", "sched_dl_overflow"]);
    assert_eq!(answer["translated_from"], serde_json::json!([]));
}

#[test]
fn a_programs_lines_come_in_the_order_of_its_source() {
    let shown = run("show", &[&RUN.path("user.data")], "-w 1 --source --depth 1").exits(0);
    let source = include_str!("../../workloads/errors.c").lines().zip(1..);
    let mut rest = &shown.stdout[..];
    for (text, number) in source.filter(|line| line.0.contains("syscall(")) {
        let line = format!("errors.c:{number}  {}", text.trim());
        rest = rest.split_once(&line).unwrap_or_else(|| panic!("{line}:\n{}", shown.stdout)).1;
    }
}

#[test]
fn a_branch_in_inlined_code_has_its_own_line() {
    let shown = run("show", &[&RUN.path("inlined.data")], "-w 1 --branches --depth 1").exits(0);
    let mut source = include_str!("../../workloads/inlined.c").lines().zip(1..);
    let (_, number) = source.find(|(text, _)| text.contains("if (value")).unwrap();
    shown.says(&format!("inlined.c:{number}\n"));
}

#[test]
fn a_vmlinux_of_another_build_is_refused_and_none_is_no_obstacle() {
    let (trace, program) = (RUN.path("kernel.data"), crate::support::workload("errors"));
    let flags = format!("-w 1 --source --vmlinux {}", program.display());
    assert_eq!(run("show", &[&trace], &flags).exits(2).says("is refused").stdout, "");
    run("show", &[&trace], "-w 1 --source").exits(0).says("__x64_sys_ioctl");
}

#[test]
fn a_rebuild_that_only_shifts_code_is_no_change() {
    let [plain, shifted] = ["user.data", "shifted.data"].map(|name| RUN.path(name));
    assert_ne!(run("dump", &[&plain], "--ips").stdout, run("dump", &[&shifted], "--ips").stdout);
    run("diff", &[&plain, &shifted], "").exits(0).says("no change");
}

#[test]
fn a_stripped_programs_lines_are_found_by_build_id_or_by_its_link() {
    let has_lines_with = |place: &str| {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join(place);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::copy(RUN.path("errors.debug"), file).unwrap();
        let mut show = ptslice();
        show.args(["show", "--source", "--debug-dir"]).arg(home.path().join("given"));
        std::fs::create_dir_all(home.path().join("given")).unwrap();
        stdout_of(show.arg(RUN.path("shifted.data")).env("HOME", home.path())).contains("errors.c:")
    };
    assert!(!has_lines_with("errors.debug"));
    assert!(has_lines_with("given/.build-id/5e/ed5eed.debug"));
    assert!(has_lines_with(".cache/debuginfod_client/5eed5eed/debuginfo"));
    assert!(has_lines_with(&format!("given{}", RUN.path("errors.debug").display())));
}
