//! One guest records two builds of a module, and some calls with and without their entry code.

mod builds;
mod entry;

use crate::support::Guest;
use crate::support::module;
use crate::support::recording::check_all;

const SCRIPT: &str = r#"
    calls='gains_atomic 15 gains_work 15 gains_slow_calls 15'
    insmod plain/priced.ko
    rec plain -s ioctl -- priced_load $calls
    rmmod priced
    insmod patched/priced.ko
    freeze_symbols
    rec patched -s ioctl -- priced_load $calls
    rec without -s getpgid -- gate_load plain 60
    rec entry --entry -s getpgid -- gate_load plain 60
    rec filtered --entry -s getpgid -- gate_load filtered 60
"#;

#[test]
fn changes_are_caught_and_entry_code_is_priced() {
    let guest = Guest::new().workloads(&["priced_load", "gate_load"]).with_log();
    module::build(&guest.directory().join("plain"), &[]);
    module::build(&guest.directory().join("patched"), &["-DPATCHED"]);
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
