//! The software PT unit and its counters, as the stock kernel and stock perf see them.

use crate::support::{Guest, GuestRun, perf, stdout_of};
use std::process::Command;
use std::sync::LazyLock;

static RUN: LazyLock<GuestRun> = LazyLock::new(|| {
    crate::support::workload_with("loop32", "loop32", &["-m32", "-static", "-nostdlib"]);
    Guest::new().with_perf().with_log().workloads(&["counted_loop"]).run(
        r#"
        # perf looks at every module and reads every symbol, which is slow under emulation.
        mount -t tmpfs none /lib/modules
        grep -F -e ' _text' -e ' _stext' -e ' _etext' -e ' _edata' -e '[' /proc/kallsyms > /dev/shm/symbols
        mount --bind /dev/shm/symbols /proc/kallsyms
        record="perf record -B -N --no-bpf-event"
        calls=syscalls:sys_enter_newuname/aux-action=resume/,syscalls:sys_exit_newuname/aux-action=pause/
        step windows $record -o windows.data --kcore -e intel_pt/aux-action=start-paused/k,$calls uname
        step user $record -o user.data -e intel_pt/cyc/u counted_loop 20000
        step compat $record -o compat.data -e intel_pt//u loop32
        step filtered $record -o filtered.data -e intel_pt//u \
            --filter "filter main @ $(command -v counted_loop)" counted_loop 500
        # The work of libc's start depends on where the stack lies.
        for rounds in 1000000 3000000; do
            step count$rounds setarch -R perf stat -x, -e instructions:u,branches:u,cycles counted_loop $rounds
        done
        # An emulated interrupt is so slow that the kernel would throttle the sampling.
        echo 0 > /proc/sys/kernel/perf_cpu_time_max_percent
        step samples $record -o samples.data -e instructions:u -c 100000 counted_loop 1000000
        "#,
    )
});

fn perf_script(recording: &str, flags: &[&str]) -> String {
    RUN.step(recording).ok();
    let file = RUN.path(&format!("{recording}.data"));
    stdout_of(Command::new(perf()).args(["script", "-F", "ip", "-i"]).arg(file).args(flags))
}

#[test]
fn stock_perf_decodes_a_syscall_window_to_the_executed_instructions() {
    let flags = ["--itrace=i1ie", "-F", "ip", "-F", "trace:"];
    RUN.log_of("windows").assert_equals(&perf_script("windows", &flags));
}

#[test]
fn stock_perf_decodes_a_user_program_to_the_executed_instructions() {
    let log = RUN.log_of("user");
    assert!(log.addresses().len() > 3 * 20000);
    log.assert_equals(&perf_script("user", &["--itrace=i1ie"]));
}

#[test]
fn a_32_bit_program_is_traced_in_its_own_mode() {
    let log = RUN.log_of("compat");
    assert_eq!(log.addresses().len(), 1 + 2 * 100 + 2);
    log.assert_equals(&perf_script("compat", &["--itrace=i1ie"]));
}

#[test]
fn an_address_filter_keeps_one_function() {
    let log = RUN.log_of("filtered");
    assert!((3 * 500..3 * 500 + 30).contains(&log.addresses().len()));
    log.assert_equals(&perf_script("filtered", &["--itrace=i1ie"]));
}

#[test]
fn the_counters_count_each_instruction_and_branch() {
    let counts = |step: &str| -> Vec<String> {
        let report = RUN.step(step).ok().stderr;
        report.lines().map(|line| line.split(',').next().unwrap().into()).collect()
    };
    let (short, long) = (counts("count1000000"), counts("count3000000"));
    let more = |row: usize| long[row].parse::<u64>().unwrap() - short[row].parse::<u64>().unwrap();
    assert_eq!([more(0), more(1)], [3 * 2_000_000, 2_000_000]);
    assert_eq!(short[2], "<not supported>");
}

#[test]
fn a_counter_s_overflow_takes_a_sample() {
    assert_eq!(perf_script("samples", &[]).lines().count(), 3 * 1_000_000 / 100_000);
}
