//! Kernel code that changes or appears during a window.

use crate::recording::{Recording, check_all};
use crate::support::{Guest, GuestRun};

#[test]
fn code_that_changes_while_tracing() {
    // The whole call would add 25 million instructions that check the module's signature.
    let script = r#"
        modprobe loop
        rec symbols -f __x64_sys_newuname -- sh -c 'uname; cat /proc/kallsyms > kallsyms'
        grep pos /proc/1/fdinfo/100 > position
        rec key -s write -- sh -c 'for on in 1 0; do echo $on > /proc/sys/kernel/task_delayacct; done'
        rec bpf -s sendto -- scenarios bpf
        rec module -f do_init_module -- modprobe dummy
    "#;
    check_all(
        Guest::new().workloads(&["scenarios"]).with_log(),
        script,
        &[symbols_that_came_after_the_saved_boot, static_key, bpf_program, module],
    );
}

fn symbols_that_came_after_the_saved_boot(run: &GuestRun) {
    let saved = run.read("symbols.data/kcore_dir/kallsyms");
    assert!(saved.contains("\t[loop]\n") && saved.contains("\t[__builtin__"));
    assert!(saved == run.read("kallsyms"));
    // The recorder read on from where the saved boot had stopped.
    assert_eq!(run.read("position"), format!("pos:\t{}\n", saved.len()));
}

fn static_key(run: &GuestRun) {
    let recording = Recording::of(run, "key").whole(2).exact().exact_in_perf();
    assert!(recording.ran("text_poke"));
}

fn bpf_program(run: &GuestRun) {
    assert!(Recording::of(run, "bpf").whole(1).exact().exact_in_perf().ran("_keep_three"));
}

fn module(run: &GuestRun) {
    let recording = Recording::of(run, "module").whole(1).exact();
    // The init code has its own name only if the recording ended before the kernel freed it.
    assert!(
        recording.ran("dummy_setup")
            && ["dummy_init_module", "dummy.init"].iter().any(|name| recording.ran(name))
    );
}
