//! Sessions on the fixture, without debug information. tests/workloads/values_load.c made its calls.

use crate::session::{answers, converse, ptslice_gdb, set_up, started};
use crate::support::recording::assert_says;
use crate::support::{PTSLICE, fixture, launcher};
use ptslice_analysis::Recording;
use ptslice_decoder::{Class, Entry, Step};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

#[test]
#[ignore = "needs gdb"]
fn names_types_and_arguments_need_no_debug_package() {
    converse(
        started(&fixture("values"), &["-w", "4"]),
        r#"
        monitor where           => window 4, write = 34 (emulated) .. class dispatch
        break __x64_sys_write
        continue                => Breakpoint 1, .. __x64_sys_write (regs=
        print regs->dx          => = 34$
        break vfs_write
        continue                => buf=0x .. "carried from one CPU to the other", count=34
        backtrace               => #0 .. vfs_write .. #1 .. ksys_write .. #2 .. do_syscall_64
        print file->f_op        => <pipeanon_fops>
        print $current()->comm  => "values_load
        known *$current()       => <unavailable> .. pid = 97$
        x/x buf + 0x100000      => Cannot access memory
        print $eflags           => <unavailable>
        set var $rax = 1        => Could not write
        set var file->f_pos = 1 => Cannot access memory
        finish                  => ksys_write .. Value returned is .. = 34$
        delete
        continue                => No more reverse-execution history .. do_syscall_64
        reverse-continue        => No more reverse-execution history
        monitor where           => instruction 1 of
        "#,
    );
}

/// One that was built without XML, as conda-forge's is, assumes its own layout.
#[test]
#[ignore = "needs gdb"]
fn a_gdb_that_reads_no_target_description_has_the_same_registers() {
    let general = "info registers rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15";
    let commands =
        ["break vfs_write", "continue", "print $current()->comm", "print $xmm0", general, "bt"];
    let [described, assumed] = ["on", "off"].map(|setting| {
        let mut gdb = started(&fixture("values"), &["-w", "4"]);
        gdb.args(["-iex", &format!("set remote target-features-packet {setting}")]);
        answers(gdb, &commands)
    });
    for answers in [&described, &assumed] {
        assert_says(&answers[1], &["carried from one CPU to the other", "count=34"]);
        assert_says(&answers[2], &["values_load"]);
        assert_says(&answers[3], &["<unavailable>"]);
    }
    assert_eq!(described[4..6], assumed[4..6]);
}

/// Window 8 is `fcntl(3, F_SETFL, O_APPEND)`.
#[test]
#[ignore = "needs gdb"]
fn a_watchpoint_runs_back_to_the_store_that_set_a_field() {
    let directory = tempfile::Builder::new().prefix("it's \"odd\" ").tempdir().unwrap();
    converse(
        set_up(&fixture("values"), &["-w", "8"], directory.path()),
        "
        break security_file_fcntl
        continue
        set $file = file
        delete
        continue                             => No more reverse-execution history
        print $file->f_flags & 02000         => = 1024$
        watch -l $file->f_flags              => Hardware watchpoint
        reverse-continue                     => Old value = 33792$ .. New value = 32768$ .. fcntl
        x/i $pc                              => mov
        print $file->f_flags & 02000         => = 0$
        stepi                                => New value = 33792$
        ",
    );
}

/// Defines a function that prints the backtrace at each step, until the history ends.
const WALK: &str = "python
def walk(step):
    last = None
    while last != (last := gdb.execute('monitor where', to_string=True)):
        frame, names = gdb.newest_frame(), []
        while frame:
            frame, names = frame.older(), [frame.name()] + names
        print('%x' % gdb.newest_frame().pc(), *names)
        gdb.execute(step, to_string=True)
";

/// For each instruction outside thunks and interrupts: its address, and the call tree's open functions
/// from `do_syscall_64` on, without those that jumped to the next.
fn expected_steps(id: u64) -> Vec<String> {
    let recording = Recording::open(&fixture("values")).unwrap();
    let (mut stack, mut lines) = (Vec::<(String, Entry)>::new(), Vec::new());
    let mut take = |step: &Step| match step {
        Step::Enter { function, entry, .. } => stack.push((function.name.clone(), *entry)),
        Step::Leave => drop(stack.pop()),
        Step::Block(block) if block.class == Class::Own && !block.is_thunk => {
            let has_jumped = |index| matches!(stack.get(index + 1), Some((_, Entry::Tail)));
            let callers = (0..stack.len() - 1).filter(|&index| !has_jumped(index));
            let names: String = callers.map(|index| format!(" {}", stack[index].0)).collect();
            let code = recording.trace.code(block.view, block.address, block.bytes.into());
            let decoder = iced_x86::Decoder::with_ip(64, &code, block.address, 0).into_iter();
            lines.extend(decoder.map(|it| format!("{:x}{names} {}", it.ip(), block.symbol.name)));
        }
        _ => {}
    };
    let take_all = |_, steps: ptslice_decoder::FoldedSteps| {
        steps.iter().for_each(|step| take(&step));
        Ok(())
    };
    recording.replay(&[id], take_all).unwrap();
    lines
}

/// Window 6 is a `uname` whose copy faults, is handled, and is tried again.
#[test]
#[ignore = "needs gdb"]
fn steps_and_backtraces_are_the_call_tree_s_in_both_directions() {
    let commands = [WALK, "python walk('stepi')", "python walk('reverse-stepi')"];
    let said = answers(started(&fixture("values"), &["-w", "6"]), &commands);
    let expected = expected_steps(6);
    let own = |answer: &str| {
        let is_own = |line: &&str| expected.iter().any(|own| line.starts_with(&own[..16]));
        let mut lines: Vec<_> = answer.lines().filter(is_own).map(String::from).collect();
        // The instruction that faulted is tried twice, and retires once.
        lines.dedup();
        assert!(!answer.contains("page_fault"), "{answer}");
        lines
    };
    assert!(expected.len() > 100);
    assert_eq!(own(&said[1]), expected);
    assert_eq!(own(&said[2]).into_iter().rev().collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "needs gdb"]
fn a_bare_gdb_can_use_the_server_alone() {
    let mut gdb = launcher("gdb");
    let trace = fixture("values");
    gdb.args([
        "-ex",
        &format!("target remote | '{PTSLICE}' gdb '{}' -w 3 --stdio", trace.display()),
    ]);
    converse(gdb, "continue => No more reverse-execution history\n monitor where => write = -9");
}

#[test]
fn what_cannot_be_served_is_refused_with_the_cure() {
    let values = fixture("values");
    for (trace, flags, status, message) in [
        (
            &*fixture("uname"),
            "-w 1",
            2,
            "has no values; record with `ptslice record --vm --values`",
        ),
        (&values, "-w 11", 2, "no window 11"),
        (&values, "-w 1,2", 2, "one window at a time"),
        (Path::new("-"), "--stdio", 2, "name the recording's file"),
        (&values, "-w 3 --gdb no-such-gdb", 3, "install gdb"),
    ] {
        let output = ptslice_gdb(trace, &flags.split(' ').collect::<Vec<_>>()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains(message), "{flags}: {said}");
    }
}

#[test]
fn the_server_ends_with_its_input_and_names_garbage() {
    for (input, status) in [("", 0), ("+$g#67", 0), ("$m0,zz#00", 2)] {
        let mut command = ptslice_gdb(&fixture("values"), &["-w", "3", "--stdio"]);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut server = piped.spawn().unwrap();
        server.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = server.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{input}: {output:?}");
    }
}
