//! Hardware events, on the guest's emulated counters. This tests our plumbing, not any hardware.

use crate::*;
use support::{Guest, GuestRun};

/// The spinners run on both CPUs whenever a call sleeps, in user mode, which no call ever enters.
const SCRIPT: &str = r#"
# An emulated interrupt is so slow that the kernel would throttle the sampling.
echo 0 > /proc/sys/kernel/perf_cpu_time_max_percent
for count in 4 20; do step own-$count stat_load measured-polls $count; done
for method in bpf samples; do
    stat="ptslice stat --method $method --json"
    for count in 4 20; do step $method-$count $stat -s poll -e instructions -- stat_load polls $count; done
    step $method-hot $stat -s read -e instructions --profile -c 20011 -- stat_load hot 30
    step $method-crowded $stat -s read -e instructions,instructions:k,instructions:uk,r00c0,r00c0:k,r00c0:uk,rc0,rc0:k -- stat_load hot 150
done
step uncrowded ptslice stat --json -s read -e instructions,cycles,L1-dcache-loads,r2e -- stat_load hot 150
step text ptslice stat -s getpgid -e instructions,task-clock --histogram --per-thread -- stat_load calls 8
step csv ptslice stat -s getpgid -e instructions --csv -- stat_load calls 8

for method in bpf samples; do
    stat="ptslice stat --method $method --json -s getpgid,clone,execve -e page-faults"
    step $method-refused $stat -- unseen 2 refuse 1 fork 2
    step $method-refused-anywhere $stat -a -- unseen 2 refuse 1 fork 2
    step $method-hidden unseen hide=raw_syscalls/sys_enter -- $stat -- unseen 5
    step $method-hidden-later $stat -- unseen 2 hide=raw_syscalls/sys_enter 5
done

taskset 1 sh -c 'while :; do :; done' & first=$!
taskset 2 sh -c 'while :; do :; done' & second=$!
for method in bpf samples; do
    step $method-known ptslice stat --method $method --json -s readv --per-thread -e page-faults,instructions,instructions:u,branches,migrations -- known_answer
done
kill $first $second

cp "$(command -v ptslice)" "$(command -v known_answer)" /dev/shm
nobody="setpriv --reuid 65534 --regid 65534 --clear-groups /dev/shm/ptslice stat -s readv --per-thread --json"
step forbidden $nobody -- /dev/shm/known_answer
echo 1 > /proc/sys/kernel/perf_event_paranoid
mount -o remount,mode=750,gid=65534 /sys/kernel/tracing
step no-bpf $nobody --method bpf -- /dev/shm/known_answer
step fallback $nobody -- /dev/shm/known_answer
"#;

static RUN: LazyLock<GuestRun> = LazyLock::new(|| {
    Guest::new()
        .flags(["--cpus", "2"])
        .workloads(&["stat_load", "known_answer", "unseen"])
        .run(SCRIPT)
});

fn report(step: &str) -> Value {
    parse(&RUN.step(step).ok().stderr)
}

#[test]
fn sixteen_more_descriptors_cost_what_the_threads_own_counter_says() {
    let own =
        |count: u32| RUN.step(&format!("own-{count}")).ok().stdout.trim().parse::<u64>().unwrap();
    for method in METHODS {
        let median = |count: u32| {
            number(&report(&format!("{method}-{count}")), "/rows/0/per_call/instructions/p50")
        };
        assert!(own(20) > own(4) + 16);
        // A sample that crosses a page of the ring takes a few more instructions to write.
        let (found, slack) = (median(20) - median(4), if method == "bpf" { 0 } else { 4 });
        assert!(found.abs_diff(own(20) - own(4)) <= slack, "{method}: {found}");
    }
}

#[test]
fn blocking_and_migrating_calls_get_no_instruction_of_another_task() {
    for method in METHODS {
        let step = RUN.step(&format!("{method}-known")).ok();
        let report = parse(&step.stderr);
        assert_known_answer(&step.stdout, &report);
        assert_eq!(report["emulated"], true);
        for row in rows(&report) {
            let [all, user, branches, migrations] =
                ["instructions", "instructions:u", "branches", "migrations"]
                    .map(|event| number(&row["counters"], &format!("/{event}")));
            assert_eq!((user, migrations), (0, 20), "{method}: {row:#}");
            assert!(
                (40 * 5_000..40 * 200_000).contains(&all)
                    && (all / 20..all / 2).contains(&branches),
                "{row:#}"
            );
        }
    }
}

#[test]
fn events_that_take_turns_are_scaled_and_said_to_be_estimates() {
    let (crowded, alone) = (report("bpf-crowded"), report("uncrowded"));
    assert!(crowded["warnings"].to_string().contains("took turns"), "{crowded:#}");
    let truth = number(&alone, "/rows/0/counters/instructions");
    // A stall of the emulator adds to the time of the events whose turn it is, and takes it from the
    // others. In the mean that is weighted by each event's time, that cancels out.
    let (mut counted, mut shares) = (0.0, 0.0);
    for (event, share) in crowded["rows"][0]["estimated"].as_object().unwrap() {
        let share = share.as_f64().unwrap();
        assert!(share < 1.0, "{event}");
        counted += share * crowded["rows"][0]["counters"][event].as_f64().unwrap();
        shares += share;
    }
    let estimate = (counted / shares) as u64;
    assert!(estimate.abs_diff(truth) < truth / 4, "{estimate} {truth}: {crowded:#}");
    assert_eq!(alone["rows"][0]["estimated"], serde_json::json!({}));
    let counters = serde_json::json!({"instructions": truth, "cycles": null, "L1-dcache-loads": null, "r2e": null});
    assert_eq!(alone["rows"][0]["counters"], counters);

    let refused = RUN.step("samples-crowded");
    assert!(refused.status == 3 && refused.stderr.contains("name fewer"), "{refused:?}");
}

#[test]
fn calls_that_seccomp_refused_are_named_and_not_counted() {
    for method in METHODS {
        for step in ["refused", "refused-anywhere"] {
            let report = report(&format!("{method}-{step}"));
            assert_eq!(row(&report, "getpgid")["calls"], 2);
            let [warning] = &report["warnings"].as_array().unwrap()[..] else {
                panic!("{report:#}")
            };
            let warning = warning.as_str().unwrap();
            assert!(
                warning.starts_with("not counted: 3 calls") && warning.contains("seccomp"),
                "{warning}"
            );
        }
    }
}

#[test]
fn another_tools_program_hides_nothing_from_bpf_and_is_named_under_samples() {
    for (step, calls) in [("bpf-hidden", 5), ("bpf-hidden-later", 7)] {
        let report = report(step);
        assert_eq!(row(&report, "getpgid")["measured"], calls);
        assert_eq!(report["warnings"], serde_json::json!([]));
    }
    let hidden = RUN.step("samples-hidden");
    assert!(hidden.status == 3 && hidden.stderr.contains("stranger"), "{hidden:?}");
    let warnings = report("samples-hidden-later")["warnings"].to_string();
    assert!(
        warnings.contains("5 calls of getpgid") && warnings.contains("BPF program"),
        "{warnings}"
    );
}

#[test]
fn an_emulated_report_shows_counts_and_no_times() {
    let text = RUN.step("text").ok().stderr;
    assert!(text.contains("8 calls, 2 errors") && text.contains("instructions"), "{text}");
    let is_time = |word: &str| ["ns", "µs", "ms", "s", "wall"].contains(&word);
    assert!(!text.split([' ', ',', '\n']).any(is_time), "{text}");

    let table = RUN.step("csv").ok().stderr;
    let record: std::collections::HashMap<String, String> =
        csv::Reader::from_reader(table.as_bytes()).deserialize().next().unwrap().unwrap();
    assert_eq!(["calls", "wall_ns", "on_cpu_ns_p50"].map(|column| &record[column]), ["8", "", ""]);
    assert!(record["instructions"].parse::<u64>().unwrap() > 0);
}

#[test]
fn a_hardware_profile_adds_up_to_the_count() {
    for method in METHODS {
        let report = report(&format!("{method}-hot"));
        let parts = ["events", "tracer/events", "interrupts/events"];
        let sampled: u64 =
            parts.iter().map(|part| number(&report, &format!("/profile/0/{part}"))).sum();
        let counted = number(&report, "/rows/0/counters/instructions");
        assert!(
            sampled.abs_diff(counted) < counted / 10,
            "{method}: {sampled} of {counted}, {}",
            report["warnings"]
        );
    }
}

#[test]
fn a_user_without_bpf_gets_samples_and_one_without_perf_gets_the_cure() {
    let (forbidden, no_bpf) = (RUN.step("forbidden"), RUN.step("no-bpf"));
    assert!(
        forbidden.status == 3 && forbidden.stderr.contains("perf_event_paranoid=1"),
        "{forbidden:?}"
    );
    assert!(no_bpf.status == 3 && no_bpf.stderr.contains("--method samples"), "{no_bpf:?}");
    assert_eq!(report("fallback")["method"], "samples");
    assert_known_answer(&RUN.step("fallback").stdout, &report("fallback"));
}

#[test]
fn vm_brings_the_report_and_the_status_back() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = stat("bpf", "--vm -s getpgid -e instructions --json -o report.json");
    let status = command
        .args(["sh", "-c", "\"$0\" calls 8; exit 5"])
        .arg(&*LOAD)
        .current_dir(&directory)
        .status();
    assert_eq!(status.unwrap().code(), Some(5));
    let report = parse(&std::fs::read_to_string(directory.path().join("report.json")).unwrap());
    assert_eq!(["/rows/0/calls", "/rows/0/errors"].map(|key| number(&report, key)), [8, 2]);
    assert!(number(&report, "/rows/0/counters/instructions") > 0);
}
