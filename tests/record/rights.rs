//! Recording as root for a user, what is left behind, and machines that refuse.

use crate::recording::{assert_says, check_all};
use crate::support::{Guest, GuestRun};

#[test]
fn root_leaves_nothing_behind_and_refusals_name_the_cure() {
    let script = r#"
        state() { cat /proc/mounts /sys/kernel/tracing/dynamic_events; grep . /proc/sys/kernel/perf_* /proc/sys/kernel/kptr*; }
        freeze_symbols
        step sudo env SUDO_UID=65534 SUDO_GID=65534 ptslice record -o /dev/shm/sudo --as-user -s geteuid -- id -un
        find /dev/shm/sudo -printf '%U:%G %m\n' | sort -u > owners
        step again ptslice record --no-report -o /dev/shm/sudo -s getuid -- sh -c 'exit 7'
        stat -c %U /dev/shm/sudo.old /dev/shm/sudo > rotated
        mkdir /dev/shm/victim; ln -s victim /dev/shm/link
        step link ptslice record -o /dev/shm/link -s getuid -- true
        ls /dev/shm/victim > victim

        state > before
        step killed ptslice record -o /dev/shm/killed -f vfs_read -- \
            sh -c 'cat /sys/kernel/tracing/dynamic_events; kill -KILL $PPID'
        await '! grep -q . /sys/kernel/tracing/dynamic_events'
        echo 'p:ptslice_4000000/orphan vfs_read' > /sys/kernel/tracing/kprobe_events
        step unmounted unshare -m sh -c 'umount -a -t tracefs; cat /proc/mounts > inside.before
            ptslice record --no-report -o /dev/shm/unmounted -s getuid -- cp /proc/mounts inside.during'
        state > after
        step self_test ptslice doctor --self-test

        umount /proc/kallsyms
        cp "$(command -v ptslice)" /dev/shm/ptslice
        as_nobody() { (cd /dev/shm; setpriv --reuid 65534 --regid 65534 --clear-groups "$@"); }
        attempt="./ptslice record -o /dev/shm/refused -s uname -- uname"
        step paranoid as_nobody $attempt
        step doctor as_nobody ./ptslice doctor
        caps=+sys_admin,+sys_rawio,+syslog,+dac_read_search
        step mlock as_nobody --inh-caps $caps --ambient-caps $caps prlimit --memlock=65536 $attempt
        echo 2 > /proc/sys/kernel/kptr_restrict
        step kptr ptslice record -s uname -- uname
        echo 1 > /proc/sys/kernel/kptr_restrict
        test -e /sys/kernel/security/lockdown || mount -t securityfs none /sys/kernel/security
        echo confidentiality > /sys/kernel/security/lockdown
        step lockdown ptslice record -s uname -- uname
    "#;
    check_all(Guest::new().with_perf(), script, &[sudo, nothing_stays, self_test, refusals]);
}

fn sudo(run: &GuestRun) {
    let step = run.step("sudo").ok();
    assert_eq!(step.stdout, "nobody\n");
    assert_says(&step.stderr, &["geteuid", "emulated"]);
    assert_eq!(run.read("owners"), "65534:65534 600\n65534:65534 700\n");
    assert_eq!((run.step("again").status, &run.read("rotated")[..]), (7, "nobody\nroot\n"));
    assert_eq!((run.step("link").status, &run.read("victim")[..]), (2, ""));
}

fn nothing_stays(run: &GuestRun) {
    assert_says(&run.step("killed").stdout, &["vfs_read__return"]);
    assert_eq!(run.read("before"), run.read("after"));
    run.step("unmounted").ok();
    assert_eq!(run.read("inside.before"), run.read("inside.during"));
    assert!(!run.read("inside.before").contains("tracefs"));
}

fn self_test(run: &GuestRun) {
    let report = run.step("self_test").ok().stdout;
    assert_says(&report, &["all 140", "no gap", "ok    perf "]);
    assert_eq!(report.contains("ok    libipt"), cfg!(feature = "libipt"), "{report}");
}

fn refusals(run: &GuestRun) {
    for (name, cure) in [
        (
            "paranoid",
            &[
                "perf_event_paranoid is 3",
                "sudo ./ptslice record -o /dev/shm/refused -s uname -- uname",
            ][..],
        ),
        ("mlock", &["sudo sysctl kernel.perf_event_mlock_kb="]),
        ("kptr", &["sudo sysctl kernel.kptr_restrict=1"]),
        ("lockdown", &["lockdown=integrity"]),
    ] {
        let step = run.step(name);
        assert_says(&step.stderr, cure);
        assert_eq!((step.status, &step.stdout[..]), (3, ""), "{name}");
    }
    let doctor = run.step("doctor");
    assert_eq!(doctor.status, 3);
    assert_says(
        &doctor.stdout,
        &["ok    Intel PT", "FAIL  perf events", "FAIL  tracepoints", "FAIL  kernel code"],
    );
}
