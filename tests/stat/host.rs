//! The counts, on this machine's own kernel.

use crate::*;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

const KNOWN_ANSWER_FLAGS: &str = "-s readv -e page-faults --per-thread --json";

#[test]
#[ignore = "needs root"]
fn the_known_answer_holds_ten_times_alone_and_ten_times_beside_another_copy() {
    let ten_runs = |method| {
        for _ in 0..10 {
            let (stdout, report) = outputs(stat(method, KNOWN_ANSWER_FLAGS).arg(&*KNOWN_ANSWER));
            assert_known_answer(&stdout, &parse(&report));
        }
    };
    for method in METHODS.into_iter().chain(["tracepoints"]) {
        ten_runs(method);
        let mut unwatched = Command::new(&*KNOWN_ANSWER).arg("1000000").spawn().unwrap();
        let results = std::thread::scope(|scope| {
            [(); 2].map(|_| scope.spawn(|| ten_runs(method))).map(|run| run.join())
        });
        unwatched.kill().and_then(|_| unwatched.wait()).unwrap();
        assert!(results.iter().all(Result::is_ok));
    }
}

#[test]
#[ignore = "needs root"]
fn under_make_j128_the_count_is_perfs_and_no_file_is_written() {
    let directory = tempfile::tempdir().unwrap();
    let recipe = "JOBS := $(shell seq 400)\nall: $(JOBS)\n$(JOBS):\n\t@dd if=/dev/zero of=/dev/null bs=1 count=$@ status=none; echo $@\n";
    std::fs::write(directory.path().join("Makefile"), recipe).unwrap();
    for method in METHODS {
        let perf = perf_command();
        let mut command = stat(method, "-s write --per-process --json");
        command.args(["sh", "-c", "echo $$; exec \"$@\"", "sh"]);
        command.arg(perf.get_program()).args(perf.get_args()).current_dir(&directory);
        command.args("stat -x, --log-fd 1 -e syscalls:sys_enter_write make -j128".split(' '));
        let (stdout, report) = outputs(&mut command);
        let expected: u64 =
            stdout.lines().last().unwrap().split(',').next().unwrap().parse().unwrap();
        let report = parse(&report);
        let perf_itself: u64 = stdout.lines().next().unwrap().parse().unwrap();
        let under_perf = rows(&report).iter().filter(|row| row["pid"] != perf_itself);
        assert!(expected > 400 * 401 / 2);
        assert_eq!(
            under_perf.map(|row| number(row, "/calls")).sum::<u64>(),
            expected,
            "{}",
            report["warnings"]
        );
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 1);
    }
}

#[test]
#[ignore = "needs root"]
fn memory_does_not_grow_with_the_number_of_calls() {
    for method in METHODS {
        let script =
            "for round in 1 2 3 4; do \"$0\" calls 250000; grep RssAnon /proc/$PPID/status; done";
        let (stdout, _) =
            outputs(stat(method, "-s getpgid").args(["sh", "-c", script]).arg(&*LOAD));
        let kib = stdout
            .lines()
            .map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap());
        // The million calls' samples are 200 MB; one reading of full rings may be held.
        let (kib, allowed) = (kib.collect::<Vec<_>>(), if method == "bpf" { 64 } else { 40 << 10 });
        assert!(kib[3] <= kib[0] + allowed, "{method}: {kib:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn short_lived_children_each_get_a_row_until_the_table_is_full() {
    for method in METHODS {
        let report =
            report_of(stat(method, "-s getpgid --per-process --json").args(load("children", "40")));
        assert_eq!(rows(&report).len(), 40);
        for row in rows(&report) {
            assert_eq!([number(row, "/calls"), number(row, "/errors")], [40, 10]);
            assert_eq!((&row["comm"], &row["tid"]), (&"=a,\"b\"\x1b[2J".into(), &Value::Null));
        }
        let full = report_of(
            stat(method, "-s getpgid --per-thread --max-rows 15 --json")
                .args(load("children", "40")),
        );
        assert_eq!((rows(&full).len(), number(&full, "/totals/0/calls")), (15, 1600));
        assert!(
            full["warnings"].to_string().contains("1000 calls are in the totals but in no row")
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_running_process_is_followed_into_its_children_and_a_thread_is_not() {
    for (method, by_thread) in
        METHODS.into_iter().flat_map(|method| [(method, false), (method, true)])
    {
        let mut server = Command::new(&*LOAD);
        let mut server = server
            .args(["server", "8"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let tids: Vec<_> = BufReader::new(server.stdout.take().unwrap())
            .lines()
            .take(2)
            .map(Result::unwrap)
            .collect();
        let target =
            if by_thread { format!("-t {}", tids[0]) } else { format!("-p {}", server.id()) };
        let mut counting = stat(method, &format!("-s getpgid --per-thread --json -I 20 {target}"));
        let mut counting = counting.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(counting.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(parse(&lines.next().unwrap())["type"], "interval");
        server.stdin.take().unwrap().write_all(b"go").unwrap();
        let report = parse(&lines.last().unwrap());
        assert!(server.wait().unwrap().success() && counting.wait().unwrap().success());
        let calls: Vec<_> = rows(&report).iter().map(|row| number(row, "/calls")).collect();
        assert_eq!(calls, vec![8; if by_thread { 1 } else { 3 }], "{method} {target}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_whole_machine_includes_the_command_and_a_cpu_has_only_its_own_calls() {
    for method in METHODS {
        let calls_of_load = |flags: &str| {
            let mut command =
                stat(method, &format!("-s getpgid --per-process --per-cpu --json {flags}"));
            let (pid, report) = outputs(
                command.args(["sh", "-c", "echo $$; exec taskset 1 \"$0\" calls 12"]).arg(&*LOAD),
            );
            let report = parse(&report);
            let pid: u64 = pid.trim().parse().unwrap();
            let own = rows(&report).iter().filter(|row| row["pid"] == pid);
            own.map(|row| [number(row, "/cpu"), number(row, "/calls")]).collect::<Vec<_>>()
        };
        assert_eq!(calls_of_load("-a"), [[0, 12]]);
        if std::thread::available_parallelism().unwrap().get() > 1 {
            assert_eq!(calls_of_load("-C 1"), [[0; 2]; 0]);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn calls_that_end_under_another_number_or_never_are_told_apart() {
    let selections = ["all", "rt_sigreturn,execveat,execve,exit_group,getpgid"];
    for (method, calls) in
        METHODS.into_iter().flat_map(|method| selections.map(|calls| (method, calls)))
    {
        let report =
            report_of(stat(method, &format!("-s {calls} --json")).args(load("oddities", "1")));
        let counts =
            |name| ["/calls", "/measured", "/errors"].map(|key| number(row(&report, name), key));
        assert_eq!(counts("rt_sigreturn"), [3, 3, 0]);
        assert_eq!(counts("execveat"), [1, 1, 0]);
        assert_eq!(counts("getpgid"), [4, 4, 1]);
        assert_eq!(counts("exit_group"), [1, 0, 0]);
        assert_eq!(row(&report, "exit_group")["counters"]["page-faults"], Value::Null);
    }
}

#[test]
#[ignore = "needs root"]
fn own_tracepoints_count_several_calls_and_refuse_those_that_they_would_miss() {
    let mut command = stat("tracepoints", "-s exit_group,getpgid --json");
    let report = report_of(command.args(load("oddities", "1")));
    let counts =
        |name| ["/calls", "/measured", "/errors"].map(|key| number(row(&report, name), key));
    assert_eq!([counts("getpgid"), counts("exit_group")], [[4, 4, 1], [1, 0, 0]]);
    for calls in ["all", "read,rt_sigreturn", "execveat"] {
        let output = stat("tracepoints", &format!("-s {calls}")).arg("true").output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("use --method bpf"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_32_bit_tasks_calls_go_by_their_own_numbers() {
    let program = support::workload_with("uname32", "uname32", &["-m32", "-static", "-nostdlib"]);
    for method in METHODS {
        // Its exit and its uname have the numbers of write and setfsuid.
        let report = report_of(stat(method, "-s uname,write,setfsuid --json").arg(&program));
        let calls =
            ["newuname", "write", "setfsuid"].map(|name| number(row(&report, name), "/calls"));
        assert_eq!(calls, [2, 0, 0]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_sleep_is_wall_time_but_no_time_on_a_cpu() {
    for method in METHODS {
        let report =
            report_of(stat(method, "-s nanosleep -e cs --json").args(load("sleeps", "10")));
        let row = row(&report, "nanosleep");
        assert!(number(row, "/per_call/wall_ns/p50") >= 20_000_000, "{row:#}");
        assert!((1..2_000_000).contains(&number(row, "/per_call/on_cpu_ns/p50")), "{row:#}");
        assert!(number(row, "/counters/cs") >= 10);
    }
}

#[test]
#[ignore = "needs root"]
fn no_call_is_dropped_among_many_switches() {
    for method in METHODS {
        let report = report_of(stat(method, "-s nanosleep --json").args(load("naps", "20000")));
        assert_eq!(
            ["/rows/0/calls", "/rows/0/measured"].map(|key| number(&report, key)),
            [20_000; 2]
        );
    }
}

/// So many tables are too large for each CPU to have its own.
#[test]
#[ignore = "needs root"]
fn sixteen_events_on_all_calls_still_give_the_known_answer() {
    let events =
        ["faults", "minor-faults", "cs", "migrations"].map(|e| format!("{e},{e}:k,{e}:uk,{e}:kh"));
    for method in METHODS {
        let flags = format!("-s all --json -e {}", events.join(","));
        let report = report_of(stat(method, &flags).arg(&*KNOWN_ANSWER));
        let found = ["/calls", "/counters/minor-faults:kh", "/per_call/faults/p50"]
            .map(|key| number(row(&report, "readv"), key));
        assert_eq!(found, [120, 480, 4]);
    }
}

#[test]
#[ignore = "needs root"]
fn ids_are_those_of_our_own_pid_namespace() {
    for method in METHODS {
        let inner = stat(method, KNOWN_ANSWER_FLAGS);
        let mut command = Command::new("unshare");
        command
            .args(["--pid", "--fork", "--mount-proc"])
            .arg(inner.get_program())
            .args(inner.get_args());
        let (stdout, report) = outputs(command.arg(&*KNOWN_ANSWER));
        assert_known_answer(&stdout, &parse(&report));
    }
}

#[test]
#[ignore = "needs root"]
fn other_tools_still_see_the_tracepoints() {
    for method in METHODS {
        let perf = perf_command();
        let mut command = stat(method, "-s getpgid");
        command
            .arg(perf.get_program())
            .args(perf.get_args())
            .args(["stat", "-x,", "--log-fd", "1"]);
        for tracepoint in ["raw_syscalls:sys_enter", "raw_syscalls:sys_exit"] {
            command.args(["-e", tracepoint, "--filter", "id==121"]);
        }
        let (stdout, _) = outputs(command.args(load("calls", "77")));
        assert_eq!(stdout.lines().filter(|line| line.starts_with("77,")).count(), 2, "{stdout}");
    }
}

#[test]
#[ignore = "needs root"]
fn lost_samples_are_told_and_add_up() {
    for method in METHODS {
        let script = "kill -STOP $PPID; \"$0\" calls 200000; kill -CONT $PPID";
        let report =
            report_of(stat(method, "-s getpgid --json").args(["sh", "-c", script]).arg(&*LOAD));
        let calls = number(&report, "/rows/0/calls");
        let warning = report["warnings"].to_string().replace(',', "");
        if method == "bpf" {
            assert_eq!(calls, 200_000);
        } else {
            assert!(
                warning.contains(&format!("up to {} calls are missing", 200_000 - calls)),
                "{warning}"
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_profile_holds_only_what_ran_inside_the_calls() {
    for method in METHODS {
        let faults = report_of(
            stat(method, "-s uname -e page-faults --profile --json").args(load("hot", "50")),
        );
        assert_eq!(number(&faults, "/profile/0/samples"), 50, "{:#}", faults["profile"]);

        let report = report_of(
            stat(method, "-s read -e cpu-clock --profile --json").args(load("hot", "10000")),
        );
        let functions = report["profile"][0]["functions"].as_array().unwrap();
        let name = |function: &Value| function["name"].as_str().unwrap().to_owned();
        let clears = ["read_zero", "clear_user", "rep_stos"];
        assert!(clears.iter().any(|clear| name(&functions[0]).contains(clear)), "{functions:?}");
        assert!(
            functions.iter().all(|function| !name(function).contains("getpgid")),
            "{functions:?}"
        );

        let cheap = report_of(
            stat(method, "-s getpgid -e cpu-clock --profile --json").args(load("calls", "400000")),
        );
        assert!(number(&cheap, "/profile/0/tracer/samples") > 0);
        assert!(
            !cheap["profile"][0]["functions"].to_string().contains("perf_"),
            "{:#}",
            cheap["profile"]
        );
    }
}

#[test]
#[ignore = "needs root"]
fn this_machines_own_pmu_is_used_or_said_to_be_missing() {
    for method in METHODS {
        let flags = "-s readv -e instructions:k,instructions:u --json";
        let report = report_of(stat(method, flags).arg(&*KNOWN_ANSWER));
        let counters = &report["rows"][0]["counters"];
        let perf =
            outputs(perf_command().args(["stat", "-x,", "-e", "instructions,page-faults", "true"]))
                .1;
        if perf.contains("<not supported>") {
            assert_eq!(
                (&counters["instructions:k"], &report["events"][0]["supported"]),
                (&Value::Null, &false.into())
            );
        } else {
            assert!(number(counters, "/instructions:k") > 120 * 1000, "{counters}");
            assert_eq!(counters["instructions:u"], 0);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_watcher_gives_up_huge_pages_and_its_command_keeps_them() {
    let setting = |pid: &str| format!("grep THP_enabled /proc/{pid}/status");
    let usual = support::stdout_of(Command::new("sh").args(["-c", &setting("self")]));
    for method in METHODS {
        let script = format!("{}; {}", setting("$PPID"), setting("self"));
        let (stdout, _) = outputs(stat(method, "-s getpgid").args(["sh", "-c", &script]));
        assert_eq!(stdout, format!("THP_enabled:\t0\n{usual}"));
    }
}
