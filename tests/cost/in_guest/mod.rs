//! One guest makes the recordings for all checks.

mod known;
mod log;

use crate::support::Guest;
use crate::support::module;
use crate::support::recording::check_all;

const SCRIPT: &str = "
insmod priced.ko
freeze_symbols
rec known -s ioctl -- priced_load nothing 1 atomics 1 fences 1 serializing 1 irqs_off 1 popf 1 \
    indirect_calls 1 user_copies 1 fault 1 locks 1 allocations 1 code_lines 1
rec broad -s all -- cp /proc/self/status /dev/shm/status
";

#[test]
fn the_ledger_is_exact() {
    let guest = Guest::new().workloads(&["priced_load"]).with_log();
    module::build(guest.directory(), &[]);
    let checks = [
        known::instructions,
        known::interrupts_off,
        known::indirect_calls,
        known::user_copies,
        known::a_page_fault,
        known::locks,
        known::allocations,
        known::code,
        known::comparison,
        log::every_window_has_what_the_emulator_ran,
        log::an_incomplete_window_is_priced_only_on_demand,
    ];
    check_all(guest, SCRIPT, &checks);
}
