//! Source lines, locals, faults, interrupts and sleep, on the module tests/workloads/teller.c.

use crate::session::{converse, started};
use crate::support::module;
use crate::support::{ptslice, stdout_of, workload};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

const SOURCE: &str = include_str!("../workloads/teller.c");

#[test]
#[ignore = "needs gdb"]
fn a_module_is_debugged_by_its_source() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let built = module::build_from(&module::workloads().join("teller.c"), directory, &[]);
    // Newer linkers leave such an address, and gdb then takes the module for one that is laid out.
    let mut copy = Command::new("objcopy");
    stdout_of(
        copy.arg("--change-section-address=.comment=12")
            .arg(&built)
            .arg(directory.join("teller.ko")),
    );
    std::fs::remove_file(built).unwrap();
    let script = format!("/sbin/insmod teller.ko; {}", workload("teller_load").display());
    let mut record = ptslice();
    record.args("record --vm --values --steady --no-report --hang-timeout 900 -o o".split(' '));
    // A low limit makes small chunks, so that half of the log still has some.
    record.args(["--values-limit", "4M"]);
    record.args(["-s", "ioctl", "--where", "cmd == 0", "--", "sh", "-ec", &script]);
    stdout_of(record.current_dir(directory).stdin(Stdio::null()));

    for dialogue in [STEPPING, WATCHING, INTERRUPTED, SLEEPING] {
        converse(session(directory), &with_line_numbers(dialogue));
    }

    let mut kallsyms = File::options().append(true).open(directory.join("o/kcore_dir/kallsyms"));
    let mangled = b"fffffffffe000000 t _ZN4demo4leafEv\t[demo]\n";
    kallsyms.as_mut().unwrap().write_all(mangled).unwrap();
    converse(session(directory), "info symbol 0xfffffffffe000004 => demo::leaf() + 4");

    let log = File::options().write(true).open(directory.join("o/values")).unwrap();
    log.set_len(log.metadata().unwrap().len() / 2).unwrap();
    converse(
        session(directory),
        "continue => the call went on, but the log of values is cut short",
    );
    log.set_len(100).unwrap();
    let refused = session(directory).output().unwrap();
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(refused.status.code() == Some(2) && said.contains("has no values: the log"), "{said}");
}

fn session(directory: &Path) -> Command {
    let flags = ["--reaches", "triangle", "--debug-dir", directory.to_str().unwrap()];
    started(&directory.join("o"), &flags)
}

/// `@{TEXT}` becomes the place of the line that ends with that comment.
fn with_line_numbers(dialogue: &str) -> String {
    let comments =
        (1..).zip(SOURCE.lines()).filter_map(|(n, line)| Some((n, line.split_once("// ")?.1)));
    comments.fold(dialogue.into(), |dialogue: String, (number, comment)| {
        dialogue.replace(&format!("@{{{comment}}}"), &format!("teller.c:{number}"))
    })
}

const STEPPING: &str = "
    break triangle if n == 0
    continue       => triangle (n=
    backtrace      => (n=0) .. (n=1) .. (n=2) .. (n=3) .. (n=4) .. #5 .. serve .. @{sums} .. do_syscall_64
    delete
    frame 5
    print before   => = 100$
    frame 4
    finish         => Value returned is .. = 10$
    advance @{pays out} => // pays out
    step           => charge (from= .. fee= .. 3)
    finish         => serve .. // faults
    print account.balance => = 107$
    reverse-next   => // pays out
    print account.balance => = 110$
    print account.last => Cannot access memory
    known account  => balance = 110$ .. fees = 0$ .. untouched = <unavailable>
    reverse-step   => deposit (to=
    reverse-finish => // pays in
    print account.balance => = 100$
";

const WATCHING: &str = "
    advance @{faults}
    watch account.balance => Hardware watchpoint
    reverse-continue => Old value = 107$ .. New value = 110$ .. @{charges}
    reverse-continue => Old value = 110$ .. New value = 100$ .. @{deposits}
    reverse-continue => No more reverse-execution history
    continue         => Old value = 100$ .. New value = 110$
    delete
    rwatch account.fees
    continue         => charge
";

const INTERRUPTED: &str = "
    advance @{faults}
    tbreak handle_mm_fault
    continue         => handle_mm_fault
    backtrace        => asm_exc_page_fault .. serve .. @{faults} .. do_syscall_64
    monitor where    => class fault
    tbreak ring
    continue         => ring (work=
    backtrace        => asm_sysvec_ .. await_interrupt .. serve .. do_syscall_64
    monitor where    => class irq
";

const SLEEPING: &str = "
    advance @{sleeps}
    next             => // returns
    print before     => = 100$
    print account.balance => = 107$
    watch mailbox
    reverse-continue => Old value = 42$ .. no store of this window
    delete
    backtrace        => await_mail .. serve .. @{sleeps} .. do_syscall_64
    tbreak deposit
    reverse-continue => deposit .. other threads ran unseen
";
