//! One guest records four builds of a module, and some calls with and without their entry code.

mod builds;
mod entry;

use crate::module;
use crate::support::Guest;
use crate::support::recording::check_all;

const SCRIPT: &str = r#"
    for build in plain atomic work slow; do
        insmod $build/priced.ko
        rec $build -s ioctl -- priced_load work 15
        rmmod priced
    done
    freeze_symbols
    rec without -s getpgid -- gate_load plain 60
    rec entry --entry -s getpgid -- gate_load plain 60
    rec filtered --entry -s getpgid -- gate_load filtered 60
"#;

#[test]
fn changes_are_caught_and_entry_code_is_priced() {
    let guest = Guest::new().workloads(&["priced_load", "gate_load"]).with_log();
    for (build, flags) in [
        ("plain", &[][..]),
        ("atomic", &["-DADD_ATOMIC"]),
        ("work", &["-DADD_WORK"]),
        ("slow", &["-DADD_SLOW_CALLS"]),
    ] {
        module::build(&guest.directory().join(build), flags);
    }
    let checks = [
        builds::one_more_atomic,
        builds::five_percent_in_every_call,
        builds::a_fifth_of_the_calls_much_longer,
        entry::windows_are_what_ran_from_syscall_to_sysret,
        entry::own_is_the_same_without,
        entry::seccomp_is_priced,
    ];
    check_all(guest, SCRIPT, &checks);
}
