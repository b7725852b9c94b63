//! A call's own instructions don't depend on how it was recorded, and a CPU that comes is noticed.

use crate::recording::{Recording, assert_says, check_all};
use crate::support::{Guest, GuestRun};

#[test]
fn the_recorders_cost_is_not_the_calls() {
    let script = r#"
        freeze_symbols
        others=read,write,openat,close,dup,dup2,lseek,poll,ioctl,socket,bind,listen,getpid,getppid,getuid,getgid,fsync,mkdir
        second=/sys/devices/system/cpu/cpu1/online
        for cpus in 2 1; do
            rec "short$cpus" -s clone,mmap -- taskset 1 unseen mappings
            rec "long$cpus" -s "clone,mmap,$others" -- taskset 1 unseen mappings
            rec "all$cpus" -s all -- taskset 1 unseen mappings
            echo 0 > $second
        done
        rec new_cpu -s getpgid -- sh -c "unseen 2; echo 1 > $second"
        rec same_cpu -s getpgid -a -- sh -c "echo 0 > $second; echo 1 > $second"
        step stat ptslice stat -s getpgid -- sh -c "echo 0 > $second; echo 1 > $second"
        rec gone_cpu -s getpgid -- sh -c "echo 0 > $second; unseen 2"
    "#;
    let guest = Guest::new().flags(["--cpus", "2"]).workloads(&["unseen"]);
    check_all(guest, script, &[own_agrees, a_longer_list_adds_one_event_for_each_call, hotplug]);
}

/// The median leaves out the allocators' refills, which come and go. The workload's calls are the last.
fn median_own(recording: &Recording<'_>, call: &str) -> u64 {
    let calls = recording.windows().iter().rev().filter(|window| window["name"] == call).take(15);
    let mut counts: Vec<_> = calls
        .inspect(|window| assert_eq!(window["complete"], true, "{window}"))
        .map(|window| window["instructions"]["own"].as_u64().unwrap())
        .collect();
    assert_eq!(counts.len(), 15);
    counts.sort_unstable();
    counts[7]
}

/// Even the medians of two runs differ by 3% at times.
fn own_agrees(run: &GuestRun) {
    let recordings = [1, 2].map(|cpus| {
        ["short", "long", "all"].map(|list| Recording::of(run, &format!("{list}{cpus}")))
    });
    for call in ["clone", "mmap"] {
        let [one_cpu, two_cpus] =
            recordings.each_ref().map(|lists| lists.each_ref().map(|one| median_own(one, call)));
        let assert_close = |own: &[u64]| {
            let (fewest, most) = (own.iter().min().unwrap(), own.iter().max().unwrap());
            assert!(most * 100 <= fewest * 106, "{call}: {one_cpu:?} on 1 CPU, {two_cpus:?} on 2");
        };
        assert_close(&one_cpu);
        assert_close(&two_cpus);
        one_cpu.into_iter().zip(two_cpus).for_each(|(one, two)| assert_close(&[one, two]));
    }
}

fn a_longer_list_adds_one_event_for_each_call(run: &GuestRun) {
    let events = |name: &str| {
        let notes = run.read(&format!("{name}.data/ptslice.jsonl"));
        let setup: serde_json::Value = serde_json::from_str(notes.lines().next().unwrap()).unwrap();
        setup["events"].as_array().unwrap().len()
    };
    // Two calls have an exit each, and twenty share one.
    assert_eq!(events("long1"), events("short1") + 18 - 1);
}

fn hotplug(run: &GuestRun) {
    for name in ["new_cpu", "same_cpu", "stat"] {
        assert_says(&run.step(name).ok().stderr, &["CPU 1 came online"]);
    }
    Recording::of(run, "gone_cpu").whole(2);
}
